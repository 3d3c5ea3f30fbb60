//! The rows that a partition holds. Most partitions hold one, which then needs no allocation.

use arrow::array::{ArrayRef, AsArray};
use smallvec::SmallVec;

use crate::data::{Batch, Cells, Origin, Row, Value};
use crate::operators::evaluate::truths;
use crate::operators::keyed::prefetch;
use crate::plan::Variables;

/// A partition that outgrows one row often holds a few.
const FEW: usize = 4;

pub struct Held {
    pub time: i64,
    /// The variables whose conditions on this row alone are met.
    pub fits: Variables,
    pub origin: Origin,
}

#[derive(Default)]
pub struct HeldRows {
    rows: SmallVec<[Held; 1]>,
    /// Those of each row in turn.
    values: SmallVec<[Value; 3]>,
    width: u32,
    /// How many of `rows` have been let go. They are cleared once they outnumber the rest.
    passed: u32,
    bytes: usize,
}

/// The rows that have not been let go.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub held: &'a [Held],
    values: &'a [Value],
    width: usize,
    /// Of the match that they are being read for.
    pub match_number: i64,
}

impl<'a> Rows<'a> {
    #[inline]
    pub fn for_match(self, match_number: i64) -> Self {
        Self { match_number, ..self }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.held.len()
    }

    #[inline]
    pub fn values(self, row: usize) -> &'a [Value] {
        &self.values[row * self.width..][..self.width]
    }

    fn bytes(self, row: usize) -> usize {
        size_of::<(i64, Variables)>()
            + self.held[row].origin.bytes()
            + self.values(row).iter().map(Value::bytes).sum::<usize>()
    }
}

impl HeldRows {
    #[inline]
    pub fn view(&self) -> Rows<'_> {
        let (passed, width) = (self.passed as usize, self.width as usize);
        Rows { held: &self.rows[passed..], values: &self.values[passed * width..], width, match_number: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.rows.len() - self.passed as usize
    }

    #[inline]
    pub fn push(&mut self, row: Held, width: usize, fill: impl Fn(usize, &mut Value)) {
        self.width = width as u32;
        if self.rows.len() == 1 {
            self.rows.reserve_exact(FEW - 1);
            self.values.reserve_exact((FEW - 1) * width);
        }
        self.bytes += size_of::<(i64, Variables)>() + row.origin.bytes();
        self.rows.push(row);
        let start = self.values.len();
        // A value that is made in its place is not written piece by piece and then read whole, which stalls.
        self.values.resize_with(start + width, Value::default);
        for (column, value) in self.values[start..].iter_mut().enumerate() {
            fill(column, value);
            self.bytes += value.bytes();
        }
    }

    /// Lets the first rows go.
    #[inline]
    pub fn pass(&mut self, rows: usize) {
        if rows == self.len() {
            return *self = Self::default();
        }
        self.bytes -= (0..rows).map(|row| self.view().bytes(row)).sum::<usize>();
        self.passed += rows as u32;
        if self.passed as usize > self.len() + 2 {
            let passed = std::mem::take(&mut self.passed) as usize;
            self.rows.drain(..passed);
            self.values.drain(..passed * self.width as usize);
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        if self.rows.spilled() {
            let Rows { held, values, .. } = self.view();
            held.iter().take(FEW).for_each(prefetch);
            values.iter().step_by(2).take(2 * FEW).for_each(prefetch);
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// What is held of an input's row.
pub struct Layout {
    /// The columns that are read later, or handed on.
    pub columns: Vec<usize>,
    /// For each variable, the column that says whether a row fits it. Without one, any row does.
    pub flags: Vec<Option<usize>>,
    pub input_width: usize,
}

impl Layout {
    pub fn cells(&self, batch: &Batch) -> Vec<Cells> {
        self.columns.iter().map(|column| batch.cells(*column)).collect()
    }

    /// The variables that each row fits.
    pub fn fits(&self, columns: &[ArrayRef], rows: usize) -> Vec<Variables> {
        let mut fits = vec![self.variables_where(|flag| flag.is_none()); rows];
        for (variable, flag) in self.flags.iter().enumerate().filter_map(|(variable, flag)| Some((variable, (*flag)?)))
        {
            for (rows, word) in fits.chunks_mut(64).zip(truths(columns[flag].as_boolean()).bit_chunks().iter_padded()) {
                rows.iter_mut().enumerate().for_each(|(row, fits)| *fits |= (word >> row & 1) << variable);
            }
        }
        fits
    }

    fn variables_where(&self, holds: impl Fn(Option<usize>) -> bool) -> Variables {
        self.flags.iter().enumerate().map(|(variable, flag)| Variables::from(holds(*flag)) << variable).sum()
    }

    /// A held row in the input's columns, as it is saved.
    pub fn spread(&self, rows: Rows, row: usize) -> Row {
        let (Held { time, fits, origin }, mut values) = (&rows.held[row], vec![Value::Null; self.input_width]);
        for (variable, flag) in self.flags.iter().enumerate() {
            flag.inspect(|flag| values[*flag] = Value::Bool(fits >> variable & 1 == 1));
        }
        self.columns.iter().zip(rows.values(row)).for_each(|(column, value)| values[*column] = value.clone());
        Row { time: *time, origin: origin.clone(), values }
    }

    /// Undoes [`Self::spread`].
    pub fn gather(&self, Row { time, origin, values }: Row, into: &mut HeldRows) {
        let fits = self.variables_where(|flag| flag.is_none_or(|flag| values[flag].as_bool() == Some(true)));
        into.push(Held { time, fits, origin }, self.columns.len(), |held, value| {
            value.clone_from(&values[self.columns[held]])
        });
    }
}
