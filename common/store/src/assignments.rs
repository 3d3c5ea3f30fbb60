//! What edges and workers are to run. The core writes it; the core and the cluster read it.

use citypro_model::api::RuleSettings;
use citypro_model::link::{AssignedRule, Assignment, RuleReport};
use citypro_model::result::RuleVersion;
use sqlx::AnyConnection;

use crate::{Counter, Store, bulk, definitions, json};

/// A rule's name, id, version, start, settings and fill.
pub(crate) type AssignedRow = (String, String, i64, String, String, Option<String>);

/// The rules of one edge, or with `None` those of the cluster. Nothing if `known_revision` is still current.
pub async fn changed_since(
    store: &Store,
    edge: Option<&str>,
    known_revision: Option<i64>,
) -> sqlx::Result<Option<Assignment>> {
    let mut snapshot = store.snapshot().await?;
    let revision = Counter::Registry.current(&mut snapshot).await?;
    if Some(revision) == known_revision {
        return Ok(None);
    }
    let sql = "SELECT r.name, r.id, r.version, v.start, r.settings, v.fill FROM rules r
               JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name IS NOT NULL AND COALESCE(v.edge, '') = $1 ORDER BY r.name";
    let rows = sqlx::query_as(sql).bind(edge.unwrap_or_default()).fetch_all(&mut *snapshot).await?;
    assemble(&mut snapshot, revision, rows).await.map(Some)
}

pub(crate) async fn assemble(
    connection: &mut AnyConnection,
    revision: i64,
    rows: Vec<AssignedRow>,
) -> sqlx::Result<Assignment> {
    let names = Vec::from_iter(rows.iter().map(|(name, ..)| name.clone()));
    let rules = rows.into_iter().map(|(name, id, version, start, settings, fill)| {
        let settings: RuleSettings = json::from_text(&settings)?;
        Ok(AssignedRule {
            name,
            rule: rule_version(id, version),
            start: json::from_text(&start)?,
            go_on_after: settings.go_on_after,
            state_budget: settings.state_budget(),
            fill: json::from_nullable(fill)?,
        })
    });
    let rules = rules.collect::<sqlx::Result<_>>()?;
    Ok(Assignment { revision, rules, definitions: definitions::for_running(connection, &names).await? })
}

pub fn rule_version(id: String, version: i64) -> RuleVersion {
    RuleVersion { id, version: version as u32 }
}

/// Records how rules are faring. An edge can speak only for the rules that are placed on it.
pub async fn record_health(
    connection: &mut AnyConnection,
    edge: Option<&str>,
    reports: &[RuleReport],
) -> sqlx::Result<()> {
    let rows = reports.iter().map(|report| Ok((&report.rule, json::to_text(&report.health)?)));
    let rows = rows.collect::<sqlx::Result<Vec<_>>>()?;
    let sql = "WITH told (rule, version, edge, health) AS (VALUES {rows})
               UPDATE rule_versions AS v SET health = told.health FROM told
               WHERE v.rule = told.rule AND v.version = told.version AND COALESCE(v.edge, '') = told.edge";
    bulk::execute(connection, sql, 4, &rows, |row, (rule, health)| {
        row.bind(&rule.id).bind(i64::from(rule.version)).bind(edge.unwrap_or_default()).bind(health)
    })
    .await
}
