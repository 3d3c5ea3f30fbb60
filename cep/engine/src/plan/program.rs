//! A pattern as an automaton whose transitions are listed in order of preference.

use datafusion::sql::sqlparser::ast::Ident;
use serde::Serialize;

use crate::limits::MAX_PATTERN_INSTRUCTIONS;
use crate::syntax::Pattern;

#[derive(Debug, Clone, Serialize)]
pub struct Program {
    pub start: Successors,
    pub states: Vec<State>,
}

/// Takes one row, for one variable.
#[derive(Debug, Clone, Serialize)]
pub struct State {
    pub variable: u8,
    pub is_excluded: bool,
    pub then: Successors,
}

/// The states that are preferred to ending the match here, and whether it can end here.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Successors {
    pub states: Vec<u16>,
    pub accepts: bool,
}

#[derive(Debug, Clone, Copy)]
enum Instruction {
    Take {
        state: u16,
    },
    /// Tries the first, then the second.
    Split(usize, usize),
    Jump(usize),
    Accept,
}

pub struct TooLarge;

impl Program {
    /// `index_of` numbers a variable by its name.
    pub fn compile(pattern: &Pattern, index_of: &dyn Fn(&Ident) -> u8) -> Result<Self, TooLarge> {
        let mut assembler = Assembler { code: Vec::new(), takes: Vec::new(), index_of, is_excluding: false, steps: 0 };
        assembler.pattern(pattern)?;
        let Assembler { mut code, takes, .. } = assembler;
        code.push(Instruction::Accept);
        let state = |(at, variable, is_excluded)| State { variable, is_excluded, then: successors(&code, at + 1) };
        Ok(Self { start: successors(&code, 0), states: takes.into_iter().map(state).collect() })
    }
}

fn successors(code: &[Instruction], from: usize) -> Successors {
    let (mut found, mut seen, mut pending) = (Successors::default(), vec![false; code.len()], vec![from]);
    while let Some(at) = pending.pop().filter(|_| !found.accepts) {
        match code[at] {
            _ if std::mem::replace(&mut seen[at], true) => {}
            Instruction::Take { state } => found.states.push(state),
            Instruction::Split(preferred, other) => pending.extend([other, preferred]),
            Instruction::Jump(to) => pending.push(to),
            Instruction::Accept => found.accepts = true,
        }
    }
    found
}

struct Assembler<'a> {
    code: Vec<Instruction>,
    /// For each state: its instruction, its variable, and whether it is excluded.
    takes: Vec<(usize, u8, bool)>,
    index_of: &'a dyn Fn(&Ident) -> u8,
    is_excluding: bool,
    /// Counted apart from the code, since repeats of an empty group make none.
    steps: usize,
}

impl Assembler<'_> {
    fn pattern(&mut self, pattern: &Pattern) -> Result<(), TooLarge> {
        self.steps += 1;
        if self.code.len() > MAX_PATTERN_INSTRUCTIONS || self.steps > 10 * MAX_PATTERN_INSTRUCTIONS {
            return Err(TooLarge);
        }
        match pattern {
            Pattern::Variable(name) => {
                let state = self.takes.len() as u16;
                self.takes.push((self.code.len(), (self.index_of)(name), self.is_excluding));
                self.code.push(Instruction::Take { state });
                Ok(())
            }
            Pattern::Sequence(parts) => parts.iter().try_for_each(|part| self.pattern(part)),
            Pattern::Either(choices) => self.either(choices.len(), |this, choice| this.pattern(&choices[choice])),
            Pattern::Permute(parts) => self.permute(&parts.iter().collect::<Vec<_>>()),
            Pattern::Excluded(inner) => {
                let was_excluding = std::mem::replace(&mut self.is_excluding, true);
                self.pattern(inner)?;
                self.is_excluding = was_excluding;
                Ok(())
            }
            Pattern::Repeat { body, min, max, is_greedy } => self.repeat(body, *min, *max, *is_greedy),
        }
    }

    /// Reserves an instruction whose target is not known yet.
    fn placeholder(&mut self) -> usize {
        self.code.push(Instruction::Accept);
        self.code.len() - 1
    }

    fn either(
        &mut self,
        choices: usize,
        mut choice: impl FnMut(&mut Self, usize) -> Result<(), TooLarge>,
    ) -> Result<(), TooLarge> {
        let mut exits = Vec::new();
        for index in 0..choices - 1 {
            let split = self.placeholder();
            choice(self, index)?;
            exits.push(self.placeholder());
            self.code[split] = Instruction::Split(split + 1, self.code.len());
        }
        choice(self, choices - 1)?;
        let end = Instruction::Jump(self.code.len());
        exits.into_iter().for_each(|exit| self.code[exit] = end);
        Ok(())
    }

    /// The standard prefers the orders lexicographically, and a whole order before any part of the next.
    fn permute(&mut self, parts: &[&Pattern]) -> Result<(), TooLarge> {
        let orders = (1..=parts.len()).try_fold(1_usize, usize::checked_mul).ok_or(TooLarge)?;
        self.either(orders, |this, mut order| {
            let (mut left, mut block) = (parts.to_vec(), orders);
            while !left.is_empty() {
                block /= left.len();
                this.pattern(left.remove(order / block))?;
                order %= block;
            }
            Ok(())
        })
    }

    fn repeat(&mut self, body: &Pattern, min: u64, max: Option<u64>, is_greedy: bool) -> Result<(), TooLarge> {
        (0..min).try_for_each(|_| self.pattern(body))?;
        let mut splits = Vec::new();
        for _ in 0..max.map_or(1, |max| max - min) {
            splits.push(self.placeholder());
            self.pattern(body)?;
        }
        if max.is_none() {
            self.code.push(Instruction::Jump(splits[0]));
        }
        let end = self.code.len();
        for split in splits {
            self.code[split] =
                if is_greedy { Instruction::Split(split + 1, end) } else { Instruction::Split(end, split + 1) };
        }
        Ok(())
    }
}
