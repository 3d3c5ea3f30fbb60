//! Short searches that have been made before.
//!
//! If each of a pattern's conditions reads one row, a search depends only on which variables its rows fit. Most
//! partitions hold a few rows, so the same searches come up again and again, and each is made once.

use citypro_model::time::Watermark;
use smallvec::SmallVec;

use super::Matcher;
use super::attempt::{Attempt, Scratch};
use super::held::Rows;
use crate::operators::Health;
use crate::plan::Variables;

/// A longer search goes on from where it stopped, so that no row is read more than this many times.
const MOST_ROWS: usize = 8;
const MOST_NODES: usize = 512;
/// Few enough that a node is small, and that no search can fault for having too many threads.
const MOST_STATES: usize = 64;

/// A tree, whose root is the search that has read nothing. It is empty for a pattern that it cannot serve.
pub struct Memo(Vec<Node>);

struct Node {
    /// By what the next row fits.
    children: SmallVec<[(Variables, usize); 4]>,
    /// The states of the best match so far.
    best: Option<Vec<u16>>,
    attempt: Attempt,
}

pub enum Outcome<'a> {
    /// With the states of the match, if there is one.
    Decided(Option<&'a [u16]>),
    /// Only further rows, or time, can decide it.
    Open,
}

impl Memo {
    pub fn new(matcher: &Matcher) -> Self {
        let mut root = Attempt::default();
        root.begin(matcher, 0);
        let serves = matcher.registers.is_empty()
            && matcher.variables.iter().all(|variable| variable.comparisons.is_empty())
            && matcher.program.states.len() <= MOST_STATES;
        Self(Vec::from_iter(serves.then(|| Node::new(root))))
    }

    /// The search from the first row. `None` if it must be made the long way.
    #[inline]
    pub fn search(&mut self, matcher: &Matcher, rows: Rows, watermark: Watermark) -> Option<Outcome<'_>> {
        if self.0.is_empty() || rows.len() > MOST_ROWS {
            return None;
        }
        let (expiry, mut node, mut unread) = (matcher.expiry(rows), 0, rows.held.iter());
        while !self.0[node].attempt.is_decided() {
            match unread.next() {
                None if watermark.micros() < expiry => return Some(Outcome::Open),
                Some(row) if row.time < expiry => {
                    node = match self.0[node].children.iter().find(|(fits, _)| *fits == row.fits) {
                        Some((_, child)) => *child,
                        None => self.grow(node, matcher, rows)?,
                    };
                }
                _ => break,
            }
        }
        Some(Outcome::Decided(self.0[node].best.as_deref()))
    }

    /// Takes a node's search one row further.
    #[cold]
    fn grow(&mut self, parent: usize, matcher: &Matcher, rows: Rows) -> Option<usize> {
        let child = Some(self.0.len()).filter(|nodes| *nodes < MOST_NODES)?;
        let mut attempt = self.0[parent].attempt.clone();
        self.0[parent].children.push((rows.held[attempt.length].fits, child));
        attempt.step(matcher, rows, 0, &mut Scratch::default(), &mut Health::default());
        self.0.push(Node::new(attempt));
        Some(child)
    }
}

impl Node {
    fn new(attempt: Attempt) -> Self {
        let mut states = Vec::new();
        Self { children: SmallVec::new(), best: attempt.best(&mut states).then_some(states), attempt }
    }
}
