//! What a contract does to rows once they are read: computed fields, the row filter, and then pseudonyms and coarsening.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, TimestampMicrosecondArray, UInt32Array, new_null_array,
};
use arrow::compute::{concat, nullif, take_record_batch};
use arrow::datatypes::{DataType, SchemaRef};
use chrono_tz::Tz;
use citypro_model::Contract;
use citypro_model::contract::{Field, OnError};
use citypro_sql::memory::{self, Account};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::physical_plan::PhysicalExpr;

use crate::privacy::{KeyError, Mask, PseudonymKeys};

const MAX_SQL_BYTES: usize = 16 << 10;
/// What a contract's SQL may take for one delivery, beyond twice the size of its rows. Rows that do not fit fail.
const MEMORY_BYTES: usize = 128 << 20;

/// The years 1 to 9999, in microseconds. No reader gives an event time beyond them.
const EVENT_TIMES: std::ops::Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// Why a contract cannot be run.
#[derive(Debug, thiserror::Error)]
pub enum ShapeError {
    #[error("field `{field}`: {cause}")]
    Key { field: String, cause: KeyError },
    #[error("field `{field}`: {cause}")]
    Computed { field: String, cause: ExpressionError },
    #[error("`filter`: {0}")]
    Filter(ExpressionError),
}

#[derive(Debug, thiserror::Error)]
pub enum ExpressionError {
    #[error("its SQL is over the limit of {} KiB", MAX_SQL_BYTES >> 10)]
    TooLong,
    #[error("{}", .0.find_root().message())]
    Invalid(Box<DataFusionError>),
}

struct Expression {
    physical: Arc<dyn PhysicalExpr>,
    /// For each row.
    constant_bytes: usize,
}

/// A field, unless it is the filter that failed, and the reason.
type Fault = (Option<String>, String);

/// Turns the rows that a reader gives into those of the whole contract.
pub struct Shaper {
    schema: SchemaRef,
    time: Option<String>,
    /// Each sees the provided fields, and the computed ones before it.
    computed: Vec<(Field, Expression)>,
    filter: Option<Expression>,
    /// By the field's place.
    masks: Vec<(usize, Mask)>,
}

#[derive(Debug)]
pub struct Shaped {
    pub rows: RecordBatch,
    /// Where each of `rows` was in the input.
    pub kept: Vec<usize>,
    /// The place in the input, the field and the reason of each row on which the SQL failed.
    pub refused: Vec<(usize, Option<String>, String)>,
    /// How many the filter left out.
    pub filtered: u64,
}

impl Shaper {
    pub fn new(contract: &Contract, keys: &PseudonymKeys) -> Result<Self, ShapeError> {
        let mut masks = Vec::new();
        for (index, field) in contract.fields.iter().enumerate() {
            masks.extend(
                Mask::of(field, keys)
                    .map_err(|cause| ShapeError::Key { field: field.name.clone(), cause })?
                    .map(|mask| (index, mask)),
            );
        }
        let mut known = contract.provided();
        let mut computed = Vec::new();
        for field in &contract.fields {
            let Some(sql) = &field.sql else { continue };
            let zone = (contract.time.as_ref() == Some(&field.name)).then(|| contract.timezone.unwrap_or(Tz::UTC));
            let expression = compile(sql, &known, &field.data_type(), zone);
            computed.push((
                Field { required: contract.is_required(field), ..field.clone() },
                expression.map_err(|cause| ShapeError::Computed { field: field.name.clone(), cause })?,
            ));
            known.fields.push(field.clone());
        }
        let filter = contract.filter.as_ref().map(|sql| compile(sql, &known, &DataType::Boolean, None));
        Ok(Self {
            schema: contract.schema(),
            time: contract.time.clone(),
            masks,
            computed,
            filter: filter.transpose().map_err(ShapeError::Filter)?,
        })
    }

