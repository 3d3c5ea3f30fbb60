//! From an envelope to what rules are given: the rows that are new to them, and then a watermark.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Context;
use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use citypro_broker::envelope::Change;
use citypro_broker::{Envelope, rows};
use citypro_engine::{Dispatch, Engine, Output, Plan, Rows};
use citypro_model::Contract;
use citypro_model::contract::OnRepeat;
use citypro_model::lateness::Timeliness;
use citypro_model::link::Definitions;
use citypro_model::name::changes_feed;
use citypro_model::time::Watermark;

use crate::catalog;
use crate::checkpoint::Cursor;
use crate::gaps::{Gaps, Spans};
use crate::table_schedule::TableSchedule;

/// A feed, as the registry has it.
pub struct Source {
    pub contract: Contract,
    pub edges: Vec<String>,
    pub tables: Arc<TableSchedule>,
}

/// By feed.
pub type Sources = BTreeMap<String, Arc<Source>>;

pub fn sources(definitions: &Definitions) -> anyhow::Result<Sources> {
    let tables = Arc::new(TableSchedule::new(definitions));
    let sources = definitions.feeds.iter().map(|(name, feed)| {
        let contract = Contract::parse_feed(&feed.contract)?;
        let source = Source { contract, edges: feed.edges.clone(), tables: tables.clone() };
        Ok((name.clone(), Arc::new(source)))
    });
    sources.collect()
}

#[derive(Default)]
pub struct InputBatch {
    origin: String,
    first_sequence: u64,
    /// One for the feed, and one for its revisions if it has them.
    parts: Vec<Part>,
    /// Rows before these that never came.
    pub missing_rows: u64,
    /// What a rule that takes no late rows has missed, up to and in this message.
    pub gaps: Gaps,
    /// The time as of which each run of rows sees the reference tables.
    table_times: Vec<(RangeInclusive<u64>, i64)>,
}

struct Part {
    feed: String,
    rows: RecordBatch,
    /// Rows that rules must not see go in as late, which keeps the others at their sequence numbers.
    timeliness: Vec<Timeliness>,
    watermark: Watermark,
    /// The greatest event time of the rows that rules may see.
    newest: i64,
}

impl Part {
    fn new(
        feed: String,
        rows: RecordBatch,
        time_index: usize,
        timeliness: Vec<Timeliness>,
        watermark: Watermark,
    ) -> Self {
        let times = rows.column(time_index).as_primitive::<TimestampMicrosecondType>().values();
        let seen = times.iter().zip(&timeliness).filter(|(_, timeliness)| **timeliness != Timeliness::Late);
        let newest = seen.map(|(time, _)| *time).max().unwrap_or(i64::MIN);
        Self { feed, rows, timeliness, watermark, newest }
    }
}

impl InputBatch {
    /// Moves `cursor` past the envelope.
    pub fn admit(source: &Source, cursor: &mut Cursor, envelope: Envelope) -> anyhow::Result<Self> {
        let Source { contract, edges, tables } = source;
        let rows = rows::conform(&envelope.rows, &contract.schema())?;
        let earlier_clock = cursor.position.edges.get(&envelope.stamp.edge).map(|edge| edge.clock);
        let admission = cursor.position.admit(&envelope.stamp, envelope.len());
        let fresh = Envelope { rows, ..envelope }.skip(admission.repeated);

        let time_index = contract.time_index().context("the contract has no event time")?;
        let mut gaps = Gaps::default();
        let timeliness = judge_first_versions(contract, time_index, &fresh, cursor.watermark, &mut gaps);
        cursor.watermark = cursor.watermark.max(cursor.position.watermark(edges));
        let (feed, rows) = (contract.feed.clone(), fresh.rows.clone());
        let mut parts = vec![Part::new(feed, rows, time_index, timeliness, cursor.watermark)];

        if contract.on_repeat == OnRepeat::Update {
            let (rows, timeliness) = revisions(contract, &fresh, cursor.clock, &mut gaps.lost)?;
            cursor.clock = cursor.clock.max(cursor.position.clock(edges));
            let changed_at = rows.num_columns() - 1;
            parts.push(Part::new(changes_feed(&contract.feed), rows, changed_at, timeliness, cursor.clock));
        }
        // With no earlier row of the edge, those that are missing are from before the rule's start.
        let missing_rows = earlier_clock.map_or(0, |_| admission.missing);
        if let Some(since) = earlier_clock.filter(|_| missing_rows > 0) {
            gaps.note_received(&contract.feed, since.micros());
        }
        let first_sequence = fresh.stamp.first_sequence;
        let arrivals = (first_sequence..).zip(fresh.marks.iter().map(|mark| mark.received_at));
        let table_times = tables.runs(&fresh.stamp.edge, arrivals);
        Ok(Self { origin: fresh.stamp.origin(), first_sequence, parts, missing_rows, gaps, table_times })
    }

