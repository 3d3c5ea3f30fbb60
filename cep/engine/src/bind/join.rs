//! Sorts a join's conditions into filters, keys, a distance, a bound on time, and the rest.

use arrow::datatypes::DataType;
use citypro_model::schema::point_type;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, Spanned};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::bounds::Difference;
use super::diagnostics::{Result, explain};
use super::relation::Relation;
use crate::RuleError;
use crate::data::storable;
use crate::plan::{Clock, Column, Join, JoinKind, Matching, Near, Node, Scalar, Step};

impl Binder<'_> {
    /// The result has the left side's names.
    pub(super) fn join(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinKind,
        conditions: Vec<Scalar>,
    ) -> Result<Relation> {
        if left.is_table && !right.is_table {
            if kind == JoinKind::Inner {
                return self.join(right, left, kind, conditions);
            }
            let error = RuleError::at(Span::empty(), "a table's row could never be known to have no match in a feed");
            return Err(
                error.suggest("CROSS JOIN the table with TICKS(feed, time, period), and bound the match by `tick`")
            );
        }
        let mut matching = Matching { kind, keys: Vec::new(), near: None, conditions: Vec::new() };
        let differences: Vec<_> = conditions.iter().filter_map(Difference::stated_by).collect();
        for condition in conditions {
            if condition.reads_only(&right.node.columns) {
                right.node.filter(condition);
            } else if matching.kind == JoinKind::Inner && condition.reads_only(&left.node.columns) {
                left.node.filter(condition);
            } else if let Some(keys) = self.equality(&mut left, &mut right, &condition)? {
                matching.keys.push(keys);
            } else {
                matching.conditions.push(condition);
            }
        }
        // What stands is indexed by its keys or by its places, and keys narrow more.
        if !(right.is_table || self.is_condition) || matching.keys.is_empty() {
            matching.near = self.nearness(&mut left, &mut right, &matching.conditions)?;
        }
        if self.is_condition {
            let step = Step::Join(Join { matching, bounds: (i64::MIN, i64::MAX) });
            return Ok(Relation { node: Node::new(step, vec![left.node, right.node]), ..left });
        }
        if right.is_table {
            return Ok(Relation { node: Node::new(Step::Lookup(matching), vec![left.node, right.node]), ..left });
        }

        let bounds @ (least, greatest) = self.time_bounds(&mut left, &mut right, differences)?;
        left.hold();
        right.hold();
        // A pair has the later of its two times, and a row that found no partner has its deadline.
        let (soonest, deadline) = (least.max(0), greatest.max(0));
        let (low, high) = match matching.kind {
            JoinKind::Inner | JoinKind::Left => (-deadline, -soonest.min(deadline)),
            JoinKind::Anti => (-deadline, -deadline),
            JoinKind::Mark(_) => (0, 0),
        };
        let left_clocks = left.clocks.into_iter().map(|(column, clock)| (column, clock.plus(low, high)));
        let right_clocks =
            right.clocks.into_iter().map(|(column, clock)| (column, clock.plus(least.min(0), greatest.min(0))));
        let node = Node::new(Step::Join(Join { matching, bounds }), vec![left.node, right.node]);
        let clocks = left_clocks.chain(right_clocks).filter(|(column, _)| node.columns.contains(column)).collect();
        Ok(Relation { node, names: left.names, clocks, is_table: false })
    }

    /// A left join, and then the right rows that it leaves out.
    pub(super) fn full_join(&mut self, left: Relation, right: Relation, conditions: Vec<Scalar>) -> Result<Relation> {
        let columns = left.node.columns.iter().chain(&right.node.columns);
        let step = Step::Union(columns.map(|column| (column.clone(), vec![column.clone(); 2])).collect());
        let null = |column: &Column| {
            let value = ScalarValue::try_from(&column.data_type).map_err(|error| explain(Span::empty(), &error))?;
            Ok((column.clone(), Scalar { expr: lit(value), data_type: column.data_type.clone(), columns: Vec::new() }))
        };
        let nulls = left.node.columns.iter().map(null).collect::<Result<_>>()?;
        let mut unmatched = self.join(right.clone(), left.clone(), JoinKind::Anti, conditions.clone())?;
        unmatched.node.then(Step::Extend(nulls));
        let joined = self.join(left, right, JoinKind::Left, conditions)?;
        Ok(Relation { node: Node::new(step, vec![joined.node, unmatched.node]), ..joined })
    }

    pub(super) fn as_of(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        order: &ast::Expr,
        conditions: Vec<Scalar>,
    ) -> Result<Relation> {
        let difference =
            Difference::stated_by(&self.condition(order)?).and_then(|stated| oriented(stated, &left, &right));
        let Some(Difference { later, earlier, least: None, greatest: Some(greatest @ -1..=0) }) = difference else {
            let error = RuleError::at(order.span(), "MATCH_CONDITION must look back from one event time to another");
            return Err(error.suggest("write it as (left.time >= right.time), or with >"));
        };
        self.retime(&mut left, &earlier);
        self.order_by_time(&mut right, &later);
        let mut keys = Vec::new();
        for condition in conditions {
            if condition.reads_only(&right.node.columns) {
                right.node.filter(condition);
            } else {
                keys.push(self.equality(&mut left, &mut right, &condition)?.ok_or_else(|| {
                    RuleError::at(Span::empty(), "an ASOF JOIN matches only on equal keys")
                        .suggest("move other conditions to WHERE")
                })?);
            }
        }
        left.hold();
        let step = Step::AsOf { keys, is_strict: greatest < 0 };
        Ok(Relation { node: Node::new(step, vec![left.node, right.node]), ..left })
    }

    fn equality(
        &mut self,
        left: &mut Relation,
        right: &mut Relation,
        condition: &Scalar,
    ) -> Result<Option<(Column, Column)>> {
        let Expr::BinaryExpr(BinaryExpr { left: a, op: Operator::Eq, right: b }) = &condition.expr else {
            return Ok(None);
        };
        let sides = one_for_each(condition, [a, b], left, right);
        sides
            .filter(|[a, b]| a.data_type == b.data_type)
            .map(|sides| self.materialise_both(left, right, sides))
            .transpose()
    }

    /// The first condition that puts the two sides' places within a constant distance.
    fn nearness(&mut self, left: &mut Relation, right: &mut Relation, conditions: &[Scalar]) -> Result<Option<Near>> {
        let found = conditions.iter().find_map(|condition| {
            let (places, metres) = match &condition.expr {
                Expr::ScalarFunction(call) if call.name() == "st_dwithin" => (&call.args, number(&call.args[2])?),
                Expr::ScalarFunction(call) if call.name() == "st_contains" => (&call.args, 0.0),
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => match &**left {
                    Expr::ScalarFunction(call) if call.name() == "st_distance" => (&call.args, number(right)?),
                    _ => return None,
                },
                _ => return None,
            };
            let sides = one_for_each(condition, [&places[0], &places[1]], left, right)?;
            let is_point = |side: &Scalar| side.data_type == point_type();
            let can_index = match sides.each_ref().map(is_point) {
                [true, false] => right.is_table || self.is_condition,
                [false, true] => self.is_condition,
                [are_points, _] => are_points,
            };
            can_index.then_some((sides, metres))
        });
        let Some((sides, metres)) = found else { return Ok(None) };
        self.materialise_both(left, right, sides).map(|(left, right)| Some(Near { left, right, metres }))
    }

    fn materialise_both(
        &mut self,
        left: &mut Relation,
        right: &mut Relation,
        [a, b]: [Scalar; 2],
    ) -> Result<(Column, Column)> {
        Ok((self.materialise(left, a, Span::empty())?, self.materialise(right, b, Span::empty())?))
    }

    /// The least and greatest that the right row's event time can be, less the left row's.
    fn time_bounds(
        &mut self,
        left: &mut Relation,
        right: &mut Relation,
        stated: Vec<Difference>,
    ) -> Result<(i64, i64)> {
        let example = match (left.time_names().first(), right.time_names().first()) {
            (Some(left), Some(right)) => {
                format!("add a bound such as b.{right} BETWEEN a.{left} AND a.{left} + INTERVAL '5' MINUTE")
            }
            _ => "select each side's event time, and bound one by the other with BETWEEN".into(),
        };
        let stated: Vec<_> = stated.into_iter().filter_map(|difference| oriented(difference, left, right)).collect();
        // Taking the compared columns as the event times makes the bound exact, and so results as prompt as can be.
        let is_inexact = |difference: &&Difference| left.clocks[&difference.earlier] != Clock::EXACT;
        if let Some(first) = stated.iter().min_by_key(is_inexact) {
            self.retime(left, &first.earlier);
            self.retime(right, &first.later);
        }
        let (mut least, mut greatest) = (None, None::<i64>);
        for difference in stated {
            let offsets = |side: &Relation, column| side.clocks.get(column).and_then(|clock| clock.offsets);
            let (Some(earlier), Some(later)) = (offsets(left, &difference.earlier), offsets(right, &difference.later))
            else {
                continue;
            };
            least = least.max(difference.least.map(|end| end.saturating_add(earlier.0).saturating_sub(later.1)));
            let end = difference.greatest.map(|end| end.saturating_add(earlier.1).saturating_sub(later.0));
            greatest = greatest.into_iter().chain(end).min();
        }
        least.zip(greatest).ok_or_else(|| {
            let missing = if least.or(greatest).is_some() {
                "is bounded in time in one direction only"
            } else {
                "has no bound on time"
            };
            RuleError::at(Span::empty(), format!("this match between feeds {missing}, so rows would be kept for ever"))
                .suggest(example)
        })
    }
}

