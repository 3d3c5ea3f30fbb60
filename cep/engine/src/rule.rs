//! One running rule, and the format of its saved state.
//!
//! ```text
//! "CPRS" │ format: u16 │ BLAKE3 of the rest: 32 bytes │ `Saved`, in postcard
//! ```
//!
//! `FORMAT` must rise with any change to what an operator saves.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize, Serializer};

use crate::data::{Batch, Selection, Sources, conform};
use crate::operators::{Arrival, Context, Event, Eviction, Health, Replacements, Stage, TableTimes, Tables, shift};
use crate::{EngineError, Output, Plan, Rows, RuleStatus, Timeliness};

const MAGIC: &[u8; 4] = b"CPRS";
const FORMAT: u16 = 1;

pub struct Rule {
    name: Arc<str>,
    pub plan: Plan,
    /// In place of the engine's.
    pub state_budget: Option<u64>,
    root: Stage,
    shared: Shared,
    /// The event times of the rows whose state was evicted.
    pub forgotten: Option<RangeInclusive<i64>>,
}

/// The state that belongs to no one operator.
#[derive(Default, Clone, Serialize, Deserialize)]
struct Shared {
    watermarks: BTreeMap<String, i64>,
    sources: Sources,
    health: Health,
}

#[derive(Serialize, Deserialize)]
struct Saved<'a> {
    fingerprint: [u8; 16],
    shared: Shared,
    #[serde(borrow)]
    operators: Vec<OperatorState<'a>>,
}

/// Copied whole, where serde would take a slice a byte at a time.
#[derive(Serialize, Deserialize)]
struct OperatorState<'a>(#[serde(serialize_with = "whole")] &'a [u8]);

fn whole<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// What an engine gives all of its rules.
pub struct Setting {
    pub replacements: Replacements,
    pub table_times: TableTimes,
    pub state_budget: u64,
}

impl Rule {
    pub fn new(name: Arc<str>, plan: Plan) -> Result<Self, EngineError> {
        Ok(Self {
            name,
            root: Stage::new(&plan.root)?,
            plan,
            state_budget: None,
            shared: Shared::default(),
            forgotten: None,
        })
    }

    pub fn push(
        &mut self,
        feed: &str,
        rows: Rows,
        selection: Option<Selection>,
        setting: &Setting,
        outputs: &mut Vec<Output>,
    ) {
        self.push_numbered(feed, rows, None, selection, setting, outputs);
    }

    pub fn push_numbered(
        &mut self,
        feed: &str,
        rows: Rows,
        sequences: Option<&[u64]>,
        selection: Option<Selection>,
        setting: &Setting,
        outputs: &mut Vec<Output>,
    ) {
        let (Rows { batch, first_sequence, .. }, source) = (rows, self.shared.sources.intern(feed, rows.edge));
        let timely = rows.timeliness.map(|marks| {
            let takes_late_rows = self.plan.takes_late_rows(feed);
            let mut timely =
                selection.map_or_else(|| (0..batch.num_rows() as u32).collect(), |chosen| chosen.rows.to_vec());
            timely.retain(|row| match marks.get(*row as usize) {
                Some(Timeliness::Late) => false,
                Some(Timeliness::WithinHorizon) => takes_late_rows,
                Some(Timeliness::OnTime) | None => true,
            });
            timely
        });
        let met = selection.map_or(0, |chosen| chosen.met);
        let selection = timely.as_ref().map(|rows| Selection { rows, met, pooled: None }).or(selection);
        let arrival = Arrival { feed, batch, source, first_sequence, sequences, selection };
        self.handle(Event::Rows(arrival), setting, outputs);
    }

    pub fn faults(&self) -> u64 {
        self.shared.health.faults
    }

