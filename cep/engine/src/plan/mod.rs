//! A compiled rule.

mod dependence;
mod fingerprint;
mod grid;
mod identity;
mod lineage;
mod node;
mod partitioning;
mod program;
mod scalar;
mod silence;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use citypro_model::schema::shape_type;
use citypro_model::time::Span;
use citypro_sql::places::is_shape;

pub use self::dependence::Dependence;
pub(crate) use self::fingerprint::in_hex;
pub use self::identity::{CitedRows, Identity};
pub use self::lineage::{Descent, Lineage};
pub(crate) use self::node::Node;
pub(crate) use self::program::{Program, Successors};
pub(crate) use self::scalar::{Column, Scalar, interval_micros};
pub(crate) use self::step::*;
use crate::Catalog;

/// A rule that is ready to run. It is cheap to clone, and holds no state.
#[derive(Debug, Clone)]
pub struct Plan {
    pub(crate) root: Arc<Node>,
    /// The result's columns, as indexes into the root's.
    pub(crate) outputs: Vec<usize>,
    /// The rows of its tables when it was compiled.
    pub(crate) table_rows: BTreeMap<String, RecordBatch>,
    /// For the feeds whose rows it keeps for that much longer, so that late ones find their partners.
    pub(crate) late_horizons: BTreeMap<String, i64>,
    pub(crate) fingerprint: [u8; 16],
    /// The same for two plans if the state of one means the same to the other.
    pub(crate) state_layout: [u8; 16],
    is_stateless: bool,
    schema: SchemaRef,
    pseudonym_keys: Vec<Option<String>>,
    feeds: Vec<String>,
    tables: Vec<String>,
}

impl Plan {
    pub(crate) fn new(
        mut root: Node,
        results: Vec<(String, Column)>,
        pseudonym_keys: Vec<Option<String>>,
        catalog: &Catalog,
    ) -> Self {
        root.prune(&results.iter().map(|(_, column)| column.clone()).collect());
        let (mut feeds, mut table_rows) = (BTreeSet::new(), BTreeMap::new());
        for node in root.walk() {
            match &node.step {
                Step::Scan { feed, .. } => drop(feeds.insert(feed.clone())),
                Step::Table { name, .. } => drop(table_rows.insert(name.clone(), catalog.tables[name].clone())),
                _ => {}
            }
        }
        let is_monotonic = root.walk_streams().iter().all(|node| node.step.is_monotonic());
        let is_stateless = root.walk_streams().iter().all(|node| node.step.state().is_none());
        let horizon =
            |feed: &String| Some((feed.clone(), catalog.stream(feed)?.late_horizon.filter(|_| is_monotonic)?));
        let field = |(name, column): &(String, Column)| {
            Field::new(name, if is_shape(&column.data_type) { shape_type() } else { column.data_type.clone() }, true)
        };
        Self {
            outputs: results
                .iter()
                .filter_map(|(_, column)| root.columns.iter().position(|own| own == column))
                .collect(),
            schema: Arc::new(Schema::new(results.iter().map(field).collect::<Vec<_>>())),
            late_horizons: feeds.iter().filter_map(horizon).collect(),
            fingerprint: fingerprint::of_plan(&root, &results),
            state_layout: fingerprint::of_state(&root),
            feeds: feeds.into_iter().collect(),
            tables: table_rows.keys().cloned().collect(),
            is_stateless,
            pseudonym_keys,
            table_rows,
            root: Arc::new(root),
        }
    }

    /// The feeds that it reads, through any views and other rules, in order of name.
    pub fn feeds(&self) -> &[String] {
        &self.feeds
    }

    /// The fields of a feed that it reads, in order of name.
    pub fn fields_read(&self, feed: &str) -> Vec<String> {
        let fields = self.root.walk_streams().into_iter().flat_map(|node| match &node.step {
            Step::Scan { feed: own, fields, .. } if own == feed => &fields[..],
            _ => &[],
        });
        BTreeSet::from_iter(fields.map(|(_, name)| name.clone())).into_iter().collect()
    }

    /// The reference tables that it reads, in order of name.
    pub fn tables(&self) -> &[String] {
        &self.tables
    }

    /// The columns of its results.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// For each column of its [`schema`](Self::schema), the name of its key if it holds pseudonyms.
    pub fn pseudonym_keys(&self) -> &[Option<String>] {
        &self.pseudonym_keys
    }

    /// Whether each row's results depend on no other row.
    pub fn is_stateless(&self) -> bool {
        self.is_stateless
    }

    /// Whether its results enter and leave as rows change, and as time passes.
    pub fn is_condition(&self) -> bool {
        matches!(self.root.step, Step::Changes)
    }

    /// Whether rows of `feed` that are marked [`WithinHorizon`](crate::Timeliness::WithinHorizon) reach it.
    pub fn takes_late_rows(&self, feed: &str) -> bool {
        self.is_stateless || self.is_condition() || self.late_horizons.contains_key(feed)
    }

