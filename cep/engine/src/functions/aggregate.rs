//! Aggregate functions, and what each remembers.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::data::{Cells, Value};
use crate::memory;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Aggregate {
    pub kind: AggregateKind,
    pub is_distinct: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum AggregateKind {
    Count,
    IntSum,
    DecimalSum,
    FloatSum,
    Mean,
    Min,
    Max,
    Variance { is_sample: bool, is_rooted: bool },
    First { ignores_nulls: bool },
    Last { ignores_nulls: bool },
    Percentile { fraction: f64, is_approximate: bool },
    List { separator: String },
    MinBy,
    MaxBy,
}

/// A sum does not fit its type.
#[derive(Debug, Clone, thiserror::Error)]
#[error("a sum overflowed")]
pub struct Overflow;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Accumulator {
    /// Exact, so a value can be taken out again. The sum is kept with the turns that it has made around its range.
    Whole {
        count: u64,
        sum: Box<(i128, i64)>,
    },
    Count(u64),
    Float {
        count: u64,
        sum: f64,
    },
    Moments {
        count: u64,
        mean: f64,
        squares: f64,
    },
    One(Option<Value>),
    /// How often each value has come.
    Bag {
        counts: BTreeMap<Value, u64>,
        bytes: usize,
    },
    List {
        values: VecDeque<Value>,
        bytes: usize,
    },
}

/// What a map's node spends on each entry, beyond its key.
const ENTRY_BYTES: usize = 24;

impl Aggregate {
    #[inline]
    pub fn start(&self) -> Accumulator {
        use AggregateKind::*;
        let bag = || Accumulator::Bag { counts: BTreeMap::new(), bytes: 0 };
        match self.kind {
            _ if self.is_distinct => bag(),
            Percentile { .. } => bag(),
            Count => Accumulator::Count(0),
            IntSum | DecimalSum => Accumulator::Whole { count: 0, sum: Box::default() },
            FloatSum | Mean => Accumulator::Float { count: 0, sum: 0.0 },
            Variance { .. } => Accumulator::Moments { count: 0, mean: 0.0, squares: 0.0 },
            Min | Max | First { .. } | Last { .. } | MinBy | MaxBy => Accumulator::One(None),
            List { .. } => Accumulator::List { values: VecDeque::new(), bytes: 0 },
        }
    }

    /// Whether the answer is one of the values that it was given.
    pub fn picks_a_value(&self) -> bool {
        use AggregateKind::{First, Last, Max, MaxBy, Min, MinBy};
        matches!(self.kind, Min | Max | First { .. } | Last { .. } | MinBy | MaxBy)
    }

    /// Among equal ranks the least value wins, and a null last. A query's rows have no order that could settle it.
    fn outranks(&self, new: &Value, held: &Value) -> bool {
        let (Value::Ranked(new), Value::Ranked(held)) = (new, held) else { return false };
        let by_rank = if self.kind == AggregateKind::MinBy { new.1.cmp(&held.1) } else { held.1.cmp(&new.1) };
        by_rank.then_with(|| (new.0.is_null(), &new.0).cmp(&(held.0.is_null(), &held.0))).is_lt()
    }

    fn skips(&self, value: &Value) -> bool {
        use AggregateKind::{First, Last};
        value.is_null() && !matches!(self.kind, First { ignores_nulls: false } | Last { ignores_nulls: false })
    }

    #[inline(always)]
    pub fn add(&self, state: &mut Accumulator, value: Value) {
        if self.skips(&value) {
            return;
        }
        match state {
            Accumulator::Count(count) => *count += 1,
            Accumulator::Whole { count, sum } => {
                *count += 1;
                add_exactly(sum, value.as_wide().unwrap_or(0));
            }
            Accumulator::Float { count, sum } => {
                *count += 1;
                *sum += value.as_float().unwrap_or(0.0);
            }
            Accumulator::Moments { .. } => {
                self.merge(
                    state,
                    &Accumulator::Moments { count: 1, mean: value.as_float().unwrap_or(0.0), squares: 0.0 },
                );
            }
            Accumulator::One(held) => {
                let replaces = held.as_ref().is_none_or(|held| match self.kind {
                    AggregateKind::Min => value < *held,
                    AggregateKind::Max => value > *held,
                    AggregateKind::MinBy | AggregateKind::MaxBy => self.outranks(&value, held),
                    _ => matches!(self.kind, AggregateKind::Last { .. }),
                });
                if replaces {
                    *held = Some(value);
                }
            }
            Accumulator::Bag { counts, bytes } => put(counts, bytes, self.bucket(value), 1),
            Accumulator::List { values, bytes } => {
                *bytes += value.bytes();
                values.push_back(value);
            }
        }
    }

    /// As [`Self::add`], keeping `bytes` in step with the state's size. A count needs no value, and so makes none.
    #[inline]
    pub fn add_cell(&self, state: &mut Accumulator, cells: &Cells, row: usize, bytes: &mut usize) {
        if let Accumulator::Count(count) = state {
            return *count += u64::from(!cells.is_null(row));
        }
        *bytes -= state.bytes();
        self.add(state, cells.value(row));
        *bytes += state.bytes();
    }

    /// Takes out the oldest value, for a state that [`Accumulator::can_retract`].
    pub fn retract(&self, state: &mut Accumulator, value: Value) {
        match state {
            _ if self.skips(&value) => {}
            Accumulator::Count(count) => *count -= 1,
            Accumulator::Whole { count, sum } => {
                *count -= 1;
                add_exactly(sum, value.as_wide().unwrap_or(0).saturating_neg());
            }
            Accumulator::Bag { counts, bytes } => {
                let value = self.bucket(value);
                match counts.get_mut(&value) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => *bytes -= counts.remove(&value).map_or(0, |_| value.bytes() + ENTRY_BYTES),
                }
            }
            Accumulator::List { values, bytes } => *bytes -= values.pop_front().map_or(0, |value| value.bytes()),
            _ => {}
        }
    }

    /// Adds the rows of `later`.
    pub fn merge(&self, state: &mut Accumulator, later: &Accumulator) {
        use Accumulator::*;
        match (&mut *state, later) {
            (Float { count, sum }, Float { count: more, sum: extra }) => (*count, *sum) = (*count + more, *sum + extra),
            // Chan's update, which stays accurate when the spread is small beside the mean.
            (Moments { count, mean, squares }, Moments { count: more @ 1.., mean: their_mean, squares: theirs }) => {
                let (gap, share) = (their_mean - *mean, *more as f64 / (*count + more) as f64);
                *squares += theirs + gap * (gap * *count as f64 * share);
                *mean += gap * share;
                *count += more;
            }
            (Count(count), Count(more)) => *count += more,
            (Whole { count, sum }, Whole { count: more, sum: extra }) => {
                (*count, sum.1) = (*count + more, sum.1 + extra.1);
                add_exactly(sum, extra.0);
            }
            (Bag { counts, bytes }, Bag { counts: more, .. }) => {
                more.iter().for_each(|(value, copies)| put(counts, bytes, value.clone(), *copies));
            }
            (List { .. }, List { values, .. }) => values.iter().for_each(|value| self.add(state, value.clone())),
            (One(_), One(Some(value))) => self.add(state, value.clone()),
            _ => {}
        }
    }

    /// An approximate percentile keeps eight binary digits of each value: within 0.4%, in bounded memory, and the same
    /// in any order.
    fn bucket(&self, value: Value) -> Value {
        const DROPPED_BITS: u32 = 45;
        match (&self.kind, value) {
            (AggregateKind::Percentile { is_approximate: true, .. }, Value::Float(number)) if number.is_finite() => {
                Value::Float(f64::from_bits(
                    (number.to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS << DROPPED_BITS,
                ))
            }
            (_, value) => value,
        }
    }

    #[inline]
    pub fn finish_floats(&self, count: u64, sum: f64) -> Value {
        match self.kind {
            _ if count == 0 => Value::Null,
            AggregateKind::Mean => Value::Float(sum / count as f64),
            _ => Value::Float(sum),
        }
    }

    pub fn finish(&self, state: &Accumulator) -> Result<Value, Overflow> {
        const DECIMAL_LIMIT: u128 = 10_u128.pow(38);
        use Accumulator::*;
        Ok(match (state, &self.kind) {
            (Count(count), _) => Value::Int(count.cast_signed()),
            (Float { count, sum }, _) => self.finish_floats(*count, *sum),
            (Whole { count: 0, .. }, _) => Value::Null,
            (Whole { sum, .. }, _) if sum.1 != 0 || sum.0.unsigned_abs() >= DECIMAL_LIMIT => return Err(Overflow),
            (Whole { sum, .. }, AggregateKind::DecimalSum) => Value::wide(sum.0),
            (Whole { sum, .. }, _) => Value::Int(sum.0.try_into().map_err(|_| Overflow)?),
            (Moments { count, squares, .. }, AggregateKind::Variance { is_sample, is_rooted })
                if *count > u64::from(*is_sample) =>
            {
                let variance = squares / (count - u64::from(*is_sample)) as f64;
                Value::Float(if *is_rooted { variance.sqrt() } else { variance })
            }
            (One(Some(Value::Ranked(pair))), _) => pair.0.clone(),
            (One(value), _) => value.clone().unwrap_or_default(),
            (Bag { counts, .. }, AggregateKind::Count) => Value::Int(counts.len() as i64),
            (Bag { counts, .. }, AggregateKind::Percentile { fraction, .. }) if !self.is_distinct => {
                percentile(counts, *fraction)
            }
            (Bag { counts, .. }, kind) => {
                let plain = Self { kind: kind.clone(), is_distinct: false };
                let mut state = plain.start();
                for (value, copies) in counts {
                    (0..if self.is_distinct { 1 } else { *copies }).for_each(|_| plain.add(&mut state, value.clone()));
                }
                return plain.finish(&state);
            }
            (List { values, bytes }, AggregateKind::List { separator }) if !values.is_empty() => {
                memory::need(bytes + values.len() * separator.len());
                Value::Text(values.iter().filter_map(Value::as_text).collect::<Vec<_>>().join(separator).into())
            }
            _ => Value::Null,
        })
    }
}

impl Accumulator {
    pub fn can_retract(&self) -> bool {
        matches!(self, Self::Count(_) | Self::Whole { .. } | Self::Bag { .. } | Self::List { .. })
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Bag { bytes, .. } | Self::List { bytes, .. } => *bytes,
                Self::One(Some(value)) => value.bytes(),
                _ => 0,
            }
    }
}

