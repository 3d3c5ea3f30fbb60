//! Rules that differ only in the values that they name, as those of a watch list do.
//!
//! Once the index has found each one's rows, what is left is the same for all. If that takes each row by itself, it is
//! done once over all of their rows, and each rule is given its slice of the results.

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use indexmap::IndexMap;

use crate::data::{ConditionSet, Selection};
use crate::index::ConditionIndex;
use crate::limits::CHUNK_ROWS;
use crate::plan::Step;
use crate::rule::{Rule, Setting};
use crate::{Dispatch, Output, Plan, Rows};

#[derive(Default)]
pub struct Families {
    /// By a rule's place in the engine.
    of_rule: Vec<Option<u32>>,
    families: Vec<Family>,
}

struct Family {
    /// A copy of one member, which does the work of all.
    stand_in: Rule,
    met: ConditionSet,
    /// The members that are waiting, each with the number of its `rows`.
    waiting: Vec<(usize, usize)>,
    rows: Vec<u32>,
}

/// One batch on its way through an engine's rules.
pub struct Round<'a> {
    pub feed: &'a str,
    pub rows: Rows<'a>,
    pub rules: &'a mut IndexMap<Arc<str>, Rule>,
    pub setting: &'a Setting,
    pub dispatch: Dispatch<'a>,
    pub outputs: Vec<Output>,
}

impl Round<'_> {
    pub fn run_alone(&mut self, rule: usize, selection: Option<Selection>) {
        let Some((name, rule)) = self.rules.get_index_mut(rule) else { return };
        (self.dispatch)(name, &mut || rule.push(self.feed, self.rows, selection, self.setting, &mut self.outputs));
    }
}

impl Families {
    pub fn new(plans: &[(usize, &Plan)], index: &ConditionIndex) -> Self {
        let mut alike = IndexMap::<_, Vec<_>>::new();
        for (rule, plan) in plans {
            if let Some(likeness) = likeness(plan, index.met(*rule)) {
                alike.entry(likeness).or_default().push((*rule, *plan));
            }
        }
        let mut all = Self { of_rule: vec![None; plans.last().map_or(0, |(rule, _)| rule + 1)], ..Self::default() };
        for members in alike.into_values() {
            let [(first, plan), _, ..] = members[..] else { continue };
            let Ok(stand_in) = Rule::new("".into(), plan.clone()) else { continue };
            members.iter().for_each(|(rule, _)| all.of_rule[*rule] = Some(all.families.len() as u32));
            all.families.push(Family { stand_in, met: index.met(first), waiting: Vec::new(), rows: Vec::new() });
        }
        all
    }

    /// Runs a rule on its rows, now or by [`Self::finish`].
    pub fn run(&mut self, rule: usize, selection: Option<Selection>, round: &mut Round) {
        let Some((family, selection)) = self.of_rule[rule].zip(selection) else {
            return round.run_alone(rule, selection);
        };
        let family = &mut self.families[family as usize];
        family.waiting.push((rule, selection.rows.len()));
        family.rows.extend_from_slice(selection.rows);
        if family.rows.len() >= CHUNK_ROWS {
            family.run(round);
        }
    }

    pub fn finish(&mut self, round: &mut Round) {
        self.families.iter_mut().filter(|family| !family.waiting.is_empty()).for_each(|family| family.run(round));
    }
}

impl Family {
    fn run(&mut self, round: &mut Round) {
        let Self { stand_in, met, waiting, rows } = self;
        let selection = |rows| Some(Selection { rows, met: *met, pooled: None });
        let (faults, mut outputs) = (stand_in.faults(), Vec::new());
        stand_in.push(round.feed, round.rows, selection(rows), round.setting, &mut outputs);
        let (mut rest, mut given) = (&rows[..], 0);
        for (rule, count) in waiting.drain(..) {
            let own = rest.split_off(..count).unwrap_or_default();
            if stand_in.faults() > faults || stand_in.stopped.is_some() {
                // Each must count its own.
                round.run_alone(rule, selection(own));
            } else if let (Some(output), Some((name, _))) = (outputs.first(), round.rules.get_index(rule)) {
                // Results keep the order of their rows, and a row that two members share passes for both or neither.
                let (start, sequence) = (given, |row: u32| round.rows.first_sequence.wrapping_add(row.into()));
                own.iter().for_each(|row| given += usize::from(output.first_cited(given) == Some(sequence(*row))));
                if given > start {
                    (round.dispatch)(name, &mut || round.outputs.push(output.slice_for(name, start..given)));
                }
            }
        }
        rows.clear();
    }
}

/// What is the same for plans that differ only in the conditions that are `met`. `None` unless a plan takes each row of
/// its feed by itself, and gives at most one result for it.
fn likeness(plan: &Plan, met: ConditionSet) -> Option<(blake3::Hash, Vec<&Expr>)> {
    let mut layout = format!("{met} {:?} {:?} {:?}", plan.schema(), plan.outputs, plan.late_horizons);
    let mut expressions = Vec::new();
    for (depth, node) in plan.root.walk().into_iter().enumerate() {
        match &node.step {
            Step::Scan { .. } => layout += &format!("{:?}", node.step),
            Step::Filter(conditions) => {
                let is_left = |(_, index): &(_, u32)| depth > 1 || met.unbounded_shr(*index) & 1 == 0;
                expressions.extend(conditions.iter().zip(0..).filter(is_left).map(|(condition, _)| &condition.expr));
            }
            Step::Extend(scalars) => expressions.extend(scalars.iter().map(|(_, scalar)| &scalar.expr)),
            _ => return None,
        }
        layout += &format!("{} {:?} {:?}", expressions.len(), node.produced(), node.columns);
    }
    (met != 0).then(|| (blake3::hash(layout.as_bytes()), expressions))
}
