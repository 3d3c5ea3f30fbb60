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

/// The revisions of a feed whose rows change. The feed itself carries each row's first version.
#[derive(Debug, Clone)]
pub struct Versions {
    /// Every version, at the time from which it stands. It has the feed's columns, and [`Self::CHANGE`].
    pub stream: Feed,
    /// The fields that say which row a version is of.
    pub key: Vec<String>,
    /// How long, in microseconds, after one version an older one may still come. A condition remembers a key that it
    /// has no more use for until then.
    pub disorder: i64,
}

impl Versions {
    /// The column that says `insert`, `update` or [`delete`](Self::DELETE).
    pub const CHANGE: &str = "_change";
    /// Marks the version that ends a row.
    pub const DELETE: &str = "delete";
}

/// The feeds, reference tables and other rules that a rule can name. Adding a name again replaces it.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub(crate) feeds: BTreeMap<String, Feed>,
    pub(crate) versions: BTreeMap<String, Versions>,
    pub(crate) entities: BTreeMap<String, Vec<String>>,
    pub(crate) allows_conditions: bool,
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
        self.versions.remove(&feed.name);
        self.entities.remove(&feed.name);
        self.feeds.insert(feed.name.clone(), feed);
    }

    /// Lets rules be conditions. The host must then read each result's [`movement`](crate::Output::movement).
    pub fn allow_conditions(&mut self) {
        self.allows_conditions = true;
    }

    /// Says that the rows of a feed, which has been added, change. Its bare name then means its rows as they stand.
    pub fn add_versions(&mut self, feed: &str, versions: Versions) {
        self.versions.insert(feed.into(), versions);
    }

    /// Says that rows of a feed, which has been added, report on one thing if they share these fields.
    pub fn set_entity(&mut self, feed: &str, fields: Vec<String>) {
        self.entities.insert(feed.into(), fields);
    }

    /// A feed, or the stream of one's versions.
    pub(crate) fn stream(&self, name: &str) -> Option<&Feed> {
        self.feeds.get(name).or_else(|| self.versions.values().map(|own| &own.stream).find(|own| own.name == name))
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
