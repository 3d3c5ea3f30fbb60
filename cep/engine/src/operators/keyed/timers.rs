//! At most one timer for each numbered slot.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

type Timer = (i64, u32);

/// A timer that is changed stays queued, and is passed over when its turn comes.
#[derive(Default)]
pub struct Timers {
    by_slot: Vec<Option<i64>>,
    /// Rows come in order of time, so most timers are set in order too, and need no heap.
    in_order: VecDeque<Timer>,
    out_of_order: BinaryHeap<Reverse<Timer>>,
}

impl Timers {
    #[inline]
    pub fn get(&self, slot: usize) -> Option<i64> {
        self.by_slot.get(slot).copied().flatten()
    }

    #[inline]
    pub fn set(&mut self, slot: usize, time: Option<i64>) {
        if self.by_slot.len() <= slot {
            self.by_slot.resize(slot + 1, None);
        }
        self.by_slot[slot] = time;
        match time {
            None => {}
            Some(time) if self.in_order.back().is_none_or(|(last, _)| *last <= time) => {
                self.in_order.push_back((time, slot as u32));
            }
            Some(time) => self.out_of_order.push(Reverse((time, slot as u32))),
        }
    }

    /// Clears the earliest timer that `watermark` has passed, and gives its slot.
    #[inline]
    pub fn pop(&mut self, watermark: i64) -> Option<usize> {
        loop {
            let (time, slot) = match (self.in_order.front(), self.out_of_order.peek()) {
                (Some(first), other) if other.is_none_or(|Reverse(other)| first.0 <= other.0) => {
                    self.in_order.pop_front_if(|(time, _)| *time < watermark)?
                }
                (_, Some(Reverse((time, _)))) if *time < watermark => self.out_of_order.pop()?.0,
                _ => return None,
            };
            if self.by_slot[slot as usize].take_if(|own| *own == time).is_some() {
                return Some(slot as usize);
            }
        }
    }

    /// Drops changed timers once they far outnumber the slots, so that distant deadlines cannot pile them up.
    pub fn tidy(&mut self) {
        const SLACK: usize = 4;
        if self.in_order.len() + self.out_of_order.len() > SLACK * (self.by_slot.len() + 128) {
            let timers = self.by_slot.iter().zip(0..).filter_map(|(time, slot)| Some(((*time)?, slot)));
            let mut timers: Vec<Timer> = timers.collect();
            timers.sort_unstable();
            (self.in_order, self.out_of_order) = (timers.into(), BinaryHeap::new());
        }
    }
}
