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
