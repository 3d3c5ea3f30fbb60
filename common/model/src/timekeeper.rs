//! Keeps one feed's watermark, and judges each row against it once.

use crate::Contract;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Timeliness {
    OnTime = 0,
    /// Late by no more than the contract's `late_horizon`.
    WithinHorizon = 1,
    Late = 2,
}

impl Timeliness {
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::OnTime, Self::WithinHorizon, Self::Late].get(usize::from(code)).copied()
    }
}

/// The watermark is the greatest time seen, less the contract's `lateness`. It never goes back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timekeeper {
    lateness: i64,
    late_horizon: Option<i64>,
    watermark: i64,
}

impl Timekeeper {
    pub fn new(contract: &Contract) -> Self {
        Self::resume(contract, i64::MIN)
    }

    pub fn resume(contract: &Contract, watermark: i64) -> Self {
        let late_horizon = Some(contract.late_horizon().micros()).filter(|horizon| *horizon > 0);
        Self { lateness: contract.lateness().micros(), late_horizon, watermark }
    }

    /// No later on-time row is earlier than this. `i64::MIN` before any row, and `i64::MAX` once the feed has ended.
    pub fn watermark(&self) -> i64 {
        self.watermark
    }

    /// Judges the next row to arrive, then lets it move the watermark.
    #[inline]
    pub fn observe(&mut self, time: i64) -> Timeliness {
        if time >= self.watermark {
            self.follow(time);
            return Timeliness::OnTime;
        }
        match self.late_horizon {
            Some(horizon) if time >= self.watermark.saturating_sub(horizon) => Timeliness::WithinHorizon,
            _ => Timeliness::Late,
        }
    }

    /// Moves the watermark as a row at `time` would.
    #[inline]
    pub fn follow(&mut self, time: i64) {
        self.watermark = self.watermark.max(time.saturating_sub(self.lateness));
    }

    /// Closes every window for good.
    pub fn end(&mut self) {
        self.watermark = i64::MAX;
    }
}
