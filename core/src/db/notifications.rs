//! `notification_routes` and `outbox`.

use std::collections::HashMap;

use citypro_model::api::{Alert, CallReason, RouteSettings, UndeliveredMessage};
use citypro_model::time;
use citypro_store::{Store, json};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

pub struct StoredRoute {
    pub name: String,
    pub settings: RouteSettings,
    /// With the core's identity, it gives the webhook's secret.
    pub salt: String,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageState {
    Waiting,
    Delivered,
    Failed,
    Withheld,
}

pub struct ClaimedMessage {
    pub id: String,
    pub alert: String,
    pub rule: String,
    pub reason: CallReason,
    /// Counting this one.
    pub attempts: i64,
    pub created_at: i64,
    pub delivered_to: Vec<String>,
}

fn route(row: AnyRow) -> sqlx::Result<StoredRoute> {
    Ok(StoredRoute {
        name: row.try_get("name")?,
        settings: row.json("settings")?,
        salt: row.try_get("salt")?,
        problem: row.try_get("problem")?,
    })
}

/// In order of name.
pub async fn routes(connection: &mut AnyConnection) -> sqlx::Result<Vec<StoredRoute>> {
    sqlx::query("SELECT * FROM notification_routes ORDER BY name").try_map(route).fetch_all(connection).await
}

pub async fn find_route(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<StoredRoute>> {
    let query = sqlx::query("SELECT * FROM notification_routes WHERE name = $1").bind(storable(name));
    query.try_map(route).fetch_optional(connection).await
}

/// A route that is there keeps its salt.
pub async fn put_route(
    connection: &mut AnyConnection,
    name: &str,
    settings: &RouteSettings,
    salt: &str,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO notification_routes (name, settings, salt) VALUES ($1, $2, $3)
               ON CONFLICT (name) DO UPDATE SET settings = $2, problem = NULL";
    sqlx::query(sql).bind(name).bind(json::to_text(settings)?).bind(salt).execute(connection).await.map(drop)
}

/// Its messages go with it.
pub async fn delete_route(connection: &mut AnyConnection, name: &str) -> sqlx::Result<bool> {
    sqlx::query("DELETE FROM notification_routes WHERE name = $1")
        .bind(storable(name))
        .execute(connection)
        .await
        .map(has_changed)
}

pub async fn set_problem(connection: &mut AnyConnection, route: &str, problem: Option<&str>) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE notification_routes SET problem = $2 WHERE name = $1");
    update.bind(route).bind(problem.map(storable)).execute(connection).await.map(drop)
}

/// Those with a problem, and a message that still waits after so many tries or was given up since then.
pub async fn failing_routes(connection: &mut AnyConnection, tries: i64, since: i64) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT name FROM notification_routes r WHERE problem IS NOT NULL AND EXISTS (
                   SELECT 1 FROM outbox WHERE route = r.name
                   AND ((state = 'waiting' AND attempts >= $1) OR (state = 'failed' AND due_at > $2)))";
    sqlx::query_scalar(sql).bind(tries).bind(since).fetch_all(connection).await
}

pub async fn routes_due(store: &Store) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT DISTINCT route FROM outbox WHERE state = 'waiting' AND due_at <= $1";
    sqlx::query_scalar(sql).bind(time::now()).fetch_all(store.pool()).await
}

pub async fn enqueue(
    connection: &mut AnyConnection,
    route: &str,
    alert: &Alert,
    reason: CallReason,
    now: i64,
) -> sqlx::Result<()> {
    let id = blake3::hash(format!("{route}\n{}\n{}", alert.id, alert.revision).as_bytes()).to_hex();
    let sql = "INSERT INTO outbox (id, route, alert, reason, state, attempts, created_at, due_at, rule_name)
               VALUES ($1, $2, $3, $4, 'waiting', 0, $5, $5, $6)";
    let insert = sqlx::query(sql).bind(&id[..32]).bind(route).bind(&alert.id).bind(json::to_word(&reason)?).bind(now);
    insert.bind(&alert.rule).execute(connection).await.map(drop)
}

pub async fn count_by_state(store: &Store, route: &str) -> sqlx::Result<HashMap<MessageState, u64>> {
    let query = sqlx::query("SELECT state, COUNT(*) AS total FROM outbox WHERE route = $1 GROUP BY state").bind(route);
    let count = |row: AnyRow| Ok((row.word("state")?, row.unsigned("total")?));
    query.try_map(count).fetch_all(store.pool()).await.map(HashMap::from_iter)
}

