//! Standard spellings that DataFusion lacks, rewritten as ones that it has.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Spanned, Value,
};

use crate::time::is_unit;

/// Functions that exist only as a rewriting.
pub const SPELLINGS: &[&str] = &["mod"];

/// Rewrites the outermost node of `expr`, and leaves its children to the caller's walk.
pub fn standardise(expr: &mut Expr) -> Result<(), String> {
    match expr {
        Expr::Floor { expr: time, field: CeilFloorKind::DateTimeField(unit) } if *unit != DateTimeField::NoDateTime => {
            let name = Ident::with_span(time.span(), "date_trunc");
            *expr = call(name, [text(unit.to_string().to_lowercase()), (**time).clone()]);
        }
        Expr::Function(function) => match function.name.to_string().to_lowercase().as_str() {
            "timestampdiff" => quote_unit(function)?,
            "mod" => {
                let [left, right] = &arguments(function)[..] else { return Err("MOD takes two numbers".into()) };
                let (left, right) = (Box::new((*left).clone()), Box::new((*right).clone()));
                *expr = Expr::BinaryOp { left, op: BinaryOperator::Modulo, right };
            }
            _ => {}
        },
        _ => {}
    }
    Ok(())
}

/// The unit is written as a bare word, which would otherwise be taken for a column.
fn quote_unit(function: &mut Function) -> Result<(), String> {
    let mut arguments = arguments(function);
    let [unit, _, _] = &mut arguments[..] else { return Err("write TIMESTAMPDIFF(unit, from, to)".into()) };
    let name = unit.to_string().trim_matches('\'').to_lowercase();
    if !is_unit(&name) {
        return Err(format!("`{unit}` is not a unit of time; use SECOND, MINUTE, HOUR, DAY, WEEK, MONTH or YEAR"));
    }
    **unit = text(name);
    Ok(())
}

fn arguments(function: &mut Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let plain = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

fn text(text: String) -> Expr {
    Expr::value(Value::SingleQuotedString(text))
}

fn call(name: Ident, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}
