//! Feeds' and rules' figures over time.
//!
//! A feed's figures are the differences between its edges' reports. The last report is in the database, so it makes no
//! difference which core takes the next, or whether that core has just started.

use citypro_model::api::{FeedFigures, FeedPoint, FeedTrend, Role, RulePoint, RuleTrend, TrendPeriod};
use citypro_model::link::FeedProgress;
use citypro_model::tally::Tally;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::Store;
use sqlx::AnyConnection;

use crate::audit::AccessLog;
use crate::db;
use crate::db::trends::{Baseline, Sample, Series};
use crate::error::{Error, Result};
use crate::registry::rules;
use crate::user::User;

const MINUTE: i64 = 60 * MICROS_PER_SECOND;
const HOUR: i64 = 60 * MINUTE;
/// Each resolution, and how long its samples are kept.
const RESOLUTIONS: [(i64, i64); 2] = [(MINUTE, 25 * HOUR), (HOUR, 31 * 24 * HOUR)];

/// `transaction` must hold the lock of this edge's row of the feed.
pub async fn record(
    transaction: &mut AnyConnection,
    feed: &str,
    edge: &str,
    progress: &FeedProgress,
) -> sqlx::Result<()> {
    let (now, last) = (time::now(), db::trends::baseline(transaction, feed, edge).await?);
    let generation = progress.accepted.map(|end| end.generation.cast_signed());
    let report = Baseline { generation, clock: progress.clock, tally: progress.tally, reported_at: now };
    if last.as_ref().is_some_and(|last| is_overtaken(&report, last))
        || !db::trends::set_baseline(transaction, feed, edge, &report).await?
    {
        return Ok(());
    }
    for (resolution, kept_for) in RESOLUTIONS {
        let (series, start) = (Series { feed, edge, resolution }, now - now % resolution);
        let was_in_step = last.as_ref().is_some_and(|last| last.reported_at / resolution == now / resolution);
        let is_in_touch = last.as_ref().is_some_and(|last| (now - last.reported_at).abs() <= MINUTE);
        let sample = sample(progress, last.as_ref().map(|last| last.tally), was_in_step || is_in_touch);
        db::trends::add(transaction, &series, start, sample).await?;
        if !was_in_step {
            // Either way, since the clock may have been set back.
            db::trends::keep_only(transaction, &series, start - kept_for..=start + kept_for).await?;
        }
    }
    Ok(())
}

/// A report that was slow to reach one core may come after the next has reached another.
fn is_overtaken(report: &Baseline, last: &Baseline) -> bool {
    report.generation == last.generation && report.clock < last.clock && report.tally.received < last.tally.received
}

/// What has happened since the report that gave `last`. If that `is_recent`, all of it belongs to the present step.
fn sample(progress: &FeedProgress, last: Option<Tally>, is_recent: bool) -> Sample {
    let tally = progress.tally;
    let watermark_lag = progress.clock.zip(progress.watermark.and_then(|watermark| watermark.time()));
    let watermark_lag = watermark_lag.map(|(clock, watermark)| clock.saturating_sub(watermark).max(0));
    let empty = Sample { watermark_lag, ..Sample::default() };

    // A tally that has fallen is of another cache.
    let last = last.filter(|last| last.received <= tally.received);
    let rise = |count: fn(Tally) -> u64| count(tally).saturating_sub(last.map_or(0, count));
    let received = rise(|tally| tally.received);
    match (received <= progress.rows_last_minute, last) {
        // These may have been counted before.
        (false, None) => empty,
        (false, Some(_)) if !is_recent => Sample { unreported: received, ..empty },
        _ => Sample {
            received,
            refused: rise(|tally| tally.refused.saturating_sub(tally.filtered)),
            late: rise(|tally| tally.late),
            delay: progress.latest_delay.filter(|_| rise(|tally| tally.accepted) > 0),
            ..empty
        },
    }
}

/// The equal parts of a period, of which the last holds the present.
struct Steps {
    first: i64,
    length: i64,
    count: i64,
}

