//! `rule_versions`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeInclusive;

use anyhow::Context;
use citypro_engine::Plan;
use citypro_model::api::RuleSettings;
use citypro_model::link::{Definitions, Fill, Incomplete, RuleHealth};
use citypro_model::result::{RuleProgress, RuleVersion};
use citypro_model::time::{self, MICROS_PER_SECOND, Watermark};
use citypro_runner::catalog;
use citypro_store::{assignments, bulk, definitions, json};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::columns::{Columns, nullable_text, storable};
use super::outline::Outline;
use super::topics::Positions;

/// A host that is still reporting this long after a version was made has checkpoints of its own.
const FILL_KEPT: i64 = 60 * MICROS_PER_SECOND;

/// Where the next version took over.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The results from this event time on are not this version's.
    Time(i64),
    /// Nor are those of the rows from these on. A rule with no state ends so.
    Rows(Positions),
}

#[derive(Debug, Clone)]
pub struct Version {
    pub rule: RuleVersion,
    pub name: String,
    /// The rule's present ones.
    pub settings: RuleSettings,
    /// When the rule's first version was made.
    pub created_at: i64,
    pub feeds: Vec<String>,
    pub start: Positions,
    /// Absent for a version that had ended before the core kept these.
    pub outline: Option<Outline>,
    pub gathers_as: RuleVersion,
    pub takes_over_at: Option<i64>,
    pub ending: Option<Ending>,
    /// Its rule has not been deleted.
    pub is_live: bool,
    /// The furthest that any host has come.
    pub watermark: Option<Watermark>,
    /// These two are as of its last progress.
    pub newest: Option<i64>,
    pub positions: Option<Positions>,
}

const SELECT: &str =
    "SELECT v.rule, r.name, r.live_name, r.settings, v.version, v.feeds, v.start, v.outline, v.gathers_as,
        v.takes_over_at, v.ending, v.watermark, v.newest, v.positions,
        (SELECT MIN(created_at) FROM rule_versions WHERE rule = r.id) AS created_at
    FROM rules r JOIN rule_versions v ON v.rule = r.id";

pub struct NewVersion<'a> {
    pub rule: RuleVersion,
    pub fingerprint: &'a str,
    pub feeds: &'a [String],
    /// Absent if it runs in the cluster.
    pub edge: Option<&'a str>,
    pub start: &'a Positions,
    pub keeps: Option<&'a str>,
    pub weight: u32,
    pub replay_span: Option<i64>,
    /// The SQL of the rule and of those that it reads, by name.
    pub definition: BTreeMap<&'a String, &'a String>,
    pub outline: &'a Outline,
    pub gathers_as: u32,
    pub takes_over_at: Option<i64>,
    pub fill: Option<Fill>,
}

impl Version {
    /// It has given every result from before this, as far as the core has heard.
    pub fn given_before(&self, outline: &Outline) -> Watermark {
        outline.dependence.given_before(self.watermark.unwrap_or(Watermark::NONE))
    }

    /// The event times of the results that are its to give.
    pub fn own_times(&self) -> RangeInclusive<i64> {
        let last = match self.ending {
            Some(Ending::Time(end)) if end != i64::MAX => end.saturating_sub(1),
            _ => i64::MAX,
        };
        self.takes_over_at.unwrap_or(i64::MIN)..=last
    }

    /// Compiling must be done away from the server's threads.
    pub fn compile(&self, definitions: &Definitions) -> anyhow::Result<Plan> {
        let sql = definitions.rules.get(&self.name).context("its SQL was not kept")?;
        Ok(citypro_engine::compile(sql, &catalog::build(definitions)?)?)
    }
}

