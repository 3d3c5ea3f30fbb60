//! Many rules over shared feeds.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use citypro_model::time::Watermark;
use indexmap::IndexMap;

use crate::data::{conform, storable};
use crate::family::{Families, Round};
use crate::index::ConditionIndex;
use crate::limits::DEFAULT_STATE_BUDGET_BYTES;
use crate::plan::Step;
use crate::rule::{Match, Rule, Setting};
use crate::{EngineError, Output, Plan, Timeliness};

/// Runs rules. Each result is given once, by the call that makes it final.
pub struct Engine {
    rules: IndexMap<Arc<str>, Rule>,
    /// By feed. Made when first needed, and dropped whenever the rules change.
    readers: HashMap<String, Readers>,
    setting: Setting,
}

/// The rules that read one feed, by their places in [`Engine::rules`].
struct Readers {
    index: ConditionIndex,
    families: Families,
    /// The others have no use for a watermark.
    stateful: Vec<usize>,
}

/// Consecutive rows of one feed from one edge.
#[derive(Debug, Clone, Copy)]
pub struct Rows<'a> {
    /// Where they come from. Rows of equal time are ordered by this, and then by sequence.
    pub edge: &'a str,
    /// The number of the first row among all of this edge's rows of the feed.
    pub first_sequence: u64,
    /// Columns are matched to the feed's by name.
    pub batch: &'a RecordBatch,
    /// One for each row, or `None` if all are on time.
    pub timeliness: Option<&'a [Timeliness]>,
}

/// Is given the name of each rule that has work to do, and that work. It may time it, or leave it out for a rule that
/// stands elsewhere in the feed.
pub type Dispatch<'a> = &'a mut dyn FnMut(&str, &mut dyn FnMut());

/// How a rule is doing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RuleStatus {
    /// An estimate of the memory that its state takes.
    pub state_bytes: u64,
    /// Values that could not be computed, and so were null.
    pub faults: u64,
    /// The cause of the latest fault.
    pub last_fault: Option<String>,
    /// Why its results may be incomplete. It stays so until the rule is started without its saved state.
    pub degraded: Option<String>,
    /// It takes no more rows, and `degraded` says why. It needed too much memory at once, or met a bug.
    pub is_stopped: bool,
}

impl Default for Engine {
    fn default() -> Self {
        Self::new()
    }
}

impl Engine {
    /// An engine with no rules, and the default budget for each.
    pub fn new() -> Self {
        Self::with_state_budget(DEFAULT_STATE_BUDGET_BYTES)
    }

    /// A rule whose state passes `bytes` evicts the keys that have been idle longest. See [`Self::take_forgotten`].
    pub fn with_state_budget(bytes: u64) -> Self {
        let setting = Setting {
            replacements: Default::default(),
            table_times: Default::default(),
            state_budget: bytes,
            input_bytes: 0,
        };
        Self { rules: IndexMap::new(), readers: HashMap::new(), setting }
    }

    /// Starts a rule, from what [`Self::save`] gave for a plan with the same fingerprint, or from nothing.
    pub fn add_rule(&mut self, name: &str, plan: Plan, saved: Option<&[u8]>) -> Result<(), EngineError> {
        self.start(name, plan, saved.map(|saved| (saved, Match::Fingerprint)))
    }

    /// As [`Self::add_rule`], for a caller who knows that the state is of this very rule. Another build may have planned
    /// its expressions otherwise, so only the layout of the state must agree.
    pub fn resume_rule(&mut self, name: &str, plan: Plan, saved: Option<&[u8]>) -> Result<(), EngineError> {
        self.start(name, plan, saved.map(|saved| (saved, Match::StateLayout)))
    }

    fn start(&mut self, name: &str, plan: Plan, saved: Option<(&[u8], Match)>) -> Result<(), EngineError> {
        if self.rules.contains_key(name) {
            return Err(EngineError::DuplicateRule(name.into()));
        }
        let mut rule = Rule::new(name.into(), plan)?;
        saved.map_or(Ok(()), |(saved, needed)| rule.restore(saved, needed))?;
        self.rules.insert(name.into(), rule);
        self.readers.clear();
        Ok(())
    }

    /// Stops a rule and drops its state. Says whether there was one.
    pub fn remove_rule(&mut self, name: &str) -> bool {
        self.readers.clear();
        self.rules.shift_remove(name).is_some()
    }

