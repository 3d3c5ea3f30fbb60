//! What a feed's rows have shown of their disorder and delay, and how closely its watermark may follow the clock.

use std::time::Duration;

use citypro_model::Contract;
use citypro_model::contract::Progress;
use citypro_model::lateness::WatermarkGenerator;
use citypro_model::time::{MICROS_PER_SECOND, Span, Watermark};
use serde::{Deserialize, Serialize};

use super::histogram::Histogram;

/// The most that is learned. A row that is older than this when it comes is not recent.
const MOST_LATENESS: i64 = 900 * MICROS_PER_SECOND;
/// The longest steady delay that the clock allows for, which is that of a daily export.
const MOST_DELAY: i64 = 25 * 3_600 * MICROS_PER_SECOND;
/// How long a source is given to begin sending history or a backlog, or to go on with it.
pub const BACKLOG_GRACE: i64 = 25 * MICROS_PER_SECOND;
/// A feed that has been live is taken to be live again this long after a backlog that stopped short of the present.
const BACKLOG_ENDS_AFTER: i64 = 120 * MICROS_PER_SECOND;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Timing {
    /// The greatest event time so far, where a row that was ahead of the clock counts as of the clock's time.
    newest: Option<i64>,
    /// The last delivery that had a row which was both the newest and on time. A straggler says nothing of delay.
    front: Option<Front>,
    has_been_live: bool,
    /// Of rows behind the newest.
    disorder: Histogram,
    /// Of rows behind the clock, among those that only the clock could make late.
    delay: Histogram,
    /// The longest in the last delivery that was counted there.
    #[serde(default)]
    last_delay: i64,
    /// Of the newest row of the last delivery. Only reports use it.
    #[serde(skip)]
    pub latest_delay: Option<i64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Front {
    time: i64,
    received_at: i64,
    /// How much further behind the clock the delivery began. The next file or poll is likely to cover as long.
    spread: i64,
}

/// One delivery's new rows.
pub struct Arrival<'a> {
    pub times: &'a [i64],
    pub received_at: i64,
    /// Before these rows.
    pub watermark: Watermark,
    /// When the source last said that it had nothing more, if no rows have come since.
    pub drained_at: Option<i64>,
    /// The edge fetched them, so they are all that had gathered since then.
    pub is_fetched: bool,
}

impl Timing {
    /// For an index that was written before timing was kept.
    pub fn assumed(previous_time: Option<i64>, watermark: Watermark, last_received: Option<i64>) -> Self {
        let newest = previous_time.map(|time| time.max(watermark.micros().min(last_received.unwrap_or(time))));
        let front = newest.map(|time| Front { time, received_at: last_received.unwrap_or(i64::MAX), spread: 0 });
        Self { newest, front, ..Self::default() }
    }

    pub fn has_seen_rows(&self) -> bool {
        self.newest.is_some()
    }

    pub fn newest(&self) -> i64 {
        self.newest.unwrap_or(i64::MIN)
    }

    pub fn watermark_generator(&self, contract: &Contract, watermark: Watermark, now: i64) -> WatermarkGenerator {
        WatermarkGenerator::live(contract, self.behind_rows(contract), watermark, self.newest(), now)
    }

    pub fn learn(&mut self, contract: &Contract, arrival: &Arrival) {
        let Arrival { received_at, watermark, .. } = *arrival;
        let times = || arrival.times.iter().map(|time| received_at.min(*time));
        let (Some(latest), earlier) = (times().max(), self.newest()) else { return };
        self.latest_delay = Some(received_at.saturating_sub(latest));
        let in_order_from = earlier.saturating_sub(self.behind_rows(contract));
        let in_order = || times().filter(move |time| *time >= in_order_from);
        let step = coarseness(contract);
        let due_at = arrival.drained_at.filter(|_| arrival.is_fetched).unwrap_or(received_at).saturating_sub(step);

        let lags = times().scan(earlier, |newest, time| {
            *newest = time.max(*newest);
            Some(newest.saturating_sub(time))
        });
        self.disorder.add(lags, MOST_LATENESS, received_at);
        // Rows that follow others without a break may be a backlog, whose age is no steady delay.
        if arrival.drained_at.is_some() && self.has_been_live {
            self.delay.add(in_order().map(|time| due_at.saturating_sub(time)), MOST_DELAY, received_at);
            self.last_delay = in_order().min().map_or(self.last_delay, |first| due_at.saturating_sub(first));
        }
        let is_first = !self.has_seen_rows();
        self.newest = Some(earlier.max(latest));
        if latest >= earlier && !watermark.has_passed(latest) {
            let is_whole = arrival.is_fetched && (arrival.drained_at.is_some() || is_first);
            let first = in_order().filter(|time| is_whole && !watermark.has_passed(*time)).min();
            let longest_delay = first.map(|first| due_at.saturating_sub(first)).filter(|delay| *delay <= MOST_LATENESS);
            let mut front = Front { time: latest, received_at, spread: 0 };
            front.spread = longest_delay.map_or(0, |delay| delay.saturating_sub(front.delay(step)).max(0));
            self.front = Some(front);
        }
        self.has_been_live |= received_at.saturating_sub(latest).saturating_sub(step) <= MOST_LATENESS;
    }

