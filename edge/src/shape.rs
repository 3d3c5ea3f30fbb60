//! What a contract does to rows once they are read: computed fields, the row filter, and then pseudonyms and coarsening.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, take_record_batch};
use arrow::datatypes::{DataType, SchemaRef};
use citypro_model::Contract;
use citypro_model::contract::{Field, OnError};
use citypro_sql::memory::{self, Account};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::physical_plan::PhysicalExpr;

use crate::privacy::{Mask, PseudonymKeys};

const MAX_SQL_BYTES: usize = 16 << 10;
/// What a contract's SQL may take for one delivery, beyond twice the size of its rows. Rows that do not fit fail.
const MEMORY_BYTES: usize = 128 << 20;

struct Expression {
    physical: Arc<dyn PhysicalExpr>,
    /// For each row.
    constant_bytes: usize,
}

/// Turns the rows that a reader gives into those of the whole contract.
pub struct Shaper {
    schema: SchemaRef,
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
    pub fn new(contract: &Contract, keys: &PseudonymKeys) -> Result<Self, String> {
        let mut masks = Vec::new();
        for (index, field) in contract.fields.iter().enumerate() {
            masks.extend(
                Mask::of(field, keys)
                    .map_err(|cause| format!("field `{}`: {cause}", field.name))?
                    .map(|mask| (index, mask)),
            );
        }
        let mut known = contract.provided();
        let mut computed = Vec::new();
        for field in &contract.fields {
            let Some(sql) = &field.sql else { continue };
            let expression = compile(sql, &known, &field.data_type());
            computed.push((field.clone(), expression.map_err(|cause| format!("field `{}`: {cause}", field.name))?));
            known.fields.push(field.clone());
        }
        let filter = contract.filter.as_ref().map(|sql| compile(sql, &known, &DataType::Boolean));
        Ok(Self {
            schema: contract.schema(),
            masks,
            computed,
            filter: filter.transpose().map_err(|cause| format!("`filter`: {cause}"))?,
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
        let (mut rows, account) = (provided.clone(), Account::new());
        account.allow(MEMORY_BYTES + 2 * provided.get_array_memory_size());
        let mut faults: Vec<Option<(Option<String>, String)>> = vec![None; count];
        for (field, expression) in &self.computed {
            let (column, failures) = account.charge(|| evaluate(expression, &rows, &field.data_type()))?;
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

    fn mask(&self, rows: RecordBatch) -> anyhow::Result<RecordBatch> {
        let (schema, mut columns, _) = rows.into_parts();
        for (index, mask) in &self.masks {
            columns[*index] = mask.apply(&columns[*index]);
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

pub(crate) fn take_rows(rows: &RecordBatch, kept: &[usize]) -> Result<RecordBatch, arrow::error::ArrowError> {
    if kept.len() == rows.num_rows() {
        return Ok(rows.clone());
    }
    take_record_batch(rows, &UInt32Array::from_iter_values(kept.iter().map(|&row| row as u32)))
}

fn compile(sql: &str, known: &Contract, wanted: &DataType) -> Result<Expression, String> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(format!("its SQL is over the limit of {} KiB", MAX_SQL_BYTES >> 10));
    }
    let compile = || {
        let (state, schema) = (citypro_sql::session_state(), DFSchema::try_from(known.schema())?);
        let expression = state.create_logical_expr(sql, &schema)?;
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
    compile().map_err(|error| error.find_root().message().into_owned())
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
