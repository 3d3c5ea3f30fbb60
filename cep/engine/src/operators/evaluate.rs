//! Evaluating expressions by the column, and finding the rows that make one fail.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Float64Type, SchemaRef};
use arrow::error::ArrowError;
use citypro_sql::memory::{bounded, claim, constant_bytes, copied_bytes, is_shortage};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, Volatility, create_udf, lit};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr, expressions};

use super::{Health, positions};
use crate::data::{Batch, ConditionSet, conform};
use crate::error::cause;
use crate::memory::{self, Excess};
use crate::plan::{Column, Scalar, interval_micros};

pub struct Expression {
    physical: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    /// Where the schema's columns are in the operator's input.
    positions: Vec<usize>,
    data_type: DataType,
    /// For each row.
    constant_bytes: usize,
}

impl Expression {
    pub fn new(scalar: &Scalar, input: &[Column]) -> Result<Self> {
        let schema = Arc::new(Column::schema(&scalar.columns));
        let logical_schema = DFSchema::try_from(schema.clone())?;
        let expr = scalar.expr.clone().transform_up(|expr| lower(expr, &logical_schema))?.data;
        let (constant_bytes, expr) = (constant_bytes(&expr), bounded(expr, &logical_schema)?);
        let physical =
            create_physical_expr(&expr, &logical_schema, &ExecutionProps::new(), &PhysicalPlanningContext::default())?;
        let physical = physical.transform_up(|expr| {
            let Some(binary) = expr.downcast_ref::<expressions::BinaryExpr>() else { return Ok(Transformed::no(expr)) };
            let checked = expressions::BinaryExpr::new(binary.left().clone(), *binary.op(), binary.right().clone());
            Ok(Transformed::yes(Arc::new(checked.with_fail_on_overflow(true)) as _))
        })?;
        let positions = positions(input, &scalar.columns)?;
        Ok(Self { physical: physical.data, schema, positions, data_type: scalar.data_type.clone(), constant_bytes })
    }

