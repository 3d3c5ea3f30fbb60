//! One cell. Its column's type says what it means: a time, for one, is held as an `Int`.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A decimal's digits, or the parts of an interval.
    Wide(i64, u64),
    Text(Arc<str>),
    Point(f64, f64),
    /// The arguments of `MAX_BY` or `MIN_BY`: a value, and what ranks it.
    Ranked(Arc<(Value, Value)>),
}

impl Value {
    /// Split in two, because an `i128` would raise the alignment and so the size of every value.
    pub fn wide(value: i128) -> Self {
        Self::Wide((value >> 64) as i64, value as u64)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(*value) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    pub fn as_wide(&self) -> Option<i128> {
        match self {
            Self::Int(value) => Some(i128::from(*value)),
            Self::Wide(high, low) => Some(i128::from(*high) << 64 | i128::from(*low)),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_point(&self) -> Option<(f64, f64)> {
        if let Self::Point(lon, lat) = self { Some((*lon, *lat)) } else { None }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len() + 2 * size_of::<usize>(),
                Self::Ranked(pair) => pair_bytes(pair),
                _ => 0,
            }
    }

    /// Appends bytes that are equal exactly when the values are. Saved state and results' digests depend on them.
    pub fn write_key(&self, key: &mut Vec<u8>) {
        key.push(self.rank());
        match self {
            Self::Null => {}
            Self::Bool(value) => key.push(u8::from(*value)),
            Self::Int(value) => key.extend_from_slice(&value.to_le_bytes()),
            Self::Float(value) => key.extend_from_slice(&canonical(*value).to_le_bytes()),
            Self::Wide(high, low) => key.extend([high.to_le_bytes(), low.to_le_bytes()].as_flattened()),
            Self::Text(text) => write_text(text, key),
            Self::Point(lon, lat) => key.extend([lon, lat].map(|axis| canonical(*axis).to_le_bytes()).as_flattened()),
            Self::Ranked(pair) => [&pair.0, &pair.1].into_iter().for_each(|part| part.write_key(key)),
        }
    }

    /// As [`Self::write_key`], without making the value.
    pub fn write_text_key(text: &str, key: &mut Vec<u8>) {
        key.push(TEXT_RANK);
        write_text(text, key);
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Bool(_) => 1,
            Self::Int(_) => INT_RANK,
            Self::Float(_) => 3,
            Self::Wide(..) => 4,
            Self::Text(_) => TEXT_RANK,
            Self::Point(..) => 6,
            Self::Ranked(_) => 7,
        }
    }
}

pub(super) const INT_RANK: u8 = 2;
pub(super) const TEXT_RANK: u8 = 5;
/// This byte never occurs in UTF-8.
pub(super) const TEXT_END: u8 = 0xff;

/// Out of line, so that the size of every other value stays quick to find.
#[inline(never)]
fn pair_bytes((value, rank): &(Value, Value)) -> usize {
    value.bytes() + rank.bytes() + 2 * size_of::<usize>()
}

fn write_text(text: &str, key: &mut Vec<u8>) {
    key.extend_from_slice(text.as_bytes());
    key.push(TEXT_END);
}

/// One zero and one NaN.
fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        let floats = |a: &f64, b: &f64| canonical(*a).total_cmp(&canonical(*b));
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => floats(a, b),
            (Self::Wide(..), Self::Wide(..)) => self.as_wide().cmp(&other.as_wide()),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Point(lon, lat), Self::Point(x, y)) => floats(lon, x).then(floats(lat, y)),
            (Self::Ranked(a), Self::Ranked(b)) => a.cmp(b),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Bool(value) => value.hash(state),
            Self::Int(_) | Self::Wide(..) => self.as_wide().hash(state),
            Self::Float(value) | Self::Point(value, _) => canonical(*value).to_bits().hash(state),
            Self::Text(text) => text.hash(state),
            Self::Ranked(pair) => pair.hash(state),
        }
    }
}
