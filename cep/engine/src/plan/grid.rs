//! Where tumbling and hopping windows lie.

use chrono::{LocalResult, TimeDelta, TimeZone};
use chrono_tz::Tz;
use citypro_model::time::{MICROS_PER_SECOND, instant};

use super::Grid;

/// No zone has changed its clocks by more than a day.
const GREATEST_CLOCK_CHANGE: i64 = 86_400 * MICROS_PER_SECOND;

impl Grid {
    /// The start and end of the latest window to start at or before `time`.
    #[inline]
    pub fn latest_window(&self, time: i64) -> (i64, i64) {
        let floor = |time: i64| time.saturating_sub(time.saturating_sub(self.offset).rem_euclid(self.slide));
        let Some(zone) = self.zone else { return (floor(time), floor(time).saturating_add(self.size)) };
        let mut local_start = floor(wall_clock(zone, time));
        // In an hour that is repeated, the wall clock can be back before a window that has already opened.
        while first_instant(zone, local_start.saturating_add(self.size)) <= time && local_start < i64::MAX - self.size {
            local_start += self.size;
        }
        (first_instant(zone, local_start), first_instant(zone, local_start.saturating_add(self.size)))
    }

    /// The least and greatest length of a window.
    pub fn lengths(&self) -> (i64, i64) {
        match self.zone {
            None => (self.size, self.size),
            Some(_) => (1, self.size.saturating_add(GREATEST_CLOCK_CHANGE)),
        }
    }

    /// The first end of a window at or after `time`.
    pub fn next_end(&self, time: i64) -> i64 {
        match self.zone {
            None => {
                time.saturating_add(self.offset.saturating_add(self.size).saturating_sub(time).rem_euclid(self.slide))
            }
            Some(_) => time,
        }
    }
}

fn wall_clock(zone: Tz, time: i64) -> i64 {
    use chrono::Offset;
    let offset = zone.offset_from_utc_datetime(&instant(time).naive_utc()).fix().local_minus_utc();
    time.saturating_add(i64::from(offset) * MICROS_PER_SECOND)
}

/// When the wall clock first reads `local` or later.
fn first_instant(zone: Tz, local: i64) -> i64 {
    const QUARTERS_IN_TWO_DAYS: i32 = 192;
    let reading = chrono::DateTime::from_timestamp_micros(local).map(|reading| reading.naive_utc());
    let found = (0..QUARTERS_IN_TWO_DAYS).find_map(|quarters| {
        match zone.from_local_datetime(&reading?.checked_add_signed(TimeDelta::minutes(15) * quarters)?) {
            LocalResult::Single(time) | LocalResult::Ambiguous(time, _) => Some(time.timestamp_micros()),
            LocalResult::None => None,
        }
    });
    found.unwrap_or(local)
}
