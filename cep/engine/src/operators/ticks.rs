//! A timer in a feed's event time. It starts at the feed's first row and follows its watermark.

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::stateless::timestamps;
use super::{Context, Emit, Operator, Progress};
use crate::data::{Batch, Origins, RowId};
use crate::limits::{CHUNK_ROWS, MAX_TICKS_AT_ONCE};

pub struct Ticks {
    period: i64,
    /// Absent until a row has come.
    state: Option<State>,
}

#[derive(Serialize, Deserialize)]
struct State {
    /// In periods since the epoch.
    next: i64,
    /// When the feed ends, the ticks stop here.
    latest_row: i64,
}

impl Ticks {
    pub fn new(period: i64) -> Self {
        Self { period, state: None }
    }
}

impl Operator for Ticks {
    fn push(&mut self, _: usize, batch: Batch, _: &mut Context, _: Emit) -> Result<()> {
        for time in batch.times {
            // A row is never behind the watermark, so never before a tick that was given.
            let next = time.div_euclid(self.period) + i64::from(time.rem_euclid(self.period) != 0);
            let state = self.state.get_or_insert(State { next, latest_row: time });
            *state = State { next: state.next.min(next), latest_row: state.latest_row.max(time) };
        }
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let watermark = inputs[0].time;
        let Some(state) = &mut self.state else { return Ok(Progress::at(watermark)) };
        let last = if watermark.has_ended() { state.latest_row } else { watermark.micros().saturating_sub(1) }
            .div_euclid(self.period);
        if last.saturating_sub(state.next) >= MAX_TICKS_AT_ONCE {
            context.health.degraded =
                Some(format!("time jumped by over {MAX_TICKS_AT_ONCE} ticks, which were left out"));
            state.next = last;
        }
        while state.next <= last {
            let ticks = state.next..=last.min(state.next.saturating_add(CHUNK_ROWS as i64));
            state.next = ticks.end() + 1;
            let times: Vec<i64> = ticks.clone().map(|tick| tick.saturating_mul(self.period)).collect();
            let origins = Origins::of(ticks.map(|tick| RowId::unsourced(tick.cast_unsigned())));
            emit(context, Batch { columns: vec![timestamps(times.clone())], times, origins });
        }
        Ok(Progress::at(watermark))
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&self.state)
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|state| self.state = state)
    }
}
