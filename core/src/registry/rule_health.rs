//! How each rule is doing: what its host says, and what only the core can see.

use citypro_model::link::{Awaited, RuleHealth, Waiting};
use citypro_model::ranges;
use citypro_model::result::RuleVersion;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::clock;
use sqlx::AnyConnection;

use crate::db::rules::RuleStatus;
use crate::{db, faults};

/// A new rule's placing, or a round of corrections, takes less than this without anything being amiss.
const SHORTEST_WAIT: i64 = 10 * MICROS_PER_SECOND;

pub struct RuleCondition {
    pub id: String,
    pub name: String,
    pub version: u32,
    pub feeds: Vec<String>,
    /// Absent while there is nothing to say.
    pub health: Option<RuleHealth>,
}

/// Of the rule of this name, or of every rule, in order of name.
pub async fn conditions(connection: &mut AnyConnection, name: Option<&str>) -> sqlx::Result<Vec<RuleCondition>> {
    let correcting = db::corrections::waiting_since(connection).await?;
    let losses = faults::result_losses(connection).await?;
    let (now, database_now) = (time::now(), clock::now(connection).await?);
    let mut conditions = Vec::new();
    for status in db::rules::statuses(connection, name).await? {
        let RuleStatus { rule: RuleVersion { id, version }, name, feeds, created_at, mut health, .. } = status;
        let unplaced_since = match (status.runs_on_an_edge, status.worker_expires_at) {
            (true, _) => None,
            (false, None) => Some(created_at),
            (false, Some(expires_at)) => Some(expires_at.saturating_add(now - database_now).max(created_at)),
        };
        let waits = [
            status.is_filling.then_some((Awaited::StoredRows, created_at)),
            unplaced_since.map(|since| (Awaited::Worker, since)),
            correcting.get(&id).map(|since| (Awaited::Corrections, *since)),
        ];
        let wait = waits.into_iter().flatten().find(|(_, since)| now.saturating_sub(*since) >= SHORTEST_WAIT);

        if let Some((awaited, since)) = wait {
            health.get_or_insert_default().waiting = Some(Waiting { awaited, since: instant(since) });
        }
        if let Some(incomplete) = status.incomplete {
            health.get_or_insert_default().incomplete = Some(incomplete);
        }

        for loss in losses.iter().filter(|loss| loss.rule == name) {
            health.get_or_insert_default().lost_results += ranges::length(&loss.numbers);
        }

        conditions.push(RuleCondition { id, name, version, feeds, health });
    }
    Ok(conditions)
}
