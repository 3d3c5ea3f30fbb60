//! `results` and `result_aliases`.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use citypro_model::RawJson;
use citypro_model::api::{Confirmation, Evidence, Place};
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_model::time::Watermark;
use citypro_store::{Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, nullable_text, storable};
use super::versions::Version;

/// The row of a result that has been emptied. The result stays, so that it is still known if it comes again.
pub const EMPTY: &str = "{}";

#[derive(Debug, Clone)]
pub struct ResultRecord {
    pub id: String,
    pub rule: String,
    pub alert: String,
    pub rule_version: Option<String>,
    pub feeds: Vec<String>,
    pub time: i64,
    pub place: Option<Place>,
    pub data: RawJson,
    pub evidence: Vec<Evidence>,
    pub confirmation: Option<Confirmation>,
    pub is_corrected: bool,
    /// By retention or an erasure.
    pub is_emptied: bool,
    /// The hash of what it is about, unless that has been erased too.
    pub subject: Option<String>,
}

impl ResultRecord {
    pub fn into_result(self, version: &Version) -> RuleResult {
        let Self { id, time, place, data, evidence, .. } = self;
        RuleResult {
            id,
            rule: version.rule.clone(),
            time,
            place,
            data,
            evidence,
            unconfirmed_until: None,
            number: None,
        }
    }

    pub fn is_withdrawn(&self) -> bool {
        self.confirmation == Some(Confirmation::Withdrawn)
    }

    /// It holds, and is in no doubt.
    pub fn is_settled(&self) -> bool {
        matches!(self.confirmation, None | Some(Confirmation::Confirmed))
    }
}

/// A result that is to be stored for the first time.
pub struct NewResult<'a> {
    pub result: &'a RuleResult,
    pub version: &'a Version,
    pub alert: &'a str,
    pub subject: Option<&'a str>,
    pub is_corrected: bool,
    pub now: i64,
}

pub fn record(row: AnyRow) -> sqlx::Result<ResultRecord> {
    let data: String = row.try_get("data")?;
    Ok(ResultRecord {
        id: row.try_get("id")?,
        rule: row.try_get("rule_name")?,
        alert: row.try_get("alert")?,
        rule_version: row.try_get("rule_version")?,
        feeds: row.json("feeds")?,
        time: row.try_get("time")?,
        place: row.nullable_json("place")?,
        is_emptied: data == EMPTY,
        subject: row.try_get("subject")?,
        data: json::from_text(&data)?,
        evidence: row.json("evidence")?,
        confirmation: row.nullable_word("confirmation")?,
        is_corrected: row.flag("is_corrected")?,
    })
}

pub struct Alike {
    /// It has, or has had, the id.
    pub same: Option<ResultRecord>,
    /// Those that may speak for it. What the same host gave as sure never does, and may be thousands.
    pub of_subject: Vec<ResultRecord>,
}

pub async fn with_id_or_subject(
    connection: &mut AnyConnection,
    id: &str,
    subject: Option<&str>,
    rule: &RuleVersion,
) -> sqlx::Result<Alike> {
    let sql = "SELECT CAST(1 AS BIGINT) AS is_same, results.* FROM results
               WHERE id = COALESCE((SELECT result FROM result_aliases WHERE id = $1), $1)
               UNION ALL SELECT 0, results.* FROM results WHERE subject = $2
               AND (confirmation = 'unconfirmed' OR is_corrected = 1 OR COALESCE(rule_version, '') <> $3)";
    let mut alike = Alike { same: None, of_subject: Vec::new() };
    let query = sqlx::query(sql).bind(id).bind(subject.unwrap_or_default()).bind(rule.to_string());
    for row in query.fetch_all(connection).await? {
        if row.flag("is_same")? {
            alike.same = Some(record(row)?);
        } else {
            alike.of_subject.push(record(row)?);
        }
    }
    Ok(alike)
}

