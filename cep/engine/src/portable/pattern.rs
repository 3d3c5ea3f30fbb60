//! Patterns that are a sequence of variables, each repeated some number of times.

use datafusion::sql::sqlparser::ast::Ident;
use serde::Serialize;

use super::exclusion::are_exclusive;
use super::export::{column, columns, function};
use super::{Column, Expression, Function, Node, PortableStep, Result, lacks};
use crate::plan::{self, Navigation, Program, Reading, Recognize, Variables};
use crate::syntax::{self, RowsPerMatch};

/// Gives one row for each match: its last, with the measures added.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Pattern {
    /// What rows are partitioned by.
    pub keys: Vec<Column>,
    /// In order.
    pub terms: Vec<Term>,
    /// Columns that only the terms' conditions read, from the match so far.
    pub registers: Vec<Measure>,
    /// From the whole match.
    pub measures: Vec<Measure>,
    /// Where the search goes on.
    pub skip: Skip,
    /// The last row is less than this after the first.
    pub within: Option<i64>,
}

/// One variable, and how many rows it takes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Term {
    pub condition: Expression,
    pub min: u64,
    pub max: Option<u64>,
    pub is_greedy: bool,
    /// The later terms that no row of this one could belong to.
    pub excludes: Vec<usize>,
}

/// A value drawn from the rows of one term, or with no term from those of the whole match.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Measure {
    pub name: String,
    pub term: Option<usize>,
    pub of: Column,
    #[serde(flatten)]
    pub pick: Pick,
}

/// `offset` rows on from the first, or back from the last.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "pick", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Pick {
    First { offset: usize },
    Last { offset: usize },
    Total { function: Function },
}

/// As `AFTER MATCH SKIP` has them.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    ToFirst { term: usize },
    ToLast { term: usize },
}

impl Pattern {
    /// Whether a match depends on its own rows alone. Otherwise it may depend on where the one before it ended, and so
    /// on all before that.
    pub(super) fn has_independent_matches(&self) -> bool {
        let cannot_overlap =
            |first: &Term| first.max == Some(1) && first.min == 1 && first.excludes.len() + 1 == self.terms.len();
        self.skip == Skip::ToNextRow || self.terms.first().is_some_and(cannot_overlap)
    }
}

pub fn export(recognize: &Recognize, input: &Node) -> Result<Pattern> {
    if recognize.rows != RowsPerMatch::One {
        return lacks("ALL ROWS PER MATCH");
    }
    let Some(repeats) = repeats(&recognize.program).filter(|repeats| repeats.len() == recognize.variables.len()) else {
        return lacks("patterns with alternatives, groups, PERMUTE or a variable in two places");
    };
    let flags = recognize.variables.iter().map(|variable| variable.flag.as_ref().map(column).transpose());
    let flags = flags.collect::<Result<Vec<_>>>()?;
    let meanings = Vec::from_iter(flags.iter().map(|flag| flag.as_ref().map(|flag| meaning(flag, input))));
    let mut terms = Vec::new();
    for (index, Repeat { min, max, is_greedy }) in repeats.into_iter().enumerate() {
        let comparisons = recognize.variables[index].comparisons.iter().map(Expression::of);
        let conditions = flags[index].clone().map(|flag| Ok(flag.into())).into_iter().chain(comparisons);
        let is_excluded = |later: &usize| {
            meanings[index].as_ref().zip(meanings[*later].as_ref()).is_some_and(|(a, b)| are_exclusive(a, b))
        };
        let excludes = (index + 1..flags.len()).filter(is_excluded).collect();
        let condition = Expression::conjunction(conditions.collect::<Result<_>>()?);
        terms.push(Term { condition, min, max, is_greedy, excludes });
    }
    Ok(Pattern {
        keys: columns(&recognize.keys)?,
        terms,
        registers: recognize.registers.iter().map(measure).collect::<Result<_>>()?,
        measures: recognize.measures.iter().map(measure).collect::<Result<_>>()?,
        skip: match recognize.skip {
            syntax::Skip::PastLastRow => Skip::PastLastRow,
            syntax::Skip::ToNextRow => Skip::ToNextRow,
            syntax::Skip::ToFirst(variables) => Skip::ToFirst { term: only_term(variables)? },
            syntax::Skip::ToLast(variables) => Skip::ToLast { term: only_term(variables)? },
        },
        within: recognize.within,
    })
}

/// The expression that fills a column, if it is just beneath.
fn meaning(flag: &Column, node: &Node) -> Expression {
    let PortableStep::Extend { columns } = &node.step else { return flag.clone().into() };
    let found = columns.iter().find(|column| column.name == flag.name);
    found.map_or_else(|| meaning(flag, &node.inputs[0]), |column| column.value.clone())
}

fn only_term(variables: Variables) -> Result<usize> {
    if variables.is_power_of_two() { Ok(variables.trailing_zeros() as usize) } else { lacks("SUBSET") }
}

fn measure((own, navigation): &(plan::Column, Navigation)) -> Result<Measure> {
    let Reading::Column { column: of, ahead: 0 } = &navigation.reading else {
        return lacks("NEXT, CLASSIFIER and MATCH_NUMBER");
    };
    let term =
        Some(navigation.variables).filter(|variables| *variables != Variables::MAX).map(only_term).transpose()?;
    let pick = match &navigation.pick {
        plan::Pick::First(offset) => Pick::First { offset: *offset },
        plan::Pick::Last(offset) => Pick::Last { offset: *offset },
        plan::Pick::Aggregate(aggregate) => Pick::Total { function: function(aggregate)? },
    };
    Ok(Measure { name: column(own)?.name, term, of: column(of)?, pick })
}

#[derive(Clone, Copy)]
struct Repeat {
    min: u64,
    max: Option<u64>,
    is_greedy: bool,
}

/// Reads a sequence back from its program, with one repeat for each variable in turn. It is a guess until it has been
/// compiled into the same program.
fn repeats(program: &Program) -> Option<Vec<Repeat>> {
    let (mut repeats, mut first) = (Vec::new(), 0);
    for run in program.states.chunk_by(|a, b| a.variable == b.variable) {
        let end = first + run.len();
        let before = |state: usize| state.checked_sub(1).map_or(&program.start, |before| &program.states[before].then);
        let can_leave = |state: &usize| {
            before(*state).accepts || before(*state).states.iter().any(|next| usize::from(*next) >= end)
        };
        let optional = (first..end).find(can_leave);
        let is_greedy = optional.is_none_or(|state| {
            before(state).states.iter().map(|next| usize::from(*next)).find(|next| *next >= state) == Some(state)
        });
        let loops = before(end).states.iter().any(|next| usize::from(*next) == end - 1);
        let (min, max) = ((optional.unwrap_or(end) - first) as u64, (!loops).then_some(run.len() as u64));
        repeats.push(Repeat { min, max, is_greedy });
        first = end;
    }
    let parts = repeats.iter().enumerate().map(|(index, &Repeat { min, max, is_greedy })| {
        let body = Box::new(syntax::Pattern::Variable(Ident::new(index.to_string())));
        syntax::Pattern::Repeat { body, min, max, is_greedy }
    });
    let guess = Program::compile(&syntax::Pattern::Sequence(parts.collect()), &|name| name.value.parse().unwrap_or(0));
    (format!("{:?}", guess.ok()?) == format!("{program:?}")).then_some(repeats)
}