    /// Takes over another engine's rules, with their state. A rule can thus be restored while this engine runs on.
    pub fn absorb(&mut self, other: Self) -> Result<(), EngineError> {
        if let Some(name) = other.rules.keys().find(|name| self.rules.contains_key(*name)) {
            return Err(EngineError::DuplicateRule(name.to_string()));
        }
        self.rules.extend(other.rules);
        self.readers.clear();
        Ok(())
    }

    /// Runs the rules on new rows. A row that is on time must not be earlier than its feed's watermark.
    pub fn push(&mut self, feed: &str, rows: Rows) -> Vec<Output> {
        self.push_with(feed, rows, &mut |_, work| work())
    }

    /// As [`Self::push`], for the rules whose work `dispatch` calls.
    pub fn push_with(&mut self, feed: &str, rows: Rows, dispatch: Dispatch) -> Vec<Output> {
        let timeliness = rows.timeliness.filter(|marks| marks.iter().any(|mark| *mark != Timeliness::OnTime));
        self.setting.input_bytes = rows.batch.get_array_memory_size();
        let Readers { index, families, .. } = readers(&mut self.readers, &self.rules, feed);
        let (rows, rules, setting) = (Rows { timeliness, ..rows }, &mut self.rules, &self.setting);
        let mut round = Round { feed, rows, rules, setting, dispatch, outputs: Vec::new() };
        index.select(rows.batch, |rule, selection| families.run(rule, selection, &mut round));
        families.finish(&mut round);
        round.outputs
    }

    /// As [`Self::push`], for one rule, and for rows that have been sorted or sifted since their edge numbered them.
    /// `sequences` has each one's number, in place of [`Rows::first_sequence`]. It panics if there are too few.
    pub fn push_numbered(&mut self, name: &str, feed: &str, rows: Rows, sequences: &[u64]) -> Vec<Output> {
        let (mut outputs, sequences) = (Vec::new(), &sequences[..rows.batch.num_rows()]);
        self.setting.input_bytes = rows.batch.get_array_memory_size();
        if let Some(rule) = self.rules.get_mut(name) {
            rule.push_numbered(feed, rows, Some(sequences), None, &self.setting, &mut outputs);
        }
        outputs
    }

    /// Promises that no later on-time row of `feed` is earlier than `watermark`. [`Watermark::END`] ends the feed.
    pub fn advance(&mut self, feed: &str, watermark: Watermark) -> Vec<Output> {
        self.advance_with(feed, watermark, &mut |_, work| work())
    }

    /// As [`Self::advance`], for the rules whose work `dispatch` calls.
    pub fn advance_with(&mut self, feed: &str, watermark: Watermark, dispatch: Dispatch) -> Vec<Output> {
        let mut outputs = Vec::new();
        for rule in &readers(&mut self.readers, &self.rules, feed).stateful {
            let Some((name, rule)) = self.rules.get_index_mut(*rule) else { continue };
            dispatch(name, &mut || rule.advance(feed, watermark, &self.setting, &mut outputs));
        }
        outputs
    }

    /// As [`Self::advance`], for one rule.
    pub fn advance_rule(&mut self, name: &str, feed: &str, watermark: Watermark) -> Vec<Output> {
        let mut outputs = Vec::new();
        if let Some(rule) = self.rules.get_mut(name) {
            rule.advance(feed, watermark, &self.setting, &mut outputs);
        }
        outputs
    }

    /// Makes `time` a condition's first instant, unless it has read an earlier row. It can then find what is missing
    /// from feeds that have never had a row. Other rules take no notice.
    pub fn begin_rule(&mut self, name: &str, time: i64) -> Vec<Output> {
        let mut outputs = Vec::new();
        if let Some(rule) = self.rules.get_mut(name) {
            rule.begin(time, &self.setting, &mut outputs);
        }
        outputs
    }

    /// A rule's state. It holds no reference tables, so replacements must be given again after a restore.
    pub fn save(&self, name: &str) -> Result<Vec<u8>, EngineError> {
        self.rules.get(name).ok_or_else(|| EngineError::UnknownRule(name.into()))?.save()
    }

