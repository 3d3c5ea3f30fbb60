//! Carries one rule's rows to an engine in another process, and its results to the broker.
//!
//! Each rule has readers of its own, so one that the engine is slow with holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use citypro_engine::RuleStatus;
use citypro_model::link::{AssignedRule, Assignment};
use citypro_model::load::{FeedLoad, RuleLoad};
use citypro_model::time::{Span, Watermark};
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::offers::Ported;
use super::protocol::{BATCHES_AHEAD, Event, Usage};
use super::session::{Run, Session};
use crate::checkpoint::{Checkpoint, Replay};
use crate::checkpoint_store::Unreachable;
use crate::environment::Environment;
use crate::meter::cpu_seconds_of;
use crate::outbox::Outbox;
use crate::reader::Reader;
use crate::readers::{ReaderId, Readers};
use crate::running::Running;
use crate::settings::TENDING_INTERVAL;
use crate::status::RuleSnapshot;
use crate::{catalog, input_batch};

pub struct Relay<'a> {
    environment: &'a Environment,
    name: String,
    ported: Arc<Ported>,
    rule: Running,
    readers: Readers,
    outbox: Outbox,
    run: Run,
    /// The last watermark that was sent, for each of the plan's feeds.
    told: Vec<Watermark>,
    batches_ahead: usize,
    /// How often the engine has said that it is alive while this rule's batches lay untouched.
    pulses_waited: u64,
    /// The sizes of the batches that the engine must still be holding, by their newest rows.
    held_bytes: BTreeMap<i64, u64>,
    given_until: Watermark,
    usage: Usage,
    report: Report,
}

/// What a rule has cost.
#[derive(Clone, Default)]
pub struct Report {
    pub rule: Option<RuleLoad>,
    pub feeds: BTreeMap<String, FeedLoad>,
    pub snapshot: RuleSnapshot,
    /// These two are since the last report.
    pub cpu_seconds: f64,
    pub received_bytes: u64,
}

impl<'a> Relay<'a> {
    /// Returns once the engine is ready for rows.
    pub async fn start(
        environment: &'a Environment,
        session: &Session,
        assigned: &AssignedRule,
        assignment: Arc<Assignment>,
    ) -> anyhow::Result<Self> {
        let (name, known) = (assigned.name.clone(), assignment.clone());
        let ported = blocking(move || Ported::new(&name, &known.definitions, &catalog::build(&known.definitions)?));
        let (ported, definitions) = (Arc::new(ported.await?), &assignment.definitions);
        let mut run = session.start(&assigned.name, &ported.portable);
        loop {
            match run.next().await {
                Event::Started => break,
                Event::Failed { cause } => bail!(cause),
                _ => {}
            }
        }

        let saved = saved_checkpoint(environment, assigned).await?;
        let (results_given, replay) = saved.map_or((0, None), |saved| (saved.results_given, saved.replay));
        let replay =
            replay.unwrap_or_else(|| Replay::from_start(assigned, catalog::source_feeds(&ported.plan, definitions)));
        let (sources, mut readers, given_until) =
            (input_batch::sources(definitions)?, Readers::default(), replay.given_until);
        let open = |feed: &str, cursor: &_| readers.at(&environment.input, &sources[feed], cursor);
        let mut rule = Running::new(assigned, ported.plan.clone(), Checkpoint { results_given, ..replay.into() }, open);
        rule.is_given_late_rows = false;
        readers.keep_for([rule.reader_ids()].into_iter());
        let mut told = Vec::new();
        for (feed, stream) in ported.portable.feeds.iter().zip(rule.streams(&readers)) {
            // A feed may say nothing more, and the engine must know how far it had come.
            told.push(feed.watermark(stream.watermark()));
            run.feeder().send(&feed.name, &[], feed.watermark(stream.watermark()));
        }
        let (name, outbox, batches_ahead) =
            (assigned.name.clone(), Outbox::open(environment.output.clone()), told.len());
        let (pulses_waited, held_bytes, usage, report) = Default::default();
        Ok(Self {
            environment,
            name,
            ported,
            rule,
            readers,
            outbox,
            run,
            told,
            batches_ahead,
            pulses_waited,
            held_bytes,
            given_until,
            usage,
            report,
        })
    }

