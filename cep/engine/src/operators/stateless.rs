//! Operators that remember nothing.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use citypro_model::schema::UTC;
use citypro_model::time::Watermark;
use datafusion::common::Result;

use super::evaluate::{Conditions, Expression};
use super::{Arrival, Context, Emit, Event, Operator, Progress, position, positions, shift};
use crate::data::Batch;
use crate::limits::CHUNK_ROWS;
use crate::memory;
use crate::plan::{Clock, Column, Grid, Node, Scalar, Step};

pub struct Filter {
    conditions: Conditions,
    /// A column that only the conditions read is not worth copying.
    kept: Vec<usize>,
    reads_a_feed: bool,
}

impl Filter {
    pub fn new(conditions: &[Scalar], node: &Node) -> Result<Self> {
        let input = &node.inputs[0].columns;
        let reads_a_feed = matches!(node.inputs[0].step, Step::Scan { .. });
        Ok(Self {
            conditions: Conditions::new(conditions, input)?,
            kept: positions(input, &node.columns)?,
            reads_a_feed,
        })
    }
}

impl Operator for Filter {
    fn push(&mut self, _: usize, mut batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let met = match context.event {
            Event::Rows(Arrival { selection: Some(selection), .. }) if self.reads_a_feed => selection.met,
            _ => 0,
        };
        if self.conditions.are_all(met) {
            emit(context, batch);
            return Ok(());
        }
        let passing = self.conditions.passing_rest(met, &batch.columns, batch.len(), context.health)?;
        if !passing.is_empty() {
            batch.narrow(&self.kept);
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
            let values = expression.evaluate_each(&batch.columns, batch.len(), context.health)?;
            batch.columns.push(values);
        }
        emit(context, batch);
        Ok(())
    }
}

pub struct Union(Vec<Vec<usize>>);

impl Union {
    pub fn new(columns: &[(Column, Vec<Column>)], inputs: &[Node]) -> Result<Self> {
        sources_in_each(columns, inputs).map(Self)
    }
}

/// Where each input of a union has the output's columns.
pub fn sources_in_each(columns: &[(Column, Vec<Column>)], inputs: &[Node]) -> Result<Vec<Vec<usize>>> {
    let layout =
        |(index, input): (usize, &Node)| positions(&input.columns, columns.iter().map(|(_, sources)| &sources[index]));
    inputs.iter().enumerate().map(layout).collect()
}

impl Operator for Union {
    fn push(&mut self, input: usize, mut batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        batch.columns = self.0[input].iter().map(|column| batch.columns[*column].clone()).collect();
        batch.origins.fork(std::iter::repeat(input as u64));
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
        let by_time = self.clock.offsets.map(|(least, _)| inputs[0].time.shifted(least));
        let by_earliest = self.clock.after_earliest.map(|least| inputs[0].earliest.shifted(least));
        Ok(Progress::at(by_time.max(by_earliest).unwrap_or(Watermark::NONE)))
    }
}

/// Gives each row once for every tumbling or hopping window that holds it.
pub struct FixedWindows(pub Grid);

impl Operator for FixedWindows {
    fn push(&mut self, _: usize, mut batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let Grid { size, slide, .. } = self.0;
        let (mut rows, mut starts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        if size == slide {
            while let [first, later @ ..] = &batch.times[starts.len()..] {
                let (start, end) = self.0.latest_window(*first);
                let filled = starts.len() + 1 + later.iter().take_while(|time| (start..end).contains(time)).count();
                starts.resize(filled, start);
                ends.resize(filled, end);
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
                memory::need_copies(&batch.columns, &rows);
                let mut copies = batch.take(&std::mem::take(&mut rows))?;
                let indexes =
                    copies.times.iter().zip(&ends).map(|(time, end)| end.abs_diff(*time) / slide.unsigned_abs());
                copies.origins.fork(indexes);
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