    /// Rows for which `is_exempt` holds are neither filtered nor refused.
    pub fn apply(&self, provided: &RecordBatch, is_exempt: impl Fn(usize) -> bool) -> anyhow::Result<Shaped> {
        let count = provided.num_rows();
        if self.computed.is_empty() && self.filter.is_none() {
            return Ok(Shaped {
                rows: self.mask(provided.clone())?,
                kept: (0..count).collect(),
                refused: Vec::new(),
                filtered: 0,
            });
        }
        let account = account_for(provided);
        let (rows, mut faults) = self.compute(provided, &self.computed, &account)?;
        let mut passes = vec![true; count];
        if let Some(filter) = &self.filter {
            let (verdicts, failures) = account.charge(|| evaluate(filter, &rows, &DataType::Boolean))?;
            passes = verdicts.as_boolean().iter().map(|verdict| verdict == Some(true)).collect();
            for (row, reason) in failures {
                faults[row].get_or_insert((None, format!("in `filter`, {reason}")));
            }
        }

        let (mut kept, mut refused, mut filtered) = (Vec::new(), Vec::new(), 0);
        for (row, fault) in faults.into_iter().enumerate() {
            match fault {
                _ if is_exempt(row) => kept.push(row),
                Some((field, reason)) => refused.push((row, field, reason)),
                None if passes[row] => kept.push(row),
                None => filtered += 1,
            }
        }
        let rows = take_rows(&citypro_broker::rows::conform(&rows, &self.schema)?, &kept)?;
        Ok(Shaped { rows: self.mask(rows)?, kept, refused, filtered })
    }

    /// For rows that have been shaped before, perhaps under a contract that hid less.
    pub fn apply_again(&self, shaped: &RecordBatch) -> anyhow::Result<Shaped> {
        let rows = self.mask(citypro_broker::rows::conform(shaped, &self.schema)?)?;
        Ok(Shaped { kept: (0..rows.num_rows()).collect(), rows, refused: Vec::new(), filtered: 0 })
    }

    /// Each row's event time before any coarsening. A computed one is null in a row that [`Self::apply`] will refuse.
    pub fn event_times(&self, provided: &RecordBatch) -> anyhow::Result<TimestampMicrosecondArray> {
        let time = self.time.as_deref().unwrap_or_default();
        let rows = match self.computed.iter().position(|(field, _)| field.name == time) {
            Some(last) => &self.compute(provided, &self.computed[..=last], &account_for(provided))?.0,
            None => provided,
        };
        let times = rows.column_by_name(time).and_then(|times| times.as_primitive_opt());
        times.cloned().context("the rows have no event time")
    }

    /// Adds a column for each of `fields`, and gives each row's first fault.
    fn compute(
        &self,
        provided: &RecordBatch,
        fields: &[(Field, Expression)],
        account: &Arc<Account>,
    ) -> anyhow::Result<(RecordBatch, Vec<Option<Fault>>)> {
        let (mut rows, count) = (provided.clone(), provided.num_rows());
        let mut faults = vec![None; count];
        for (field, expression) in fields {
            let (mut column, mut failures) = account.charge(|| evaluate(expression, &rows, &field.data_type()))?;
            if self.time.as_ref() == Some(&field.name) {
                column = within_calendar(&column, &mut failures)?;
            }
            let failures = failures.into_iter().filter(|_| field.on_error == OnError::Refuse);
            let empty = (0..count).filter(|&row| field.required && column.is_null(row));
            for (row, reason) in failures.chain(empty.map(|row| (row, "its SQL gave null, and it is required".into())))
            {
                faults[row].get_or_insert((Some(field.name.clone()), reason));
            }
            let names = rows.schema_ref().fields().iter().map(|field| field.name()).chain([&field.name]);
            let columns = rows.columns().iter().cloned().chain([column]);
            rows = RecordBatch::try_from_iter_with_nullable(
                names.zip(columns).map(|(name, column)| (name, column, true)),
            )?;
        }
        Ok((rows, faults))
    }