    /// Ends if the engine fails the rule, or with no error if a contract has changed, and it must be planned again.
    pub async fn run(
        mut self,
        mut assignments: watch::Receiver<Option<Arc<Assignment>>>,
        report: impl Fn(Report),
    ) -> anyhow::Result<()> {
        let interval = self.environment.settings.checkpoint_interval;
        let (mut checkpoint_due, mut tending_due) = (Instant::now() + interval, Instant::now());
        assignments.mark_changed();
        loop {
            tokio::select! {
                biased;
                Ok(()) = assignments.changed() => {
                    let assignment = assignments.borrow_and_update().clone().unwrap_or_default();
                    let sources = input_batch::sources(&assignment.definitions)?;
                    let is_outdated = |reader: &Reader| sources.get(reader.feed()).is_some_and(|new| new.contract != reader.source.contract);
                    if self.readers.iter().any(is_outdated) {
                        return Ok(());
                    }
                    self.readers.follow(&sources);
                }
                () = sleep_until(checkpoint_due) => {
                    self.checkpoint().await;
                    checkpoint_due = Instant::now() + interval;
                }
                () = sleep_until(tending_due) => {
                    report(self.tend().await);
                    tending_due = Instant::now() + TENDING_INTERVAL;
                }
                event = self.run.next() => self.hear(event).await?,
                reader = self.readers.next(), if self.batches_ahead < BATCHES_AHEAD => self.step(reader).await?,
            }
        }
    }

    /// Sends the engine one message's rows.
    async fn step(&mut self, reader: ReaderId) -> anyhow::Result<()> {
        let Some(taken) = self.readers[reader].take(self.environment.settings.averaging).map(Arc::new) else {
            return Ok(());
        };
        let (ported, feeder, mut told, message) =
            (self.ported.clone(), self.run.feeder(), self.told.clone(), taken.clone());
        let sending = move || {
            let mut sizes = Vec::new();
            for (name, rows, watermark) in message.batch.parts() {
                let mut feeds = ported.portable.feeds.iter().zip(&mut told);
                let Some((feed, told)) = feeds.find(|(feed, _)| feed.name == name) else { continue };
                let (rows, watermark) = (feed.rows(rows, *told)?, feed.watermark(watermark));
                if !rows.is_empty() || watermark > *told {
                    *told = watermark.max(*told);
                    sizes.push(feeder.send(name, &rows, *told) as u64);
                }
            }
            anyhow::Ok((sizes, told))
        };
        let (sent, cpu_seconds) = blocking(|| cpu_seconds_of(sending)).await;
        let sizes;
        (sizes, self.told) = sent?;
        self.batches_ahead += sizes.len();
        *self.held_bytes.entry(taken.batch.newest(self.ported.plan.feeds())).or_default() += sizes.iter().sum::<u64>();
        self.spend(cpu_seconds + taken.cpu_seconds);
        self.report.received_bytes += taken.bytes as u64;
        self.rule.note_taken(reader, &taken);
        Ok(())
    }

