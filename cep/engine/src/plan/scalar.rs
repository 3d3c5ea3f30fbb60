//! Columns, and expressions over them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, Schema};
use citypro_sql::unit_micros;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::split_conjunction;

/// A column keeps one id, unique in its plan, through every view and alias. So renaming costs no operator, and a
/// condition can move down the plan unchanged.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column {
    pub id: Arc<str>,
    pub data_type: DataType,
}

impl Column {
    pub fn schema<'a>(columns: impl IntoIterator<Item = &'a Self>) -> Schema {
        let fields = columns.into_iter().map(|column| Field::new(&*column.id, column.data_type.clone(), true));
        Schema::new(fields.collect::<Vec<_>>())
    }

    pub fn expr(&self) -> Expr {
        Expr::Column(datafusion::common::Column::new_unqualified(&*self.id))
    }
}

impl fmt::Debug for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.id, self.data_type)
    }
}

/// An expression whose types have been settled and whose constants have been folded.
#[derive(Clone, PartialEq)]
pub struct Scalar {
    pub expr: Expr,
    pub data_type: DataType,
    /// The columns that it reads, in order of id.
    pub columns: Vec<Column>,
}

impl Scalar {
    /// A subexpression of this one.
    pub fn part(&self, expr: &Expr, data_type: DataType) -> Self {
        let read = expr.column_refs();
        let columns = self.columns.iter().filter(|column| read.iter().any(|read| read.name == *column.id));
        Self { expr: expr.clone(), data_type, columns: columns.cloned().collect() }
    }

    pub fn conjuncts(&self) -> Vec<Self> {
        split_conjunction(&self.expr).into_iter().map(|expr| self.part(expr, DataType::Boolean)).collect()
    }

    /// The column that `expr`, a part of this expression, is a bare reference to.
    pub fn column(&self, expr: &Expr) -> Option<&Column> {
        let Expr::Column(reference) = expr else { return None };
        self.columns.iter().find(|column| *column.id == reference.name)
    }

    pub fn reads_only(&self, columns: &[Column]) -> bool {
        self.columns.iter().all(|column| columns.contains(column))
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // DataFusion prints `a - (b - c)` without its brackets, so the tree's shape is spelled out too.
        let mut shape = Vec::new();
        let _ = self.expr.apply(|node| {
            shape.push(0);
            node.apply_children(|_| {
                shape.last_mut().into_iter().for_each(|children| *children += 1);
                Ok(TreeNodeRecursion::Continue)
            })
        });
        write!(f, "{} {shape:?}", self.expr)
    }
}

/// A month has no fixed length.
pub fn interval_micros(interval: IntervalMonthDayNano) -> Option<i64> {
    let IntervalMonthDayNano { months: 0, days, nanoseconds } = interval else { return None };
    i64::from(days)
        .checked_mul(unit_micros("day")?)?
        .checked_add(nanoseconds / 1_000)
        .filter(|_| nanoseconds % 1_000 == 0)
}
