//! Gives a query a column of digits as numbers, unless it only shows or matches them.
//!
//! A query keeps no state, so its types may follow what the table holds now. They are chosen by name, before it is
//! planned, since DataFusion refuses arithmetic on text as it plans.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use citypro_model::schema::is_digits;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, OrderByKind, Query, SelectItem, SetExpr, Value, Visit, Visitor,
};

#[derive(Debug, Default)]
pub struct NumericUses {
    /// By name in lower case: its mentions, less those that text serves.
    unexplained: HashMap<String, i64>,
    /// A column may be used without being named, as in `ORDER BY 1`.
    is_any: bool,
}

impl NumericUses {
    pub fn of(statement: &Statement) -> Self {
        let mut uses = Self::default();
        if let Statement::Statement(query) = statement {
            _ = query.visit(&mut uses);
        }
        uses
    }

    /// For when the statement does not show every use.
    pub fn any() -> Self {
        Self { is_any: true, ..Self::default() }
    }

    /// A column that holds anything but numbers stays text.
    pub fn apply(&self, table: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let mut fields = Vec::new();
        let mut columns = Vec::new();
        for (field, texts) in table.schema_ref().fields().iter().zip(table.columns()) {
            let is_used = self.is_any || self.unexplained.get(field.name()).is_some_and(|mentions| *mentions > 0);
            let column = match is_digits(field).then(|| as_numbers(texts)).flatten() {
                // DataFusion could not match the text `7.5` against whole numbers.
                Some(numbers) if is_used || numbers.data_type().is_floating() => numbers,
                _ => texts.clone(),
            };
            fields.push(Field::new(field.name(), column.data_type().clone(), true));
            columns.push(column);
        }
        RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
    }

    fn count(&mut self, expr: &Expr, by: i64) {
        let name = match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(names) => names.last(),
            _ => None,
        };
        if let Some(name) = name {
            *self.unexplained.entry(name.value.to_lowercase()).or_default() += by;
        }
    }
}

fn as_numbers(texts: &ArrayRef) -> Option<ArrayRef> {
    let mut casts = [DataType::Int64, DataType::Float64].into_iter().filter_map(|to| cast(texts, &to).ok());
    casts.find(|numbers| numbers.null_count() == texts.null_count())
}

fn is_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(value) if matches!(value.value, Value::Number(..)))
}

impl Visitor for NumericUses {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.is_any |= query.order_by.as_ref().is_some_and(|order| match &order.kind {
            OrderByKind::Expressions(keys) => keys.iter().any(|key| is_number(&key.expr)),
            OrderByKind::All(_) => true,
        });
        match &*query.body {
            SetExpr::Select(select) => {
                for item in &select.projection {
                    if let SelectItem::UnnamedExpr(shown) = item {
                        self.count(shown, -1);
                    }
                }
            }
            _ => self.is_any = true,
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq | BinaryOperator::NotEq | BinaryOperator::StringConcat,
                right,
            } => {
                self.count(left, -1);
                self.count(right, -1);
            }
            Expr::InList { expr, .. }
            | Expr::InSubquery { expr, .. }
            | Expr::Like { expr, .. }
            | Expr::ILike { expr, .. }
            | Expr::IsNull(expr)
            | Expr::IsNotNull(expr) => self.count(expr, -1),
            _ => self.count(expr, 1),
        }
        ControlFlow::Continue(())
    }
}
