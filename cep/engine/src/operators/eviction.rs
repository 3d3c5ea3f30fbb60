//! Brings a rule back within its budget, by dropping the state that has been idle longest in any of its operators.

use std::ops::RangeInclusive;

use super::OperatorTree;

/// A part of an operator's state that is dropped whole, such as a key's, or a held row.
#[derive(Debug, Clone, Copy)]
pub struct Holding {
    /// The event time of its key's latest row, or its own if it has no key.
    last_active: i64,
    bytes: usize,
}

impl Holding {
    pub fn new(last_active: i64, bytes: usize) -> Self {
        Self { last_active, bytes }
    }
}

/// Takes all that was last active before `cutoff`, and as much as it needs of what was last active just then.
pub struct Eviction {
    cutoff: i64,
    bytes_at_cutoff: usize,
    forgotten: Option<RangeInclusive<i64>>,
}

impl Eviction {
    /// Evicts if the state is over `budget`, and widens `forgotten` to the event times of the rows whose state went.
    /// Gives the size of the state before that.
    #[inline]
    pub fn keep_within(root: &mut OperatorTree, budget: u64, forgotten: &mut Option<RangeInclusive<i64>>) -> usize {
        let bytes = root.state_bytes();
        if bytes as u64 <= budget {
            return bytes;
        }
        // Finding the idlest takes a pass over all the state, so it frees enough that the next pass is far off.
        let excess = bytes - (budget - budget / 4) as usize;
        let mut holdings = Vec::new();
        root.visit(&mut |operator| operator.holdings(&mut holdings));
        let mut eviction = Self { forgotten: forgotten.take(), ..Self::freeing(excess, holdings) };
        root.visit(&mut |operator| operator.evict(&mut eviction));
        *forgotten = eviction.forgotten;
        bytes
    }

    fn freeing(mut excess: usize, mut holdings: Vec<Holding>) -> Self {
        holdings.sort_unstable_by_key(|holding| holding.last_active);
        for equals in holdings.chunk_by(|a, b| a.last_active == b.last_active) {
            let bytes: usize = equals.iter().map(|holding| holding.bytes).sum();
            if bytes >= excess {
                return Self { cutoff: equals[0].last_active, bytes_at_cutoff: excess, forgotten: None };
            }
            excess -= bytes;
        }
        Self { cutoff: i64::MAX, bytes_at_cutoff: usize::MAX, forgotten: None }
    }

    /// Whether `holding`, which was made from rows of these times, is to go.
    pub fn takes(&mut self, holding: Holding, rows: RangeInclusive<i64>) -> bool {
        if holding.last_active > self.cutoff || (holding.last_active == self.cutoff && self.bytes_at_cutoff == 0) {
            return false;
        }
        if holding.last_active == self.cutoff {
            self.bytes_at_cutoff = self.bytes_at_cutoff.saturating_sub(holding.bytes);
        }
        let known = self.forgotten.take().unwrap_or_else(|| rows.clone());
        self.forgotten = Some(*known.start().min(rows.start())..=*known.end().max(rows.end()));
        true
    }
}
