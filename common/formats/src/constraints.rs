//! What a field's values must be, beyond their type.

use std::cmp::Ordering;

use citypro_model::contract::{Field, Literal};
use regex::Regex;

use crate::cell::Fault;
use crate::field::Value;

pub(crate) struct Constraints {
    allowed: Vec<Bound>,
    min: Option<Bound>,
    max: Option<Bound>,
    pattern: Option<(Regex, String)>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConstraintError {
    #[error("`{setting}` has {text:?}, which {fault}")]
    Literal { setting: &'static str, text: String, fault: Fault },
    #[error("`pattern` is not valid: {0}")]
    Pattern(regex::Error),
    #[error("`min` is above `max`")]
    EmptyRange,
}

/// A value from the contract, read as the field reads its cells so that the two compare exactly.
struct Bound {
    text: String,
    value: Value,
}

impl Constraints {
    /// `None` if the field has none.
    pub fn of(
        field: &Field,
        mut parse: impl FnMut(&str) -> Result<Value, Fault>,
    ) -> Result<Option<Self>, ConstraintError> {
        let mut bound = |setting: &'static str, literal: &Literal| {
            let text = literal.to_string();
            let value =
                parse(&text).map_err(|fault| ConstraintError::Literal { setting, text: text.clone(), fault })?;
            Ok::<_, ConstraintError>(Bound { text, value })
        };
        let whole_cell = |pattern: &String| {
            let regex = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
            regex.map(|regex| (regex, pattern.clone())).map_err(ConstraintError::Pattern)
        };
        let constraints = Self {
            allowed: field.allowed.iter().map(|literal| bound("allowed", literal)).collect::<Result<_, _>>()?,
            min: field.min.as_ref().map(|literal| bound("min", literal)).transpose()?,
            max: field.max.as_ref().map(|literal| bound("max", literal)).transpose()?,
            pattern: field.pattern.as_ref().map(whole_cell).transpose()?,
        };
        match &constraints {
            Self { allowed, min: None, max: None, pattern: None } if allowed.is_empty() => Ok(None),
            Self { min: Some(min), max: Some(max), .. } if max.compare(min.value, "").is_some_and(Ordering::is_gt) => {
                Err(ConstraintError::EmptyRange)
            }
            _ => Ok(Some(constraints)),
        }
    }

    /// `text` is the cell that `value` was read from.
    pub fn check(&self, value: Value, text: &str) -> Result<(), Fault> {
        const SHOWN_VALUES: usize = 12;
        let lies = |side: Ordering| move |bound: &&Bound| bound.compare(value, text) == Some(side);
        let fault = if let Some(min) = self.min.as_ref().filter(lies(Ordering::Less)) {
            format!("is below the minimum, {}", min.text)
        } else if let Some(max) = self.max.as_ref().filter(lies(Ordering::Greater)) {
            format!("is above the maximum, {}", max.text)
        } else if let Some((_, pattern)) = self.pattern.as_ref().filter(|(regex, _)| !regex.is_match(text)) {
            format!("does not match the pattern {pattern}")
        } else if !self.allowed.is_empty() && !self.allowed.iter().any(|bound| lies(Ordering::Equal)(&bound)) {
            let shown: Vec<&str> = self.allowed.iter().take(SHOWN_VALUES).map(|bound| bound.text.as_str()).collect();
            let more = if self.allowed.len() > SHOWN_VALUES { ", ..." } else { "" };
            format!("is not among the allowed values: {}{more}", shown.join(", "))
        } else {
            return Ok(());
        };
        Err(fault.into())
    }
}

impl Bound {
    /// Where a value lies from this one.
    fn compare(&self, value: Value, text: &str) -> Option<Ordering> {
        match (value, self.value) {
            (Value::Text(_), Value::Text(_)) => Some(text.cmp(self.text.trim())),
            (Value::Int(value), Value::Int(bound)) => Some(value.cmp(&bound)),
            (Value::Float(value), Value::Float(bound)) => value.partial_cmp(&bound),
            (Value::Decimal(value), Value::Decimal(bound)) => Some(value.cmp(&bound)),
            (Value::Time(value), Value::Time(bound)) => Some(value.micros.cmp(&bound.micros)),
            _ => None,
        }
    }
}
