//! Names the columns that DataFusion would refuse as twins, such as those of `SELECT at, CAST(at AS DATE)`.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Select, SelectItem, Statement, VisitMut, VisitorMut, visit_expressions,
};

pub fn name_twins(statement: &mut Statement) {
    let _ = statement.visit(&mut Twins);
}

struct Twins;

/// DataFusion names a cast after its operand.
fn uncast(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast { expr, .. } | Expr::Nested(expr) => uncast(expr),
        other => other,
    }
}

/// DataFusion gives every subquery the same name.
fn has_subquery(expr: &Expr) -> bool {
    let stop_at_one = |part: &Expr| match part {
        Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    visit_expressions(expr, stop_at_one).is_break()
}

impl VisitorMut for Twins {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let (mut seen, has_all) =
            (HashSet::new(), select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_))));
        for (place, item) in (1..).zip(&mut select.projection) {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            let is_column = matches!(uncast(expr), Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            let is_twin = !seen.insert(uncast(expr).to_string().to_lowercase());
            if is_twin || has_subquery(expr) || (is_column && has_all) {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new(format!("column{place}")) };
            }
        }
        ControlFlow::Continue(())
    }
}
