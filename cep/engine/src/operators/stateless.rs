//! Operators that remember nothing.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use citypro_model::schema::UTC;
use datafusion::common::Result;

use super::evaluate::{Conditions, Expression};
use super::{Context, Emit, Operator, Progress, position, positions, shift};
use crate::data::Batch;
use crate::limits::CHUNK_ROWS;
use crate::plan::{Clock, Column, Grid, Node, Scalar};

pub struct Filter(Conditions);

impl Filter {
    pub fn new(conditions: &[Scalar], input: &[Column]) -> Result<Self> {
        Conditions::new(conditions, input).map(Self)
    }
}

impl Operator for Filter {
    fn push(&mut self, _: usize, batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let passing = self.0.passing(&batch.columns, batch.len(), context.health)?;
        if !passing.is_empty() {
            emit(context, batch.retain(&passing)?);
        }
        Ok(())
    }
}

pub struct Extend(Vec<Expression>);

impl Extend {
    pub fn new(scalars: &[(Column, Scalar)], input: &[Column]) -> Result<Self> {
        scalars.iter().map(|(_, scalar)| Expression::new(scalar, input)).collect::<Result<_>>().map(Self)
    }
}

impl Operator for Extend {
    fn push(&mut self, _: usize, mut batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        for expression in &self.0 {
            let (values, failed) = expression.evaluate_each(&batch.columns, batch.len(), context.health)?;
            batch.columns.push(values);
            if !failed.is_empty() {
                let sound: Vec<u32> =
                    (0..batch.len() as u32).filter(|row| failed.binary_search(row).is_err()).collect();
                if sound.is_empty() {
                    return Ok(());
                }
                batch = batch.take(&sound)?;
            }
        }
        emit(context, batch);
        Ok(())
    }
}

/// Where each input has the output's columns.
pub struct Union(Vec<Vec<usize>>);

impl Union {
    pub fn new(columns: &[(Column, Vec<Column>)], inputs: &[Node]) -> Result<Self> {
        let layout = |(index, input): (usize, &Node)| {
            positions(&input.columns, columns.iter().map(|(_, sources)| &sources[index]))
        };
        inputs.iter().enumerate().map(layout).collect::<Result<_>>().map(Self)
    }
}

impl Operator for Union {
    fn push(&mut self, input: usize, mut batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        batch.columns = self.0[input].iter().map(|column| batch.columns[*column].clone()).collect();
        batch.origins.iter_mut().for_each(|origin| *origin = origin.fork(input as u64));
        emit(context, batch);
        Ok(())
    }
}

pub struct Retime {
    column: usize,
    clock: Clock,
}

impl Retime {
    pub fn new(column: &Column, clock: Clock, input: &[Column]) -> Result<Self> {
        Ok(Self { column: position(input, column)?, clock })
    }
}

impl Operator for Retime {
    fn push(&mut self, _: usize, mut batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let column = batch.cells(self.column);
        // A null, as from a left join, gets the latest time that it could have had, which keeps the watermark true.
        let latest = self.clock.offsets.map(|(_, greatest)| greatest).max(self.clock.after_earliest).unwrap_or(0);
        for (row, time) in batch.times.iter_mut().enumerate() {
            *time = column.value(row).as_int().unwrap_or_else(|| shift(*time, latest));
        }
        emit(context, batch);
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], _: &mut Context, _: Emit) -> Result<Progress> {
        let by_time = self.clock.offsets.map(|(least, _)| shift(inputs[0].time, least));
        let by_earliest = self.clock.after_earliest.map(|least| shift(inputs[0].earliest, least));
        Ok(Progress::at(by_time.max(by_earliest).unwrap_or(i64::MIN)))
    }
}

/// Gives each row once for every tumbling or hopping window that holds it.
pub struct FixedWindows(pub Grid);

impl Operator for FixedWindows {
    fn push(&mut self, _: usize, mut batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let Grid { size, slide, .. } = self.0;
        let (mut rows, mut starts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        if size == slide {
            let mut window = (0, 0);
            for time in &batch.times {
                if !(window.0..window.1).contains(time) {
                    window = self.0.latest_window(*time);
                }
                starts.push(window.0);
                ends.push(window.1);
            }
            batch.columns.extend([starts, ends].map(timestamps));
            emit(context, batch);
            return Ok(());
        }
        for (row, time) in batch.times.iter().enumerate() {
            let mut end = self.0.latest_window(*time).1;
            while end > *time {
                rows.push(row as u32);
                starts.push(end.saturating_sub(size));
                ends.push(end);
                end = end.saturating_sub(slide);
            }
            if rows.len() >= CHUNK_ROWS || row + 1 == batch.len() {
                let mut copies = batch.take(&std::mem::take(&mut rows))?;
                for ((origin, time), end) in copies.origins.iter_mut().zip(&copies.times).zip(&ends) {
                    *origin = origin.fork(end.abs_diff(*time) / slide.unsigned_abs());
                }
                copies.columns.extend([&mut starts, &mut ends].map(std::mem::take).map(timestamps));
                emit(context, copies);
            }
        }
        Ok(())
    }
}

pub fn timestamps(times: Vec<i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from(times).with_timezone(UTC))
}