    fn mask(&self, rows: RecordBatch) -> anyhow::Result<RecordBatch> {
        let (schema, mut columns, _) = rows.into_parts();
        for (index, mask) in &self.masks {
            columns[*index] = mask.apply(&columns[*index]);
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

fn account_for(rows: &RecordBatch) -> Arc<Account> {
    let account = Account::new();
    account.allow(MEMORY_BYTES + 2 * rows.get_array_memory_size());
    account
}

/// Empties the times that no calendar shows, and adds their rows to the `failures`.
fn within_calendar(times: &ArrayRef, failures: &mut Vec<(usize, String)>) -> anyhow::Result<ArrayRef> {
    let micros: &TimestampMicrosecondArray = times.as_primitive_opt().context("the event time is no timestamp")?;
    let is_beyond = BooleanArray::from_unary(micros, |time| !EVENT_TIMES.contains(&time));
    let beyond = is_beyond.iter().enumerate().filter(|(_, is_beyond)| *is_beyond == Some(true));
    failures.extend(beyond.map(|(row, _)| (row, "its SQL gave a time outside the years 1 to 9999".into())));
    Ok(nullif(times, &is_beyond)?)
}

pub(crate) fn take_rows(rows: &RecordBatch, kept: &[usize]) -> Result<RecordBatch, arrow::error::ArrowError> {
    if kept.len() == rows.num_rows() {
        return Ok(rows.clone());
    }
    take_record_batch(rows, &UInt32Array::from_iter_values(kept.iter().map(|&row| row as u32)))
}

/// `zone` is that of a time which the SQL reads from text with no offset.
fn compile(sql: &str, known: &Contract, wanted: &DataType, zone: Option<Tz>) -> Result<Expression, ExpressionError> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(ExpressionError::TooLong);
    }
    let compile = || {
        let (state, schema) = (citypro_sql::session_state(), DFSchema::try_from(known.schema())?);
        let mut expression = state.create_logical_expr(sql, &schema)?;
        if let Some(zone) = zone {
            expression = citypro_sql::event_time::in_zone(expression, zone, state.config_options(), &schema)?;
        }
        let varies = |part: &Expr| {
            Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
        };
        if expression.exists(varies)? {
            return Err(DataFusionError::Plan("it must give the same value each time, so no now() or random()".into()));
        }
        let constant_bytes = memory::constant_bytes(&expression);
        let bounded = memory::bounded(expression.cast_to(wanted, &schema)?, &schema)?;
        Ok(Expression { physical: state.create_physical_expr(bounded, &schema)?, constant_bytes })
    };
    compile().map_err(|error| ExpressionError::Invalid(Box::new(error)))
}

/// A column that is null where the expression failed, and the reason for each of those rows.
fn evaluate(
    expression: &Expression,
    rows: &RecordBatch,
    kind: &DataType,
) -> anyhow::Result<(ArrayRef, Vec<(usize, String)>)> {
    let (mut pieces, mut failures) = (vec![new_null_array(kind, 0)], Vec::new());
    // One bad row fails a whole column, so halve a failing span until that row stands alone.
    let mut spans = vec![(0, rows.num_rows())];
    while let Some((start, length)) = spans.pop() {
        let room = memory::claim(expression.constant_bytes.saturating_mul(length));
        match room.and_then(|()| expression.physical.evaluate(&rows.slice(start, length))?.into_array(length)) {
            Ok(piece) => pieces.push(piece),
            Err(_) if length == 0 => {}
            Err(error) if length == 1 => {
                pieces.push(new_null_array(kind, 1));
                failures.push((start, format!("its SQL failed: {}", error.find_root().message())));
            }
            Err(_) => spans.extend([(start + length / 2, length - length / 2), (start, length / 2)]),
        }
    }
    Ok((concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, failures))
}
