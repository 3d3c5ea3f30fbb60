//! One running rule, and the format of its saved state.
//!
//! ```text
//! "CPRS" │ format: u16 │ BLAKE3 of the rest: 32 bytes │ state layout: 16 bytes │ `Saved`, in postcard
//! ```
//!
//! `FORMAT` must rise with any change to what an operator saves. Format 1 had no layout, and another fingerprint.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::error::ArrowError;
use citypro_model::time::Watermark;
use citypro_sql::memory::Account;
use serde::{Deserialize, Serialize, Serializer};

use crate::data::{Batch, Selection, Sources, conform};
use crate::limits::{MAX_RESULTS_AT_ONCE, MAX_STEP_BYTES};
use crate::memory::Excess;
use crate::operators::{Arrival, Context, Event, Eviction, Health, OperatorTree, Replacements, TableTimes, Tables};
use crate::plan::in_hex;
use crate::{EngineError, Output, Plan, Rows, RuleStatus, Timeliness};

const MAGIC: &[u8; 4] = b"CPRS";
const FORMAT: u16 = 2;
/// No state that is waiting to become a result is smaller than this.
const STATE_BYTES_PER_RESULT: usize = 16;

pub struct Rule {
    name: Arc<str>,
    pub plan: Plan,
    /// In place of the engine's.
    pub state_budget: Option<u64>,
    root: OperatorTree,
    shared: Shared,
    /// The event times of the rows whose state was evicted.
    pub forgotten: Option<RangeInclusive<i64>>,
    /// Why it takes no more events.
    pub stopped: Option<String>,
    account: Arc<Account>,
    /// After its last event.
    state_bytes: usize,
}

/// What saved state must have in common with the plan that takes it.
#[derive(Clone, Copy)]
pub enum Match {
    Fingerprint,
    StateLayout,
}

/// The state that belongs to no one operator.
#[derive(Default, Clone, Serialize, Deserialize)]
struct Shared {
    watermarks: BTreeMap<String, Watermark>,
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
    /// The size of the latest batch.
    pub input_bytes: usize,
}

