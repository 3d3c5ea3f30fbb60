//! Refuses a call that would fault on every row, such as one with a wrong pattern, unit or zone.
//!
//! Each call is tried with its constants as they are, and a few samples for its other arguments. One that fails for all
//! of them, and in the same words, fails whatever they are. That needs no list of what each function takes.

use arrow::datatypes::DataType;
use chrono::format::{Item, StrftimeItems};
use citypro_sql::places::{is_shape, sample_place};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::data::conform;
use crate::error::cause;
use crate::operators::Expression;
use crate::plan::{Column, Scalar};

const NUMBERS: [i64; 4] = [1, 2, 0, 30];
const TEXTS: [&str; 4] = ["12", "a", "2025-03-01T10:00:00Z", "day"];

/// `simplified` has had its constants folded.
pub fn check_can_succeed(simplified: &Expr, schema: &DFSchema) -> Result<()> {
    let check = |node: &Expr| {
        if let Expr::ScalarFunction(call) = node {
            check_constant_arguments(call)?;
        }
        match fault_of_every_row(node, schema) {
            Some(fault) => plan_err!("this would fail for every row: {fault}"),
            None => Ok(TreeNodeRecursion::Continue),
        }
    };
    simplified.apply(check).map(drop)
}

fn fault_of_every_row(node: &Expr, schema: &DFSchema) -> Option<String> {
    use Operator::{Divide, Modulo, RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let can_fault = match node {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => {
            matches!(op, Divide | Modulo | RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
        }
        _ => matches!(node, Expr::ScalarFunction(_) | Expr::Cast(_) | Expr::Like(_) | Expr::SimilarTo(_)),
    };
    if !can_fault {
        return None;
    }
    let mut faults = (0..TEXTS.len()).map(|number| fault_with_samples(node, number, schema));
    let first = faults.next()??;
    faults.all(|fault| fault.as_ref() == Some(&first)).then_some(first)
}

/// Nothing if it succeeds, or cannot be tried.
fn fault_with_samples(node: &Expr, number: usize, schema: &DFSchema) -> Option<String> {
    let mut columns = Vec::new();
    let mut samples = Vec::new();
    let replace = |argument: Expr| {
        if argument.as_literal().is_some() {
            return Ok(Transformed::no(argument));
        }
        let column = Column { id: columns.len().to_string().into(), data_type: argument.get_type(schema)? };
        samples.push(conform(&sample(&column.data_type, number)?.to_array()?, &column.data_type)?);
        let reference = column.expr();
        columns.push(column);
        Ok(Transformed::yes(reference))
    };
    let expr = node.clone().map_children(replace).ok()?.data;
    let call = Scalar { expr, data_type: node.get_type(schema).ok()?, columns };
    let outcome = Expression::new(&call, &call.columns).and_then(|call| call.evaluate(&samples, 1));
    outcome.err().map(|error| cause(&error))
}

fn sample(data_type: &DataType, number: usize) -> Result<ScalarValue> {
    match data_type {
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => {
            ScalarValue::from(TEXTS[number]).cast_to(data_type)
        }
        DataType::Struct(_) if is_shape(data_type) || *data_type == citypro_model::schema::point_type() => {
            sample_place(data_type)
        }
        _ => ScalarValue::from(NUMBERS[number]).cast_to(data_type),
    }
}

/// These do not fail, or fail in words that quote the row.
fn check_constant_arguments(call: &ScalarFunction) -> Result<()> {
    let number = |index: usize| match call.args.get(index)?.as_literal()? {
        ScalarValue::Float64(number) => *number,
        _ => None,
    };
    match call.name() {
        "st_dwithin" if number(2).is_some_and(|metres| metres < 0.0) => {
            plan_err!("nothing is within a negative distance")
        }
        "st_distance" | "st_dwithin" | "st_contains" => call.args.iter().try_for_each(check_is_on_earth),
        name if name == "to_date" || name.starts_with("to_timestamp") || name == "to_unixtime" => {
            let mut formats = call.args.iter().skip(1).filter_map(|format| format.as_literal()?.try_as_str()?);
            match formats.find(|format| StrftimeItems::new(format).any(|item| item == Item::Error)) {
                Some(format) => plan_err!("'{format}' is not a format of time; write it like '%d/%m/%Y %H:%M'"),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

fn check_is_on_earth(place: &Expr) -> Result<()> {
    let Some(ScalarValue::Struct(members)) = place.as_literal() else { return Ok(()) };
    let latitude = members.columns().get(1).and_then(|latitude| ScalarValue::try_from_array(latitude, 0).ok());
    match latitude {
        Some(ScalarValue::Float64(Some(latitude))) if latitude.abs() > 90.0 => {
            plan_err!("{latitude} is not a latitude; ST_Point takes the longitude first")
        }
        _ => Ok(()),
    }
}