    /// Undoes what a clock that was ahead has left behind, which made the latest rows seem old.
    pub fn hold_to(&mut self, now: i64) {
        self.newest = self.newest.map(|newest| newest.min(now));
        self.front.iter_mut().for_each(|front| front.received_at = front.received_at.min(now));
    }

    /// Whether a delivery that ended at `time` is older than this feed's rows usually are, so that more may follow.
    pub fn is_backlog(&self, contract: &Contract, time: i64, now: i64) -> bool {
        let usual = self.behind_rows(contract).max(self.steady_delay());
        now.saturating_sub(time) > usual.saturating_add(coarseness(contract))
    }

    /// The watermark of a feed whose source had nothing more at `as_of`, if the clock is to move it. One that has had no
    /// row on time follows the clock only if that `is_needed`.
    pub fn watermark_at(&self, contract: &Contract, as_of: i64, is_needed: bool) -> Option<Watermark> {
        let follows = match (contract.progress, self.front) {
            (Progress::Data, _) => false,
            (Progress::Clock, _) => true,
            (Progress::Auto, None) => is_needed,
            (Progress::Auto, Some(front)) => {
                front.delay(coarseness(contract)) <= MOST_LATENESS
                    || (self.has_been_live && as_of.saturating_sub(front.received_at) >= BACKLOG_ENDS_AFTER)
            }
        };
        follows.then(|| Watermark::at(as_of.saturating_sub(self.behind_clock(contract))))
    }

    /// As stated, or else as learned from both disorder and delay.
    pub fn lateness(&self, contract: &Contract) -> Span {
        let learned = match contract.progress {
            Progress::Data => self.behind_rows(contract),
            _ => self.behind_clock(contract).min(MOST_LATENESS),
        };
        contract.lateness.unwrap_or(Span(Duration::from_secs((learned / MICROS_PER_SECOND).unsigned_abs())))
    }

    /// How far the watermark stays behind the newest row.
    fn behind_rows(&self, contract: &Contract) -> i64 {
        let learned = self.disorder.allowance().filter(|_| contract.lateness.is_none());
        learned.map_or(contract.lateness().micros(), |learned| learned.min(MOST_LATENESS))
    }

    /// A backlog that came in many polls must not hold deadlines back once the rows are prompt again.
    fn steady_delay(&self) -> i64 {
        const ROOM_FOR_JITTER: i64 = 60 * MICROS_PER_SECOND;
        self.delay.allowance().unwrap_or(0).min(self.last_delay.saturating_mul(2).max(ROOM_FOR_JITTER))
    }

    /// How far it stays behind the clock.
    fn behind_clock(&self, contract: &Contract) -> i64 {
        let lateness = self.behind_rows(contract);
        let steady_delay = self.steady_delay();
        match contract.progress {
            Progress::Clock if contract.lateness.is_some() => lateness,
            Progress::Clock => lateness.max(steady_delay.min(MOST_LATENESS)),
            _ => {
                let step = coarseness(contract);
                let latest_delay = self.front.map(|front| front.delay(step).saturating_add(front.spread));
                let latest_delay = latest_delay.filter(|delay| *delay <= MOST_LATENESS).unwrap_or(0);
                lateness.saturating_add(latest_delay).max(steady_delay).saturating_add(step)
            }
        }
    }
}

impl Front {
    fn delay(self, coarseness: i64) -> i64 {
        self.received_at.saturating_sub(self.time).saturating_sub(coarseness).max(0)
    }
}

/// A coarsened time may be this much earlier than its event.
fn coarseness(contract: &Contract) -> i64 {
    contract.time_index().and_then(|time| contract.fields[time].coarseness()).unwrap_or(0)
}
