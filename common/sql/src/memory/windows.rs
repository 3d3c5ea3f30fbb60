//! Window functions that give text or lists. One step of theirs can give every row a copy of all the others.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::{
    AccumulatorArgs, ExpressionArgs, PartitionEvaluatorArgs, StateFieldsArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LimitEffect, PartitionEvaluator, Signature,
    WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_plan::PhysicalExpr;

use super::{STEP_BYTES, claim, sizes};

pub fn bounded(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let bound = |expr: Expr| {
        let Expr::WindowFunction(call) = &expr else { return Ok(Transformed::no(expr)) };
        if !sizes::is_unbounded(&expr.get_type(schema)?) {
            return Ok(Transformed::no(expr));
        }
        let mut call = call.clone();
        call.fun = match &call.fun {
            WindowFunctionDefinition::AggregateUDF(inner) => {
                let bounded = BoundedAggregate { inner: inner.clone(), column_name: expr.schema_name().to_string() };
                go_row_by_row_if_filtered(&mut call.params);
                WindowFunctionDefinition::AggregateUDF(Arc::new(AggregateUDF::new_from_impl(bounded)))
            }
            WindowFunctionDefinition::WindowUDF(inner) => {
                WindowFunctionDefinition::WindowUDF(Arc::new(WindowUDF::new_from_impl(BoundedWindow(inner.clone()))))
            }
        };
        Ok(Transformed::yes(Expr::WindowFunction(call)))
    };
    Ok(expr.transform_up(bound)?.data)
}

/// A whole partition's one value is copied to its rows in a single step, and `FILTER` hides how many those are. A frame
/// that merely reaches past every row gives the same values, one at a time.
fn go_row_by_row_if_filtered(WindowFunctionParams { filter, window_frame, .. }: &mut WindowFunctionParams) {
    if filter.is_some() && window_frame.start_bound.is_unbounded() && window_frame.end_bound.is_unbounded() {
        let start = WindowFrameBound::Preceding(ScalarValue::UInt64(None));
        let end = WindowFrameBound::Following(ScalarValue::UInt64(Some(i32::MAX as u64)));
        *window_frame = WindowFrame::new_bounds(WindowFrameUnits::Rows, start, end);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct BoundedAggregate {
    inner: Arc<AggregateUDF>,
    column_name: String,
}

impl AggregateUDFImpl for BoundedAggregate {
    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(BoundedAccumulator { inner: self.inner.accumulator(arguments)?, new_rows: 0 }))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(BoundedAccumulator { inner: self.inner.create_sliding_accumulator(arguments)?, new_rows: 0 }))
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn window_function_schema_name(&self, _: &WindowFunctionParams) -> Result<String> {
        Ok(self.column_name.clone())
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.inner().coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.inner.inner().return_type(given)
    }

    fn return_field(&self, given: &[FieldRef]) -> Result<FieldRef> {
        self.inner.inner().return_field(given)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.inner.inner().state_fields(arguments)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.inner.inner().default_value(data_type)
    }
}

#[derive(Debug)]
struct BoundedAccumulator {
    inner: Box<dyn Accumulator>,
    /// Since its last value. Each of them may be given a copy of the next.
    new_rows: usize,
}

impl Accumulator for BoundedAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        claim(values.iter().map(|column| sizes::copied_bytes(column)).sum())?;
        self.new_rows += values.first().map_or(0, |column| column.len());
        self.inner.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = self.inner.evaluate()?;
        let bytes = match &value {
            ScalarValue::List(list) => sizes::copied_bytes(&**list),
            other => sizes::of_value(other),
        };
        claim(bytes.saturating_mul(std::mem::take(&mut self.new_rows).max(1)))?;
        Ok(value)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct BoundedWindow(Arc<WindowUDF>);

impl WindowUDFImpl for BoundedWindow {
    fn partition_evaluator(&self, arguments: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(BoundedEvaluator(self.0.inner().partition_evaluator(arguments)?)))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.inner().coerce_types(given)
    }

    fn expressions(&self, arguments: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.0.inner().expressions(arguments)
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.0.inner().field(arguments)
    }

    fn limit_effect(&self, arguments: &[Arc<dyn PhysicalExpr>]) -> LimitEffect {
        self.0.inner().limit_effect(arguments)
    }
}

#[derive(Debug)]
struct BoundedEvaluator(Box<dyn PartitionEvaluator>);

impl PartitionEvaluator for BoundedEvaluator {
    fn evaluate(&mut self, values: &[ArrayRef], range: &Range<usize>) -> Result<ScalarValue> {
        claim(0)?;
        self.0.evaluate(values, range)
    }

    /// The first frame goes alone, since its value may be one that is remembered from rows that have gone.
    fn evaluate_ranges(&mut self, values: &[ArrayRef], ranges: &[Range<usize>]) -> Result<ArrayRef> {
        let (first, rest) = ranges.split_at(ranges.len().min(1));
        let mut parts = vec![self.0.evaluate_ranges(values, first)?];
        let widest = values.iter().take(1).chain(&parts).map(|column| sizes::widest_value(column)).fold(1, usize::max);
        let mut bytes = 0;
        for ranges in rest.chunks((STEP_BYTES / widest).max(1)) {
            let part = self.0.evaluate_ranges(values, ranges)?;
            bytes += sizes::copied_bytes(&part);
            claim(bytes)?;
            parts.push(part);
        }
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }

    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        claim(values.iter().map(|column| sizes::copied_bytes(column)).sum())?;
        self.0.evaluate_all(values, rows)
    }

    fn evaluate_all_with_rank(&self, rows: usize, ranks: &[Range<usize>]) -> Result<ArrayRef> {
        self.0.evaluate_all_with_rank(rows, ranks)
    }

    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        self.0.memoize(state)
    }

    fn get_range(&self, row: usize, rows: usize) -> Result<Range<usize>> {
        self.0.get_range(row, rows)
    }

    fn is_causal(&self) -> bool {
        self.0.is_causal()
    }

    fn supports_bounded_execution(&self) -> bool {
        self.0.supports_bounded_execution()
    }

    fn uses_window_frame(&self) -> bool {
        self.0.uses_window_frame()
    }

    fn include_rank(&self) -> bool {
        self.0.include_rank()
    }
}
