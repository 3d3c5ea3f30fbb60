//! `feed_baselines` and `feed_samples`, and the counts of a rule's alerts by time.

use std::ops::RangeInclusive;

use citypro_model::tally::Tally;
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

/// The report from which an edge's next is counted.
pub struct Baseline {
    pub generation: Option<i64>,
    /// The edge's own.
    pub clock: Option<i64>,
    pub tally: Tally,
    pub reported_at: i64,
}

/// Lengths of time are in microseconds.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub received: u64,
    pub refused: u64,
    pub late: u64,
    pub unreported: u64,
    pub delay: Option<i64>,
    pub watermark_lag: Option<i64>,
}

/// One edge's samples of one feed, at one resolution.
pub struct Series<'a> {
    pub feed: &'a str,
    pub edge: &'a str,
    pub resolution: i64,
}

pub struct AlertCount {
    pub start: i64,
    /// Those that their version of the rule read.
    pub feeds: Vec<String>,
    pub raised: u64,
    pub false_alarms: u64,
}

pub async fn baseline(connection: &mut AnyConnection, feed: &str, edge: &str) -> sqlx::Result<Option<Baseline>> {
    let baseline = |row: AnyRow| {
        Ok(Baseline {
            generation: row.try_get("generation")?,
            clock: row.try_get("clock")?,
            tally: row.json("tally")?,
            reported_at: row.try_get("reported_at")?,
        })
    };
    let query = sqlx::query("SELECT * FROM feed_baselines WHERE feed = $1 AND edge = $2").bind(feed).bind(edge);
    query.try_map(baseline).fetch_optional(connection).await
}

/// Gives false if the feed has gone.
pub async fn set_baseline(
    connection: &mut AnyConnection,
    feed: &str,
    edge: &str,
    baseline: &Baseline,
) -> sqlx::Result<bool> {
    let sql = "INSERT INTO feed_baselines (feed, edge, generation, clock, tally, reported_at)
               SELECT name, $2, $3, $4, $5, $6 FROM feeds WHERE name = $1
               ON CONFLICT (feed, edge) DO UPDATE SET generation = $3, clock = $4, tally = $5, reported_at = $6";
    let upsert = sqlx::query(sql).bind(feed).bind(edge).bind(baseline.generation).bind(baseline.clock);
    let upsert = upsert.bind(json::to_text(&baseline.tally)?).bind(baseline.reported_at);
    upsert.execute(connection).await.map(has_changed)
}

/// Counts add up, and of each length of time the longest stays.
pub async fn add(connection: &mut AnyConnection, series: &Series<'_>, start: i64, sample: Sample) -> sqlx::Result<()> {
    /// However many reports a step has, their sum then fits its column.
    const MOST_ROWS: u64 = 1 << 40;
    let sql = "INSERT INTO feed_samples AS own
                   (feed, resolution, edge, start, received, refused, late, unreported, delay, watermark_lag)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
               ON CONFLICT (feed, resolution, edge, start) DO UPDATE SET
                   received = own.received + $5, refused = own.refused + $6, late = own.late + $7,
                   unreported = own.unreported + $8,
                   delay = CASE WHEN own.delay IS NULL OR own.delay < $9 THEN $9 ELSE own.delay END,
                   watermark_lag = CASE WHEN own.watermark_lag IS NULL OR own.watermark_lag < $10 THEN $10
                       ELSE own.watermark_lag END";
    let upsert = sqlx::query(sql).bind(series.feed).bind(series.resolution).bind(series.edge).bind(start);
    let counts = [sample.received, sample.refused, sample.late, sample.unreported];
    let upsert = counts.into_iter().fold(upsert, |upsert, count| upsert.bind(count.min(MOST_ROWS).cast_signed()));
    upsert.bind(sample.delay).bind(sample.watermark_lag).execute(connection).await.map(drop)
}

pub async fn keep_only(
    connection: &mut AnyConnection,
    series: &Series<'_>,
    starts: RangeInclusive<i64>,
) -> sqlx::Result<()> {
    let sql =
        "DELETE FROM feed_samples WHERE feed = $1 AND resolution = $2 AND edge = $3 AND (start < $4 OR start > $5)";
    let delete = sqlx::query(sql).bind(series.feed).bind(series.resolution).bind(series.edge);
    delete.bind(starts.start()).bind(starts.end()).execute(connection).await.map(drop)
}

/// Of all the feed's edges, each with its start.
pub async fn samples(
    connection: &mut AnyConnection,
    feed: &str,
    resolution: i64,
    from: i64,
) -> sqlx::Result<Vec<(i64, Sample)>> {
    let sample = |row: AnyRow| {
        let sample = Sample {
            received: row.unsigned("received")?,
            refused: row.unsigned("refused")?,
            late: row.unsigned("late")?,
            unreported: row.unsigned("unreported")?,
            delay: row.try_get("delay")?,
            watermark_lag: row.try_get("watermark_lag")?,
        };
        Ok((row.try_get("start")?, sample))
    };
    let query = sqlx::query("SELECT * FROM feed_samples WHERE feed = $1 AND resolution = $2 AND start >= $3");
    query.bind(feed).bind(resolution).bind(from).try_map(sample).fetch_all(connection).await
}

/// By the step in which they were raised.
pub async fn alert_counts(
    connection: &mut AnyConnection,
    rule: &str,
    step: i64,
    from: i64,
) -> sqlx::Result<Vec<AlertCount>> {
    let sql = "SELECT raised_at / $2 AS steps, feeds, COUNT(*) AS raised,
                   COUNT(*) FILTER (WHERE outcome = 'false') AS false_alarms
               FROM alerts WHERE rule_name = $1 AND raised_at >= $3 GROUP BY 1, 2";
    let count = |row: AnyRow| {
        Ok(AlertCount {
            start: row.try_get::<i64, _>("steps")? * step,
            feeds: row.json("feeds")?,
            raised: row.unsigned("raised")?,
            false_alarms: row.unsigned("false_alarms")?,
        })
    };
    sqlx::query(sql).bind(storable(rule)).bind(step).bind(from).try_map(count).fetch_all(connection).await
}