    /// A rough cost for each row, from its steps alone, where a bare scan is 1. It knows nothing of the data.
    pub fn weight(&self) -> u32 {
        self.root.walk_streams().iter().map(|node| node.step.weight()).sum()
    }

    /// What it remembers and for how long, in words.
    pub fn describe_state(&self) -> String {
        if self.is_condition() {
            return self.root.step.state().unwrap_or_default();
        }
        let mut parts: Vec<String> = Vec::new();
        for part in self.root.walk_streams().iter().filter_map(|node| node.step.state()) {
            if !parts.contains(&part) {
                parts.push(part);
            }
        }
        if parts.is_empty() { "none".into() } else { parts.join("; ") }
    }

    /// What is valid in it, but seldom meant.
    pub fn warnings(&self) -> Vec<String> {
        let span = |micros: i64| Span(Duration::from_micros(micros.unsigned_abs()));
        let warnings = self.root.walk().into_iter().filter_map(|node| match &node.step {
            Step::Windows(Windows { grid, .. }) if grid.slide > grid.size => Some(format!(
                "a HOP's slide of {} is longer than its size of {}, so the rows between its windows are in none; \
                 the slide comes first, as in HOP(feed, time, slide, size)",
                span(grid.slide),
                span(grid.size)
            )),
            _ => None,
        });
        BTreeSet::from_iter(warnings).into_iter().collect()
    }

    /// Changes only when the plan does: not with comments, spacing, or a field that the rule does not read.
    pub fn fingerprint(&self) -> String {
        in_hex(self.fingerprint)
    }

    /// What version 0.1.0 gave as its [`fingerprint`](Self::fingerprint), for finding what that stored under it.
    pub fn first_fingerprint(&self) -> String {
        let names = self.schema.fields().iter().map(|field| field.name());
        let results = Vec::from_iter(names.zip(self.outputs.iter().map(|output| &self.root.columns[*output])));
        blake3::hash(format!("{:?}{results:?}", self.root).as_bytes()).to_hex()[..32].to_owned()
    }
}

impl Step {
    /// A late row adds results to these steps, and changes none that they have given.
    fn is_monotonic(&self) -> bool {
        match self {
            Self::Join(join) => join.matching.kind == JoinKind::Inner,
            Self::Retime { .. } => true,
            _ => self.state().is_none(),
        }
    }

    fn weight(&self) -> u32 {
        match self {
            Self::Recognize(_) => 8,
            Self::Join(_) | Self::AsOf { .. } | Self::Over(_) | Self::Lead(_) | Self::Sessions(_) => 6,
            Self::Group(_) | Self::Sort(_) | Self::Standing(_) | Self::Passed(_) => 4,
            Self::Lookup(_) => 2,
            _ => 1,
        }
    }

    fn state(&self) -> Option<String> {
        let span = |micros: i64| Span(Duration::from_micros(micros.unsigned_abs()));
        Some(match self {
            Self::Scan { .. } | Self::Table { .. } | Self::Filter(_) | Self::Extend(_) | Self::Union(_) => return None,
            Self::Retime { .. } | Self::Windows(_) | Self::Lookup(_) => return None,
            Self::Changes | Self::Standing(_) | Self::Passed(_) => {
                "the rows that now stand and pass its filters".into()
            }
            Self::Sort(_) => "rows until the watermark passes them".into(),
            Self::Sessions(sessions) => format!("each session's rows until {} after its last", span(sessions.gap)),
            Self::Ticks { .. } => "the time of the next tick".into(),
            Self::Group(_) => "each group's totals until its window closes".into(),
            Self::Over(Over { retention: Some(0), .. }) => "each partition's totals until its window closes".into(),
            Self::Over(Over { retention: Some(micros), .. }) => format!("the last {} of each partition", span(*micros)),
            Self::Over(_) => "the latest rows or totals of every partition ever seen".into(),
            Self::Lead(Lead { ends_within: Some(_), .. }) => {
                "each row until the next, or until its window closes".into()
            }
            Self::Lead(_) => "the latest rows of every partition until its next, with no time limit".into(),
            Self::Join(Join { bounds: (least, greatest), .. }) => {
                // A strict bound is a microsecond short of what was written.
                let longest = least.saturating_neg().max(*greatest).saturating_add(1) / 1_000 * 1_000;
                format!("the rows of a join for up to {}", span(longest.max(0)))
            }
            Self::AsOf { .. } => "the latest row of every key ever seen".into(),
            Self::Recognize(recognize) => {
                let unlimited = || "with no time limit (WITHIN sets one)".into();
                let limit = recognize.within.map_or_else(unlimited, |within| format!("for up to {}", span(within)));
                let counts =
                    if recognize.numbers_matches() { ", and a count for every partition ever seen" } else { "" };
                format!("the rows of unfinished matches {limit}{counts}")
            }
        })
    }
}
