//! Keeps one feed's watermark, and judges each row against it once.

use crate::Contract;
use crate::time::Watermark;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Timeliness {
    OnTime = 0,
    /// Late by no more than the contract's `late_horizon`.
    WithinHorizon = 1,
    /// Back-fill, which is stored and reaches no rule.
    Late = 2,
}

impl Timeliness {
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::OnTime, Self::WithinHorizon, Self::Late].get(usize::from(code)).copied()
    }
}

/// The watermark is the greatest time seen, less the lateness. It never goes back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WatermarkGenerator {
    lateness: i64,
    late_horizon: i64,
    watermark: Watermark,
    newest: i64,
    clock: i64,
}

impl WatermarkGenerator {
    /// For a recording, which has no clock and learns nothing.
    pub fn new(contract: &Contract) -> Self {
        Self {
            lateness: contract.lateness().micros(),
            late_horizon: contract.late_horizon().micros(),
            watermark: Watermark::NONE,
            newest: i64::MIN,
            clock: i64::MAX,
        }
    }

    /// For rows that an edge receives at `clock`. `newest` is the greatest event time that its rows have shown.
    pub fn live(contract: &Contract, lateness: i64, watermark: Watermark, newest: i64, clock: i64) -> Self {
        Self { lateness, watermark, newest, clock, ..Self::new(contract) }
    }

    pub fn watermark(&self) -> Watermark {
        self.watermark
    }

    /// Judges the next row to arrive, then lets it move the watermark.
    #[inline]
    pub fn observe(&mut self, time: i64) -> Timeliness {
        // A row that is ahead of the clock would make the right ones after it late.
        let reached = time.min(self.clock);
        self.newest = self.newest.max(reached);
        if !self.watermark.has_passed(time) {
            self.follow(reached);
            return Timeliness::OnTime;
        }
        // Only rows set the horizon, so that history is not back-fill because the clock moved the watermark past it.
        let reached_by_rows = self.watermark.micros().min(self.newest.saturating_sub(self.lateness));
        let is_within = self.late_horizon > 0 && time >= reached_by_rows.saturating_sub(self.late_horizon);
        if is_within { Timeliness::WithinHorizon } else { Timeliness::Late }
    }

    /// Moves the watermark as a row at `time` would.
    #[inline]
    pub fn follow(&mut self, time: i64) {
        self.watermark = self.watermark.max(Watermark::at(time.saturating_sub(self.lateness)));
    }

    /// Closes every window for good.
    pub fn end(&mut self) {
        self.watermark = Watermark::END;
    }
}
