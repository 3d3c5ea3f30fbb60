//! What one cell cannot tell and its file can: whether `01/02` is in February, and whether `1,234` is over a thousand.

/// The cells that could be read only one way, counted for and against.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Votes {
    yes: u64,
    no: u64,
    /// Whether any cell's reading has depended on these votes.
    pub consulted: bool,
}

impl Votes {
    /// A few mistyped cells do not unsettle a file.
    const MAJORITY: u64 = 10;
    const ENOUGH_VOTES: u64 = 200;

    /// Votes that no file can overturn.
    pub fn settled(yes: bool) -> Self {
        const BEYOND_ANY_FILE: u64 = 1 << 56;
        Self { yes: if yes { BEYOND_ANY_FILE } else { 0 }, no: if yes { 0 } else { BEYOND_ANY_FILE }, consulted: false }
    }

    pub fn vote(&mut self, yes: bool) {
        *(if yes { &mut self.yes } else { &mut self.no }) += 1;
    }

    pub fn vote_against(&mut self, votes: u64) {
        self.no += votes;
    }

    /// Whether a verdict has been asked for, and would stand against this many more votes.
    pub fn withstands(&self, votes: u64) -> bool {
        self.consulted && self.yes.max(self.no) > (self.yes.min(self.no) + votes) * Self::MAJORITY
    }

    pub fn verdict(&mut self) -> Option<bool> {
        self.consulted = true;
        if self.yes > self.no * Self::MAJORITY {
            Some(true)
        } else if self.no > self.yes * Self::MAJORITY {
            Some(false)
        } else {
            None
        }
    }

    pub fn has_votes(&self) -> bool {
        self.yes + self.no > 0
    }

    pub fn has_enough_votes(&self) -> bool {
        self.yes + self.no >= Self::ENOUGH_VOTES
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Conventions {
    pub day_first: Votes,
    pub decimal_comma: Votes,
}

impl Conventions {
    /// The same votes, which will show whether the next cells depend on them.
    pub fn unconsulted(mut self) -> Self {
        (self.day_first.consulted, self.decimal_comma.consulted) = (false, false);
        self
    }

    /// Takes over the votes of a copy that was made [`unconsulted`](Self::unconsulted).
    pub fn adopt(&mut self, copy: Self) {
        for (own, copy) in [(&mut self.day_first, copy.day_first), (&mut self.decimal_comma, copy.decimal_comma)] {
            *own = Votes { consulted: own.consulted || copy.consulted, ..copy };
        }
    }
}
