//! What a rule may read.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use citypro_sql::pseudonyms::{Kind, Kinds, kinds_of_table};

/// A stream of rows in event time.
#[derive(Debug, Clone)]
pub struct Feed {
    /// What rules call it.
    pub name: String,
    /// Its columns.
    pub schema: SchemaRef,
    /// The timestamp column that its watermark speaks of.
    pub time_column: String,
    /// How much longer, in microseconds, inner joins keep its rows, so that late ones find their partners. Late rows
    /// reach a rule with no state without this.
    pub late_horizon: Option<i64>,
}

/// The feeds, reference tables and other rules that a rule can name. Adding a name again replaces it.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub(crate) feeds: BTreeMap<String, Feed>,
    pub(crate) tables: BTreeMap<String, RecordBatch>,
    pub(crate) rules: BTreeMap<String, String>,
    pub(crate) aliases: BTreeMap<String, String>,
    pub(crate) feed_kinds: BTreeMap<String, Kinds>,
    pub(crate) table_kinds: BTreeMap<String, Kinds>,
}

impl Catalog {
    /// Adds a feed.
    pub fn add_feed(&mut self, feed: Feed) {
        self.feed_kinds.remove(&feed.name);
        self.feeds.insert(feed.name.clone(), feed);
    }

    /// Says that a column of a feed, which has been added, holds pseudonyms. A rule may then compare it only with others
    /// under the same key.
    pub fn mark_pseudonym(&mut self, feed: &str, column: &str, key: &str) {
        self.feed_kinds.entry(feed.into()).or_default().insert(column.into(), Kind::Pseudonym(key.into()));
    }

    /// Adds a reference table. These rows apply until [`Engine::replace_table`](crate::Engine::replace_table).
    pub fn add_table(&mut self, name: impl Into<String>, rows: RecordBatch) {
        let name = name.into();
        self.foresee_table(&name, &rows);
        self.tables.insert(name, rows);
    }

    /// Makes these rows, which are to replace a table's, the ones that say which of its columns hold pseudonyms.
    pub fn foresee_table(&mut self, name: &str, rows: &RecordBatch) {
        self.table_kinds.insert(name.into(), kinds_of_table(rows));
    }

    /// Gives a feed or a table another name. A plan names it by its own, whichever the rule has used.
    pub fn add_alias(&mut self, alias: impl Into<String>, name: impl Into<String>) {
        self.aliases.insert(alias.into(), name.into());
    }

    /// Lets other rules read this one's results, as they would a view. A feed or table of the same name hides it.
    pub fn add_rule(&mut self, name: impl Into<String>, sql: impl Into<String>) {
        self.rules.insert(name.into(), sql.into());
    }
}