    /// Each of the feed's tables, with its rows and then its watermark.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Rows<'_>, Watermark)> {
        let (edge, first_sequence) = (&*self.origin, self.first_sequence);
        self.parts.iter().map(move |Part { feed, rows, timeliness, watermark, .. }| {
            (&**feed, Rows { edge, first_sequence, batch: rows, timeliness: Some(timeliness) }, *watermark)
        })
    }

    /// The greatest event time that it brings to a rule which reads these tables.
    pub fn newest(&self, read: &[String]) -> i64 {
        self.parts.iter().filter(|part| read.contains(&part.feed)).map(|part| part.newest).max().unwrap_or(i64::MIN)
    }

    /// Whether its late rows reach a rule of this plan.
    pub fn reaches_when_late(&self, plan: &Plan) -> bool {
        self.parts.iter().all(|part| !plan.feeds().contains(&part.feed) || plan.takes_late_rows(&part.feed))
    }

    pub fn give(&self, engine: &mut Engine, dispatch: Dispatch) -> Vec<Output> {
        let mut outputs = Vec::new();
        for (feed, rows, watermark) in self.parts() {
            for (sequences, time) in &self.table_times {
                engine.set_table_time(feed, rows.edge, sequences.clone(), *time);
            }
            if rows.timeliness.into_iter().flatten().any(|timeliness| *timeliness != Timeliness::Late) {
                outputs.extend(engine.push_with(feed, rows, dispatch));
            }
            outputs.extend(engine.advance_with(feed, watermark, dispatch));
        }
        outputs
    }
}

fn judge_first_versions(
    contract: &Contract,
    time_index: usize,
    envelope: &Envelope,
    watermark: Watermark,
    gaps: &mut Gaps,
) -> Vec<Timeliness> {
    let times = envelope.rows.column(time_index).as_primitive::<TimestampMicrosecondType>();
    let takes_late_rows = contract.late_horizon().micros() > 0;
    let timeliness = envelope.marks.iter().zip(times).map(|(mark, time)| match (mark.change, mark.timeliness, time) {
        (Change::Insert, Timeliness::OnTime, Some(time)) if !watermark.has_passed(time) => Timeliness::OnTime,
        // An edge with a new cache, or new to the feed, cannot know which windows have closed.
        (Change::Insert, Timeliness::OnTime, Some(time)) if takes_late_rows => {
            gaps.lost.add(time);
            Timeliness::WithinHorizon
        }
        (Change::Insert, Timeliness::WithinHorizon, Some(time)) => {
            gaps.note_late(time, mark.received_at);
            Timeliness::WithinHorizon
        }
        _ => Timeliness::Late,
    });
    timeliness.collect()
}

fn revisions(
    contract: &Contract,
    envelope: &Envelope,
    clock: Watermark,
    lost: &mut Spans,
) -> anyhow::Result<(RecordBatch, Vec<Timeliness>)> {
    let changes = Arc::new(StringArray::from_iter_values(envelope.marks.iter().map(|mark| mark.change.name())));
    let columns = [envelope.rows.columns(), &[changes, envelope.received_at()]].concat();
    let timeliness = envelope.marks.iter().map(|mark| match mark.change {
        Change::Insert => Timeliness::Late,
        _ if !clock.has_passed(mark.received_at) => Timeliness::OnTime,
        _ => {
            lost.add(mark.received_at);
            Timeliness::WithinHorizon
        }
    });
    Ok((RecordBatch::try_new(catalog::changes_schema(contract), columns)?, timeliness.collect()))
}