/// Keeps other cores off a message for `span`. It takes the rules in turn, from the one after `last_rule`. Of two cores
/// that pick one message, the second finds it no longer due, and claims nothing.
pub async fn claim(
    store: &Store,
    route: &str,
    last_rule: Option<&str>,
    span: i64,
) -> sqlx::Result<Option<ClaimedMessage>> {
    let sql = "UPDATE outbox SET attempts = attempts + 1, due_at = $3
               WHERE state = 'waiting' AND due_at <= $2 AND id = COALESCE(
                   (SELECT id FROM outbox WHERE state = 'waiting' AND route = $1 AND due_at <= $2 AND rule_name > $4
                    ORDER BY rule_name, due_at LIMIT 1),
                   (SELECT id FROM outbox WHERE state = 'waiting' AND route = $1 AND due_at <= $2
                    ORDER BY rule_name, due_at LIMIT 1))
               RETURNING id, alert, rule_name, reason, attempts, created_at, delivered_to";
    let message = |row: AnyRow| {
        Ok(ClaimedMessage {
            id: row.try_get("id")?,
            alert: row.try_get("alert")?,
            rule: row.try_get("rule_name")?,
            reason: row.word("reason")?,
            attempts: row.try_get("attempts")?,
            created_at: row.try_get("created_at")?,
            delivered_to: row.json("delivered_to")?,
        })
    };
    let mut transaction = store.write().await?;
    let now = time::now();
    let update = sqlx::query(sql).bind(route).bind(now).bind(now + span).bind(last_rule);
    let claimed = update.fetch_optional(&mut *transaction).await?;
    transaction.commit().await?;
    claimed.map(message).transpose()
}

/// After a try.
pub async fn settle(
    connection: &mut AnyConnection,
    message: &ClaimedMessage,
    state: MessageState,
    due_at: i64,
    problem: Option<&str>,
) -> sqlx::Result<()> {
    let update =
        sqlx::query("UPDATE outbox SET state = $2, due_at = $3, delivered_to = $4, problem = $5 WHERE id = $1");
    let update = update.bind(&message.id).bind(json::to_word(&state)?).bind(due_at);
    update.bind(json::to_text(&message.delivered_to)?).bind(problem.map(storable)).execute(connection).await.map(drop)
}

pub async fn undelivered(store: &Store, route: &str) -> sqlx::Result<Vec<UndeliveredMessage>> {
    let sql = "SELECT * FROM outbox WHERE state IN ('failed', 'withheld') AND route = $1
               ORDER BY created_at DESC, id LIMIT 100";
    let message = |row: AnyRow| {
        Ok(UndeliveredMessage {
            id: row.try_get("id")?,
            alert: row.try_get("alert")?,
            rule: row.try_get("rule_name")?,
            reason: row.word("reason")?,
            queued_at: time::instant(row.try_get("created_at")?),
            problem: row.try_get("problem")?,
        })
    };
    sqlx::query(sql).bind(route).try_map(message).fetch_all(store.pool()).await
}

/// That undelivered message, or all of them. Each is tried for as long as a new one, and audited as one. Gives how many.
pub async fn requeue(connection: &mut AnyConnection, route: &str, id: Option<&str>) -> sqlx::Result<u64> {
    let sql = "UPDATE outbox SET state = 'waiting', attempts = 0, is_audited = 0, created_at = $2, due_at = $2
               WHERE state IN ('failed', 'withheld') AND route = $1 AND id = COALESCE($3, id)";
    let update = sqlx::query(sql).bind(route).bind(time::now()).bind(id.map(storable));
    Ok(update.execute(connection).await?.rows_affected())
}

pub async fn note_audited(connection: &mut AnyConnection, id: &str) -> sqlx::Result<bool> {
    sqlx::query("UPDATE outbox SET is_audited = 1 WHERE id = $1 AND is_audited = 0")
        .bind(id)
        .execute(connection)
        .await
        .map(has_changed)
}

/// Has each message that would wait longer than this be due now.
pub async fn cap_waits(store: &Store, longest: i64) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE outbox SET due_at = $1 WHERE state = 'waiting' AND due_at > $1 + $2");
    update.bind(time::now()).bind(longest).execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn forget_settled(store: &Store, created_before: i64) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM outbox WHERE state <> 'waiting' AND created_at < $1");
    delete.bind(created_before).execute(&mut *store.writer().await?).await.map(drop)
}
