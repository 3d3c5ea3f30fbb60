//! Groups whose rows come and go. A group's result is worked out once for each instant that touches it.

use std::ops::Range;

use datafusion::common::Result;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::View;
use super::change::{Bag, Change, ENTRY_BYTES, Record, Values, Weighed, instants};
use crate::data::Origin;
use crate::functions::{Aggregate, Reversible};
use crate::operators::{Context, Health, position, positions};
use crate::plan::{Column, Group};

pub struct Totals {
    keys: Vec<usize>,
    calls: Vec<(Aggregate, usize)>,
    groups: HashMap<Values, Totalled>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Totalled {
    members: Bag<Origin>,
    totals: Vec<Reversible>,
    given: Option<Record>,
}

impl Totalled {
    fn bytes_beside_members(&self) -> usize {
        let totals = self.totals.iter().map(Reversible::bytes).sum::<usize>();
        size_of::<Self>() + ENTRY_BYTES + totals + self.given.as_ref().map_or(0, Weighed::bytes)
    }
}

impl Totals {
    pub fn new(group: &Group, input: &[Column]) -> Result<Self> {
        let calls = group.aggregates.iter().map(|(_, (call, argument))| Ok((call.clone(), position(input, argument)?)));
        let (keys, calls) = (positions(input, &group.keys)?, calls.collect::<Result<_>>()?);
        Ok(Self { keys, calls, groups: HashMap::default(), bytes: 0 })
    }

    fn update<T>(
        &mut self,
        key: &Values,
        change: impl FnOnce(&mut Totalled, &[(Aggregate, usize)], &mut usize) -> T,
    ) -> T {
        let group = self.groups.entry(key.clone()).or_insert_with(|| {
            let totals = self.calls.iter().map(|(call, _)| Reversible::new(call)).collect();
            let group = Totalled { members: Bag::default(), totals, given: None };
            self.bytes += group.bytes_beside_members();
            group
        });
        self.bytes -= group.bytes_beside_members();
        let outcome = change(group, &self.calls, &mut self.bytes);
        self.bytes += group.bytes_beside_members();
        outcome
    }

    fn settle(&mut self, key: &Values, time: i64, health: &mut Health, changes: &mut Vec<Change>) {
        let has_gone = self.update(key, |group, calls, _| {
            // With no GROUP BY there is one result, even of no rows.
            let values = (key.is_empty() || !group.members.is_empty()).then(|| {
                let totals = group.totals.iter().zip(calls);
                let answers = totals.map(|(total, (call, _))| health.null_if_fault(total.finish(call)));
                Values::from_iter(key.iter().cloned().chain(answers))
            });
            if values.as_ref() != group.given.as_ref().map(|given| &given.values) {
                let origin = Origin::citing(group.members.iter().flat_map(|(member, _)| member.view().rows()));
                let before = std::mem::replace(&mut group.given, values.map(|values| Record { values, origin }));
                changes.extend(before.map(|record| record.at(time, -1)));
                changes.extend(group.given.clone().map(|record| record.at(time, 1)));
            }
            group.given.is_none()
        });
        if has_gone {
            self.bytes -= self.groups.remove(key).map_or(0, |group| group.bytes_beside_members());
        }
    }
}

impl View for Totals {
    fn apply(&mut self, inputs: Vec<Vec<Change>>, span: &Range<i64>, context: &mut Context) -> Result<Vec<Change>> {
        let (mut changes, mut touched) = (Vec::new(), IndexSet::<Values, RandomState>::default());
        let starts_empty = inputs[0].first().is_none_or(|first| first.time > span.start);
        if self.keys.is_empty() && self.groups.is_empty() && starts_empty {
            self.settle(&Values::default(), span.start, context.health, &mut changes);
        }
        for instant in instants(&inputs[0]) {
            for Change { weight, record, .. } in instant {
                let key = record.pick(&self.keys);
                self.update(&key, |group, calls, bytes| {
                    group.members.add(record.origin.clone(), *weight, bytes);
                    for (total, (call, argument)) in group.totals.iter_mut().zip(calls) {
                        total.add(call, &record.values[*argument], *weight);
                    }
                });
                touched.insert(key);
            }
            touched.drain(..).for_each(|key| self.settle(&key, instant[0].time, context.health, &mut changes));
        }
        Ok(changes)
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&(&self.groups, self.bytes))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|state| (self.groups, self.bytes) = state)
    }
}
