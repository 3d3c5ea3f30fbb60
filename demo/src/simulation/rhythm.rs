//! How busy the town is through the day and the week, as a multiple of an ordinary daytime hour.

use chrono::{DateTime, Datelike, Timelike, Utc, Weekday};
use chrono_tz::Tz;

pub(super) const ZONE: Tz = Tz::Asia__Beirut;

/// One value for every second hour from midnight.
type Day = [f64; 12];

pub(super) fn business(time: DateTime<Utc>) -> f64 {
    const WORKDAY: Day = [0.35, 0.18, 0.15, 0.35, 0.9, 1.1, 1.15, 1.05, 1.1, 1.2, 0.95, 0.6];
    const WEEKEND: Day = [0.5, 0.3, 0.15, 0.2, 0.45, 0.8, 0.95, 0.9, 0.9, 1.0, 0.95, 0.75];
    at(time, &WORKDAY, &WEEKEND)
}

pub(super) fn traffic(time: DateTime<Utc>) -> f64 {
    const WORKDAY: Day = [0.2, 0.1, 0.1, 0.6, 1.5, 1.0, 1.0, 1.1, 1.4, 1.45, 0.8, 0.45];
    const WEEKEND: Day = [0.4, 0.2, 0.1, 0.2, 0.45, 0.8, 1.0, 0.9, 0.9, 1.0, 0.85, 0.6];
    at(time, &WORKDAY, &WEEKEND)
}

pub(super) fn trouble(time: DateTime<Utc>) -> f64 {
    const WORKDAY: Day = [0.7, 0.5, 0.4, 0.55, 0.9, 1.0, 1.0, 1.0, 1.1, 1.2, 1.15, 0.95];
    const WEEKEND: Day = [1.3, 1.0, 0.55, 0.45, 0.6, 0.85, 1.0, 1.0, 1.05, 1.2, 1.35, 1.4];
    at(time, &WORKDAY, &WEEKEND)
}

fn at(time: DateTime<Utc>, workday: &Day, weekend: &Day) -> f64 {
    let local = time.with_timezone(&ZONE);
    let day = if matches!(local.weekday(), Weekday::Sat | Weekday::Sun) { weekend } else { workday };
    let position = f64::from(local.num_seconds_from_midnight()) / 7200.0;
    let (before, after) = (day[position as usize % 12], day[(position as usize + 1) % 12]);
    before + (after - before) * position.fract()
}
