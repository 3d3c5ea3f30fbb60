//! Reads one field from all the rows of a run.

use std::ops::Range;

use super::{FieldReader, Parser, Value};
use crate::cell::conventions::{Conventions, Votes};
use crate::cell::minute::Minute;
use crate::cell::plain::{self, Point};
use crate::cell::time::Instant;
use crate::column::{ColumnBuilder, Values};
use crate::record::{Row, Spelling, is_unpadded};
use crate::run::{Run, Span};

/// What a run's cells have said so far. It counts only if the whole run is accepted.
pub(crate) struct Trial {
    pub conventions: Conventions,
    /// As they were before the run.
    before: Conventions,
    most_votes: u64,
    pub ambiguous_times: u64,
}

impl Trial {
    pub fn new(before: Conventions, cells: usize) -> Self {
        Self { conventions: before.unconsulted(), before, most_votes: cells as u64, ambiguous_times: 0 }
    }

    /// Votes come in another order when cells are read by the column, so no verdict may be used that they could turn.
    fn is_sound(&self) -> bool {
        let is_sound = |now: Votes, before: Votes| !now.consulted || before.withstands(self.most_votes);
        is_sound(self.conventions.day_first, self.before.day_first)
            && is_sound(self.conventions.decimal_comma, self.before.decimal_comma)
    }
}

impl FieldReader {
    /// Appends every row's value, or gives the first row that must be read as a record.
    pub fn read_run(&mut self, run: Run, column: &mut ColumnBuilder, trial: &mut Trial) -> Result<(), usize> {
        let mut index = 0;
        loop {
            index += self.read_plain_cells(run, index, &mut column.values, trial);
            if index == run.rows() {
                return Ok(());
            }
            let row = run.row(index);
            let value = self.read(&row, &mut trial.conventions).ok().filter(|_| trial.is_sound()).ok_or(index)?;
            column.append(value, &row);
            if let Value::Time(instant) = value {
                self.follow(instant.micros);
                trial.ambiguous_times += u64::from(instant.occurred_twice);
                if matches!(&self.parser, Parser::Time(reader) if reader.takes_usual_spellings()) {
                    self.minute = Minute::of(row.cell(self.cells[0]).as_bytes(), instant);
                }
            }
            index += 1;
        }
    }

    /// Appends values for as long as they are spelled in the commonest way, and says how many were.
    fn read_plain_cells(&mut self, run: Run, first_row: usize, values: &mut Values, trial: &mut Trial) -> usize {
        let [cell] = self.cells[..] else { return 0 };
        let (text, cells) = (run.text().as_bytes(), run.column(cell, first_row));
        let is_unrestricted = self.constraints.is_none() && self.field.nulls.is_empty();
        let admits = |value, cell: Range<usize>| is_unrestricted || self.admits(value, &run.text()[cell]);
        match (&self.parser, values) {
            (Parser::Text, Values::Text(texts)) => {
                let is_plain =
                    |cell: &Range<usize>| is_unpadded(&text[cell.clone()]) && admits(Value::Text(0), cell.clone());
                cells.map(Span::range).take_while(is_plain).map(|cell| texts.push(text, cell)).count()
            }
            (Parser::Int, Values::Int(values)) => fill(values, cells, |cell| {
                plain::int(text, cell.range()).filter(|number| admits(Value::Int(*number), cell.range()))
            }),
            (Parser::Float, Values::Float(values)) => {
                let has_a_vote = self.field.decimal_mark.is_none();
                let is_point_firm = has_a_vote
                    && trial.before.decimal_comma.withstands(trial.most_votes)
                    && trial.before.decimal_comma.verdict() == Some(false);
                let mut votes = 0;
                let filled = fill(values, cells, |cell| {
                    let (number, point) = plain::float(text, cell.range())?;
                    let point = if run.spelling(cell) == Spelling::Written { point } else { Point::Absent };
                    let is_plain = point != Point::MayPartThousands || is_point_firm;
                    (is_plain && admits(Value::Float(number), cell.range())).then(|| {
                        votes += u64::from(point == Point::Decimal && has_a_vote);
                        number
                    })
                });
                trial.conventions.decimal_comma.vote_against(votes);
                filled
            }
            (Parser::Time(reader), Values::Time(values)) => {
                let filled = fill(values, cells, |cell| {
                    let micros = match &self.minute {
                        Some(minute) => minute.read(&text[cell.range()])?,
                        None => reader.plain_count(text, cell.range())?,
                    };
                    admits(Value::Time(Instant { micros, occurred_twice: false }), cell.range()).then_some(micros)
                });
                if let Some(last) = values.last().filter(|_| filled > 0) {
                    self.follow(*last);
                }
                filled
            }
            _ => 0,
        }
    }

    fn admits(&self, value: Value, text: &str) -> bool {
        !self.is_null(text) && self.constraints.as_ref().is_none_or(|limits| limits.check(value, text).is_ok())
    }
}

/// Appends a value for each cell until one has none, and says how many had.
#[inline]
fn fill<T>(
    values: &mut Vec<T>,
    cells: impl ExactSizeIterator<Item = Span>,
    read: impl FnMut(Span) -> Option<T>,
) -> usize {
    let before = values.len();
    values.reserve(cells.len());
    values.extend(cells.map_while(read));
    values.len() - before
}
