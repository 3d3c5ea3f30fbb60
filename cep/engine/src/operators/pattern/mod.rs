//! `MATCH_RECOGNIZE`.
//!
//! Each partition has one attempt at a time, from its earliest row that could start a match. The attempt's threads
//! advance together in order of preference, and equivalent ones merge, so nothing backtracks. Its match is final when
//! no preferred thread is alive. The next attempt then reads on through the rows that are still held.

mod attempt;
mod comparison;
mod held;
mod memo;
mod navigation;
mod partition;
mod results;

use citypro_model::time::Watermark;
use datafusion::common::Result;

use self::comparison::Comparison;
use self::held::{Held, Layout, Rows};
use self::navigation::Navigator;
use self::partition::{Partition, Workspace};
use self::results::Results;
use super::keyed::{Keyed, NEVER};
use super::{Context, Emit, Eviction, Holding, Operator, Progress, position, positions, types};
use crate::data::{Batch, BatchBuilder, Keys};
use crate::plan::{Column, Navigation, Node, Program, Reading, Recognize, Variables};
use crate::syntax::{RowsPerMatch, Skip};

pub struct Recognizer {
    keys: Vec<usize>,
    layout: Layout,
    is_watched: bool,
    matcher: Matcher,
    partitions: Keyed<Partition>,
    workspace: Workspace,
    /// No row that it has had is later. It is unknown from a restore until the next watermark.
    watermark: Watermark,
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
    comparisons: Vec<Comparison>,
}

impl Recognizer {
    pub fn new(recognize: &Recognize, node: &Node, is_watched: bool) -> Result<Self> {
        let input = &node.inputs[0].columns;
        let handed_on: Vec<&Column> = node.columns.iter().filter(|column| input.contains(column)).collect();
        let is_held =
            |column: &&Column| handed_on.contains(column) || recognize.reads_later().any(|read| read == *column);
        let held: &[Column] = &input.iter().filter(is_held).cloned().collect::<Vec<_>>();
        let flags = recognize.variables.iter().map(|variable| variable.flag.as_ref().map(|flag| position(input, flag)));
        let flags = flags.map(Option::transpose).collect::<Result<_>>()?;
        let layout = Layout { columns: positions(input, held)?, flags, input_width: input.len() };
        let results = Results::new(BatchBuilder::new(&types(&node.columns)), positions(held, handed_on)?);

        let registers: Vec<Column> = recognize.registers.iter().map(|(column, _)| column.clone()).collect();
        let variables = recognize.variables.iter().map(|variable| {
            let comparisons = variable.comparisons.iter().map(|scalar| Comparison::new(scalar, held, &registers));
            Ok(Variable { name: variable.name.as_str().into(), comparisons: comparisons.collect::<Result<_>>()? })
        });
        let navigators = |list: &[(Column, Navigation)]| -> Result<Vec<_>> {
            list.iter().map(|(_, navigation)| Navigator::new(navigation, held)).collect()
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
        let (keys, workspace) = (positions(input, &recognize.keys)?, Workspace::new(results, &matcher));
        Ok(Self {
            keys,
            layout,
            is_watched,
            matcher,
            partitions: Keyed::default(),
            workspace,
            watermark: Watermark::END,
        })
    }

    fn give(&mut self, context: &mut Context, emit: Emit) {
        self.workspace.results.batch.take().into_iter().for_each(|batch| emit(context, batch));
    }
}

impl Matcher {
    /// No row of this time or later can join a match that starts at the first of `rows`.
    #[inline]
    fn expiry(&self, rows: Rows) -> i64 {
        self.within.map_or(NEVER, |within| rows.held[0].time.saturating_add(within))
    }

    #[inline]
    fn deadline(&self, rows: Rows) -> Option<i64> {
        self.within.map(|_| self.expiry(rows) - 1)
    }

    /// A row matters to an idle partition only if it fits one of these. `None` if any row may.
    fn opening_variables(&self) -> Option<Variables> {
        let start = &self.program.start;
        let variables = start.states.iter().map(|state| self.program.states[usize::from(*state)].variable);
        (!start.accepts && self.rows != RowsPerMatch::AllWithUnmatched)
            .then(|| variables.fold(0, |set, variable| set | 1 << variable))
    }
}

impl Operator for Recognizer {
    fn push(&mut self, _: usize, batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let (keys, cells) = (Keys::new(&batch, &self.keys), self.layout.cells(&batch));
        let (opening, fits) = (self.matcher.opening_variables(), self.layout.fits(&batch.columns, batch.len()));
        let may_begin = |row: usize| opening.is_none_or(|opening| opening & fits[row] != 0);
        self.partitions.update_each(&keys, may_begin, |row, partition| {
            let (time, origin) = (batch.times[row], batch.origins.get(row).into());
            partition.rows.push(Held { time, fits: fits[row], origin }, cells.len(), |held, value| {
                cells[held].read_into(row, value)
            });
            partition.run(&self.matcher, Watermark::at(time), &mut self.workspace, context.health);
        });
        self.give(context, emit);
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let watermark = inputs[0].time;
        self.watermark = watermark;
        self.partitions.expire(watermark, |partition| {
            partition.run(&self.matcher, watermark, &mut self.workspace, context.health)
        });
        self.give(context, emit);
        // A match may yet be found among the rows that are held.
        let held = self.partitions.states().filter_map(Partition::earliest);
        Ok(Progress::at(if self.is_watched {
            held.map(Watermark::at).fold(watermark, Watermark::min)
        } else {
            Watermark::NONE
        }))
    }

    fn state_bytes(&self) -> usize {
        self.partitions.bytes()
    }

    fn holdings(&self, holdings: &mut Vec<Holding>) {
        self.partitions.holdings(holdings);
    }

    fn evict(&mut self, eviction: &mut Eviction) {
        self.partitions.evict(eviction, |partition| partition.span(self.watermark.micros()));
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        self.partitions.save(|partition| partition.save(&self.layout))
    }

    fn state_digest(&self) -> postcard::Result<u128> {
        self.partitions.digest(|partition| partition.save(&self.layout))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        self.partitions.restore(saved, |partition| Partition::restore(partition, &self.layout))
    }
}