impl Steps {
    fn of(period: TrendPeriod) -> Self {
        let (length, count) = match period {
            TrendPeriod::Hour => (MINUTE, 60),
            TrendPeriod::Day => (15 * MINUTE, 96),
            TrendPeriod::Week => (2 * HOUR, 84),
            TrendPeriod::Month => (6 * HOUR, 120),
        };
        Self { first: (time::now() / length + 1 - count) * length, length, count }
    }

    fn starts(&self) -> impl Iterator<Item = i64> {
        (0..self.count).map(|place| self.first + place * self.length)
    }

    /// The one of `points` that `time` is in.
    fn find<'a, T>(&self, points: &'a mut [T], time: i64) -> Option<&'a mut T> {
        points.get_mut(usize::try_from((time - self.first).div_euclid(self.length)).ok()?)
    }

    fn seconds(&self) -> u32 {
        (self.length / MICROS_PER_SECOND) as u32
    }
}

/// For those who see the feed's health. To anyone else it is not there.
pub async fn of_feed(store: &Store, user: &User, feed: &str, period: TrendPeriod) -> Result<FeedTrend> {
    let mut connection = store.reader().await?;
    let agency = db::feeds::agency_of(&mut connection, feed).await?;
    if !agency.is_some_and(|agency| user.may_read(feed) || user.administers(&agency) || user.has(Role::Administrator)) {
        return Err(Error::NotFound(format!("there is no feed {feed:?}")));
    }
    let steps = Steps::of(period);
    let resolution = if steps.length < HOUR { MINUTE } else { HOUR };
    let mut points = Vec::from_iter(steps.starts().map(|start| FeedPoint { start: instant(start), figures: None }));
    let mut unreported = 0u64;
    for (start, sample) in db::trends::samples(&mut connection, feed, resolution, steps.first).await? {
        let Some(point) = steps.find(&mut points, start) else { continue };
        point.figures = Some(with_sample(point.figures.unwrap_or_default(), sample));
        unreported = unreported.saturating_add(sample.unreported);
    }
    Ok(FeedTrend { step_seconds: steps.seconds(), points, unreported })
}

fn with_sample(figures: FeedFigures, sample: Sample) -> FeedFigures {
    let longer = |seconds: Option<f64>, micros: Option<i64>| {
        micros.map(|micros| micros as f64 / MICROS_PER_SECOND as f64).into_iter().chain(seconds).reduce(f64::max)
    };
    FeedFigures {
        received: figures.received.saturating_add(sample.received),
        refused: figures.refused.saturating_add(sample.refused),
        late: figures.late.saturating_add(sample.late),
        delay_seconds: longer(figures.delay_seconds, sample.delay),
        watermark_lag_seconds: longer(figures.watermark_lag_seconds, sample.watermark_lag),
    }
}

/// It counts only the alerts that the user may see, since an earlier version may have read other feeds.
pub async fn of_rule(
    store: &Store,
    access_log: &AccessLog,
    user: &User,
    name: &str,
    period: TrendPeriod,
) -> Result<RuleTrend> {
    let rule = rules::require_visible(user, store, name).await?;
    let access = access_log.view(user, &format!("the alerts of {name} over time"), "reviewing rules").at(&rule.feeds);
    let counting = async {
        if !user.may_read_all(&rule.feeds) {
            return Err(Error::Forbidden(format!("the alerts of `{name}` are for those who are granted its feeds")));
        }
        let steps = Steps::of(period);
        let empty = |start| RulePoint { start: instant(start), raised: 0, false_alarms: 0 };
        let mut points = Vec::from_iter(steps.starts().map(empty));
        let counts = db::trends::alert_counts(&mut *store.reader().await?, name, steps.length, steps.first).await?;
        for count in counts.into_iter().filter(|count| user.may_read_all(&count.feeds)) {
            let Some(point) = steps.find(&mut points, count.start) else { continue };
            point.raised += count.raised;
            point.false_alarms += count.false_alarms;
            access.feeds.add(count.feeds);
        }
        let rows = points.iter().filter(|point| point.raised > 0).count();
        Ok((RuleTrend { step_seconds: steps.seconds(), points }, rows))
    };
    access.disclose(counting).await
}