/// The latest of an alert's results that has not been withdrawn.
pub async fn latest_valid(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<Option<ResultRecord>> {
    let sql = "SELECT * FROM results WHERE alert = $1 AND COALESCE(confirmation, '') <> 'withdrawn'
               ORDER BY time DESC, id DESC LIMIT 1";
    sqlx::query(sql).bind(alert).try_map(record).fetch_optional(connection).await
}

/// The latest of those that still have their values.
pub async fn latest_filled(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<Option<ResultRecord>> {
    let sql = "SELECT * FROM results WHERE alert = $1 AND COALESCE(confirmation, '') <> 'withdrawn' AND data <> $2
               ORDER BY time DESC, id DESC LIMIT 1";
    let query = sqlx::query(sql).bind(alert).bind(EMPTY);
    query.try_map(record).fetch_optional(connection).await
}

/// The first thousand of those that have not been withdrawn.
pub async fn earliest_valid(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<Vec<ResultRecord>> {
    let sql = "SELECT * FROM results WHERE alert = $1 AND COALESCE(confirmation, '') <> 'withdrawn'
               ORDER BY time, id LIMIT 1000";
    sqlx::query(sql).bind(alert).try_map(record).fetch_all(connection).await
}

pub async fn load(connection: &mut AnyConnection, id: &str) -> sqlx::Result<ResultRecord> {
    sqlx::query("SELECT * FROM results WHERE id = $1").bind(id).try_map(record).fetch_one(connection).await
}

/// One version's, of these event times.
pub async fn of_version(
    store: &Store,
    version: &Version,
    times: &RangeInclusive<i64>,
) -> sqlx::Result<Vec<ResultRecord>> {
    let sql = "SELECT * FROM results WHERE rule_name = $1 AND time >= $2 AND time <= $3 AND rule_version = $4 ORDER BY time, id";
    let query = sqlx::query(sql).bind(&version.name).bind(times.start()).bind(times.end());
    query.bind(version.rule.to_string()).try_map(record).fetch_all(store.pool()).await
}

/// The latest event time, from `since` on, of a result of the version's that is in no doubt.
pub async fn latest_time(connection: &mut AnyConnection, version: &Version, since: i64) -> sqlx::Result<Option<i64>> {
    let sql = "SELECT MAX(time) FROM results WHERE rule_name = $1 AND time >= $2 AND rule_version = $3
               AND unconfirmed_until IS NULL";
    sqlx::query_scalar(sql).bind(&version.name).bind(since).bind(version.rule.to_string()).fetch_one(connection).await
}

/// Of an alert's latest results.
pub async fn evidence(store: &Store, alert: &str, limit: usize) -> sqlx::Result<Vec<Vec<Evidence>>> {
    let query = sqlx::query("SELECT evidence FROM results WHERE alert = $1 ORDER BY time DESC, id DESC LIMIT $2");
    query.bind(alert).bind(limit as i64).try_map(|row: AnyRow| row.json("evidence")).fetch_all(store.pool()).await
}

/// Of an alert's results, but for those that have been withdrawn or emptied.
pub async fn places(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<Vec<Option<Place>>> {
    let sql = "SELECT DISTINCT place FROM results
               WHERE alert = $1 AND filled_at IS NOT NULL AND COALESCE(confirmation, '') <> 'withdrawn'";
    let places: Vec<Option<String>> = sqlx::query_scalar(sql).bind(alert).fetch_all(connection).await?;
    places.into_iter().map(json::from_nullable).collect()
}

/// The versions, as text, that have results which were to be confirmed by this watermark.
pub async fn versions_with_overdue(connection: &mut AnyConnection, watermark: Watermark) -> sqlx::Result<Vec<String>> {
    let sql =
        "SELECT DISTINCT rule_version FROM results WHERE unconfirmed_until IS NOT NULL AND unconfirmed_until <= $1";
    sqlx::query_scalar(sql).bind(watermark.micros()).fetch_all(connection).await
}

pub async fn overdue(
    connection: &mut AnyConnection,
    rule_version: &str,
    watermark: Watermark,
) -> sqlx::Result<Vec<ResultRecord>> {
    let query = sqlx::query("SELECT * FROM results WHERE rule_version = $1 AND unconfirmed_until <= $2");
    query.bind(rule_version).bind(watermark.micros()).try_map(record).fetch_all(connection).await
}

/// Whether any of the rule's still has its values.
pub async fn has_filled(connection: &mut AnyConnection, rule: &str) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM results WHERE rule_name = $1 AND filled_at IS NOT NULL LIMIT 1").bind(rule);
    Ok(query.fetch_optional(connection).await?.is_some())
}

pub async fn ids_filled_before(store: &Store, rule: &str, time: i64, limit: usize) -> sqlx::Result<Vec<String>> {
    let query = sqlx::query_scalar("SELECT id FROM results WHERE rule_name = $1 AND filled_at < $2 LIMIT $3");
    query.bind(rule).bind(time).bind(limit as i64).fetch_all(store.pool()).await
}

/// The rule's next results, in order of id, that are of this feed and still have their values.
pub async fn filled_after(
    store: &Store,
    rule: &str,
    feed: &str,
    id: &str,
    limit: usize,
) -> sqlx::Result<Vec<ResultRecord>> {
    let sql = "SELECT * FROM results
               WHERE rule_name = $1 AND id > $2 AND filled_at IS NOT NULL AND REPLACE(feeds, $3, '') <> feeds
               ORDER BY id LIMIT $4";
    let query = sqlx::query(sql).bind(rule).bind(id).bind(json::to_text(&feed)?).bind(limit as i64);
    query.try_map(record).fetch_all(store.pool()).await
}

pub async fn add(connection: &mut AnyConnection, new: &NewResult<'_>) -> sqlx::Result<()> {
    let sql = "INSERT INTO results (id, rule_name, alert, time, place, data, evidence, feeds, filled_at,
                                    confirmation, rule_version, unconfirmed_until, subject, is_corrected)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
    let result = new.result;
    sqlx::query(sql)
        .bind(storable(&result.id))
        .bind(&new.version.name)
        .bind(new.alert)
        .bind(result.time)
        .bind(nullable_text(result.place.as_ref())?)
        .bind(result.data.text())
        .bind(json::to_text(&result.evidence)?)
        .bind(json::to_text(&new.version.feeds)?)
        .bind(new.now)
        .bind(result.unconfirmed_until.map(|_| "unconfirmed"))
        .bind(result.rule.to_string())
        .bind(result.unconfirmed_until)
        .bind(new.subject)
        .bind(i64::from(new.is_corrected))
        .execute(connection)
        .await
        .map(drop)
}

/// It holds, as a result of this version.
pub async fn confirm(
    connection: &mut AnyConnection,
    stored: &ResultRecord,
    rule: &RuleVersion,
    is_corrected: bool,
) -> sqlx::Result<()> {
    let sql = "UPDATE results SET unconfirmed_until = NULL, rule_version = $2, is_corrected = $3, confirmation = $4
               WHERE id = $1";
    let update = sqlx::query(sql).bind(&stored.id).bind(rule.to_string()).bind(i64::from(is_corrected));
    update.bind(stored.confirmation.map(|_| "confirmed")).execute(connection).await.map(drop)
}

pub async fn withdraw(connection: &mut AnyConnection, id: &str, is_corrected: bool) -> sqlx::Result<()> {
    let sql =
        "UPDATE results SET confirmation = 'withdrawn', unconfirmed_until = NULL, is_corrected = $2 WHERE id = $1";
    sqlx::query(sql).bind(id).bind(i64::from(is_corrected)).execute(connection).await.map(drop)
}

/// The stored result keeps its id.
pub async fn replace_values(
    connection: &mut AnyConnection,
    id: &str,
    result: &RuleResult,
    subject: Option<&str>,
) -> sqlx::Result<()> {
    let sql = "UPDATE results SET time = $2, place = $3, data = $4, evidence = $5, subject = $6 WHERE id = $1";
    let update = sqlx::query(sql).bind(id).bind(result.time).bind(nullable_text(result.place.as_ref())?);
    let update = update.bind(result.data.text()).bind(json::to_text(&result.evidence)?).bind(subject);
    update.execute(&mut *connection).await?;
    if storable(&result.id) != id {
        // After a crash its host gives it again, under the id of these values.
        let alias = sqlx::query("INSERT INTO result_aliases (id, result) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        alias.bind(storable(&result.id)).bind(id).execute(connection).await?;
    }
    Ok(())
}

/// Gives its alert's id.
pub async fn empty(connection: &mut AnyConnection, id: &str, keeps_subject: bool) -> sqlx::Result<Option<String>> {
    let sql = "UPDATE results SET data = $2, evidence = '[]', place = NULL, filled_at = NULL,
                   subject = CASE WHEN $3 = 1 THEN subject END WHERE id = $1 RETURNING alert";
    sqlx::query_scalar(sql).bind(id).bind(EMPTY).bind(i64::from(keeps_subject)).fetch_optional(connection).await
}
