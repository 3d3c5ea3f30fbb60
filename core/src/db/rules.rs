//! `rules` and `rule_revisions`. A deleted rule keeps its row, for the sake of its alerts, and gives up `live_name`.

use citypro_model::api::{Rule, RuleRevision, RuleSettings};
use citypro_model::link::{Fill, Incomplete, RuleHealth};
use citypro_model::result::RuleVersion;
use citypro_model::time::{self, instant};
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::columns::{Columns, has_changed, storable};

/// A live rule, with what planning needs of its present version.
pub struct RuleToPlan {
    /// Its version is 0 until it has been planned, and it then has none of the rest but its settings.
    pub rule: RuleVersion,
    pub settings: RuleSettings,
    pub fingerprint: Option<String>,
    pub edge: Option<String>,
    /// What it remembers, in words.
    pub keeps: Option<String>,
}

/// What is stored of how a live rule is doing.
pub struct RuleStatus {
    pub rule: RuleVersion,
    pub name: String,
    pub feeds: Vec<String>,
    pub runs_on_an_edge: bool,
    pub created_at: i64,
    pub is_filling: bool,
    /// When the lease of its worker ends, by the database's clock.
    pub worker_expires_at: Option<i64>,
    pub health: Option<RuleHealth>,
    pub incomplete: Option<Incomplete>,
}

/// `new_id` is used only if there is no live rule of that name.
pub async fn put(
    connection: &mut AnyConnection,
    new_id: &str,
    name: &str,
    settings: &RuleSettings,
    is_from_file: bool,
) -> sqlx::Result<bool> {
    let sql = "INSERT INTO rules (id, name, live_name, version, settings, is_from_file, engine)
               VALUES ($1, $2, $2, 0, $3, $4, $5)
               ON CONFLICT (live_name) DO UPDATE SET settings = $3, is_from_file = $4, engine = $5
               WHERE rules.settings <> $3 OR rules.is_from_file <> $4";
    let upsert = sqlx::query(sql).bind(new_id).bind(name).bind(json::to_text(settings)?).bind(i64::from(is_from_file));
    upsert.bind(settings.engine.as_deref().map(storable)).execute(connection).await.map(has_changed)
}

/// The state that its versions were filled with goes too.
pub async fn delete(connection: &mut AnyConnection, name: &str) -> sqlx::Result<bool> {
    let sql = "UPDATE rule_versions SET fill = NULL WHERE rule IN (SELECT id FROM rules WHERE live_name = $1)";
    sqlx::query(sql).bind(storable(name)).execute(&mut *connection).await?;
    let update = sqlx::query("UPDATE rules SET live_name = NULL WHERE live_name = $1");
    update.bind(storable(name)).execute(connection).await.map(has_changed)
}