    /// Fails if any row does.
    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        claim(self.constant_bytes.saturating_mul(rows))?;
        Ok(conform(&values_of(&self.physical, &self.input(columns, rows)?)?, &self.data_type)?)
    }

    /// Counts the rows that fail, and takes the part that fails as null. They are found by halving, so good rows stay
    /// in columns.
    pub fn evaluate_each(&self, columns: &[ArrayRef], rows: usize, health: &mut Health) -> Result<ArrayRef> {
        if let Ok(values) = self.evaluate(columns, rows) {
            return Ok(values);
        }
        let (mut parts, mut bytes) = (Vec::new(), 0);
        let mut pending = vec![Range { start: 0, end: rows }];
        while let Some(Range { start, end }) = pending.pop() {
            let slices: Vec<_> = columns.iter().map(|column| column.slice(start, end - start)).collect();
            match self.evaluate(&slices, end - start) {
                Ok(values) => {
                    bytes += copied_bytes(&values);
                    memory::need(bytes);
                    parts.push(values);
                }
                Err(_) if end - start > 1 => pending.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
                // That is no fault of this row's, and would depend on how the rows were batched.
                Err(error) if is_shortage(&error) => Excess::Memory.stop(),
                Err(error) => {
                    health.fault(cause(&error));
                    let value = self.evaluate_around_faults(&slices, end - start);
                    parts.push(value.unwrap_or_else(|_| new_null_array(&self.data_type, end - start)));
                }
            }
        }
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }

    fn evaluate_around_faults(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let input = self.input(columns, rows)?;
        Ok(conform(&values_of(&with_faults_as_nulls(&self.physical, &input)?, &input)?, &self.data_type)?)
    }

    fn input(&self, columns: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let columns = self.positions.iter().map(|position| columns[*position].clone()).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

fn values_of(expr: &Arc<dyn PhysicalExpr>, input: &RecordBatch) -> Result<ArrayRef> {
    // A kernel that panics on some value would do so again after every restart, so that is the row's fault too.
    let values = catch_unwind(AssertUnwindSafe(|| expr.evaluate(input)));
    values.map_err(|_| exec_datafusion_err!("a function cannot take this row's values"))??.into_array(input.num_rows())
}

/// Replaces the smallest parts that fail for this one row, so that `OR`, `COALESCE` and `IS NULL` see a null there.
fn with_faults_as_nulls(expr: &Arc<dyn PhysicalExpr>, row: &RecordBatch) -> Result<Arc<dyn PhysicalExpr>> {
    if values_of(expr, row).is_ok() {
        return Ok(expr.clone());
    }
    let children = expr.children().into_iter().map(|child| with_faults_as_nulls(child, row));
    let mended = expr.clone().with_new_children(children.collect::<Result<_>>()?)?;
    if values_of(&mended, row).is_ok() {
        return Ok(mended);
    }
    Ok(expressions::lit(ScalarValue::try_from(expr.data_type(row.schema_ref())?)?))
}

/// Conditions that must all hold. A row that one of them turns away cannot fault in a later one.
pub struct Conditions(Vec<Expression>);

impl Conditions {
    pub fn new(conditions: &[Scalar], input: &[Column]) -> Result<Self> {
        conditions.iter().map(|condition| Expression::new(condition, input)).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The rows that pass, in ascending order.
    pub fn passing(&self, columns: &[ArrayRef], rows: usize, health: &mut Health) -> Result<Vec<u32>> {
        self.passing_rest(0, columns, rows, health)
    }

    pub fn are_all(&self, some: ConditionSet) -> bool {
        self.0.len() == some.count_ones() as usize
    }

    /// As [`Self::passing`], for rows that are known to meet some of the conditions.
    pub fn passing_rest(
        &self,
        met: ConditionSet,
        columns: &[ArrayRef],
        rows: usize,
        health: &mut Health,
    ) -> Result<Vec<u32>> {
        /// Below this share of rows, copying the survivors costs less than evaluating the rest.
        const SPARSE: usize = 4;
        let rest = self.0.iter().zip(0..).filter(|(_, index)| met.unbounded_shr(*index) & 1 == 0);
        let (mut mask, mut conditions) =
            (BooleanBuffer::new_set(rows), rest.map(|(condition, _)| condition).peekable());
        while let Some(condition) = conditions.peek().filter(|_| mask.count_set_bits() * SPARSE >= rows)
            && let Ok(answers) = condition.evaluate(columns, rows)
        {
            mask = &mask & &truths(answers.as_boolean());
            conditions.next();
        }
        let mut passing = Vec::with_capacity(mask.count_set_bits());
        passing.extend(mask.set_indices_u32());
        for condition in conditions {
            if !passing.is_empty() {
                let survivors = Batch::take_columns(columns, passing.clone().into())?;
                let answers = condition.evaluate_each(&survivors, passing.len(), health)?;
                passing = truths(answers.as_boolean()).set_indices().map(|index| passing[index]).collect();
            }
        }
        Ok(passing)
    }
}

/// A null is not true.
pub fn truths(answers: &BooleanArray) -> BooleanBuffer {
    answers.nulls().map_or_else(|| answers.values().clone(), |nulls| answers.values() & nulls.inner())
}

/// Swaps in the forms that a rule needs to be strict or quick.
fn lower(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &expr else { return Ok(Transformed::no(expr)) };
    let lowered = match (op, left.get_type(schema)?, &**right) {
        (Operator::Divide, DataType::Float64, _) => {
            let types = vec![DataType::Float64; 2];
            create_udf("divide", types, DataType::Float64, Volatility::Immutable, Arc::new(divide))
                .call(vec![(**left).clone(), (**right).clone()])
        }
        // Adding an interval goes through the calendar row by row. In UTC, only months need that.
        (
            Operator::Plus | Operator::Minus,
            data_type,
            Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _),
        ) if data_type == citypro_model::schema::timestamp_type() => match interval_micros(*interval) {
            Some(micros) => {
                let length = Box::new(lit(ScalarValue::DurationMicrosecond(Some(micros))));
                Expr::BinaryExpr(BinaryExpr::new(left.clone(), *op, length))
            }
            None => return Ok(Transformed::no(expr)),
        },
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(lowered))
}

/// Floats divide by zero into infinity, which would pass any threshold and raise a false alert.
fn divide(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let arguments = ColumnarValue::values_to_arrays(arguments)?;
    let quotients = arrow::compute::kernels::numeric::div(&arguments[0], &arguments[1])?;
    let divisors = arguments[1].as_primitive::<Float64Type>().values();
    if divisors.iter().enumerate().any(|(row, divisor)| *divisor == 0.0 && quotients.is_valid(row)) {
        return Err(ArrowError::DivideByZero.into());
    }
    Ok(ColumnarValue::Array(quotients))
}