    /// Whether two rules of one plan, which have had the same edges and watermarks, hold the same state. They then give
    /// the same results from here on. It can say no of two that would.
    pub fn have_same_state(&self, a: &str, b: &str) -> Result<bool, EngineError> {
        let digests =
            |name: &str| self.rules.get(name).ok_or_else(|| EngineError::UnknownRule(name.into()))?.state_digests();
        Ok(digests(a)? == digests(b)?)
    }

    /// Gives one rule a budget of its own, or with `None` the engine's again.
    pub fn set_state_budget(&mut self, name: &str, bytes: Option<u64>) {
        if let Some(rule) = self.rules.get_mut(name) {
            rule.state_budget = bytes;
        }
    }

    /// How a rule is doing, if there is one of that name.
    pub fn status(&self, name: &str) -> Option<RuleStatus> {
        self.rules.get(name).map(Rule::status)
    }

    /// The rules that have stopped, each with the reason.
    pub fn stopped(&self) -> impl Iterator<Item = (&str, &str)> {
        self.rules.iter().filter_map(|(name, rule)| Some((&**name, rule.stopped.as_deref()?)))
    }

    /// The event times of the rows whose state a rule has evicted since the last call. The span may be wider than
    /// those rows, and starts at `i64::MIN` if the state summed up all of a key's past. It is not saved with the rule.
    pub fn take_forgotten(&mut self, name: &str) -> Option<RangeInclusive<i64>> {
        self.rules.get_mut(name)?.forgotten.take()
    }

    /// Forgets a table's replacements, so that each rule sees the rows that it was compiled with.
    pub fn reset_table(&mut self, name: &str) {
        self.setting.replacements.remove(name);
    }

    /// Makes these rows of an edge see the tables as they stood at `time`, whatever their event times. A host that
    /// gives the time of their arrival thus applies a replacement to every row that arrives after it.
    pub fn set_table_time(&mut self, feed: &str, edge: &str, sequences: RangeInclusive<u64>, time: i64) {
        self.setting.table_times.note(feed, edge, sequences, time);
    }

    /// Makes rows of event time `from_time` or later see these rows of a reference table.
    pub fn replace_table(&mut self, name: &str, rows: RecordBatch, from_time: i64) -> Result<(), EngineError> {
        for (rule_name, rule) in self.rules.iter().filter(|(_, rule)| rule.plan.table_rows.contains_key(name)) {
            if let Some(cause) = misfit(&rule.plan, name, &rows) {
                return Err(EngineError::UnfitTable { table: name.into(), rule: rule_name.to_string(), cause });
            }
        }
        self.setting.replacements.entry(name.into()).or_default().insert(from_time, rows);
        Ok(())
    }
}

fn readers<'a>(
    known: &'a mut HashMap<String, Readers>,
    rules: &IndexMap<Arc<str>, Rule>,
    feed: &str,
) -> &'a mut Readers {
    known.entry(feed.into()).or_insert_with(|| {
        let plans = rules.values().map(|rule| &rule.plan).enumerate();
        let plans: Vec<_> = plans.filter(|(_, plan)| plan.feeds().iter().any(|read| read == feed)).collect();
        let stateful = plans.iter().filter(|(_, plan)| !plan.is_stateless()).map(|(rule, _)| *rule).collect();
        let index = ConditionIndex::new(feed, &plans);
        Readers { families: Families::new(&plans, &index), index, stateful }
    })
}

fn misfit(plan: &Plan, table: &str, rows: &RecordBatch) -> Option<String> {
    let fields = plan.root.walk().into_iter().flat_map(|node| match &node.step {
        Step::Table { name, fields } if name == table => &fields[..],
        _ => &[],
    });
    fields.into_iter().find_map(|(column, name)| {
        let Some(values) = rows.column_by_name(name) else { return Some(format!("it has no column `{name}`")) };
        // A table's types are guessed from its rows. Digits may have been text before, but 1.5 was never an integer.
        let is_exact = |cast| conform(&cast, values.data_type()).is_ok_and(|back| back.to_data() == values.to_data());
        let fits = storable(values.data_type()).as_ref() == Some(&column.data_type)
            || conform(values, &column.data_type).is_ok_and(is_exact);
        (!fits)
            .then(|| format!("column `{name}` holds {}, and the rule reads {}", values.data_type(), column.data_type))
    })
}
