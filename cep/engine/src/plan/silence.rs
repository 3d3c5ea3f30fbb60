//! Whether a feed's missing rows can make a rule fire, as they do an absence, or can only keep it from firing.

use std::collections::BTreeMap;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::{Column, JoinKind, Node, OverFunction, Plan, Scalar, Step};
use crate::functions::{Aggregate, AggregateKind, Outlook, Question};

/// How a column's value differs from the true one while rows are missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Bias {
    /// The missing rows could only raise it, as they would a count.
    Low,
    High,
    Unknown,
}

/// The columns of a step that missing rows can alter.
type Biases = BTreeMap<Column, Bias>;

/// The rows that a step gives without the feed's are not all among those that it would give with them.
struct CanFire;

impl Plan {
    /// Whether it can give a result only because rows of `feed` have not come. In doubt, it says that it can.
    pub fn can_fire_for_lack_of(&self, feed: &str) -> bool {
        biases(&self.root, feed).is_err()
    }
}

fn reads(node: &Node, feed: &str) -> bool {
    node.walk_streams().iter().any(|node| matches!(&node.step, Step::Scan { feed: own, .. } if own == feed))
}

fn biases(node: &Node, feed: &str) -> Result<Biases, CanFire> {
    let mut found = Biases::new();
    if !reads(node, feed) {
        return Ok(found);
    }
    for input in node.streams() {
        found.extend(biases(input, feed)?);
    }
    let is_sound = |column: &Column| !found.contains_key(column);
    let over_sound = |bias, column: &Column| if is_sound(column) { bias } else { Bias::Unknown };
    let require = |holds: bool| if holds { Ok(()) } else { Err(CanFire) };
    let added: Vec<(Column, Bias)> = match &node.step {
        // The missing row may be the one that would have ended a result.
        Step::Changes => return Err(CanFire),
        Step::Filter(conditions) => {
            require(conditions.iter().all(|condition| passes_only_if_true(condition, &condition.expr, &found)))?;
            Vec::new()
        }
        Step::Extend(scalars) => {
            let bias =
                |(column, scalar): &(Column, Scalar)| Some((column.clone(), bias_of(scalar, &scalar.expr, &found)?));
            scalars.iter().filter_map(bias).collect()
        }
        Step::Union(columns) => {
            let altered = columns.iter().filter(|(_, sources)| !sources.iter().all(is_sound));
            altered.map(|(column, _)| (column.clone(), Bias::Unknown)).collect()
        }
        Step::Group(group) => {
            require(group.keys.iter().all(is_sound))?;
            let calls = group.aggregates.iter();
            calls
                .map(|(column, (call, argument))| (column.clone(), over_sound(bias_of_aggregate(call), argument)))
                .collect()
        }
        Step::Over(over) => {
            let bias = |function: &OverFunction, argument: Option<&Column>| match function {
                OverFunction::Aggregate(call, _) if argument.is_none_or(is_sound) => bias_of_aggregate(call),
                OverFunction::Outlook(Outlook { question: Question::Surprise, .. }) => Bias::Low,
                _ => Bias::Unknown,
            };
            over.calls
                .iter()
                .map(|(column, call)| (column.clone(), bias(&call.function, call.arguments.first())))
                .collect()
        }
        Step::Lead(lead) => lead.calls.iter().map(|(column, _)| (column.clone(), Bias::Unknown)).collect(),
        Step::Join(super::Join { matching, .. }) | Step::Lookup(matching) => {
            require(matching.keys.iter().all(|(left, right)| is_sound(left) && is_sound(right)))?;
            let may_lack_partners = reads(&node.inputs[1], feed);
            let mut conditions = matching.conditions.iter();
            match &matching.kind {
                JoinKind::Inner => require(conditions.all(|own| passes_only_if_true(own, &own.expr, &found)))?,
                JoinKind::Left | JoinKind::Anti if may_lack_partners => return Err(CanFire),
                _ => require(conditions.all(|condition| condition.columns.iter().all(is_sound)))?,
            }
            match &matching.kind {
                JoinKind::Mark(mark) if may_lack_partners => vec![(mark.clone(), Bias::Low)],
                _ => Vec::new(),
            }
        }
        Step::AsOf { .. } if reads(&node.inputs[1], feed) => {
            node.inputs[1].columns.iter().map(|column| (column.clone(), Bias::Unknown)).collect()
        }
        Step::Recognize(recognize) => {
            // Rows that are missing bring others next to each other, which matters unless anything may lie between.
            let has_wildcard =
                recognize.variables.iter().any(|variable| variable.flag.is_none() && variable.comparisons.is_empty());
            require(has_wildcard && node.inputs[0].columns.iter().all(is_sound))?;
            recognize.measures.iter().map(|(column, _)| (column.clone(), Bias::Unknown)).collect()
        }
        _ => Vec::new(),
    };
    found.extend(added);
    Ok(found)
}

/// A sum is taken to be of amounts, which are not negative.
fn bias_of_aggregate(aggregate: &Aggregate) -> Bias {
    match aggregate.kind {
        AggregateKind::Count | AggregateKind::Max => Bias::Low,
        AggregateKind::IntSum | AggregateKind::DecimalSum | AggregateKind::FloatSum => Bias::Low,
        AggregateKind::Min => Bias::High,
        _ => Bias::Unknown,
    }
}

/// A condition that is biased low is true only where the true one is.
fn passes_only_if_true(scalar: &Scalar, expr: &Expr, biases: &Biases) -> bool {
    matches!(bias_of(scalar, expr, biases), None | Some(Bias::Low))
}

/// `None` if the missing rows cannot alter it. False counts as lower than true.
fn bias_of(scalar: &Scalar, expr: &Expr, biases: &Biases) -> Option<Bias> {
    let of = |part: &Expr| bias_of(scalar, part, biases);
    let turned = |part: &Expr| {
        of(part).map(|bias| match bias {
            Bias::Low => Bias::High,
            Bias::High => Bias::Low,
            Bias::Unknown => Bias::Unknown,
        })
    };
    let together = |a: Option<Bias>, b: Option<Bias>| match (a, b) {
        (Some(a), Some(b)) if a != b => Some(Bias::Unknown),
        _ => a.or(b),
    };
    match expr {
        Expr::Column(_) => biases.get(scalar.column(expr)?).copied(),
        Expr::Cast(cast) => of(&cast.expr),
        Expr::Not(part) => turned(part),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or | Operator::Plus, right }) => {
            together(of(left), of(right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt | Operator::GtEq | Operator::Minus, right }) => {
            together(of(left), turned(right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => {
            together(turned(left), of(right))
        }
        // `IN` is spelled so: true if there is a match, and otherwise false or unknown.
        Expr::Case(case) if case.expr.is_none() && is_true_only_first(case) => of(&case.when_then_expr[0].0),
        _ => scalar
            .part(expr, scalar.data_type.clone())
            .columns
            .iter()
            .find_map(|read| biases.get(read).map(|_| Bias::Unknown)),
    }
}

fn is_true_only_first(case: &datafusion::logical_expr::Case) -> bool {
    let mut outcomes =
        case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(|then| then.as_literal());
    matches!(outcomes.next(), Some(Some(ScalarValue::Boolean(Some(true)))))
        && outcomes.all(|outcome| matches!(outcome, Some(ScalarValue::Boolean(None | Some(false)))))
}
