//! An aggregate over a frame that slides, in constant time per row on average.
//!
//! Exact states take old values out again. Subtracting floats would leave their rounding behind for ever, and a maximum
//! cannot be undone, so those use two stacks: one running total of the newer values, and for each older value the total
//! from it to the last of the older ones.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Accumulator, Aggregate, Overflow};
use crate::data::Value;
use crate::plan::Frame;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sliding {
    /// By position, which is a time or a row's number.
    values: VecDeque<(i64, Value)>,
    /// How many of `values` are in the frame. The rest have not reached it yet.
    framed: usize,
    /// The oldest is last.
    older: Vec<Accumulator>,
    newer: Accumulator,
    value_bytes: usize,
}

impl Sliding {
    pub fn new(aggregate: &Aggregate) -> Self {
        Self { values: VecDeque::new(), framed: 0, older: Vec::new(), newer: aggregate.start(), value_bytes: 0 }
    }

    #[inline]
    pub fn push(&mut self, aggregate: &Aggregate, frame: Frame, position: i64, value: Value) {
        self.value_bytes += value.bytes() + size_of::<i64>();
        self.values.push_back((position, value));
        let first = frame.far.map_or(i64::MIN, |far| position.saturating_sub(far));
        while self.values.front().is_some_and(|(position, _)| *position < first) {
            self.evict(aggregate);
        }
        let last = position.saturating_sub(frame.near);
        while let Some((_, value)) = self.values.get(self.framed).filter(|(position, _)| *position <= last) {
            aggregate.add(&mut self.newer, value.clone());
            match frame.far {
                Some(_) => self.framed += 1,
                None => drop(self.pop()),
            }
        }
    }

    #[inline]
    fn pop(&mut self) -> Value {
        let value = self.values.pop_front().map(|(_, value)| value).unwrap_or_default();
        self.value_bytes -= value.bytes() + size_of::<i64>();
        value
    }

    fn evict(&mut self, aggregate: &Aggregate) {
        if self.framed > 0 && self.older.is_empty() && !self.newer.can_retract() {
            for (_, value) in self.values.range(..self.framed).rev() {
                let mut total = aggregate.start();
                aggregate.add(&mut total, value.clone());
                self.older.last().inspect(|later| aggregate.merge(&mut total, later));
                self.older.push(total);
            }
            self.newer = aggregate.start();
        }
        let value = self.pop();
        if self.framed > 0 {
            self.framed -= 1;
            if self.older.pop().is_none() {
                aggregate.retract(&mut self.newer, value);
            }
        }
    }

    #[inline]
    pub fn finish(&self, aggregate: &Aggregate) -> Result<Value, Overflow> {
        let mut total = match (self.older.last(), &self.newer) {
            (None, newer) => return aggregate.finish(newer),
            (Some(Accumulator::Float { count, sum }), Accumulator::Float { count: more, sum: extra }) => {
                return Ok(aggregate.finish_floats(count + more, sum + extra));
            }
            (Some(older), _) => older.clone(),
        };
        aggregate.merge(&mut total, &self.newer);
        aggregate.finish(&total)
    }

    pub fn bytes(&self) -> usize {
        self.value_bytes + self.older.len() * size_of::<Accumulator>() + self.newer.bytes()
    }
}
