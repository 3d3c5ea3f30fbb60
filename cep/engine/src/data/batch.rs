//! Rows with their event times and origins.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::{Cells, Origin, Origins, Value, to_array};

#[derive(Debug, Clone)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub times: Vec<i64>,
    pub origins: Origins,
}

impl Batch {
    pub fn from_rows(types: &[DataType], rows: Vec<Row>) -> Self {
        let column = |(index, data_type)| to_array(data_type, rows.iter().map(|row| &row.values[index]));
        let columns = types.iter().enumerate().map(column).collect();
        let origins = rows.iter().map(|row| row.origin.view()).collect();
        Self { columns, times: rows.iter().map(|row| row.time).collect(), origins }
    }

    /// Joins batches of the same columns end to end. There must be at least one.
    pub fn concat(mut batches: Vec<Self>) -> Result<Self, ArrowError> {
        if batches.len() == 1 {
            return Ok(batches.remove(0));
        }
        let column =
            |index: usize| concat(&batches.iter().map(|batch| &*batch.columns[index]).collect::<Vec<&dyn Array>>());
        let columns = (0..batches[0].columns.len()).map(column).collect::<Result<_, _>>()?;
        let mut whole = Self { columns, ..batches.remove(0) };
        for batch in &batches {
            whole.times.extend_from_slice(&batch.times);
            whole.origins.append(&batch.origins);
        }
        Ok(whole)
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn cells(&self, column: usize) -> Cells {
        Cells::new(&self.columns[column])
    }

    pub fn reader(&self) -> RowReader<'_> {
        RowReader { batch: self, columns: self.columns.iter().map(Cells::new).collect() }
    }

    /// The given rows, in the given order.
    pub fn take(&self, rows: &[u32]) -> Result<Self, ArrowError> {
        Ok(Self {
            columns: Self::take_columns(&self.columns, rows.to_vec().into())?,
            times: rows.iter().map(|row| self.times[*row as usize]).collect(),
            origins: self.origins.take(rows),
        })
    }

    pub fn take_columns(columns: &[ArrayRef], rows: UInt32Array) -> Result<Vec<ArrayRef>, ArrowError> {
        columns.iter().map(|column| take(column, &rows, None)).collect()
    }

    /// Keeps the given rows, which must be in ascending order and distinct.
    pub fn retain(self, rows: &[u32]) -> Result<Self, ArrowError> {
        if rows.len() == self.len() { Ok(self) } else { self.take(rows) }
    }

    /// Keeps the given columns, which must be in ascending order. A batch that has no more than those is left alone.
    pub fn narrow(&mut self, kept: &[usize]) {
        if kept.len() < self.columns.len() {
            kept.iter().enumerate().for_each(|(place, column)| self.columns.swap(place, *column));
            self.columns.truncate(kept.len());
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let columns = self.columns.iter().map(|column| column.slice(rows.start, rows.len())).collect();
        Self { columns, times: self.times[rows.clone()].to_vec(), origins: self.origins.slice(rows) }
    }

    /// Keeps the first `at` rows, and gives the rest.
    pub fn split_off(&mut self, at: usize) -> Self {
        let columns = self.columns.iter().map(|column| column.slice(at, column.len() - at)).collect();
        self.columns.iter_mut().for_each(|column| *column = column.slice(0, at));
        Self { columns, times: self.times.split_off(at), origins: self.origins.split_off(at) }
    }

    /// Counts the rows' own share of buffers that they may be a slice of.
    pub fn bytes(&self) -> usize {
        let column_bytes = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or_default();
        self.columns.iter().map(column_bytes).sum::<usize>() + size_of_val(&self.times[..]) + self.origins.bytes()
    }
}

/// A row that an operator holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Row {
    pub time: i64,
    pub origin: Origin,
    pub values: Vec<Value>,
}

impl Row {
    pub fn bytes(&self) -> usize {
        size_of::<(i64, Vec<Value>)>() + self.origin.bytes() + self.values.iter().map(Value::bytes).sum::<usize>()
    }
}

pub struct RowReader<'a> {
    batch: &'a Batch,
    columns: Vec<Cells>,
}

impl RowReader<'_> {
    pub fn row(&self, row: usize) -> Row {
        let values = self.columns.iter().map(|column| column.value(row)).collect();
        Row { time: self.batch.times[row], origin: self.batch.origins.get(row).into(), values }
    }
}
