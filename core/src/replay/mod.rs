//! Plays stored rows to a rule in order of event time. Trials, corrections and the filling of new versions all do so.

mod rows;
mod slices;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use anyhow::Context;
use citypro_broker::Topic;
use citypro_engine::{Engine, Output, Plan, Rows, Timeliness};
use citypro_model::Contract;
use citypro_model::link::Definitions;
use citypro_model::position::FeedPosition;
use citypro_model::time::Watermark;
use citypro_runner::catalog;
use citypro_runner::table_schedule::TableSchedule;
use datafusion::error::DataFusionError;
use sqlx::AnyConnection;

pub use self::rows::{KeySlice, Run};
pub use self::slices::{count_rows, discarded_times};
use crate::{Core, topics};

/// By feed.
pub type Positions = BTreeMap<String, FeedPosition>;

/// One of the tables that a plan reads: a feed's rows as they first came, or its revisions.
#[derive(Clone)]
pub struct Input {
    pub table: String,
    pub contract: Contract,
    /// The columns that the plan reads, with its time.
    fields: Vec<String>,
    /// How far time had come at `through`. No window past this would have closed.
    pub watermark: i64,
    /// Rows before this are not read.
    pub after: FeedPosition,
    /// Nor are rows past this.
    pub through: FeedPosition,
}

impl Input {
    fn is_revisions(&self) -> bool {
        self.table != self.contract.feed
    }

    fn time_column(&self) -> &str {
        if self.is_revisions() { catalog::CHANGED_AT } else { self.contract.time.as_deref().unwrap_or_default() }
    }
}

/// How far the repository has stored each of these feeds.
pub async fn stored_positions(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Positions> {
    let mut positions = Positions::new();
    for feed in feeds {
        positions.insert(feed.clone(), topics::load(connection, &Topic::Feed(feed.clone())).await?.position);
    }
    Ok(positions)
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
        Ok(Input {
            table: table.clone(),
            contract,
            fields,
            watermark: watermark.micros(),
            after: FeedPosition::default(),
            through,
        })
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

/// A rule in the player's engine.
pub struct Listener {
    pub name: &'static str,
    /// Says which rows it is not to see.
    pub misses: Option<Box<dyn Fn(i64, bool) -> bool + Send + Sync>>,
}

pub struct Player {
    pub engine: Engine,
    pub listeners: Vec<Listener>,
    /// With none, every row sees the tables that the plan was compiled with.
    schedule: Option<TableSchedule>,
    pub rows_read: u64,
}

impl Player {
    pub fn new(plan: &Plan, listeners: Vec<Listener>, state_budget: Option<u64>) -> anyhow::Result<Self> {
        let mut engine = Engine::new();
        for Listener { name, .. } in &listeners {
            engine.add_rule(name, plan.clone(), None)?;
            engine.set_state_budget(name, state_budget);
        }
        Ok(Self { engine, listeners, schedule: None, rows_read: 0 })
    }

    /// Has each row see the reference tables as they stood when it arrived.
    pub fn with_tables_as_they_were(mut self, plan: &Plan, definitions: &Definitions) -> anyhow::Result<Self> {
        catalog::replace_tables(&mut self.engine, plan.tables(), definitions)?;
        Ok(Self { schedule: Some(TableSchedule::new(definitions)), ..self })
    }

    /// It must run in a query's turn.
    pub async fn play(
        &mut self,
        core: &Core,
        replay: &Replay,
        mut take: impl FnMut(Output) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut slices = slices::cut(core, replay).await?;
        while let Some(times) = slices.pop_front() {
            let mut queues = match read_each(core, replay, &times).await {
                Err(error) if is_too_much(&error) && times.start() < times.end() => {
                    let middle = times.start().midpoint(*times.end() - 1);
                    slices.push_front(middle + 1..=*times.end());
                    slices.push_front(*times.start()..=middle);
                    continue;
                }
                read => read?,
            };
            // The feed that is furthest behind goes next, so that a join holds no more than it would live.
            loop {
                let upcoming = queues.iter().map(|queue| queue.front().map(Run::earliest));
                let upcoming = Vec::from_iter(upcoming.map(|time| time.unwrap_or(times.end().saturating_add(1))));
                for (input, time) in replay.inputs.iter().zip(&upcoming) {
                    self.engine
                        .advance(&input.table, Watermark::at(input.watermark.min(*time)))
                        .into_iter()
                        .try_for_each(&mut take)?;
                }
                if let Some((_, cause)) = self.engine.stopped().next() {
                    let error = DataFusionError::Execution(format!("the rule was stopped, since {cause}"));
                    return Err(anyhow::Error::from(error).context(RuleStopped));
                }
                let waiting = (0..queues.len()).filter(|index| !queues[*index].is_empty());
                let Some(next) = waiting.min_by_key(|index| upcoming[*index]) else { break };
                for run in queues[next].pop_front().into_iter().flat_map(Run::by_origin) {
                    self.push(&replay.inputs[next], &run?).into_iter().try_for_each(&mut take)?;
                }
                // So that a time limit, or a stop, can end it.
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    fn push(&mut self, input: &Input, run: &Run) -> Vec<Output> {
        let (origin, edge) = run.origin();
        let sequences = run.sequences();
        self.rows_read += sequences.len() as u64;
        for (range, time) in self.schedule.iter().flat_map(|schedule| schedule.runs(edge, run.arrivals())) {
            self.engine.set_table_time(&input.table, origin, range, time);
        }
        let mut outputs = Vec::new();
        for Listener { name, misses } in &self.listeners {
            let mark = |is_missed| if is_missed { Timeliness::Late } else { Timeliness::OnTime };
            let marks = misses.as_ref().map(|misses| {
                Vec::from_iter(run.times_and_lateness().map(|(time, is_late)| mark(misses(time, is_late))))
            });
            let rows = Rows { edge: origin, first_sequence: 0, batch: run.batch(), timeliness: marks.as_deref() };
            outputs.extend(self.engine.push_numbered(name, &input.table, rows, sequences));
        }
        outputs
    }
}

async fn read_each(core: &Core, replay: &Replay, times: &RangeInclusive<i64>) -> anyhow::Result<Vec<VecDeque<Run>>> {
    let mut queues = Vec::new();
    for input in &replay.inputs {
        queues.push(rows::read(core, replay, input, times).await?);
    }
    Ok(queues)
}

fn is_too_much(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<DataFusionError>().map(DataFusionError::find_root);
    matches!(cause, Some(DataFusionError::ResourcesExhausted(_)))
}

/// Marks the error of a rule that the engine has stopped. Trying again would not help.
#[derive(Debug)]
pub struct RuleStopped;

impl std::fmt::Display for RuleStopped {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("playing stored rows")
    }
}
