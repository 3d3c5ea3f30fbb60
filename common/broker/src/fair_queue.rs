//! Lets the results of other rules overtake one rule's storm, in a log that keeps a single order.
//!
//! An in-order reader still handles every message, and alone moves the position. While it is behind, a second reader
//! runs ahead of it and queues results here by rule. They are taken from the rules in turn, and handled early. The
//! in-order reader then meets them again, which does no harm, since results are known by their ids.
//!
//! A rule's own results never change order. Once one has found its queue full, the rest are left to the in-order
//! reader until that has caught up with them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use citypro_model::result::{RuleResult, RuleVersion};

const MOST_RESULTS_OF_A_RULE: usize = 1_000;
/// Of rows, over all rules. A rule with nothing queued may always add one.
const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct FairQueue {
    rules: BTreeMap<RuleVersion, RuleQueue>,
    last_served: Option<RuleVersion>,
    bytes: usize,
    /// Of the in-order reader.
    position: u64,
}

#[derive(Default)]
struct RuleQueue {
    /// Each with its message's offset.
    results: VecDeque<(u64, RuleResult)>,
    /// The offset of the latest result that was left out.
    overflowed_at: Option<u64>,
}

impl FairQueue {
    /// Takes the results of the message at `offset`.
    pub fn push(&mut self, offset: u64, results: Vec<RuleResult>) {
        if offset < self.position {
            return;
        }
        for result in results {
            let queue = self.rules.entry(result.rule.clone()).or_default();
            let is_full =
                queue.results.len() >= MOST_RESULTS_OF_A_RULE || (self.bytes > MOST_BYTES && !queue.results.is_empty());
            if is_full || queue.overflowed_at.is_some() {
                queue.overflowed_at = Some(offset);
            } else {
                self.bytes += result.data.text().len();
                queue.results.push_back((offset, result));
            }
        }
    }

    /// Forgets what the in-order reader has handled, which is every message before `position`.
    pub fn advance(&mut self, position: u64) {
        self.position = position;
        self.rules.retain(|_, queue| {
            while let Some((_, result)) = queue.results.pop_front_if(|(offset, _)| *offset < position) {
                self.bytes -= result.data.text().len();
            }
            queue.overflowed_at.take_if(|offset| *offset < position);
            !queue.results.is_empty() || queue.overflowed_at.is_some()
        });
    }

    /// The next result of the next rule that has one, with its message's offset.
    pub fn pop(&mut self) -> Option<(u64, RuleResult)> {
        let after = self.last_served.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let mut in_turn = self.rules.range((after, Bound::Unbounded)).chain(&self.rules);
        let rule = in_turn.find(|(_, queue)| !queue.results.is_empty())?.0.clone();
        let (offset, result) = self.rules.get_mut(&rule)?.results.pop_front()?;
        self.bytes -= result.data.text().len();
        self.last_served = Some(rule);
        Some((offset, result))
    }

    pub fn is_empty(&self) -> bool {
        self.rules.values().all(|queue| queue.results.is_empty())
    }

    /// Whether some rule has more results ahead of the position than its queue takes.
    pub fn has_overflowed(&self) -> bool {
        self.rules.values().any(|queue| queue.overflowed_at.is_some())
    }
}
