//! Deadlines of numbered slots, in order of time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

pub type Timer = (i64, u32);

/// A timer cannot be taken back. Its slot says whether it still counts when its turn comes.
#[derive(Default)]
pub struct Timers {
    /// Rows come in order of time, so most timers are set in order too, and need no heap.
    in_order: VecDeque<Timer>,
    out_of_order: BinaryHeap<Reverse<Timer>>,
}

impl Timers {
    pub fn len(&self) -> usize {
        self.in_order.len() + self.out_of_order.len()
    }

    #[inline]
    pub fn push(&mut self, timer: Timer) {
        if self.in_order.back().is_none_or(|(last, _)| *last <= timer.0) {
            self.in_order.push_back(timer);
        } else {
            self.out_of_order.push(Reverse(timer));
        }
    }

    /// The earliest, if `watermark` has passed it.
    #[inline]
    pub fn pop(&mut self, watermark: i64) -> Option<Timer> {
        match (self.in_order.front(), self.out_of_order.peek()) {
            (Some(first), other) if other.is_none_or(|Reverse(other)| first.0 <= other.0) => {
                self.in_order.pop_front_if(|(time, _)| *time < watermark)
            }
            (_, Some(Reverse((time, _)))) if *time < watermark => self.out_of_order.pop().map(|timer| timer.0),
            _ => None,
        }
    }
}

impl FromIterator<Timer> for Timers {
    fn from_iter<I: IntoIterator<Item = Timer>>(timers: I) -> Self {
        let mut timers = Vec::from_iter(timers);
        timers.sort_unstable();
        Self { in_order: timers.into(), out_of_order: BinaryHeap::new() }
    }
}
