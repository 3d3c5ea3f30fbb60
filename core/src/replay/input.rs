//! Which stored rows a plan is to be played.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Context;
use citypro_engine::Plan;
use citypro_model::Contract;
use citypro_model::link::Definitions;
use citypro_model::position::FeedPosition;
use citypro_model::time::Watermark;
use citypro_runner::catalog;

use crate::db::event_files::TimeKind;
use crate::db::topics::Positions;

/// One of the tables that a plan reads: a feed's rows as they first came, or its revisions.
#[derive(Clone)]
pub struct Input {
    pub table: String,
    pub contract: Contract,
    /// The columns that the plan reads, with its time.
    pub(super) fields: Vec<String>,
    /// How far time had come at `through`. No window past this would have closed.
    pub watermark: Watermark,
    /// Rows before this are not read.
    pub after: FeedPosition,
    /// Nor are rows past this.
    pub through: FeedPosition,
}

impl Input {
    pub(super) fn is_revisions(&self) -> bool {
        self.table != self.contract.feed
    }

    pub(super) fn time_kind(&self) -> TimeKind {
        if self.is_revisions() { TimeKind::Receipt } else { TimeKind::Event }
    }

    pub(super) fn time_column(&self) -> &str {
        if self.is_revisions() { catalog::CHANGED_AT } else { self.contract.time.as_deref().unwrap_or_default() }
    }
}

/// The plan's tables, each from its earliest row up to `through`.
pub fn inputs(plan: &Plan, definitions: &Definitions, through: &Positions) -> anyhow::Result<Vec<Input>> {
    let input = |table: &String| {
        let feed = catalog::source_feed(table, definitions).context("a rule reads a feed that is not defined")?;
        let definition = &definitions.feeds[feed];
        let through = through.get(feed).cloned().unwrap_or_default();
        let watermark =
            if feed == table { through.watermark(&definition.edges) } else { through.clock(&definition.edges) };
        let contract = Contract::parse_feed(&definition.contract)?;
        let fields = plan.fields_read(table);
        Ok(Input { table: table.clone(), contract, fields, watermark, after: FeedPosition::default(), through })
    };
    plan.feeds().iter().map(input).collect()
}

/// What to play.
#[derive(Clone)]
pub struct Replay {
    pub inputs: Vec<Input>,
    /// Of the rows. Watermarks stop just after them, or at their input's own.
    pub times: RangeInclusive<i64>,
    pub takes_backfill: bool,
    /// Only the rows of some keys, for a rule whose state would not fit otherwise.
    pub keys: Option<KeySlice>,
}

/// One of `count` shares of a rule's keys.
#[derive(Clone)]
pub struct KeySlice {
    /// By table, the field that holds the key.
    pub fields: BTreeMap<String, String>,
    pub index: u64,
    pub count: u64,
}