pub async fn settings(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<RuleSettings>> {
    let query = sqlx::query_scalar("SELECT settings FROM rules WHERE live_name = $1").bind(storable(name));
    json::from_nullable(query.fetch_optional(connection).await?)
}

pub async fn names_from_file(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT name FROM rules WHERE live_name IS NOT NULL AND is_from_file = 1";
    sqlx::query_scalar(sql).fetch_all(connection).await
}

/// Of every rule, live or not.
pub async fn present_versions(connection: &mut AnyConnection) -> sqlx::Result<Vec<RuleVersion>> {
    sqlx::query("SELECT id AS rule, version FROM rules")
        .try_map(|row: AnyRow| row.rule_version())
        .fetch_all(connection)
        .await
}

pub async fn to_plan(connection: &mut AnyConnection, name: &str) -> sqlx::Result<RuleToPlan> {
    let sql = "SELECT r.id AS rule, r.version, r.settings, v.fingerprint, v.edge, v.keeps FROM rules r
               LEFT JOIN rule_versions v ON v.rule = r.id AND v.version = r.version WHERE r.live_name = $1";
    let row = sqlx::query(sql).bind(name).fetch_one(connection).await?;
    Ok(RuleToPlan {
        rule: row.rule_version()?,
        settings: row.json("settings")?,
        fingerprint: row.try_get("fingerprint")?,
        edge: row.try_get("edge")?,
        keeps: row.try_get("keeps")?,
    })
}

/// The rule of this name, or every rule in order of name, without its health.
pub async fn live(connection: &mut AnyConnection, name: Option<&str>) -> sqlx::Result<Vec<Rule>> {
    let condition = if name.is_some() { "r.live_name = $1" } else { "r.live_name <> $1" };
    let sql = format!(
        "SELECT r.name, r.version, r.settings, v.feeds, v.edge FROM rules r
         JOIN rule_versions v ON v.rule = r.id AND v.version = r.version WHERE {condition} ORDER BY r.name"
    );
    let rule = |row: AnyRow| {
        Ok(Rule {
            name: row.try_get("name")?,
            version: row.unsigned("version")? as u32,
            settings: row.json("settings")?,
            feeds: row.json("feeds")?,
            edge: row.try_get("edge")?,
            health: None,
        })
    };
    sqlx::query(AssertSqlSafe(sql)).bind(storable(name.unwrap_or_default())).try_map(rule).fetch_all(connection).await
}

/// Of the rule of this name, or of every rule in order of name.
pub async fn statuses(connection: &mut AnyConnection, name: Option<&str>) -> sqlx::Result<Vec<RuleStatus>> {
    let sql = "SELECT v.rule, r.name, r.version, v.feeds, v.edge, v.health, v.incomplete, v.created_at, w.expires_at,
                      CAST(CASE WHEN v.fill = $2 THEN 1 ELSE 0 END AS BIGINT) AS is_filling
               FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               LEFT JOIN placements p ON p.rule = r.id AND p.version = r.version LEFT JOIN workers w ON w.name = p.worker
               WHERE r.live_name = $1 OR ($1 = '' AND r.live_name IS NOT NULL) ORDER BY r.name";
    let status = |row: AnyRow| {
        Ok(RuleStatus {
            rule: row.rule_version()?,
            name: row.try_get("name")?,
            feeds: row.json("feeds")?,
            runs_on_an_edge: row.try_get::<Option<String>, _>("edge")?.is_some(),
            created_at: row.try_get("created_at")?,
            is_filling: row.flag("is_filling")?,
            worker_expires_at: row.try_get("expires_at")?,
            health: row.nullable_json("health")?,
            incomplete: row.nullable_json("incomplete")?,
        })
    };
    let query = sqlx::query(sql).bind(storable(name.unwrap_or_default())).bind(json::to_text(&Fill::Pending)?);
    query.try_map(status).fetch_all(connection).await
}

/// Of the settings that the rule has now.
pub async fn add_revision(
    connection: &mut AnyConnection,
    name: &str,
    actor: &str,
    approved_by: &[String],
) -> sqlx::Result<()> {
    let sql = "INSERT INTO rule_revisions (rule, number, actor, at, approved_by, settings)
               SELECT id, (SELECT COUNT(*) + 1 FROM rule_revisions WHERE rule = rules.id), $2, $3, $4, settings
               FROM rules WHERE live_name = $1";
    let insert = sqlx::query(sql).bind(name).bind(actor).bind(time::now()).bind(json::to_text(&approved_by)?);
    insert.execute(connection).await.map(drop)
}

/// The last 100, latest first.
pub async fn revisions(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Vec<RuleRevision>> {
    let sql = "SELECT v.* FROM rule_revisions v JOIN rules r ON r.id = v.rule WHERE live_name = $1
               ORDER BY number DESC LIMIT 100";
    let revision = |row: AnyRow| {
        Ok(RuleRevision {
            number: row.unsigned("number")? as u32,
            by: row.try_get("actor")?,
            approved_by: row.json("approved_by")?,
            at: instant(row.try_get("at")?),
            settings: row.json("settings")?,
        })
    };
    sqlx::query(sql).bind(name).try_map(revision).fetch_all(connection).await
}

pub async fn authors(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT actor FROM rule_revisions v JOIN rules r ON r.id = v.rule WHERE r.live_name = $1";
    sqlx::query_scalar(sql).bind(name).fetch_all(connection).await
}

pub async fn last_settings_by(
    connection: &mut AnyConnection,
    name: &str,
    actor: &str,
) -> sqlx::Result<Option<RuleSettings>> {
    let sql = "SELECT v.settings FROM rule_revisions v JOIN rules r ON r.id = v.rule
               WHERE r.live_name = $1 AND v.actor = $2 ORDER BY v.number DESC LIMIT 1";
    json::from_nullable(sqlx::query_scalar(sql).bind(storable(name)).bind(actor).fetch_optional(connection).await?)
}