    async fn hear(&mut self, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Alive => {
                let stall_timeout = self.environment.settings.engine_timeout;
                self.pulses_waited = if self.batches_ahead > 0 { self.pulses_waited + 1 } else { 0 };
                ensure!(
                    self.pulses_waited <= stall_timeout.as_secs(),
                    "it stalled, and took no rows for {}",
                    Span(stall_timeout)
                );
            }
            Event::Taken => (self.batches_ahead, self.pulses_waited) = (self.batches_ahead.saturating_sub(1), 0),
            Event::Results { rows } => {
                let Ported { plan, portable } = &*self.ported;
                let output = portable.output(plan, &self.name, rows).context("the engine broke the protocol")?;
                self.pulses_waited = 0;
                self.outbox.send(self.rule.results(&output, None)).await;
            }
            Event::Progress { time } => {
                self.rule.is_unsaved |= time > self.given_until;
                (self.given_until, self.pulses_waited) = (self.given_until.max(time), 0);
            }
            Event::Usage(usage) => {
                // What it took to start says nothing of what the rule costs.
                let spent = if self.usage.cpu_seconds > 0.0 { usage.cpu_seconds - self.usage.cpu_seconds } else { 0.0 };
                self.spend(spent.max(0.0));
                self.usage = usage;
            }
            Event::Failed { cause } => bail!(cause),
            Event::Accepted | Event::Started => {}
        }
        Ok(())
    }

    fn spend(&mut self, cpu_seconds: f64) {
        self.rule.spent.cpu += cpu_seconds;
        self.report.cpu_seconds += cpu_seconds;
    }

    async fn tend(&mut self) -> Report {
        let Environment { settings, input, .. } = self.environment;
        self.held_bytes = self.held_bytes.split_off(&self.given_until.micros());
        if self.rule.hold_back(self.held_bytes.values().sum(), settings.holding_bytes, &mut self.readers, input) {
            self.readers.keep_for([self.rule.reader_ids()].into_iter());
        }
        self.readers.catch_arrivals().await;
        let reached = self.report.snapshot.reached.as_ref().map_or(Watermark::NONE, |(_, time)| *time);
        let load = self.rule.load(self.usage.memory_bytes, &self.readers, settings.averaging);
        let feeds = self.readers.iter().map(|reader| (reader.feed().to_owned(), reader.load(settings.averaging)));
        let next = Report { snapshot: self.report.snapshot.clone(), ..Report::default() };
        Report {
            rule: Some(RuleLoad { reached, ..load }),
            feeds: feeds.collect(),
            ..std::mem::replace(&mut self.report, next)
        }
    }

    /// The engine's state is never saved. All that is, is where a replay would start.
    async fn checkpoint(&mut self) {
        let status =
            RuleStatus { state_bytes: self.usage.memory_bytes, faults: self.usage.faults, ..RuleStatus::default() };
        let mut snapshot = self.rule.snapshot(&self.name, status, &self.readers);
        snapshot.reached = Some((self.name.clone(), self.given_until));
        snapshot.health.waiting = self.rule.waiting(|| self.held_bytes.values().sum(), &self.readers);
        if self.rule.is_unsaved {
            self.outbox.send_progress(vec![self.rule.progress(&self.readers, Some(self.given_until))]).await;
            let replay = self.rule.replay(&self.readers, self.given_until);
            let checkpoint = Checkpoint { results_given: self.rule.results_given, ..replay.into() };
            let flushed = self.outbox.flushed();
            let (checkpoints, rule) = (&self.environment.checkpoints, self.rule.version.clone());
            let saving = async {
                flushed.await?;
                checkpoints.save(vec![(rule, checkpoint.encode()?)]).await
            };
            if let Err(error) = saving.await {
                return tracing::warn!("saving where rule `{}` stands: {error:#}; it runs on", self.name);
            }
        }
        (self.rule.is_unsaved, self.report.snapshot) = (false, snapshot);
    }
}

async fn saved_checkpoint(environment: &Environment, assigned: &AssignedRule) -> anyhow::Result<Option<Checkpoint>> {
    let mut backoff = Backoff::new("starting rules");
    let saved = loop {
        match environment.checkpoints.load(&assigned.rule).await {
            Ok(saved) => break saved,
            Err(error) if error.is::<Unreachable>() => return Err(error),
            Err(error) => backoff.after(format!("{error:#}")).await,
        }
    };
    let checkpoint = saved.map(|saved| Checkpoint::read(&assigned.name, &saved)).transpose()?;
    Ok(checkpoint.flatten())
}
