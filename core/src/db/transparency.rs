//! The counts in a transparency report, over a period of time.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;

use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::Columns;

#[derive(Debug, Serialize)]
pub struct PurposeCount {
    purpose: String,
    count: i64,
    people: i64,
}

#[derive(Debug, Serialize)]
pub struct FeedLooks {
    feed: String,
    given: i64,
    people: i64,
    refused: i64,
}

#[derive(Debug, Serialize)]
pub struct RuleFigures {
    rule: String,
    raised: i64,
    open: i64,
    acknowledged: i64,
    resolved: i64,
}

pub struct StoredRows {
    pub agency: String,
    pub feed: String,
    pub rows: i64,
}

pub struct Deed {
    pub action: String,
    pub subject: String,
}

pub struct AlertingRule {
    pub name: String,
    pub feeds: Vec<String>,
}

/// Of every feed, by the UTC days of their event times.
pub async fn stored_rows(connection: &mut AnyConnection, days: Range<i64>) -> sqlx::Result<Vec<StoredRows>> {
    let sql = "SELECT agency, name,
                   (SELECT CAST(COALESCE(SUM(row_count), 0) AS BIGINT) FROM event_files
                    WHERE feed = feeds.name AND retired_at IS NULL AND day >= $1 AND day < $2) AS row_total
               FROM feeds ORDER BY agency, name";
    let stored = |row: AnyRow| {
        Ok(StoredRows { agency: row.try_get("agency")?, feed: row.try_get("name")?, rows: row.try_get("row_total")? })
    };
    sqlx::query(sql).bind(days.start).bind(days.end).try_map(stored).fetch_all(connection).await
}

pub async fn grants_and_erasures(connection: &mut AnyConnection, period: &Range<i64>) -> sqlx::Result<Vec<Deed>> {
    let sql = "SELECT action, subject FROM audit
               WHERE action IN ('grant feed', 'revoke feed', 'erase', 'erase on arrival') AND at >= $1 AND at < $2";
    let deed = |row: AnyRow| Ok(Deed { action: row.try_get("action")?, subject: row.try_get("subject")? });
    sqlx::query(sql).bind(period.start).bind(period.end).try_map(deed).fetch_all(connection).await
}

pub async fn alerting_rules(connection: &mut AnyConnection, period: &Range<i64>) -> sqlx::Result<Vec<AlertingRule>> {
    let sql =
        "SELECT DISTINCT rule_name, feeds FROM alerts WHERE raised_at >= $1 AND raised_at < $2 ORDER BY rule_name";
    let rule = |row: AnyRow| Ok(AlertingRule { name: row.try_get("rule_name")?, feeds: row.json("feeds")? });
    sqlx::query(sql).bind(period.start).bind(period.end).try_map(rule).fetch_all(connection).await
}

pub async fn entries_by_action(
    connection: &mut AnyConnection,
    period: &Range<i64>,
) -> sqlx::Result<BTreeMap<String, i64>> {
    let query = sqlx::query_as("SELECT action, COUNT(*) FROM audit WHERE at >= $1 AND at < $2 GROUP BY action");
    query.bind(period.start).bind(period.end).fetch_all(connection).await.map(BTreeMap::from_iter)
}

pub async fn not_given_by_outcome(
    connection: &mut AnyConnection,
    period: &Range<i64>,
) -> sqlx::Result<BTreeMap<String, i64>> {
    let sql = "SELECT outcome, COUNT(*) FROM audit WHERE at >= $1 AND at < $2 AND outcome <> 'given' GROUP BY outcome";
    sqlx::query_as(sql).bind(period.start).bind(period.end).fetch_all(connection).await.map(BTreeMap::from_iter)
}

pub async fn by_purpose(
    connection: &mut AnyConnection,
    period: &Range<i64>,
    action: &str,
) -> sqlx::Result<Vec<PurposeCount>> {
    let sql = "SELECT COALESCE(purpose, '') AS stated, COUNT(*) AS times, COUNT(DISTINCT actor) AS people FROM audit
               WHERE action = $1 AND at >= $2 AND at < $3 AND COALESCE(outcome, 'given') = 'given'
               GROUP BY purpose ORDER BY 2 DESC, 1";
    let count = |row: AnyRow| {
        Ok(PurposeCount {
            purpose: row.try_get("stated")?,
            count: row.try_get("times")?,
            people: row.try_get("people")?,
        })
    };
    sqlx::query(sql).bind(action).bind(period.start).bind(period.end).try_map(count).fetch_all(connection).await
}

pub async fn by_feed(connection: &mut AnyConnection, period: &Range<i64>) -> sqlx::Result<Vec<FeedLooks>> {
    let sql = "SELECT feed, COUNT(*) FILTER (WHERE outcome = 'given') AS given,
                   COUNT(DISTINCT actor) FILTER (WHERE outcome = 'given') AS people,
                   COUNT(*) FILTER (WHERE outcome = 'refused') AS refused
               FROM (SELECT feed, actor, COALESCE(outcome, 'given') AS outcome FROM audit_feeds JOIN audit USING (sequence)
                     WHERE at >= $1 AND at < $2 AND feed NOT LIKE 'public.%') AS looks
               GROUP BY feed ORDER BY feed";
    let looks = |row: AnyRow| {
        Ok(FeedLooks {
            feed: row.try_get("feed")?,
            given: row.try_get("given")?,
            people: row.try_get("people")?,
            refused: row.try_get("refused")?,
        })
    };
    sqlx::query(sql).bind(period.start).bind(period.end).try_map(looks).fetch_all(connection).await
}

pub async fn by_rule(connection: &mut AnyConnection, period: &Range<i64>) -> sqlx::Result<Vec<RuleFigures>> {
    let sql = "SELECT rule_name, COUNT(*) AS raised, COUNT(*) FILTER (WHERE status = 'open') AS open,
                   COUNT(*) FILTER (WHERE status IN ('acknowledged', 'assigned')) AS acknowledged,
                   COUNT(*) FILTER (WHERE status = 'resolved') AS resolved
               FROM alerts WHERE raised_at >= $1 AND raised_at < $2 GROUP BY rule_name ORDER BY rule_name";
    let figures = |row: AnyRow| {
        Ok(RuleFigures {
            rule: row.try_get("rule_name")?,
            raised: row.try_get("raised")?,
            open: row.try_get("open")?,
            acknowledged: row.try_get("acknowledged")?,
            resolved: row.try_get("resolved")?,
        })
    };
    sqlx::query(sql).bind(period.start).bind(period.end).try_map(figures).fetch_all(connection).await
}
