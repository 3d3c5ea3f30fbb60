//! Empties results and alerts of their values and comments. That an alert was raised, and what came of it, stays.

use std::collections::HashSet;

use citypro_model::api::Evidence;
use citypro_store::{Counter, json};
use sqlx::AnyConnection;

use super::desk::BATCH;
use crate::Core;
use crate::erasure::Tombstone;

/// The row of a result that has been emptied. The result stays, so that it is still known if it comes again.
pub const EMPTY: &str = "{}";
const PAGE: i64 = BATCH as i64;

/// The names of the rules that read the feed, or once did.
async fn rules_reading(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<HashSet<String>> {
    let sql = "SELECT DISTINCT r.name, v.feeds FROM rules r JOIN rule_versions v ON v.rule = r.id";
    let mut names = HashSet::new();
    for (name, feeds) in sqlx::query_as::<_, (String, String)>(sql).fetch_all(connection).await? {
        names.extend(json::from_text::<Vec<String>>(&feeds)?.iter().any(|read| read == feed).then_some(name));
    }
    Ok(names)
}

pub async fn expire(core: &Core, feed: &str, stored_before: i64) -> sqlx::Result<()> {
    for rule in rules_reading(&mut *core.store.pool().acquire().await?, feed).await? {
        loop {
            let query = sqlx::query_scalar("SELECT id FROM results WHERE rule_name = $1 AND filled_at < $2 LIMIT $3");
            let ids: Vec<String> =
                query.bind(&rule).bind(stored_before).bind(PAGE).fetch_all(core.store.pool()).await?;
            if ids.is_empty() {
                break;
            }
            empty(core, &ids).await?;
        }
    }
    Ok(())
}

/// Empties the results that cite one of `rows`, by origin and sequence, or that show the subject. Gives how many.
pub async fn erase(core: &Core, tombstone: &Tombstone, rows: &HashSet<(String, u64)>) -> sqlx::Result<u64> {
    let is_erased = |cited: Evidence| cited.feed == tombstone.feed && rows.contains(&(cited.origin, cited.sequence));
    let mut count = 0;
    let rules = rules_reading(&mut *core.store.pool().acquire().await?, &tombstone.feed).await?;
    for rule in rules {
        let mut after = String::new();
        loop {
            let sql = "SELECT id, time, data, evidence FROM results WHERE rule_name = $1 AND id > $2 AND filled_at IS NOT NULL ORDER BY id LIMIT $3";
            let page: Vec<(String, i64, String, String)> =
                sqlx::query_as(sql).bind(&rule).bind(&after).bind(PAGE).fetch_all(core.store.pool()).await?;
            let Some((last, ..)) = page.last() else { break };
            after.clone_from(last);
            let mut ids = Vec::new();
            for (id, time, data, evidence) in page {
                let cites_them = json::from_text::<Vec<Evidence>>(&evidence)?.into_iter().any(is_erased);
                ids.extend((cites_them || tombstone.is_shown_by(time, &json::from_text(&data)?)).then_some(id));
            }
            empty(core, &ids).await?;
            count += ids.len() as u64;
        }
    }
    Ok(count)
}

/// An alert loses its values with the result that it shows. Its key and comments go with that one or with its first,
/// whose id it has.
async fn empty(core: &Core, result_ids: &[String]) -> sqlx::Result<()> {
    let mut transaction = core.store.write().await?;
    let last_revision = Counter::Alerts.raise(&mut transaction, result_ids.len() as i64).await?;
    for (id, revision) in result_ids.iter().zip(last_revision + 1 - result_ids.len() as i64..) {
        let result = sqlx::query(
            "UPDATE results SET data = $2, evidence = '[]', place = NULL, subject = NULL, filled_at = NULL WHERE id = $1",
        );
        result.bind(id).bind(EMPTY).execute(&mut *transaction).await?;
        let values = sqlx::query(
            "UPDATE alerts SET data = $2, title = rule_name, place = NULL, x = NULL, y = NULL, zones = '[]'
             WHERE id = (SELECT alert FROM results WHERE id = $1) AND result = $1",
        );
        values.bind(id).bind(EMPTY).execute(&mut *transaction).await?;
        let key = sqlx::query_scalar::<_, String>(
            "UPDATE alerts SET gathering = NULL, key_values = NULL, revision = $2
             WHERE id = (SELECT alert FROM results WHERE id = $1) AND $1 IN (id, result) RETURNING id",
        );
        if let Some(alert) = key.bind(id).bind(revision).fetch_optional(&mut *transaction).await? {
            let comments = sqlx::query("UPDATE alert_history SET comment = NULL WHERE alert = $1");
            comments.bind(alert).execute(&mut *transaction).await?;
        }
    }
    transaction.commit().await?;
    core.alerts_changed.send_replace(());
    Ok(())
}
