//! Proves that no row meets two conditions. It knows only comparisons with constants, and otherwise says no.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::{Cell, Expression, Operator};
use crate::data::Value;

/// Beyond this many pairs of comparisons it gives up.
const EFFORT: usize = 100_000;

pub fn are_exclusive(a: &Expression, b: &Expression) -> bool {
    exclude(a, b, &mut { EFFORT })
}

fn exclude(a: &Expression, b: &Expression, effort: &mut usize) -> bool {
    let Some(left) = effort.checked_sub(1) else { return false };
    *effort = left;
    match (&a.operator, &b.operator) {
        (Operator::Or, _) => a.arguments.iter().all(|a| exclude(a, b, effort)),
        (_, Operator::Or) => exclude(b, a, effort),
        (Operator::And, _) => a.arguments.iter().any(|a| exclude(a, b, effort)),
        (_, Operator::And) => exclude(b, a, effort),
        _ => Bound::of(a).zip(Bound::of(b)).is_some_and(|(a, b)| a.excludes(&b)),
    }
}

/// A condition that holds only while `subject` stands to `constant` in one of these ways.
struct Bound<'a> {
    subject: &'a Expression,
    constant: Value,
    allowed: Vec<Ordering>,
}

impl<'a> Bound<'a> {
    fn of(condition: &'a Expression) -> Option<Self> {
        let allowed = match condition.operator {
            Operator::Not => {
                let inner = Self::of(&condition.arguments[0])?;
                let allowed = [Less, Equal, Greater].into_iter().filter(|way| !inner.allowed.contains(way)).collect();
                return Some(Self { allowed, ..inner });
            }
            Operator::Equal => vec![Equal],
            Operator::Less => vec![Less],
            Operator::LessOrEqual => vec![Less, Equal],
            _ => return Some(Self { subject: condition, constant: Value::Bool(true), allowed: vec![Equal] }),
        };
        let constant = |side: &Expression| match &side.operator {
            Operator::Literal { value } if *value != Cell::Null => value.clone().into_value(side.kind),
            _ => None,
        };
        let [left, right] = &condition.arguments[..] else { return None };
        Some(match constant(right) {
            Some(constant) => Self { subject: left, constant, allowed },
            None => {
                let allowed = allowed.into_iter().map(Ordering::reverse).collect();
                Self { subject: right, constant: constant(left)?, allowed }
            }
        })
    }

    fn excludes(&self, other: &Self) -> bool {
        // Where a value can lie, as seen from each of the two constants.
        let places: &[_] = match self.constant.cmp(&other.constant) {
            Equal => &[(Less, Less), (Equal, Equal), (Greater, Greater)],
            Less => &[(Less, Less), (Equal, Less), (Greater, Less), (Greater, Equal), (Greater, Greater)],
            Greater => return other.excludes(self),
        };
        self.subject == other.subject
            && !places.iter().any(|(own, theirs)| self.allowed.contains(own) && other.allowed.contains(theirs))
    }
}
