//! An engine that is fed stored rows.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::RangeInclusive;

use citypro_engine::{Engine, Output, Plan, Rows, Timeliness};
use citypro_model::link::Definitions;
use citypro_model::time::Watermark;
use citypro_runner::catalog;
use citypro_runner::table_schedule::TableSchedule;
use datafusion::error::DataFusionError;

use super::input::{Input, Replay};
use super::rows::{self, Run};
use super::slices;
use crate::repository::Repository;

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
        repository: &Repository,
        replay: &Replay,
        mut take: impl FnMut(Output) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut slices = slices::cut(repository, replay).await?;
        while let Some(times) = slices.pop_front() {
            let mut queues = match read_each(repository, replay, &times).await {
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
                        .advance(&input.table, input.watermark.min(Watermark::at(*time)))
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

async fn read_each(
    repository: &Repository,
    replay: &Replay,
    times: &RangeInclusive<i64>,
) -> anyhow::Result<Vec<VecDeque<Run>>> {
    let mut queues = Vec::new();
    for input in &replay.inputs {
        queues.push(rows::read(repository, replay, input, times).await?);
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
