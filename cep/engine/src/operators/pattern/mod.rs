//! `MATCH_RECOGNIZE`.
//!
//! Each partition has one attempt at a time, from its earliest row that could start a match. The attempt's threads
//! advance together in order of preference, and equivalent ones merge, so nothing backtracks. Its match is final when
//! no preferred thread is alive. The next attempt then reads on through the rows that are still held.

mod attempt;
mod comparison;
mod navigation;
mod partition;

use arrow::datatypes::DataType;
use datafusion::common::Result;

use self::comparison::Comparison;
use self::navigation::Navigator;
use self::partition::Partition;
use super::keyed::Keyed;
use super::{Context, Emit, Operator, Progress, position, positions, types};
use crate::data::{Batch, Keys, Row};
use crate::plan::{Column, Navigation, Node, Program, Reading, Recognize, Variables};
use crate::syntax::{RowsPerMatch, Skip};

pub struct Recognizer {
    keys: Vec<usize>,
    types: Vec<DataType>,
    is_watched: bool,
    matcher: Matcher,
    partitions: Keyed<Partition>,
}

/// Everything about the pattern that is the same for every partition.
struct Matcher {
    program: Program,
    variables: Vec<Variable>,
    registers: Vec<Navigator>,
    measures: Vec<Navigator>,
    rows: RowsPerMatch,
    skip: Skip<Variables>,
    within: Option<i64>,
    /// How many rows past the current one its conditions read, and how many past a match its measures do.
    lookahead: (usize, usize),
    /// Only then must a partition be remembered between matches.
    numbers_matches: bool,
}

struct Variable {
    name: std::sync::Arc<str>,
    flag: Option<usize>,
    comparisons: Vec<Comparison>,
}

impl Recognizer {
    pub fn new(recognize: &Recognize, node: &Node, is_watched: bool) -> Result<Self> {
        let input = &node.inputs[0].columns;
        let registers: Vec<Column> = recognize.registers.iter().map(|(column, _)| column.clone()).collect();
        let variables = recognize.variables.iter().map(|variable| {
            let comparisons = variable.comparisons.iter().map(|scalar| Comparison::new(scalar, input, &registers));
            Ok(Variable {
                name: variable.name.as_str().into(),
                flag: variable.flag.as_ref().map(|flag| position(input, flag)).transpose()?,
                comparisons: comparisons.collect::<Result<_>>()?,
            })
        });
        let navigators = |list: &[(Column, Navigation)]| -> Result<Vec<_>> {
            list.iter().map(|(_, navigation)| Navigator::new(navigation, input)).collect()
        };

        let ahead = |reading: &Reading| if let Reading::Column { ahead, .. } = reading { *ahead } else { 0 };
        let furthest = |list: &[(Column, Navigation)]| {
            list.iter().map(|(_, navigation)| ahead(&navigation.reading)).max().unwrap_or(0)
        };
        let matcher = Matcher {
            program: recognize.program.clone(),
            variables: variables.collect::<Result<_>>()?,
            registers: navigators(&recognize.registers)?,
            measures: navigators(&recognize.measures)?,
            rows: recognize.rows,
            skip: recognize.skip.clone(),
            within: recognize.within,
            lookahead: (furthest(&recognize.registers), furthest(&recognize.measures)),
            numbers_matches: recognize.numbers_matches(),
        };
        let (keys, types) = (positions(input, &recognize.keys)?, types(&node.produced()));
        Ok(Self { keys, types, is_watched, matcher, partitions: Keyed::default() })
    }

    fn give(&self, rows: Vec<Row>, context: &mut Context, emit: Emit) {
        if !rows.is_empty() {
            emit(context, Batch::from_rows(&self.types, rows));
        }
    }
}

impl Matcher {
    /// A row matters to an idle partition only if one of these columns is true for it. `None` if any row may.
    fn opening_flags(&self) -> Option<Vec<usize>> {
        let start = &self.program.start;
        let flags = start
            .states
            .iter()
            .map(|state| self.variables[usize::from(self.program.states[usize::from(*state)].variable)].flag);
        flags.collect::<Option<_>>().filter(|_| !start.accepts && self.rows != RowsPerMatch::AllWithUnmatched)
    }
}

impl Operator for Recognizer {
    fn push(&mut self, _: usize, batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let (mut keys, reader, mut results) = (Keys::new(&batch, &self.keys), batch.reader(), Vec::new());
        let flags =
            self.matcher.opening_flags().map(|flags| flags.iter().map(|flag| batch.cells(*flag)).collect::<Vec<_>>());
        for (row, time) in batch.times.iter().enumerate() {
            let key = keys.of(row);
            if flags.as_ref().is_none_or(|flags| flags.iter().any(|flag| flag.is_true(row)))
                || self.partitions.contains(key)
            {
                self.partitions.update(key, |partition| {
                    partition.hold(reader.row(row));
                    partition.run(&self.matcher, *time, &mut results, context.health);
                });
            }
        }
        self.give(results, context, emit);
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let (watermark, mut results) = (inputs[0].time, Vec::new());
        self.partitions
            .expire(watermark, |partition| partition.run(&self.matcher, watermark, &mut results, context.health));
        self.give(results, context, emit);
        // A match may yet be found among the rows that are held.
        let held = self.partitions.states().filter_map(Partition::earliest);
        Ok(Progress::at(if self.is_watched { held.fold(watermark, i64::min) } else { i64::MIN }))
    }

    fn state_bytes(&self) -> usize {
        self.partitions.bytes()
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&self.partitions)
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|partitions| self.partitions = partitions)
    }
}
