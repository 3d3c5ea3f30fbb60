//! Calls of aggregate functions, wherever they stand.

use std::collections::BTreeSet;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use citypro_sql::pseudonyms::kind_of;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    CaseWhen, DuplicateTreatment, Expr, Function, FunctionArgumentClause, FunctionArguments, NullTreatment,
    OrderBySort, Spanned, Value,
};

use super::binder::Binder;
use super::diagnostics::{Result, TypeMismatch, describe, explain};
use super::expand::{arguments, function_name};
use super::relation::Relation;
use crate::RuleError;
use crate::data::{ranking, storable};
use crate::functions::{Aggregate, AggregateKind};
use crate::plan::{Column, Scalar};

pub fn ignores_nulls(function: &Function) -> bool {
    let inside = FunctionArgumentClause::IgnoreOrRespectNulls(NullTreatment::IgnoreNulls);
    function.null_treatment == Some(NullTreatment::IgnoreNulls)
        || matches!(&function.args, FunctionArguments::List(list) if list.clauses.contains(&inside))
}

pub struct AggregateCall<Argument> {
    pub aggregate: Aggregate,
    pub argument: Argument,
    pub returns: DataType,
}

impl Binder<'_> {
    /// Binds a resolved call, and computes its argument as a column of `relation`.
    pub(super) fn aggregate(&mut self, relation: &mut Relation, function: &Function) -> Result<AggregateCall<Column>> {
        let AggregateCall { aggregate, argument, returns } = self.typed_aggregate(relation, function)?;
        // A time that is ranked is still a time once it has been picked.
        let clock = match (&aggregate.kind, &argument.expr) {
            (AggregateKind::MinBy | AggregateKind::MaxBy, datafusion::logical_expr::Expr::ScalarFunction(pair)) => {
                relation.clock_of(&argument.part(&pair.args[0], returns.clone()))
            }
            _ => None,
        };
        let argument = self.materialise(relation, argument, function.name.span())?;
        relation.clocks.extend(clock.map(|clock| (argument.clone(), clock)));
        Ok(AggregateCall { aggregate, argument, returns })
    }

    /// As [`Self::aggregate`], leaving the argument to be computed.
    pub(super) fn typed_aggregate(
        &mut self,
        relation: &mut Relation,
        function: &Function,
    ) -> Result<AggregateCall<Scalar>> {
        let (name, span) = (function_name(function), function.name.span());
        let (kind, argument) = self.kind(&name, function)?;
        // `FILTER` nulls the argument, so the rows that it leaves out cannot fault in it either.
        let filtered = |argument: Expr| match &function.filter {
            None => argument,
            Some(filter) => {
                let conditions = vec![CaseWhen { condition: (**filter).clone(), result: argument }];
                let (case_token, end_token) = (AttachedToken::empty(), AttachedToken::empty());
                Expr::Case { case_token, end_token, operand: None, conditions, else_result: None }
            }
        };
        let says_distinct = matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
        let argument = self.without_subqueries(relation, &filtered(argument))?;
        if let (AggregateKind::MinBy | AggregateKind::MaxBy, [_, rank]) = (&kind, &arguments(function)[..]) {
            let rank = self.without_subqueries(relation, &filtered((*rank).clone()))?;
            let (argument, returns) = self.ranked(&name, &argument, &rank).map_err(|error| error.within(span))?;
            // Equal rows cannot change its answer.
            return Ok(AggregateCall { aggregate: Aggregate { kind, is_distinct: false }, argument, returns });
        }
        let is_quantity = self.is_digits(&argument) && kind.reads_quantities();
        let argument = self
            .scalar_as(&argument, |given| {
                argument_type(&name, &kind, if is_quantity { &DataType::Float64 } else { given })
            })
            .map_err(|error| error.within(span))?;
        if matches!(kind, AggregateKind::List { .. }) {
            let form = format!("`{}`", name.to_uppercase());
            let read = kind_of(&argument.expr, self).map_err(|error| explain(span, &error))?;
            read.check_readable(&form).map_err(|misuse| RuleError::of_misuse(span, &misuse))?;
        }
        let held = storable(&argument.data_type).unwrap_or_else(|| argument.data_type.clone());
        let (kind, returns) = match (kind, &held) {
            (AggregateKind::Count, _) => (AggregateKind::Count, DataType::Int64),
            (AggregateKind::IntSum, DataType::Float64) => (AggregateKind::FloatSum, DataType::Float64),
            (AggregateKind::IntSum, DataType::Decimal128(_, scale)) => {
                (AggregateKind::DecimalSum, DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale))
            }
            (kind, data_type) => (kind, data_type.clone()),
        };
        let is_distinct = says_distinct || name.ends_with("_distinct");
        Ok(AggregateCall { aggregate: Aggregate { kind, is_distinct }, argument, returns })
    }

    /// Pairs a value with what ranks it, and gives the value's type.
    fn ranked(&self, name: &str, value: &Expr, rank: &Expr) -> Result<(Scalar, DataType)> {
        let held = |given: &DataType| storable(given).ok_or_else(|| TypeMismatch::NotStorable(given.clone()));
        let is_quantity = self.is_digits(rank);
        let value = self.scalar_as(value, held)?;
        let rank = self.scalar_as(rank, |given| match given {
            _ if is_quantity => Ok(DataType::Float64),
            DataType::Struct(_) => Err(TypeMismatch::RanksByPlace { function: name.to_uppercase() }),
            _ => held(given),
        })?;
        let (pair, data_type) = ranking(name, [value.data_type.clone(), rank.data_type]);
        let columns = BTreeSet::from_iter(value.columns.into_iter().chain(rank.columns)).into_iter().collect();
        Ok((Scalar { expr: pair.call(vec![value.expr, rank.expr]), data_type, columns }, value.data_type))
    }

    fn kind(&mut self, name: &str, function: &Function) -> Result<(AggregateKind, Expr)> {
        use AggregateKind::*;
        let fail = |message: &str| RuleError::at(function.name.span(), format!("`{}` {message}", name.to_uppercase()));
        let is_percentile = name.contains("percentile");
        let has_clause = matches!(&function.args, FunctionArguments::List(list)
            if list.clauses.iter().any(|clause| !matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_))));
        if has_clause || !(is_percentile || function.within_group.is_empty()) {
            return Err(
                fail("takes no ORDER BY or LIMIT in a rule").suggest("leave it out: rows come in order of event time")
            );
        }
        let ordered = function.within_group.iter().map(|key| &key.expr);
        let arguments: Vec<&Expr> = ordered.chain(arguments(function)).collect();
        let (ignores_nulls, is_approximate) =
            (ignores_nulls(function) || function.filter.is_some(), name.starts_with("approx"));
        let kind = match (name, &arguments[..]) {
            ("count", []) => return Ok((Count, Expr::value(Value::Boolean(true)))),
            ("count" | "approx_distinct" | "approx_count_distinct", [_]) => Count,
            ("sum", [_]) => IntSum,
            ("avg", [_]) => Mean,
            ("min" | "bool_and" | "every", [_]) => Min,
            ("max" | "bool_or", [_]) => Max,
            ("min_by", [_, _]) => MinBy,
            ("max_by", [_, _]) => MaxBy,
            ("min_by" | "max_by", _) => return Err(fail("takes a value, and what to rank its rows by")),
            ("first_value" | "last_value", _) if self.is_condition => {
                return Err(fail("needs rows in order, and those that stand have none").suggest("use MIN_BY or MAX_BY"));
            }
            ("first_value", [_]) => First { ignores_nulls },
            ("any_value", [_]) => First { ignores_nulls: true },
            ("last_value", [_]) => Last { ignores_nulls },
            (_, [_]) if name.starts_with("stddev") || name.starts_with("var") => {
                Variance { is_sample: !name.ends_with("_pop"), is_rooted: name.starts_with("stddev") }
            }
            ("median" | "approx_median", [_]) => Percentile { fraction: 0.5, is_approximate },
            (_, [_, fraction]) if is_percentile => match self.constant(fraction)?.cast_to(&DataType::Float64) {
                Ok(ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) => {
                    let is_reversed =
                        function.within_group.iter().any(|key| key.options.sort == Some(OrderBySort::Desc));
                    Percentile { fraction: if is_reversed { 1.0 - fraction } else { fraction }, is_approximate }
                }
                _ => return Err(fail("needs a fraction from 0 to 1")),
            },
            _ if is_percentile => return Err(fail("takes a value and a fraction")),
            ("listagg", [_]) => List { separator: ",".into() },
            ("listagg" | "string_agg", [_, separator]) => List { separator: self.constant(separator)?.to_string() },
            ("listagg" | "string_agg", _) => return Err(fail("takes a value and a separator")),
            _ => return Err(fail("takes one argument")),
        };
        Ok((kind, arguments[0].clone()))
    }
}

fn argument_type(name: &str, kind: &AggregateKind, given: &DataType) -> std::result::Result<DataType, TypeMismatch> {
    use AggregateKind::*;
    let refuse = |wanted| Err(TypeMismatch::Argument { function: name.to_uppercase(), wanted, given: describe(given) });
    match kind {
        IntSum if given.is_numeric() || matches!(given, DataType::Duration(_)) => Ok(given.clone()),
        IntSum | Mean | Variance { .. } | Percentile { .. } if given.is_numeric() || given.is_null() => {
            Ok(DataType::Float64)
        }
        IntSum | Mean | Variance { .. } | Percentile { .. } => refuse("a number"),
        Min | Max if !["min", "max"].contains(&name) && *given != DataType::Boolean => refuse("a condition"),
        Min | Max if matches!(given, DataType::Struct(_)) => refuse("values that have an order"),
        List { .. } => Ok(DataType::Utf8),
        _ => Ok(given.clone()),
    }
}
