//! Hands resolved expressions to DataFusion, which types and simplifies them.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use citypro_sql::pseudonyms::kind_of;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{self, ExprSchemable, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, Expr, ExprWithAlias, Function, Spanned};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::bounds::Linear;
use super::diagnostics::{Result, TypeMismatch, describe, explain};
use super::expand::{function_name, referenced, search};
use super::function_names::{AGGREGATES, WINDOW_FUNCTIONS, is_aggregate};
use super::now::{is_now, misused_now};
use super::probe::check_can_succeed;
use super::relation::Relation;
use super::vet::{check_constants, vet};
use crate::RuleError;
use crate::data::storable;
use crate::plan::{Column, Node, Scalar, Step};

static SESSION: LazyLock<SessionState> = LazyLock::new(citypro_sql::session_state);

impl Binder<'_> {
    /// Types a resolved expression that has no aggregates, window functions or subqueries left.
    pub(super) fn scalar(&self, expr: &Expr) -> Result<Scalar> {
        self.scalar_as(expr, |data_type| Ok(data_type.clone()))
    }

    pub(super) fn condition(&self, expr: &Expr) -> Result<Scalar> {
        self.scalar_as(expr, |data_type| match data_type {
            DataType::Boolean | DataType::Null => Ok(DataType::Boolean),
            _ => Err(TypeMismatch::NotACondition(describe(data_type))),
        })
    }

    /// `wanted` gives the type to cast to, or the reason why the expression's own will not do.
    pub(super) fn scalar_as(
        &self,
        expr: &Expr,
        wanted: impl Fn(&DataType) -> std::result::Result<DataType, TypeMismatch>,
    ) -> Result<Scalar> {
        let mut columns = BTreeSet::new();
        let refusal = search(expr, |node| {
            columns.extend(referenced(node).map(|id| self.columns[id].clone()));
            self.refusal(node)
        });
        refusal.map_or(Ok(()), Err)?;
        let columns: Vec<Column> = columns.into_iter().collect();
        let failure = |error| explain(expr.span(), &error);
        let schema = Arc::new(DFSchema::try_from(Column::schema(&columns)).map_err(failure)?);
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(SESSION.config_options().clone());
        let simplifier = ExprSimplifier::new(context.build());
        let plan = |expr: &Expr| {
            let planned = SESSION.create_logical_expr_from_sql_expr(
                ExprWithAlias { expr: self.with_signs_spelt_out(expr), alias: None },
                &schema,
            )?;
            kind_of(&planned, self)?;
            let planned = citypro_sql::digits::read_as_numbers(planned, &schema, self)?;
            vet(&planned, &schema)?;
            let coerced = simplifier.coerce(planned, &schema)?;
            coerced.get_type(&schema).map(|data_type| (coerced, data_type))
        };
        let (typed, data_type) = plan(expr).map_err(|error| blame(expr, &plan).unwrap_or_else(|| failure(error)))?;
        check_constants(&typed, &schema).map_err(failure)?;
        let data_type = wanted(&data_type).map_err(|mismatch| RuleError::at(expr.span(), mismatch.to_string()))?;
        let simplified =
            typed.cast_to(&data_type, &schema).and_then(|typed| simplifier.simplify(typed)).map_err(failure)?;
        check_can_succeed(&simplified, &schema).map_err(failure)?;
        let whole = Scalar { expr: simplified.unalias_nested().data, data_type, columns };
        Ok(whole.part(&whole.expr, whole.data_type.clone()))
    }

    /// A column of `relation` that holds a resolved expression.
    pub(super) fn column(&mut self, relation: &mut Relation, expr: &Expr) -> Result<Column> {
        let plain = self.without_subqueries(relation, expr)?;
        self.materialise(relation, self.scalar(&plain)?, expr.span())
    }

    /// A column of `relation` that holds `scalar`.
    pub(super) fn materialise(&mut self, relation: &mut Relation, scalar: Scalar, span: Span) -> Result<Column> {
        if let Some(column) = scalar.column(&scalar.expr) {
            return Ok(column.clone());
        }
        let data_type = storable(&scalar.data_type).ok_or_else(|| {
            RuleError::at(span, format!("a rule cannot hold values of type {}", scalar.data_type))
                .suggest("CAST it to text")
        })?;
        let is_untyped = scalar.data_type == DataType::Null;
        if let Step::Extend(scalars) = &relation.node.step
            && let Some((column, _)) = scalars.iter().find(|(_, known)| known.expr == scalar.expr)
        {
            return Ok(column.clone());
        }
        let column = self.new_column(data_type.clone());
        self.kinds.insert(column.id.clone(), kind_of(&scalar.expr, self).map_err(|error| explain(span, &error))?);
        self.untyped.extend(is_untyped.then(|| column.clone()));
        relation.clocks.extend(relation.clock_of(&scalar).map(|clock| (column.clone(), clock)));
        let Node { step, inputs, columns } = &mut relation.node;
        match step {
            Step::Extend(scalars) if scalar.reads_only(&inputs[0].columns) => {
                scalars.push((column.clone(), Scalar { data_type, ..scalar }));
                columns.push(column.clone());
            }
            _ => relation.node.then(Step::Extend(vec![(column.clone(), Scalar { data_type, ..scalar })])),
        }
        Ok(column)
    }

    /// The columns for a list of expressions as written.
    pub(super) fn key_columns(&mut self, relation: &mut Relation, keys: &[Expr]) -> Result<Vec<Column>> {
        let column = |key| {
            let key = self.resolved(key, &[&relation.names])?;
            self.column(relation, &key)
        };
        keys.iter().map(column).collect()
    }

    pub(super) fn constant(&mut self, expr: &Expr) -> Result<ScalarValue> {
        let expr = self.resolved(expr, &[])?;
        match self.scalar(&expr)?.expr {
            logical_expr::Expr::Literal(value, _) => Ok(value),
            _ => Err(RuleError::at(expr.span(), "this must be a constant")),
        }
    }

    /// A constant length of time, in microseconds, of at least `least`.
    pub(super) fn length(&mut self, expr: &Expr, least: i64) -> Result<i64> {
        const A_THOUSAND_YEARS: i64 = 365_000 * 86_400 * 1_000_000;
        let value = logical_expr::lit(self.constant(expr)?);
        let scalar = Scalar { expr: value, data_type: DataType::Null, columns: Vec::new() };
        let micros = Linear::of(&scalar, &scalar.expr).and_then(|linear| linear.as_length());
        micros.filter(|micros| (least.max(-A_THOUSAND_YEARS)..=A_THOUSAND_YEARS).contains(micros)).ok_or_else(|| {
            RuleError::at(expr.span(), format!("`{expr}` is not a fixed, positive length of time"))
                .suggest("write it like INTERVAL '5' MINUTE, in SECOND, MINUTE, HOUR or DAY")
        })
    }

    /// A constant number of rows.
    pub(super) fn count(&mut self, expr: &Expr) -> Result<usize> {
        let count =
            if let ScalarValue::Int64(Some(count)) = self.constant(expr)? { u32::try_from(count).ok() } else { None };
        count
            .map(|count| count as usize)
            .ok_or_else(|| RuleError::at(expr.span(), format!("`{expr}` is not a number of rows")))
    }

    fn refusal(&self, expr: &Expr) -> Option<RuleError> {
        match expr {
            Expr::Function(function) if self.catalog.allows_conditions && is_now(expr) => {
                Some(misused_now(function.name.span()))
            }
            Expr::Function(function) => self.function_refusal(function),
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => {
                let error = RuleError::at(expr.span(), "a subquery cannot be used here");
                Some(error.suggest("use IN or EXISTS in WHERE, or join with it"))
            }
            Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) => Some(
                RuleError::at(expr.span(), "a rule groups in one way only")
                    .suggest("join several groupings with UNION ALL"),
            ),
            Expr::Value(value) if matches!(value.value, ast::Value::Placeholder(_)) => {
                Some(RuleError::at(value.span, "a rule takes no parameters"))
            }
            _ => None,
        }
    }

    pub(super) fn function_refusal(&self, function: &Function) -> Option<RuleError> {
        let name = function_name(function);
        let error = |message: &str| RuleError::at(function.name.span(), format!("`{}` {message}", name.to_uppercase()));
        Some(match SESSION.scalar_functions().get(&name) {
            _ if function.over.is_some() || is_aggregate(function) => error("cannot be used here")
                .suggest("compute it in a view or subquery, or test it with HAVING or QUALIFY"),
            Some(known) if known.signature().volatility == Volatility::Immutable => return None,
            Some(_) => error("would give another answer when the rule is run again")
                .suggest("use the row's own event time or fields"),
            None if WINDOW_FUNCTIONS.contains(&name.as_str()) => error("needs OVER (PARTITION BY key ORDER BY time)"),
            None if let Some(usage) = window_usage(&name) => error("is not a scalar function")
                .suggest(format!("write FROM {usage}, and GROUP BY window_start, window_end")),
            None => {
                let own: Vec<_> = self.script.functions.iter().map(|function| function.name.value.as_str()).collect();
                let mut known: Vec<_> = SESSION.scalar_functions().keys().map(String::as_str).chain(own).collect();
                known.extend([AGGREGATES, WINDOW_FUNCTIONS, citypro_sql::SPELLINGS].concat());
                known.sort_unstable();
                RuleError::at(function.name.span(), format!("no function `{name}`")).suggest_among(&name, known)
            }
        })
    }
}

/// For Flink's older spellings, such as `GROUP BY SESSION(...)` and `HOP_END(...)`.
fn window_usage(function: &str) -> Option<&'static str> {
    let stem = ["_start", "_end", "_rowtime"].into_iter().find_map(|suffix| function.strip_suffix(suffix));
    match stem.unwrap_or(function) {
        "tumble" => Some("TUMBLE(feed, time, size)"),
        "hop" => Some("HOP(feed, time, slide, size)"),
        "session" => Some("SESSION(feed PARTITION BY key, time, gap)"),
        _ => None,
    }
}

/// DataFusion's errors have no position, so this finds the smallest part of `expr` that it refuses.
fn blame<T>(expr: &Expr, plan: &dyn Fn(&Expr) -> datafusion::common::Result<T>) -> Option<RuleError> {
    let culprit = ast::visit_expressions_mut(&mut expr.clone(), |part| match plan(part) {
        Ok(_) => ControlFlow::Continue(()),
        Err(error) => ControlFlow::Break(explain(part.span(), &error)),
    });
    culprit.break_value()
}