fn put(counts: &mut BTreeMap<Value, u64>, bytes: &mut usize, value: Value, copies: u64) {
    let size = value.bytes() + ENTRY_BYTES;
    let count = counts.entry(value).or_default();
    *bytes += if *count == 0 { size } else { 0 };
    *count += copies;
}

fn add_exactly((sum, wraps): &mut (i128, i64), value: i128) {
    let (wrapped, has_wrapped) = sum.overflowing_add(value);
    *sum = wrapped;
    *wraps += i64::from(has_wrapped) * value.signum() as i64;
}

/// Interpolates between the two nearest values.
fn percentile(counts: &BTreeMap<Value, u64>, fraction: f64) -> Value {
    let position = fraction * counts.values().sum::<u64>().saturating_sub(1) as f64;
    let at_rank = |rank: f64| {
        let mut seen = 0;
        let is_reached = |(_, count): &(&Value, &u64)| {
            seen += **count;
            seen as f64 > rank
        };
        counts.iter().find(is_reached)?.0.as_float()
    };
    match (at_rank(position.floor()), at_rank(position.ceil())) {
        (Some(low), Some(high)) if low == high => Value::Float(low),
        (Some(low), Some(high)) => Value::Float(low + (high - low) * position.fract()),
        _ => Value::Null,
    }
}