impl Rule {
    pub fn new(name: Arc<str>, plan: Plan) -> Result<Self, EngineError> {
        Ok(Self {
            name,
            root: OperatorTree::new(&plan.root)?,
            plan,
            state_budget: None,
            shared: Shared::default(),
            forgotten: None,
            stopped: None,
            account: Account::new(),
            state_bytes: 0,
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
        // However late a row is, it still says how things stand.
        let timely = rows.timeliness.filter(|_| !self.plan.is_condition()).map(|marks| {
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

    pub fn advance(&mut self, feed: &str, watermark: Watermark, setting: &Setting, outputs: &mut Vec<Output>) {
        if self.plan.is_stateless() {
            return;
        }
        // A rule that takes late rows must keep their partners for that much longer.
        let watermark =
            watermark.shifted(self.plan.late_horizons.get(feed).map_or(0, |horizon| horizon.saturating_neg()));
        match self.shared.watermarks.get_mut(feed) {
            Some(current) => *current = watermark.max(*current),
            None => drop(self.shared.watermarks.insert(feed.into(), watermark)),
        }
        self.handle(Event::Progress, setting, outputs);
    }

    pub fn begin(&mut self, time: i64, setting: &Setting, outputs: &mut Vec<Output>) {
        if self.plan.is_condition() {
            self.handle(Event::Begin { time }, setting, outputs);
        }
    }

    fn handle(&mut self, event: Event, setting: &Setting, outputs: &mut Vec<Output>) {
        if self.stopped.is_some() {
            return;
        }
        let for_tables = if self.plan.table_rows.is_empty() { 0 } else { MAX_STEP_BYTES };
        let for_input = 2 * setting.input_bytes.min(MAX_STEP_BYTES);
        self.account.allow(MAX_STEP_BYTES + for_tables + for_input + self.state_bytes);
        let (account, given) = (self.account.clone(), outputs.len());
        let Err(cause) = account.charge(|| catch_unwind(AssertUnwindSafe(|| self.run(event, setting, outputs)))) else {
            return;
        };
        outputs.truncate(given);
        self.stopped = Some(match cause.downcast_ref() {
            Some(Excess::Memory) => {
                format!("it needed over {} MiB of memory for one batch of rows", MAX_STEP_BYTES >> 20)
            }
            Some(Excess::Results) => format!("it gave over {MAX_RESULTS_AT_ONCE} results for one batch of rows"),
            Some(Excess::State) => "its state has outgrown its budget, and a condition cannot forget rows".into(),
            None => "it met a bug in CityPro, which its host's log shows".into(),
        });
        // Its operators were left in the middle of their work.
        if let Ok(empty) = OperatorTree::new(&self.plan.root) {
            self.root = empty;
        }
    }

    fn run(&mut self, event: Event, setting: &Setting, outputs: &mut Vec<Output>) {
        let mut room = MAX_RESULTS_AT_ONCE + self.state_bytes / STATE_BYTES_PER_RESULT;
        let Self { name, plan, root, shared: Shared { watermarks, sources, health }, .. } = self;
        let tables =
            &Tables { compiled: &plan.table_rows, replacements: &setting.replacements, times: &setting.table_times };
        let context = &mut Context { event, watermarks, sources, tables, health };
        let emit = &mut |context: &mut Context, batch| match output(name, plan, batch, context.sources) {
            Ok(output) => {
                room = room.checked_sub(output.rows.num_rows()).unwrap_or_else(|| Excess::Results.stop());
                outputs.push(output);
            }
            Err(error) => context.health.fault(error),
        };
        match event {
            Event::Rows(_) => root.read(context, emit),
            _ => drop(root.advance(context, emit)),
        }
        let budget = self.state_budget.unwrap_or(setting.state_budget);
        if self.plan.is_condition() && self.root.state_bytes() as u64 > budget {
            Excess::State.stop();
        }
        self.state_bytes = Eviction::keep_within(&mut self.root, budget, &mut self.forgotten);
    }

    pub fn status(&self) -> RuleStatus {
        let Health { faults, last_fault, degraded } = self.shared.health.clone();
        RuleStatus {
            state_bytes: self.root.state_bytes() as u64,
            faults,
            last_fault,
            degraded: self.stopped.clone().or(degraded),
            is_stopped: self.stopped.is_some(),
        }
    }

    pub fn save(&self) -> Result<Vec<u8>, EngineError> {
        if let Some(cause) = &self.stopped {
            return Err(EngineError::Stopped(cause.clone()));
        }
        let mut states = Vec::new();
        self.root.save(&mut states)?;
        let operators = states.iter().map(|state| OperatorState(state)).collect();
        let saved = Saved { fingerprint: self.plan.fingerprint, shared: self.shared.clone(), operators };
        let body = postcard::to_extend(&saved, self.plan.state_layout.to_vec())?;
        Ok([MAGIC, &FORMAT.to_le_bytes()[..], blake3::hash(&body).as_bytes(), &body].concat())
    }

    pub fn state_digests(&self) -> Result<Vec<u128>, EngineError> {
        let mut digests = Vec::new();
        self.root.state_digests(&mut digests)?;
        Ok(digests)
    }

    pub fn restore(&mut self, bytes: &[u8], needed: Match) -> Result<(), EngineError> {
        let (format, rest) =
            bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(EngineError::DamagedState)?;
        let format = u16::from_le_bytes(*format);
        if !(1..=FORMAT).contains(&format) {
            return Err(EngineError::UnknownFormat(format));
        }
        let intact = rest.split_first_chunk::<32>().filter(|(hash, body)| blake3::hash(body) == **hash);
        let layout_bytes = if format == 1 { 0 } else { self.plan.state_layout.len() };
        let (layout, body) =
            intact.and_then(|(_, body)| body.split_at_checked(layout_bytes)).ok_or(EngineError::DamagedState)?;
        let saved: Saved = postcard::from_bytes(body)?;
        let fits = match (needed, format) {
            (Match::Fingerprint, 1) => in_hex(saved.fingerprint) == self.plan.first_fingerprint(),
            (Match::Fingerprint, _) => saved.fingerprint == self.plan.fingerprint,
            (Match::StateLayout, 1) => true,
            (Match::StateLayout, _) => layout == self.plan.state_layout,
        };
        if !fits {
            return Err(EngineError::ChangedPlan);
        }
        self.shared = saved.shared;
        // A watermark would turn its late rows away.
        self.shared.watermarks.retain(|_, _| !self.plan.is_stateless());
        let mut states = saved.operators.into_iter().map(|state| state.0).filter(|state| !state.is_empty());
        self.root.restore(&mut states)?;
        self.state_bytes = self.root.state_bytes();
        states.next().map_or(Ok(()), |_| Err(EngineError::ChangedPlan))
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
    let (sources, is_of_condition) = (sources.clone(), plan.is_condition());
    Ok(Output { rule: rule.clone(), rows, batch: Arc::new(batch), start: 0, sources, is_of_condition })
}
