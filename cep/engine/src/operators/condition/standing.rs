//! From a feed's events to the rows that stand.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use datafusion::common::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::View;
use super::change::{Change, ENTRY_BYTES, Record, Values, Weighed};
use crate::data::{Batch, Cells, Origin};
use crate::operators::evaluate::Conditions;
use crate::operators::{Context, Event, OperatorTree, positions};
use crate::plan::{Node, Standing};

/// Enough to evaluate by the column, and few enough to stay in the cache.
const ROWS_AT_ONCE: usize = 1_024;

pub struct StandingRows {
    scan: OperatorTree,
    conditions: Conditions,
    keys: Option<Vec<usize>>,
    kept: Vec<usize>,
    forgets_after: Option<i64>,
    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// By the instant at which they apply.
    waiting: BTreeMap<i64, Vec<Version>>,
    latest: HashMap<Values, Version>,
    /// The keys that have no row, each with the instant at which it came to have none.
    vacated: VecDeque<(i64, Values)>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Version {
    time: i64,
    instant: i64,
    key: Values,
    /// One that fails the conditions only takes the place of the one before.
    values: Option<Values>,
    origin: Origin,
}

impl Version {
    fn bytes(&self) -> usize {
        size_of::<Self>() + ENTRY_BYTES + self.key.bytes() + self.values.as_ref().map_or(0, Weighed::bytes)
    }

    fn change(&self, time: i64, weight: i64) -> Option<Change> {
        Some(Record { values: self.values.clone()?, origin: self.origin.clone() }.at(time, weight))
    }
}

impl StandingRows {
    pub fn new(standing: &Standing, node: &Node) -> Result<Self> {
        let input = &node.inputs[0].columns;
        Ok(Self {
            scan: OperatorTree::new(&node.inputs[0])?,
            conditions: Conditions::new(&standing.conditions, input)?,
            keys: standing.keys.as_ref().map(|keys| positions(input, keys)).transpose()?,
            kept: positions(input, &node.columns)?,
            forgets_after: standing.forgets_after,
            state: State::default(),
        })
    }

    /// The instants before `earliest` may have been given out, so a late row applies at that one.
    fn hold(&mut self, batch: &Batch, earliest: i64, context: &mut Context) -> Result<()> {
        let cells = Vec::from_iter(batch.columns.iter().map(Cells::new));
        let mut passing = self.conditions.passing(&batch.columns, batch.len(), context.health)?.into_iter().peekable();
        for (row, time) in batch.times.iter().copied().enumerate() {
            let pick = |columns: &[usize]| Values::from_iter(columns.iter().map(|column| cells[*column].value(row)));
            let values = passing.next_if_eq(&(row as u32)).map(|_| pick(&self.kept));
            if values.is_some() || self.keys.is_some() {
                let (key, origin) = (pick(self.keys.as_deref().unwrap_or_default()), batch.origins.get(row).into());
                let version = Version { time, instant: time.max(earliest), key, values, origin };
                self.state.bytes += version.bytes();
                self.state.waiting.entry(version.instant).or_default().push(version);
            }
        }
        Ok(())
    }

    fn replace(&mut self, mut version: Version, changes: &mut Vec<Change>) {
        let (State { latest, vacated, bytes, .. }, instant) = (&mut self.state, version.instant);
        let held = latest.get_mut(&version.key);
        match held.as_deref() {
            Some(held) if held.time > version.time => return,
            // Nothing that the rule reads has changed.
            Some(held) if held.values == version.values => version.origin = held.origin.clone(),
            _ => {
                changes.extend(held.as_ref().and_then(|held| held.change(instant, -1)));
                changes.extend(version.change(instant, 1));
            }
        }
        if version.values.is_none() && self.forgets_after.is_some() {
            *bytes += ENTRY_BYTES;
            vacated.push_back((instant, version.key.clone()));
        }
        *bytes += version.bytes();
        match held {
            Some(held) => *bytes -= std::mem::replace(held, version).bytes(),
            None => drop(latest.insert(version.key.clone(), version)),
        }
    }

    fn forget_before(&mut self, instant: i64) {
        let (State { latest, vacated, bytes, .. }, Some(span)) = (&mut self.state, self.forgets_after) else { return };
        while let Some((since, key)) = vacated.pop_front_if(|(since, _)| since.saturating_add(span) < instant) {
            *bytes -= ENTRY_BYTES;
            if latest.get(&key).is_some_and(|held| held.values.is_none() && held.instant == since) {
                *bytes -= latest.remove(&key).map_or(0, |held| held.bytes());
            }
        }
    }
}

impl View for StandingRows {
    fn read(&mut self, context: &mut Context) -> Result<Option<i64>> {
        let Context { event: event @ Event::Rows(arrival), sources, tables, .. } = *context else { return Ok(None) };
        let (earliest, mut batches) = (context.watermark(arrival.feed).micros(), Vec::new());
        // With no watermark, the scan turns no row away.
        let unhurried = &mut Context { event, watermarks: &BTreeMap::new(), sources, tables, health: context.health };
        self.scan.read(unhurried, &mut |_, batch| batches.push(batch));
        batches.iter().try_for_each(|batch| self.hold(batch, earliest, context))?;
        Ok(batches.iter().flat_map(|batch| &batch.times).min().map(|time| earliest.max(*time)))
    }

    fn end_of_chunk(&self) -> i64 {
        let mut rows = 0;
        let is_full = |(_, versions): &(&i64, &Vec<Version>)| {
            rows += versions.len();
            rows >= ROWS_AT_ONCE
        };
        self.state.waiting.iter().find(is_full).map_or(i64::MAX, |(instant, _)| instant.saturating_add(1))
    }

    fn apply(&mut self, _: Vec<Vec<Change>>, span: &Range<i64>, context: &mut Context) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        while let Some(due) = self.state.waiting.first_entry().filter(|entry| *entry.key() < span.end) {
            let (instant, mut versions) = due.remove_entry();
            versions.sort_by(|a, b| {
                a.time.cmp(&b.time).then_with(|| context.sources.compare(a.origin.view(), b.origin.view()))
            });
            self.forget_before(instant);
            for version in versions {
                self.state.bytes -= version.bytes();
                match self.keys {
                    Some(_) => self.replace(version, &mut changes),
                    None => changes.extend(version.change(instant, 1)),
                }
            }
        }
        self.forget_before(span.end);
        Ok(changes)
    }

    fn state_bytes(&self) -> usize {
        self.state.bytes
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&self.state)
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|state| self.state = state)
    }
}
