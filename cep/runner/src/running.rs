//! What a host keeps of one rule, whichever engine runs it: its readers, its costs and its trail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use citypro_broker::Subscriber;
use citypro_engine::portable::Reach;
use citypro_engine::{Dependence, Output, Plan, RuleStatus};
use citypro_model::link::{AssignedRule, Awaited, RuleHealth, Waiting};
use citypro_model::load::{Resources, RuleLoad};
use citypro_model::name::changes_feed;
use citypro_model::result::{RuleProgress, RuleResult, RuleVersion, messages_read};
use citypro_model::time::{self, MICROS_PER_SECOND, Watermark, instant};
use tokio::time::Instant;

use crate::checkpoint::{Checkpoint, Cursor, Inputs, Replay, SavedInput};
use crate::gaps::Gaps;
use crate::meter::{Rate, cpu_seconds_of};
use crate::preparation::Edition;
use crate::reader::{Reader, Stream, Taken};
use crate::readers::{ReaderId, Readers};
use crate::results;
use crate::speculation::{Speculation, SpeculationPolicy};
use crate::status::RuleSnapshot;
use crate::trail::Trail;

/// A watermark that stands still for less than this is only between two batches.
const SHORTEST_WAIT: i64 = 10 * MICROS_PER_SECOND;
/// By then the core has corrected the rule for them, or has said that it cannot.
const MISSING_ROWS_SHOWN: Duration = Duration::from_secs(600);

pub struct Running {
    pub version: RuleVersion,
    /// Empty on another engine.
    pub edition: Edition,
    pub plan: Plan,
    pub inputs: Vec<Input>,
    pub dependence: Dependence,
    /// Its engine is given the late rows that its plan can take.
    pub is_given_late_rows: bool,
    /// Since its last progress.
    pub gaps: Gaps,
    pub speculation_policy: Option<SpeculationPolicy>,
    pub speculation: Option<Speculation>,
    /// It has read something since its last checkpoint.
    pub is_unsaved: bool,
    /// It had a checkpoint, which was of no use.
    pub has_started_over: bool,
    /// Since it last took a message.
    pub spent: Resources,
    pub results_given: u64,
    /// As of its last progress, or of the checkpoint that it started from.
    messages_read: u64,
    /// As [`Checkpoint::floor`].
    floor: Watermark,
    trail: Trail,
    started_at: Instant,
    lost_results: Option<String>,
}

pub struct Input {
    pub reader: ReaderId,
    missing_rows: u64,
    missed_at: Instant,
    newest: i64,
    cpu: Rate,
    result_bytes: Rate,
}

impl Running {
    /// `open` gives a reader of a feed at a position.
    pub fn new(
        assigned: &AssignedRule,
        plan: Plan,
        Checkpoint { inputs, floor, replay, results_given, state }: Checkpoint,
        mut open: impl FnMut(&str, &Cursor) -> ReaderId,
    ) -> Self {
        let mut gaps = Gaps::default();
        // It starts where its fill ended, but without it: on another engine, or after its checkpoint was lost.
        let is_at_start =
            |(feed, input): (&String, &SavedInput)| assigned.start.get(feed) == Some(&input.cursor.position);
        if assigned.fill.is_some() && state.is_empty() && inputs.iter().any(is_at_start) {
            let watermarks = assigned
                .start
                .values()
                .flat_map(|position| position.edges.values())
                .map(|edge| edge.watermark.micros());
            if let Some((least, greatest)) = watermarks.clone().min().zip(watermarks.max()) {
                gaps.lost.add_span(least..=greatest.max(time::now()));
            }
        }
        let messages_read = messages_read(inputs.values().map(|input| &input.cursor.position));
        let input = |(feed, SavedInput { cursor, missing_rows, newest }): (String, _)| Input {
            reader: open(&feed, &cursor),
            missing_rows,
            missed_at: Instant::now(),
            newest,
            cpu: Rate::default(),
            result_bytes: Rate::default(),
        };
        let trail = Trail::new(
            reach_of(&plan),
            replay.unwrap_or(Replay { inputs: Inputs::new(), given_until: Watermark::NONE }),
        );
        let (inputs, started_at) = (inputs.into_iter().map(input).collect(), Instant::now());
        let (speculation_policy, speculation, is_unsaved, spent, lost_results) = Default::default();
        Self {
            version: assigned.rule.clone(),
            edition: Edition::default(),
            has_started_over: false,
            dependence: plan.dependence(),
            is_given_late_rows: true,
            gaps,
            plan,
            inputs,
            speculation_policy,
            speculation,
            is_unsaved,
            spent,
            results_given,
            messages_read,
            floor,
            trail,
            started_at,
            lost_results,
        }
    }

