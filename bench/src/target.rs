//! A measured figure, and what it was meant to be.

use std::fmt;

pub struct Target {
    pub what: String,
    pub figure: f64,
    pub bound: Bound,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    /// A figure that is not a number is a miss.
    pub fn is_hit(&self) -> bool {
        match self.bound {
            Bound::AtLeast(least) => self.figure >= least,
            Bound::AtMost(most) => self.figure <= most,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (relation, bound) = match self.bound {
            Bound::AtLeast(least) => ("at least", least),
            Bound::AtMost(most) => ("at most", most),
        };
        let verdict = if self.is_hit() { "hit" } else { "MISSED" };
        write!(out, "{verdict:6}  {}: {:.2}, for a target of {relation} {bound:.2}", self.what, self.figure)
    }
}
