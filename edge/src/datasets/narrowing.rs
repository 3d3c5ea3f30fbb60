//! Turns conditions into a database's own filter, which lets through at least the rows that meet them.

use citypro_model::contract::{Column, Field};
use citypro_model::dataset::DatasetSource;
use citypro_model::selection::{Comparison, Condition, Value};

use super::Reading;
use crate::privacy::Pseudonyms;

pub struct Narrowed<F> {
    pub filter: F,
    /// It is true, false and unknown for just the same rows as its condition.
    pub is_exact: bool,
}

/// What a condition asks of one column, in the values that the database stores.
pub enum Test {
    Compare(Comparison, Value),
    In(Vec<Value>),
    IsNull,
}

pub trait Narrower {
    type Filter;

    /// Nothing where the database cannot be trusted with it.
    fn test(&self, column: &str, field: &Field, test: Test) -> Option<Narrowed<Self::Filter>>;

    fn all(parts: Vec<Self::Filter>) -> Self::Filter;

    fn any(parts: Vec<Self::Filter>) -> Self::Filter;

    fn not(inner: Self::Filter) -> Self::Filter;
}

/// Whether the contract leaves the field's value as the database has it, but for making it a pseudonym.
pub fn is_stored_as_read(field: &Field) -> bool {
    let Field { from, required, scale, pseudonym, phone_country, .. } = field.clone();
    *field == Field { from, required, scale, pseudonym, phone_country, ..Field::new(&field.name, field.kind) }
}

impl Reading<'_> {
    /// The field, and the one column that holds it as it is.
    pub(super) fn stored(&self, name: &str) -> Option<(&Field, String)> {
        let field = &self.contract.fields[self.contract.field_index(name)?];
        let Ok([Column::Name(column)]) = <[Column; 1]>::try_from(field.columns()) else { return None };
        is_stored_as_read(field).then_some((field, column))
    }

    /// It is exact only if the rows that it lets through are the selection's own.
    pub(super) fn narrow<N: Narrower>(&self, narrower: &N) -> (Option<N::Filter>, bool) {
        let narrowed = self.narrow_one(narrower, &Condition::All(self.selection.conditions.clone()));
        let is_exact = self.selection.conditions.is_empty() || narrowed.as_ref().is_some_and(|all| all.is_exact);
        (narrowed.map(|all| all.filter), is_exact && self.contract.filter.is_none())
    }

    fn narrow_one<N: Narrower>(&self, narrower: &N, condition: &Condition) -> Option<Narrowed<N::Filter>> {
        let (column, test) = match condition.clone() {
            Condition::Compare(column, Comparison::Equal, value) => (column, Test::In(vec![value])),
            Condition::Compare(column, comparison, value) => (column, Test::Compare(comparison, value)),
            Condition::In(column, values) => (column, Test::In(values)),
            Condition::IsNull(column) => (column, Test::IsNull),
            Condition::Like { .. } | Condition::Near { .. } => return None,
            Condition::Not(inner) => {
                let inner = self.narrow_one(narrower, &inner).filter(|inner| inner.is_exact)?;
                return Some(Narrowed { filter: N::not(inner.filter), is_exact: true });
            }
            Condition::All(parts) | Condition::Any(parts) => {
                let narrowed: Vec<_> = parts.iter().filter_map(|part| self.narrow_one(narrower, part)).collect();
                let is_whole = narrowed.len() == parts.len();
                let is_exact = is_whole && narrowed.iter().all(|part| part.is_exact);
                let filters =
                    Some(Vec::from_iter(narrowed.into_iter().map(|part| part.filter))).filter(|all| !all.is_empty())?;
                let filter = if matches!(condition, Condition::All(_)) {
                    N::all(filters)
                } else {
                    is_whole.then(|| N::any(filters))?
                };
                return Some(Narrowed { filter, is_exact });
            }
        };
        let (field, column) = self.stored(&column)?;
        match (Pseudonyms::of(field, &self.settings.keys).ok()?, test) {
            (None, test) | (_, test @ Test::IsNull) => narrower.test(&column, field, test),
            // A number's pseudonym stands for all its spellings, and a database looks up only one.
            (Some(pseudonyms), Test::In(values))
                if field.phone_country.is_none() || self.has_international_numbers() =>
            {
                let plain = values
                    .iter()
                    .filter_map(|value| if let Value::Text(text) = value { pseudonyms.reveal(text) } else { None });
                let narrowed = narrower.test(&column, field, Test::In(plain.map(Value::Text).collect()))?;
                Some(Narrowed { is_exact: false, ..narrowed })
            }
            _ => None,
        }
    }

    fn has_international_numbers(&self) -> bool {
        matches!(
            self.settings.source,
            DatasetSource::Database { international_numbers: true, .. }
                | DatasetSource::Mongodb { international_numbers: true, .. }
        )
    }
}