    /// The same plan over another contract may take rows that are later, and so reach further.
    pub fn renew(&mut self, plan: Plan) {
        (self.trail.reach, self.plan, self.speculation) = (reach_of(&plan), plan, None);
    }

    pub fn reader_ids(&self) -> Vec<ReaderId> {
        self.inputs.iter().map(|input| input.reader).collect()
    }

    pub fn readers<'a>(&'a self, readers: &'a Readers) -> impl Iterator<Item = &'a Reader> {
        self.inputs.iter().map(|input| &readers[input.reader])
    }

    /// In the order of the plan's feeds.
    pub fn streams<'a>(&'a self, readers: &'a Readers) -> impl Iterator<Item = Stream<'a>> {
        self.plan.feeds().iter().filter_map(|name| {
            let own = self.readers(readers).find(|reader| reader.feed() == name);
            let reader = own.or_else(|| self.readers(readers).find(|reader| changes_feed(reader.feed()) == *name))?;
            Some(Stream { reader, is_revisions: own.is_none() })
        })
    }

    fn watermark(&self, readers: &Readers) -> Option<Watermark> {
        self.streams(readers).map(|stream| stream.watermark()).min()
    }

    /// Does nothing unless `reader` is one of its own.
    pub fn note_taken(&mut self, reader: ReaderId, taken: &Taken) {
        let Some(input) = self.inputs.iter_mut().find(|input| input.reader == reader) else { return };
        let spent = std::mem::take(&mut self.spent);
        input.cpu.add(spent.cpu, taken.pace);
        input.result_bytes.add(spent.network, taken.pace);
        if taken.batch.missing_rows > 0 {
            input.missing_rows += taken.batch.missing_rows;
            input.missed_at = Instant::now();
        } else if input.missing_rows > 0 && input.missed_at.elapsed() > MISSING_ROWS_SHOWN {
            input.missing_rows = 0;
        }
        input.newest = input.newest.max(taken.batch.newest(self.plan.feeds()));
        self.is_unsaved = true;

        if !taken.batch.gaps.is_empty() {
            let takes_late_rows = self.is_given_late_rows && taken.batch.reaches_when_late(&self.plan);
            // Results from before the floor are dropped, though a late row's has never been given.
            self.gaps.add(&taken.batch.gaps, if takes_late_rows { self.floor } else { Watermark::END }, input.newest);
        }
    }

    /// To be published after the results that it has given so far.
    pub fn progress(&mut self, readers: &Readers, watermark: Option<Watermark>) -> RuleProgress {
        let positions = self.readers(readers).map(|reader| (reader.feed().to_owned(), reader.cursor.position.clone()));
        let read = messages_read(self.readers(readers).map(|reader| &reader.cursor.position));
        RuleProgress {
            rules: vec![self.version.clone()],
            results_given: vec![self.results_given],
            watermark: watermark.or_else(|| self.watermark(readers)).unwrap_or(Watermark::NONE),
            newest: self.inputs.iter().map(|input| input.newest).max().unwrap_or(i64::MIN),
            positions: positions.collect(),
            gaps: std::mem::take(&mut self.gaps).into_list(),
            follows: std::mem::replace(&mut self.messages_read, read),
        }
    }

    /// The feed whose watermark has stopped, if results may be waiting behind it.
    pub fn waiting(&self, state_bytes: impl FnOnce() -> u64, readers: &Readers) -> Option<Waiting> {
        if self.dependence.is_monotonic {
            return None;
        }
        let slowest = self.streams(readers).min_by_key(Stream::watermark)?;
        let newest = self.inputs.iter().map(|input| input.newest).max()?;
        let last_result = *self.dependence.results_of(&(newest..=newest)).end();
        let has_stopped = time::now().saturating_sub(slowest.reader.moved_at) >= SHORTEST_WAIT;
        let given_before = self.dependence.given_before(slowest.watermark());
        if !has_stopped || given_before.has_ended() || given_before.has_passed(last_result) || state_bytes() == 0 {
            return None;
        }
        let Reader { source, cursor, moved_at, .. } = slowest.reader;
        let edge =
            source.edges.iter().min_by_key(|edge| cursor.position.edges.get(*edge).map(|edge| edge.watermark))?;
        let awaited = Awaited::Watermark { feed: slowest.reader.feed().to_owned(), edge: edge.clone() };
        Some(Waiting { awaited, since: instant(*moved_at) })
    }

