//! `FIRST`, `LAST` and aggregates over the rows of a match, kept up as the match grows.

use std::collections::VecDeque;

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::Matcher;
use super::comparison::Comparison;
use super::held::Rows;
use crate::data::Value;
use crate::functions::{Accumulator, Overflow};
use crate::operators::{Health, position};
use crate::plan::{Column, Navigation, Pick, Reading};

pub struct Navigator {
    navigation: Navigation,
    column: usize,
    computed: Option<Comparison>,
}

/// All that a navigation needs of the rows so far. Threads whose registers are equal have the same future.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Register {
    /// Settled: no further row changes it.
    Fixed(Value),
    /// Rows still to pass before the wanted one.
    Skipping(usize),
    Last(Value),
    /// The latest last.
    Recent(VecDeque<Value>),
    Aggregate(Accumulator),
}

impl Navigator {
    pub fn new(navigation: &Navigation, input: &[Column]) -> Result<Self> {
        let column =
            if let Reading::Column { column, .. } = &navigation.reading { position(input, column)? } else { 0 };
        let computed = match &navigation.reading {
            Reading::Computed(own) => {
                Some(Comparison::new(&own.scalar, input, &[own.classifier.clone(), own.match_number.clone()])?)
            }
            _ => None,
        };
        Ok(Self { navigation: navigation.clone(), column, computed })
    }

    pub fn is_final(&self) -> bool {
        self.navigation.is_final
    }

    #[inline]
    pub fn start(&self, match_number: i64) -> Register {
        match &self.navigation.pick {
            _ if matches!(self.navigation.reading, Reading::MatchNumber) => Register::Fixed(Value::Int(match_number)),
            Pick::First(skipped) => Register::Skipping(*skipped),
            Pick::Last(0) => Register::Last(Value::Null),
            Pick::Last(_) => Register::Recent(VecDeque::new()),
            Pick::Aggregate(aggregate) => Register::Aggregate(aggregate.start()),
        }
    }

    /// Takes in that `rows[index]` is given to `variable`.
    #[inline]
    pub fn add(
        &self,
        register: &mut Register,
        matcher: &Matcher,
        rows: Rows,
        index: usize,
        variable: u8,
        health: &mut Health,
    ) {
        if self.navigation.variables >> variable & 1 == 0 {
            return;
        }
        let classifier = || Value::Text(matcher.variables[usize::from(variable)].name.clone());
        let mut value = || match self.navigation.reading {
            Reading::Column { ahead, .. } if index + ahead < rows.len() => {
                rows.values(index + ahead)[self.column].clone()
            }
            Reading::Column { .. } => Value::Null,
            _ if let Some(computed) = &self.computed => {
                let of_match = |which| Ok(if which == 0 { classifier() } else { Value::Int(rows.match_number) });
                computed.evaluate(rows.values(index), &of_match, health)
            }
            _ => classifier(),
        };
        match (&mut *register, &self.navigation.pick) {
            (Register::Skipping(0), _) => *register = Register::Fixed(value()),
            (Register::Skipping(rows), _) => *rows -= 1,
            (Register::Last(last), _) => *last = value(),
            (Register::Recent(recent), Pick::Last(back)) => {
                recent.push_back(value());
                recent.drain(..recent.len().saturating_sub(back + 1));
            }
            (Register::Aggregate(state), Pick::Aggregate(aggregate)) => aggregate.add(state, value()),
            _ => {}
        }
    }

    #[inline]
    pub fn value(&self, register: &Register) -> Result<Value, Overflow> {
        Ok(match (register, &self.navigation.pick) {
            (Register::Fixed(value) | Register::Last(value), _) => value.clone(),
            (Register::Recent(recent), Pick::Last(back)) if recent.len() > *back => recent[0].clone(),
            (Register::Aggregate(state), Pick::Aggregate(aggregate)) => aggregate.finish(state)?,
            _ => Value::Null,
        })
    }
}
