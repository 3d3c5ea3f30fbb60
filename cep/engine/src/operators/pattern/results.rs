//! From a match to its rows of output.

use super::Matcher;
use super::held::Rows;
use super::navigation::Register;
use crate::data::{BatchBuilder, OriginRef, Value};
use crate::operators::Health;
use crate::syntax::RowsPerMatch;

pub struct Results {
    /// Some columns of the held rows, and then the measures.
    pub batch: BatchBuilder,
    /// Where those columns are in a held row.
    handed_on: Vec<usize>,
    /// These are kept between matches for their allocations.
    whole: Vec<Register>,
    running: Vec<Register>,
    measured: Vec<Value>,
}

impl Results {
    pub fn new(batch: BatchBuilder, handed_on: Vec<usize>) -> Self {
        Self { batch, handed_on, whole: Vec::new(), running: Vec::new(), measured: Vec::new() }
    }

    /// Gives the first row, with no measures.
    pub fn give_unmatched(&mut self, matcher: &Matcher, rows: Rows) {
        self.measured.clear();
        self.measured.resize(matcher.measures.len(), Value::Null);
        self.push_values(rows, 0);
        self.batch.origins.push(rows.held[0].origin.view());
    }

    /// Gives a match, which took each of the first rows in one of `states`.
    pub fn give_match(&mut self, matcher: &Matcher, rows: Rows, states: &[u16], number: i64, health: &mut Health) {
        let state = |row: usize| &matcher.program.states[usize::from(states[row])];
        let start = |registers: &mut Vec<Register>| {
            registers.clear();
            registers.extend(matcher.measures.iter().map(|navigator| navigator.start(number)));
        };
        let add = |registers: &mut [Register], row: usize, health: &mut Health| {
            for (navigator, register) in matcher.measures.iter().zip(registers) {
                navigator.add(register, matcher, rows.for_match(number), row, state(row).variable, health);
            }
        };
        let origin = |row: usize| -> OriginRef { rows.held[row].origin.view() };
        start(&mut self.whole);
        (0..states.len()).for_each(|row| add(&mut self.whole, row, health));

        if matcher.rows == RowsPerMatch::One || (states.is_empty() && matcher.rows != RowsPerMatch::AllOmittingEmpty) {
            let last = states.len().saturating_sub(1);
            self.measure(matcher, true, health);
            self.push_values(rows, last);
            // The last row comes second, so that a long match still cites what completed it.
            let cited = (last > 0).then_some(last).into_iter().chain(1..last);
            self.batch.origins.push_citing(origin(0), cited.flat_map(|row| origin(row).rows()));
            return;
        }
        start(&mut self.running);
        for row in 0..states.len() {
            // Its faults have been counted for the whole match.
            add(&mut self.running, row, &mut Health::default());
            if !state(row).is_excluded {
                self.measure(matcher, false, health);
                self.push_values(rows, row);
                self.batch.origins.push(origin(row).fork(row as u64));
            }
        }
    }

    fn measure(&mut self, matcher: &Matcher, is_whole: bool, health: &mut Health) {
        self.measured.clear();
        for (index, navigator) in matcher.measures.iter().enumerate() {
            let registers = if is_whole || navigator.is_final() { &self.whole } else { &self.running };
            self.measured.push(health.null_if_fault(navigator.value(&registers[index])));
        }
    }

    fn push_values(&mut self, rows: Rows, row: usize) {
        let (of_row, of_measures) = self.batch.columns.split_at_mut(self.handed_on.len());
        of_row.iter_mut().zip(&self.handed_on).for_each(|(column, held)| column.push(&rows.values(row)[*held]));
        of_measures.iter_mut().zip(&self.measured).for_each(|(column, value)| column.push(value));
        self.batch.times.push(rows.held[row].time);
    }
}