fn version(row: AnyRow) -> sqlx::Result<Version> {
    Ok(Version {
        rule: row.rule_version()?,
        name: row.try_get("name")?,
        settings: row.json("settings")?,
        created_at: row.try_get("created_at")?,
        feeds: row.json("feeds")?,
        start: row.json("start")?,
        outline: row.nullable_json("outline")?,
        gathers_as: assignments::rule_version(row.try_get("rule")?, row.try_get("gathers_as")?),
        takes_over_at: row.try_get("takes_over_at")?,
        ending: row.nullable_json("ending")?,
        is_live: row.try_get::<Option<String>, _>("live_name")?.is_some(),
        watermark: row.try_get::<Option<i64>, _>("watermark")?.map(Watermark::at),
        newest: row.try_get("newest")?,
        positions: row.nullable_json("positions")?,
    })
}

pub async fn load(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<Version> {
    let query = sqlx::query(AssertSqlSafe(format!("{SELECT} WHERE r.id = $1 AND v.version = $2")));
    query.bind(storable(&rule.id)).bind(i64::from(rule.version)).try_map(version).fetch_one(connection).await
}

/// It, and the versions of its rule before it.
pub async fn up_to(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<Vec<Version>> {
    let query = sqlx::query(AssertSqlSafe(format!("{SELECT} WHERE r.id = $1 AND v.version <= $2")));
    query.bind(&rule.id).bind(i64::from(rule.version)).try_map(version).fetch_all(connection).await
}

/// Every version that has read the feed, of deleted rules too, earliest first.
pub async fn reading(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<Version>> {
    let sql = format!("{SELECT} WHERE REPLACE(v.feeds, $1, '') <> v.feeds ORDER BY v.version");
    sqlx::query(AssertSqlSafe(sql)).bind(json::to_text(&feed)?).try_map(version).fetch_all(connection).await
}

/// Of the live rules that read the feed: the present version, and each that has a stored ending.
pub async fn present_or_ended(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<Version>> {
    let sql = format!(
        "{SELECT} WHERE REPLACE(v.feeds, $1, '') <> v.feeds AND r.live_name IS NOT NULL
         AND (v.version = r.version OR v.ending IS NOT NULL)"
    );
    sqlx::query(AssertSqlSafe(sql)).bind(json::to_text(&feed)?).try_map(version).fetch_all(connection).await
}

/// Its own SQL, with the present contracts and tables.
pub async fn definitions(connection: &mut AnyConnection, rule: &RuleVersion) -> anyhow::Result<Definitions> {
    let query = sqlx::query_scalar("SELECT definition FROM rule_versions WHERE rule = $1 AND version = $2");
    let text = query.bind(&rule.id).bind(i64::from(rule.version)).fetch_one(&mut *connection).await?;
    let rules: BTreeMap<String, String> = json::from_nullable(text)?.context("its SQL was not kept")?;
    Ok(definitions::around(connection, rules).await?)
}

pub async fn health(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<Option<RuleHealth>> {
    let query = sqlx::query_scalar("SELECT health FROM rule_versions WHERE rule = $1 AND version = $2");
    json::from_nullable(query.bind(&rule.id).bind(i64::from(rule.version)).fetch_one(connection).await?)
}

/// Each set of feeds that any version has read.
pub async fn feed_lists(connection: &mut AnyConnection) -> sqlx::Result<Vec<Vec<String>>> {
    sqlx::query("SELECT DISTINCT feeds FROM rule_versions")
        .try_map(|row: AnyRow| row.json("feeds"))
        .fetch_all(connection)
        .await
}

/// As [`feed_lists`], of the rules that have or have had this name.
pub async fn feed_lists_of(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Vec<Vec<String>>> {
    let sql = "SELECT DISTINCT v.feeds FROM rules r JOIN rule_versions v ON v.rule = r.id WHERE r.name = $1";
    sqlx::query(sql).bind(storable(name)).try_map(|row: AnyRow| row.json("feeds")).fetch_all(connection).await
}

/// The names of the rules that read the feed, or once did.
pub async fn rules_reading(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT DISTINCT r.name FROM rules r JOIN rule_versions v ON v.rule = r.id
               WHERE REPLACE(v.feeds, $1, '') <> v.feeds";
    sqlx::query_scalar(sql).bind(json::to_text(&feed)?).fetch_all(connection).await
}

/// The feeds and the outline of each live rule that keeps state.
pub async fn stateful(connection: &mut AnyConnection) -> sqlx::Result<Vec<(Vec<String>, Outline)>> {
    let sql = "SELECT DISTINCT v.feeds, v.outline FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name IS NOT NULL AND v.keeps IS NOT NULL AND v.outline IS NOT NULL";
    sqlx::query(sql).try_map(|row: AnyRow| Ok((row.json("feeds")?, row.json("outline")?))).fetch_all(connection).await
}

/// It becomes its rule's present version.
pub async fn add(connection: &mut AnyConnection, new: &NewVersion<'_>) -> sqlx::Result<()> {
    let sql = "INSERT INTO rule_versions (rule, version, fingerprint, feeds, edge, start, created_at, keeps, weight,
                   replay_span, definition, outline, gathers_as, takes_over_at, fill)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";
    sqlx::query(sql)
        .bind(&new.rule.id)
        .bind(i64::from(new.rule.version))
        .bind(new.fingerprint)
        .bind(json::to_text(&new.feeds)?)
        .bind(new.edge)
        .bind(json::to_text(new.start)?)
        .bind(time::now())
        .bind(new.keeps)
        .bind(i64::from(new.weight))
        .bind(new.replay_span)
        .bind(json::to_text(&new.definition)?)
        .bind(json::to_text(new.outline)?)
        .bind(i64::from(new.gathers_as))
        .bind(new.takes_over_at)
        .bind(nullable_text(new.fill.as_ref())?)
        .execute(&mut *connection)
        .await?;
    let update = sqlx::query("UPDATE rules SET version = $2 WHERE id = $1");
    update.bind(&new.rule.id).bind(i64::from(new.rule.version)).execute(connection).await.map(drop)
}

/// The state that it was filled with goes.
pub async fn end(connection: &mut AnyConnection, rule: &RuleVersion, ending: &Ending) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE rule_versions SET ending = $3, fill = $4 WHERE rule = $1 AND version = $2");
    let update = update.bind(&rule.id).bind(i64::from(rule.version)).bind(json::to_text(ending)?);
    update.bind(json::to_text(&Fill::Done(None))?).execute(connection).await.map(drop)
}

/// The live rules that another build has planned, or that lack an outline with a lineage.
pub async fn planned_otherwise(connection: &mut AnyConnection, planner: &str) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT r.name FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name IS NOT NULL
                   AND (v.outline IS NULL OR v.outline NOT LIKE '%\"lineage\"%' OR v.fingerprint NOT LIKE $1)";
    sqlx::query_scalar(sql).bind(format!("{planner} %")).fetch_all(connection).await
}

/// For the live rule's present version. One that has no outline is left without, for [`complete_migrated`].
pub async fn set_plan(
    connection: &mut AnyConnection,
    name: &str,
    fingerprint: &str,
    outline: &Outline,
) -> sqlx::Result<()> {
    let sql = "UPDATE rule_versions SET fingerprint = $2, outline = CASE WHEN outline IS NOT NULL THEN $3 END
               WHERE (rule, version) = (SELECT id, version FROM rules WHERE live_name = $1)";
    sqlx::query(sql).bind(name).bind(fingerprint).bind(json::to_text(outline)?).execute(connection).await.map(drop)
}

/// Gives the live rule's present version what tables of version 1 did not keep, if it is from those.
pub async fn complete_migrated(
    connection: &mut AnyConnection,
    name: &str,
    definition: &BTreeMap<&String, &String>,
    outline: &Outline,
    watermark: Watermark,
    positions: &Positions,
) -> sqlx::Result<()> {
    let sql = "UPDATE rule_versions SET definition = $2, outline = $3, watermark = $4, positions = $5
               WHERE outline IS NULL AND (rule, version) = (SELECT id, version FROM rules WHERE live_name = $1)";
    let update = sqlx::query(sql).bind(name).bind(json::to_text(definition)?).bind(json::to_text(outline)?);
    update.bind(watermark.micros()).bind(json::to_text(positions)?).execute(connection).await.map(drop)
}

/// Of this version, and of those of its rule before it.
pub async fn forget_fills(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<()> {
    let update =
        sqlx::query("UPDATE rule_versions SET fill = $3 WHERE rule = $1 AND version <= $2 AND fill IS NOT NULL");
    let update = update.bind(&rule.id).bind(i64::from(rule.version)).bind(json::to_text(&Fill::Done(None))?);
    update.execute(connection).await.map(drop)
}

/// A version that has ended keeps the progress that it had then.
pub async fn record_progress(connection: &mut AnyConnection, progress: &RuleProgress) -> sqlx::Result<()> {
    let positions = json::to_text(&progress.positions)?;
    let (pending, done) = (json::to_text(&Fill::Pending)?, json::to_text(&Fill::Done(None))?);
    let fill_kept_from = time::now().saturating_sub(FILL_KEPT);
    let sql = format!(
        "WITH told (rule, version, watermark, newest, positions) AS (VALUES {{rows}})
         UPDATE rule_versions AS v SET newest = told.newest, positions = told.positions,
             watermark = CASE WHEN v.watermark > told.watermark THEN v.watermark ELSE told.watermark END,
             fill = CASE WHEN v.watermark IS NOT NULL AND v.created_at < {fill_kept_from} AND v.fill <> '{pending}'
                    THEN '{done}' ELSE v.fill END
         FROM told WHERE v.rule = told.rule AND v.version = told.version AND v.ending IS NULL"
    );
    bulk::execute(connection, &sql, 5, &progress.rules, |row, rule| {
        row.bind(storable(&rule.id))
            .bind(i64::from(rule.version))
            .bind(progress.watermark.micros())
            .bind(progress.newest)
            .bind(&positions)
    })
    .await
}

/// The versions that hosts are waiting for.
pub async fn unfilled(connection: &mut AnyConnection) -> sqlx::Result<Vec<RuleVersion>> {
    let sql = "SELECT v.rule, v.version FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name IS NOT NULL AND v.fill = $1";
    let query = sqlx::query(sql).bind(json::to_text(&Fill::Pending)?);
    query.try_map(|row: AnyRow| row.rule_version()).fetch_all(connection).await
}

/// Gives whether it was still waiting for this.
pub async fn set_fill(connection: &mut AnyConnection, rule: &RuleVersion, fill: &Fill) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE rule_versions SET fill = $3 WHERE rule = $1 AND version = $2 AND fill = $4");
    let update = update.bind(&rule.id).bind(i64::from(rule.version));
    let update = update.bind(json::to_text(fill)?).bind(json::to_text(&Fill::Pending)?);
    Ok(update.execute(connection).await?.rows_affected() == 1)
}

/// Notes on the rule's present version that it has missed rows of these times for good.
pub async fn mark_incomplete(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
    times: &RangeInclusive<i64>,
    reason: &str,
) -> sqlx::Result<()> {
    const PRESENT: &str = "rule = $1 AND version = (SELECT version FROM rules WHERE id = $1)";
    let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT incomplete FROM rule_versions WHERE {PRESENT}")));
    let earlier: Option<Incomplete> = json::from_nullable(query.bind(&rule.id).fetch_one(&mut *connection).await?)?;
    let known = |micros: i64| (micros != i64::MIN && micros != i64::MAX).then(|| time::instant(micros));
    let (mut from, mut to) = (known(*times.start()), known(*times.end()));
    if let Some(earlier) = earlier {
        from = from.min(earlier.from);
        to = to.zip(earlier.to).map(|(own, earlier)| own.max(earlier));
    }
    let incomplete = Incomplete { from, to, reason: reason.into(), at: time::instant(time::now()) };
    let update = sqlx::query(AssertSqlSafe(format!("UPDATE rule_versions SET incomplete = $2 WHERE {PRESENT}")));
    update.bind(&rule.id).bind(json::to_text(&incomplete)?).execute(connection).await.map(drop)
}