    pub fn results(&mut self, output: &Output, unconfirmed_until: Option<i64>) -> Vec<RuleResult> {
        let (results, cpu) = cpu_seconds_of(|| results::from_output(&self.version, output, unconfirmed_until));
        let mut results = results.unwrap_or_else(|error| {
            self.lost_results = Some(format!("some results could not be written: {error:#}"));
            Vec::new()
        });
        results.retain(|result| !self.floor.has_passed(result.time));
        for result in results.iter_mut().filter(|_| unconfirmed_until.is_none()) {
            result.number = Some(self.results_given);
            self.results_given += 1;
        }
        self.spent.cpu += cpu;
        self.spent.network += results.iter().map(|result| result.data.text().len()).sum::<usize>() as f64;
        results
    }

    /// A rule that waits for one feed gathers the rows of its others. Past `limit` it leaves those in the log instead.
    /// Gives whether its readers may have changed.
    pub fn hold_back(&mut self, bytes: u64, limit: u64, readers: &mut Readers, log: &Arc<dyn Subscriber>) -> bool {
        let (slowest, mut has_held) = (self.readers(readers).map(|reader| reader.cursor.watermark).min(), false);
        for input in &mut self.inputs {
            if bytes > limit && Some(readers[input.reader].cursor.watermark) > slowest {
                (input.reader, has_held) = (readers.hold(log, input.reader), true);
            } else if bytes <= limit / 2 {
                readers.release(input.reader);
            }
        }
        has_held
    }

    /// With the native engine's state.
    pub fn checkpoint(&mut self, readers: &Readers, state: Vec<u8>) -> Checkpoint {
        let inputs = self.saved_inputs(readers);
        let given_until = self.watermark(readers).and_then(|watermark| self.trail.given_natively(watermark));
        let replay = given_until.map(|given_until| self.trail.advance(&inputs, given_until));
        Checkpoint { inputs, floor: self.floor, replay, results_given: self.results_given, state }
    }

    /// Where it could start again, now that it has given every result from before `given_until`.
    pub fn replay(&mut self, readers: &Readers, given_until: Watermark) -> Replay {
        self.trail.advance(&self.saved_inputs(readers), given_until)
    }

    fn saved_inputs(&self, readers: &Readers) -> Inputs {
        let saved = |&Input { reader, missing_rows, newest, .. }: &Input| {
            let reader = &readers[reader];
            (reader.feed().to_owned(), SavedInput { cursor: reader.cursor.clone(), missing_rows, newest })
        };
        self.inputs.iter().map(saved).collect()
    }

    fn offsets(&self, readers: &Readers) -> BTreeMap<String, u64> {
        self.readers(readers).map(|reader| (reader.feed().to_owned(), reader.cursor.position.offset)).collect()
    }

    pub fn snapshot(&self, name: &str, status: RuleStatus, readers: &Readers) -> RuleSnapshot {
        let gap = self.inputs.iter().find(|input| input.missing_rows > 0).map(|input| {
            let feed = readers[input.reader].feed();
            format!("{} rows of `{feed}` were lost or had expired before it read them", input.missing_rows)
        });
        let is_new = self.started_at.elapsed() < MISSING_ROWS_SHOWN;
        let start = (self.has_started_over && is_new)
            .then(|| "its checkpoint could not be used, so it has started over".into());
        let degraded = status.degraded.or(gap).or_else(|| self.lost_results.clone()).or(start);
        RuleSnapshot {
            health: RuleHealth {
                state_bytes: status.state_bytes,
                faults: status.faults,
                degraded,
                ..RuleHealth::default()
            },
            offsets: self.offsets(readers),
            reached: self.watermark(readers).map(|time| (name.to_owned(), time)),
        }
    }

    /// `reached` is left for the caller, who knows which checkpoints are durable.
    pub fn load(&self, state_bytes: u64, readers: &Readers, averaging: Duration) -> RuleLoad {
        let costs = self.inputs.iter().map(|input| {
            let (cpu, network) = (input.cpu.per_second(), input.result_bytes.per_second());
            Resources { cpu, memory: 0.0, network } * readers[input.reader].liveliness(averaging)
        });
        let is_measured = self.started_at.elapsed() >= averaging;
        RuleLoad {
            rule: self.version.clone(),
            cost: is_measured.then(|| Resources { memory: state_bytes as f64, ..costs.sum() }),
            lag_seconds: self.readers(readers).map(Reader::lag_seconds).fold(0.0, f64::max),
            offsets: self.offsets(readers),
            reached: Watermark::NONE,
        }
    }
}

fn reach_of(plan: &Plan) -> Option<Reach> {
    plan.portable().ok()?.reach()
}
