//! Stored results, as they are compared with new ones.

use std::ops::RangeInclusive;

use citypro_model::RawJson;
use citypro_model::api::{Confirmation, Evidence, Place};
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{record, scrubbing};
use crate::Core;
use crate::registry::versions::Version;

#[derive(Debug, Clone)]
pub struct StoredOutcome {
    pub id: String,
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

impl StoredOutcome {
    pub(super) fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let data: String = row.try_get("data")?;
        Ok(Self {
            id: row.try_get("id")?,
            alert: row.try_get("alert")?,
            rule_version: row.try_get("rule_version")?,
            feeds: json::from_text(&row.try_get::<String, _>("feeds")?)?,
            time: row.try_get("time")?,
            place: json::from_nullable(row.try_get("place")?)?,
            is_emptied: data == scrubbing::EMPTY,
            subject: row.try_get("subject")?,
            data: json::from_text(&data)?,
            evidence: json::from_text(&row.try_get::<String, _>("evidence")?)?,
            confirmation: record::confirmation(row)?,
            is_corrected: row.try_get::<i64, _>("is_corrected")? != 0,
        })
    }

    pub(super) fn into_result(self, version: &Version) -> RuleResult {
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

pub(super) struct Alike {
    /// It has, or has had, the id.
    pub same: Option<StoredOutcome>,
    /// Those that may speak for it. What the same host gave as sure never does, and may be thousands.
    pub of_subject: Vec<StoredOutcome>,
}

pub(super) async fn with_id_or_subject(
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
        match row.try_get::<i64, _>("is_same")? {
            0 => alike.of_subject.push(StoredOutcome::from_row(&row)?),
            _ => alike.same = Some(StoredOutcome::from_row(&row)?),
        }
    }
    Ok(alike)
}

pub(super) async fn load(connection: &mut AnyConnection, id: &str) -> sqlx::Result<StoredOutcome> {
    StoredOutcome::from_row(&sqlx::query("SELECT * FROM results WHERE id = $1").bind(id).fetch_one(connection).await?)
}

/// The latest of an alert's results that has not been withdrawn.
pub(super) async fn latest_standing(
    connection: &mut AnyConnection,
    alert: &str,
) -> sqlx::Result<Option<StoredOutcome>> {
    let sql = "SELECT * FROM results WHERE alert = $1 AND COALESCE(confirmation, '') <> 'withdrawn'
               ORDER BY time DESC, id DESC LIMIT 1";
    sqlx::query(sql).bind(alert).try_map(|row| StoredOutcome::from_row(&row)).fetch_optional(connection).await
}

/// The latest of those that still have their values.
pub(super) async fn latest_filled(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<Option<StoredOutcome>> {
    let sql = "SELECT * FROM results WHERE alert = $1 AND COALESCE(confirmation, '') <> 'withdrawn' AND data <> $2
               ORDER BY time DESC, id DESC LIMIT 1";
    let query = sqlx::query(sql).bind(alert).bind(scrubbing::EMPTY);
    query.try_map(|row| StoredOutcome::from_row(&row)).fetch_optional(connection).await
}

/// The first thousand.
pub(super) async fn earliest_standing(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<Vec<StoredOutcome>> {
    let sql = "SELECT * FROM results WHERE alert = $1 AND COALESCE(confirmation, '') <> 'withdrawn'
               ORDER BY time, id LIMIT 1000";
    sqlx::query(sql).bind(alert).try_map(|row| StoredOutcome::from_row(&row)).fetch_all(connection).await
}

/// One version's, of these event times.
pub async fn stored_outcomes(
    core: &Core,
    version: &Version,
    times: &RangeInclusive<i64>,
) -> sqlx::Result<Vec<StoredOutcome>> {
    let sql = "SELECT * FROM results WHERE rule_name = $1 AND time >= $2 AND time <= $3 AND rule_version = $4 ORDER BY time, id";
    let query =
        sqlx::query(sql).bind(&version.name).bind(times.start()).bind(times.end()).bind(version.rule.to_string());
    query.try_map(|row| StoredOutcome::from_row(&row)).fetch_all(core.store.pool()).await
}