    pub fn advance(&mut self, feed: &str, watermark: i64, setting: &Setting, outputs: &mut Vec<Output>) {
        if self.plan.is_stateless() {
            return;
        }
        // A rule that takes late rows must keep their partners for that much longer.
        let watermark =
            shift(watermark, self.plan.late_horizons.get(feed).map_or(0, |horizon| horizon.saturating_neg()));
        match self.shared.watermarks.get_mut(feed) {
            Some(current) => *current = watermark.max(*current),
            None => drop(self.shared.watermarks.insert(feed.into(), watermark)),
        }
        self.handle(Event::Progress, setting, outputs);
    }

    fn handle(&mut self, event: Event, setting: &Setting, outputs: &mut Vec<Output>) {
        let Self { name, plan, root, shared: Shared { watermarks, sources, health }, .. } = self;
        let tables =
            &Tables { compiled: &plan.table_rows, replacements: &setting.replacements, times: &setting.table_times };
        let context = &mut Context { event, watermarks, sources, tables, health };
        let emit = &mut |context: &mut Context, batch| match output(name, plan, batch, context.sources) {
            Ok(output) => outputs.push(output),
            Err(error) => context.health.fault(error),
        };
        match event {
            Event::Rows(_) => root.read(context, emit),
            _ => drop(root.advance(context, emit)),
        }
        Eviction::keep_within(&mut self.root, self.state_budget.unwrap_or(setting.state_budget), &mut self.forgotten);
    }

    pub fn status(&self) -> RuleStatus {
        let Health { faults, last_fault, degraded } = self.shared.health.clone();
        RuleStatus { state_bytes: self.root.state_bytes() as u64, faults, last_fault, degraded }
    }

    pub fn save(&self) -> Result<Vec<u8>, EngineError> {
        let mut states = Vec::new();
        self.root.save(&mut states)?;
        let operators = states.iter().map(|state| OperatorState(state)).collect();
        let saved = Saved { fingerprint: self.plan.fingerprint, shared: self.shared.clone(), operators };
        let body = postcard::to_stdvec(&saved)?;
        Ok([MAGIC, &FORMAT.to_le_bytes()[..], blake3::hash(&body).as_bytes(), &body].concat())
    }

    pub fn state_digests(&self) -> Result<Vec<u128>, EngineError> {
        let mut digests = Vec::new();
        self.root.state_digests(&mut digests)?;
        Ok(digests)
    }

    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), EngineError> {
        let (format, rest) =
            bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(EngineError::DamagedState)?;
        if u16::from_le_bytes(*format) != FORMAT {
            return Err(EngineError::UnknownFormat(u16::from_le_bytes(*format)));
        }
        let intact = rest.split_first_chunk::<32>().filter(|(hash, body)| blake3::hash(body) == **hash);
        let saved: Saved = postcard::from_bytes(intact.ok_or(EngineError::DamagedState)?.1)?;
        if saved.fingerprint != self.plan.fingerprint {
            return Err(EngineError::ChangedPlan);
        }
        self.shared = saved.shared;
        // A watermark would turn its late rows away.
        self.shared.watermarks.retain(|_, _| !self.plan.is_stateless());
        Ok(self.root.restore(&mut saved.operators.into_iter().map(|state| state.0))?)
    }
}

fn output(rule: &Arc<str>, plan: &Plan, mut batch: Batch, sources: &Sources) -> Result<Output, ArrowError> {
    if !plan.outputs.iter().copied().eq(0..batch.columns.len()) {
        batch.columns = plan.outputs.iter().map(|column| batch.columns[*column].clone()).collect();
    }
    let schema = plan.schema();
    let columns = batch.columns.iter().zip(schema.fields()).map(|(column, field)| conform(column, field.data_type()));
    let (columns, options) =
        (columns.collect::<Result<_, _>>()?, RecordBatchOptions::new().with_row_count(Some(batch.len())));
    let rows = RecordBatch::try_new_with_options(schema, columns, &options)?;
    Ok(Output { rule: rule.clone(), rows, batch: Arc::new(batch), start: 0, sources: sources.clone() })
}
