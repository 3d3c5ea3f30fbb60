//! The account of a feed's rows.

use serde::{Deserialize, Serialize};

/// Every row received is accepted, refused or repeated. Late rows are among the accepted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Tally {
    pub received: u64,
    pub accepted: u64,
    pub refused: u64,
    /// Refused rows that the contract's `filter` left out on purpose.
    pub filtered: u64,
    pub repeated: u64,
    pub late: u64,
    /// Late rows that `late_horizon` let through to rules.
    pub within_horizon: u64,
}

impl Tally {
    /// Late rows beyond `late_horizon`.
    pub fn back_fill(&self) -> u64 {
        self.late.saturating_sub(self.within_horizon)
    }

    /// What to tell an agency when most of its rows miss every rule.
    pub fn advice(&self) -> Option<String> {
        const FEWEST_ROWS_TO_JUDGE: u64 = 10;
        (self.accepted >= FEWEST_ROWS_TO_JUDGE && self.back_fill() > self.accepted / 2).then(|| {
            format!(
                "Most rows are back-fill ({} of {}): they came later than `late_horizon` allows, so they raise no \
                 alerts. Raise `late_horizon` in the contract, or send history in order of time.",
                self.back_fill(),
                self.accepted
            )
        })
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.received = self.received.saturating_add(other.received);
        self.accepted = self.accepted.saturating_add(other.accepted);
        self.refused = self.refused.saturating_add(other.refused);
        self.filtered = self.filtered.saturating_add(other.filtered);
        self.repeated = self.repeated.saturating_add(other.repeated);
        self.late = self.late.saturating_add(other.late);
        self.within_horizon = self.within_horizon.saturating_add(other.within_horizon);
    }
}
