//! Aggregates from which any value can be taken out again. An answer depends on the values that are in, and never on
//! those that have been.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Accumulator, Aggregate, AggregateKind, Overflow};
use crate::data::Value;

#[derive(Serialize, Deserialize)]
pub enum Reversible {
    Plain(Accumulator),
    Floats(ExactSum),
}

impl Reversible {
    pub fn new(call: &Aggregate) -> Self {
        match call.start() {
            Accumulator::Float { .. } => Self::Floats(ExactSum::default()),
            // A list takes out only its oldest value.
            state if state.can_retract() && !matches!(state, Accumulator::List { .. }) => Self::Plain(state),
            _ => Self::Plain(Accumulator::Bag { counts: BTreeMap::new(), bytes: 0 }),
        }
    }

    pub fn add(&mut self, call: &Aggregate, value: &Value, copies: i64) {
        match self {
            Self::Floats(sum) => value.as_float().into_iter().for_each(|number| sum.add(number, copies)),
            Self::Plain(state) if copies > 0 => (0..copies).for_each(|_| call.add(state, value.clone())),
            Self::Plain(state) => (copies..0).for_each(|_| call.retract(state, value.clone())),
        }
    }

    pub fn finish(&self, call: &Aggregate) -> Result<Value, Overflow> {
        match (self, &call.kind) {
            (Self::Floats(sum), _) => Ok(call.finish_floats(sum.count.cast_unsigned(), sum.total())),
            (Self::Plain(Accumulator::Bag { counts, .. }), AggregateKind::Min | AggregateKind::First { .. }) => {
                Ok(counts.keys().next().cloned().unwrap_or_default())
            }
            (Self::Plain(Accumulator::Bag { counts, .. }), AggregateKind::Max) => {
                Ok(counts.keys().next_back().cloned().unwrap_or_default())
            }
            (Self::Plain(state), _) => call.finish(state),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Floats(sum) => size_of::<Self>() + sum.by_exponent.len() * size_of::<(u16, i128)>(),
            Self::Plain(state) => state.bytes(),
        }
    }
}

/// Floats of one exponent are added as integers. Subtracting them as floats would leave rounding behind for ever.
#[derive(Default, Serialize, Deserialize)]
pub struct ExactSum {
    count: i64,
    by_exponent: BTreeMap<u16, i128>,
    /// How many there are of each of [`Self::UNBOUNDED`].
    unbounded: [i64; 3],
}

impl ExactSum {
    const UNBOUNDED: [f64; 3] = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;

    fn add(&mut self, number: f64, copies: i64) {
        self.count += copies;
        if !number.is_finite() {
            return self.unbounded[if number.is_nan() { 2 } else { usize::from(number < 0.0) }] += copies;
        }
        let exponent = ((number.abs().to_bits() >> Self::FRACTION_BITS) as u16).max(1);
        let sum = self.by_exponent.entry(exponent).or_default();
        *sum += (number / Self::power(exponent) / f64::EPSILON) as i128 * i128::from(copies);
        if *sum == 0 {
            self.by_exponent.remove(&exponent);
        }
    }

    fn power(exponent: u16) -> f64 {
        f64::from_bits(u64::from(exponent) << Self::FRACTION_BITS)
    }

    fn total(&self) -> f64 {
        let finite = self.by_exponent.iter().map(|(exponent, sum)| *sum as f64 * f64::EPSILON * Self::power(*exponent));
        let unbounded = Self::UNBOUNDED.into_iter().zip(self.unbounded).filter(|(_, copies)| *copies > 0);
        finite.chain(unbounded.map(|(number, _)| number)).fold(0.0, |total, part| total + part)
    }
}
