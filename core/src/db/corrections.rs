//! `gaps`, which wait for their rows to be stored, and `corrections`, which holds the spans that are then made of them.

use std::collections::HashMap;

use citypro_crypto::random::random_hex;
use citypro_model::result::{Gap, RuleVersion};
use citypro_model::time;
use citypro_store::{bulk, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::Columns;
use super::span::CorrectionSpan;
use super::topics::Positions;

pub struct NotedGaps {
    pub id: String,
    pub rule: RuleVersion,
    pub gaps: Vec<Gap>,
    /// How far the rule had read.
    pub positions: Positions,
}

/// A version that has spans.
pub struct PendingVersion {
    pub rule: RuleVersion,
    pub feeds: Vec<String>,
    /// One has yet to be taken up.
    pub has_news: bool,
}

fn new_id() -> sqlx::Result<String> {
    random_hex(12).map_err(sqlx::Error::Io)
}

/// The rules had read as far as `positions`.
pub async fn note_gaps(
    connection: &mut AnyConnection,
    rules: &[RuleVersion],
    gaps: &[Gap],
    positions: &Positions,
) -> sqlx::Result<()> {
    if gaps.is_empty() {
        return Ok(());
    }
    let (id, gaps, positions) = (new_id()?, json::to_text(&gaps)?, json::to_text(positions)?);
    let sql = "INSERT INTO gaps (id, rule, version, gaps, positions) VALUES {rows} ON CONFLICT DO NOTHING";
    bulk::execute(connection, sql, 5, rules, |row, rule| {
        row.bind(format!("{id} {rule}")).bind(&rule.id).bind(i64::from(rule.version)).bind(&gaps).bind(&positions)
    })
    .await
}

pub async fn noted_gaps(connection: &mut AnyConnection) -> sqlx::Result<Vec<NotedGaps>> {
    let noted = |row: AnyRow| {
        Ok(NotedGaps {
            id: row.try_get("id")?,
            rule: row.rule_version()?,
            gaps: row.json("gaps")?,
            positions: row.json("positions")?,
        })
    };
    sqlx::query("SELECT * FROM gaps").try_map(noted).fetch_all(connection).await
}

pub async fn forget_gaps(connection: &mut AnyConnection, ids: &[String]) -> sqlx::Result<()> {
    bulk::execute(connection, "DELETE FROM gaps WHERE id IN (VALUES {rows})", 1, ids, |row, id| row.bind(id)).await
}

/// For rows that are stored already.
pub async fn ask(connection: &mut AnyConnection, rule: &RuleVersion, span: &CorrectionSpan) -> sqlx::Result<()> {
    insert(connection, rule, span, Some(time::now())).await
}

async fn insert(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
    span: &CorrectionSpan,
    asked_at: Option<i64>,
) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO corrections (id, rule, version, span, asked_at) VALUES ($1, $2, $3, $4, $5)");
    let insert = insert.bind(new_id()?).bind(&rule.id).bind(i64::from(rule.version));
    insert.bind(json::to_text(span)?).bind(asked_at).execute(connection).await.map(drop)
}

/// An earlier version of a rule comes first, since its successor raises nothing for which it has a valid result.
pub async fn pending(connection: &mut AnyConnection) -> sqlx::Result<Vec<PendingVersion>> {
    let sql = "SELECT c.rule, c.version, v.feeds, COUNT(c.asked_at) AS asked FROM corrections c
               JOIN rule_versions v ON v.rule = c.rule AND v.version = c.version
               GROUP BY c.rule, c.version, v.feeds ORDER BY c.rule, c.version";
    let pending = |row: AnyRow| {
        Ok(PendingVersion { rule: row.rule_version()?, feeds: row.json("feeds")?, has_news: row.flag("asked")? })
    };
    sqlx::query(sql).try_map(pending).fetch_all(connection).await
}

/// With their ids.
pub async fn spans(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
) -> sqlx::Result<(Vec<String>, Vec<CorrectionSpan>)> {
    let query =
        sqlx::query_as::<_, (String, String)>("SELECT id, span FROM corrections WHERE rule = $1 AND version = $2");
    let rows = query.bind(&rule.id).bind(i64::from(rule.version)).fetch_all(connection).await?;
    rows.into_iter().map(|(id, span)| Ok((id, json::from_text::<CorrectionSpan>(&span)?))).collect()
}

/// Puts what is left of some spans in their place.
pub async fn replace(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
    ids: &[String],
    left: &[CorrectionSpan],
) -> sqlx::Result<()> {
    bulk::execute(connection, "DELETE FROM corrections WHERE id IN (VALUES {rows})", 1, ids, |row, id| row.bind(id))
        .await?;
    for span in left {
        insert(connection, rule, span, None).await?;
    }
    Ok(())
}

/// By rule's id, when the earliest of its spans that have yet to be taken up was asked for.
pub async fn waiting_since(connection: &mut AnyConnection) -> sqlx::Result<HashMap<String, i64>> {
    let sql = "SELECT rule, MIN(asked_at) FROM corrections WHERE asked_at IS NOT NULL GROUP BY rule";
    Ok(sqlx::query_as(sql).fetch_all(connection).await?.into_iter().collect())
}
