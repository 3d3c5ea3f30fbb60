//! Keeps track of which columns are pseudonyms, and under which key.

use citypro_sql::pseudonyms::{Kind, Scope};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::Result;
use crate::RuleError;
use crate::plan::{Column, Navigation, OverCall, OverFunction, Pick, Reading};

impl Scope for Binder<'_> {
    fn kind_of_input(&self, input: &Expr) -> datafusion::common::Result<Kind> {
        Ok(input.try_as_col().and_then(|column| self.kinds.get(column.name.as_str())).cloned().unwrap_or_default())
    }
}

impl Binder<'_> {
    pub(super) fn kind_of(&self, column: &Column) -> Kind {
        self.kinds.get(&column.id).cloned().unwrap_or_default()
    }

    /// Notes that `form` gives `column` its values from among those of `sources`. With no sources, it is plain.
    pub(super) fn inherit_kind(&mut self, column: &Column, form: &str, sources: &[Column]) -> Result<()> {
        let mut kinds = sources.iter().map(|source| self.kind_of(source));
        let first = kinds.next().unwrap_or_default();
        let kind = kinds.try_fold(first, |kind, other| kind.or(other, form));
        self.kinds.insert(column.id.clone(), kind.map_err(|misuse| RuleError::of_misuse(Span::empty(), &misuse))?);
        Ok(())
    }
}

impl OverCall {
    /// The columns whose values it passes on unchanged.
    pub(super) fn sources(&self) -> &[Column] {
        match &self.function {
            OverFunction::Lag { .. } => &self.arguments,
            OverFunction::Aggregate(aggregate, _) if aggregate.picks_a_value() => &self.arguments,
            _ => &[],
        }
    }
}

impl Navigation {
    /// The column whose values it passes on unchanged.
    pub(super) fn source(&self) -> Option<&Column> {
        match (&self.reading, &self.pick) {
            (_, Pick::Aggregate(aggregate)) if !aggregate.picks_a_value() => None,
            (Reading::Column { column, .. }, _) => Some(column),
            (Reading::Computed(computed), _) => Some(&computed.column),
            _ => None,
        }
    }
}