/// Restates a difference between two event times as right less left.
fn oriented(difference: Difference, left: &Relation, right: &Relation) -> Option<Difference> {
    let difference = if left.clocks.contains_key(&difference.later) { difference.reversed() } else { difference };
    (left.clocks.contains_key(&difference.earlier) && right.clocks.contains_key(&difference.later))
        .then_some(difference)
}

/// Two parts of a condition, the left side's first, if each reads just one side.
fn one_for_each(condition: &Scalar, parts: [&Expr; 2], left: &Relation, right: &Relation) -> Option<[Scalar; 2]> {
    let schema = DFSchema::try_from(Column::schema(&condition.columns)).ok()?;
    let typed = |part: &Expr| -> Option<Scalar> {
        let data_type: DataType = part.get_type(&schema).ok()?;
        Some(condition.part(part, storable(&data_type)?)).filter(|scalar| !scalar.columns.is_empty())
    };
    let [a, b] = [typed(parts[0])?, typed(parts[1])?];
    let [a, b] = if a.reads_only(&left.node.columns) { [a, b] } else { [b, a] };
    (a.reads_only(&left.node.columns) && b.reads_only(&right.node.columns)).then_some([a, b])
}

fn number(expr: &Expr) -> Option<f64> {
    if let ScalarValue::Float64(number) = expr.as_literal()? {
        number.filter(|number| number.is_finite())
    } else {
        None
    }
}
