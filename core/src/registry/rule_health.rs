//! How each rule is doing: what its host says, and what only the core can see.

use citypro_model::link::{Awaited, Fill, RuleHealth, Waiting};
use citypro_model::ranges;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::{clock, json};
use sqlx::{AnyConnection, Row};

use crate::{corrections, faults};

/// A new rule's placing, or a round of corrections, takes less than this without anything being amiss.
const SHORTEST_WAIT: i64 = 10 * MICROS_PER_SECOND;

pub struct RuleCondition {
    pub id: String,
    pub name: String,
    pub version: i64,
    pub feeds: Vec<String>,
    /// Absent while there is nothing to say.
    pub health: Option<RuleHealth>,
}

/// Of the rule of this name, or of every rule, in order of name.
pub async fn conditions(connection: &mut AnyConnection, name: Option<&str>) -> sqlx::Result<Vec<RuleCondition>> {
    let correcting = corrections::waiting_since(connection).await?;
    let losses = faults::result_losses(connection).await?;
    let (now, database_now) = (time::now(), clock::now(connection).await?);
    let sql = "SELECT r.id, r.name, r.version, v.feeds, v.edge, v.health, v.incomplete, v.created_at, w.expires_at,
                      CAST(CASE WHEN v.fill = $2 THEN 1 ELSE 0 END AS BIGINT) AS is_filling
               FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               LEFT JOIN placements p ON p.rule = r.id AND p.version = r.version LEFT JOIN workers w ON w.name = p.worker
               WHERE r.live_name = $1 OR ($1 = '' AND r.live_name IS NOT NULL) ORDER BY r.name";
    let query = sqlx::query(sql).bind(name.unwrap_or_default()).bind(json::to_text(&Fill::Pending)?);
    let mut conditions = Vec::new();
    for row in query.fetch_all(connection).await? {
        let (id, created_at): (String, i64) = (row.try_get("id")?, row.try_get("created_at")?);
        let unplaced_since =
            match (row.try_get::<Option<String>, _>("edge")?, row.try_get::<Option<i64>, _>("expires_at")?) {
                (Some(_), _) => None,
                (None, None) => Some(created_at),
                (None, Some(expires_at)) => Some(expires_at.saturating_add(now - database_now).max(created_at)),
            };
        let waits = [
            (row.try_get::<i64, _>("is_filling")? != 0).then_some((Awaited::StoredRows, created_at)),
            unplaced_since.map(|since| (Awaited::Worker, since)),
            correcting.get(&id).map(|since| (Awaited::Corrections, *since)),
        ];
        let wait = waits.into_iter().flatten().find(|(_, since)| now.saturating_sub(*since) >= SHORTEST_WAIT);

        let mut health: Option<RuleHealth> = json::from_nullable(row.try_get("health")?)?;
        if let Some((awaited, since)) = wait {
            health.get_or_insert_default().waiting = Some(Waiting { awaited, since: instant(since) });
        }
        if let Some(incomplete) = json::from_nullable(row.try_get("incomplete")?)? {
            health.get_or_insert_default().incomplete = Some(incomplete);
        }
        let name: String = row.try_get("name")?;
        for loss in losses.iter().filter(|loss| loss.rule == name) {
            health.get_or_insert_default().lost_results += ranges::length(&loss.numbers);
        }
        let feeds = json::from_text(&row.try_get::<String, _>("feeds")?)?;
        conditions.push(RuleCondition { id, name, version: row.try_get("version")?, feeds, health });
    }
    Ok(conditions)
}
