//! Alerts as they change. The stream reads the table by revision, so a slow or returning client misses nothing, and an
//! alert that changes a thousand times between two reads is sent once.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use citypro_model::api::{Alert, StreamStart};
use citypro_store::Counter;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};
use utoipa_axum::routes;

use super::from_row;
use crate::Core;
use crate::error::ApiResult;
use crate::http::{Parameters, Routes};
use crate::identity::User;

const SHORTEST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(stream_alerts))
}

/// Server-sent events named `alert`, each an alert that is new or has changed, with its revision as the event's id
#[utoipa::path(get, path = "/alerts/stream", tag = "alerts", params(StreamStart),
    responses((status = OK, body = Alert, content_type = "text/event-stream")))]
async fn stream_alerts(
    State(core): State<Arc<Core>>,
    user: User,
    headers: HeaderMap,
    Parameters(start): Parameters<StreamStart>,
) -> ApiResult<Sse<impl Stream<Item = anyhow::Result<Event>>>> {
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let after = match resumed.or(start.after) {
        Some(after) => after,
        None => Counter::Alerts.current(&mut *core.store.pool().acquire().await?).await?,
    };
    let stopped = core.stop.clone().cancelled_owned();
    let runs = stream::try_unfold((core, user, after), |(core, user, after)| async move {
        let alerts = next_changes(&core, &user, after).await?;
        anyhow::Ok(alerts.last().map(|last| last.revision).map(|revision| (alerts, (core, user, revision))))
    });
    let event = |alert: Alert| Ok(Event::default().event("alert").id(alert.revision.to_string()).json_data(alert)?);
    let events = runs.map_ok(move |alerts| stream::iter(alerts).map(event)).try_flatten();
    // Some clients and proxies pass nothing on until the body has begun.
    let greeting = stream::iter([Ok(Event::default().comment("alerts follow"))]);
    Ok(Sse::new(greeting.chain(events).take_until(stopped)).keep_alive(KeepAlive::default()))
}

/// Waits for changes. There are none once the user's session has ended.
async fn next_changes(core: &Core, user: &User, after: i64) -> sqlx::Result<Vec<Alert>> {
    let mut changed = core.alerts_changed.subscribe();
    sleep(SHORTEST_GAP).await;
    while core.is_signed_in(user).await? {
        let query = sqlx::query("SELECT * FROM alerts WHERE revision > $1 ORDER BY revision LIMIT 500").bind(after);
        let rows = query.fetch_all(core.store.pool()).await?;
        if !rows.is_empty() {
            core.audit_look(user, "alerts").await?;
            return rows.iter().map(from_row).collect();
        }
        timeout(LONGEST_GAP, changed.changed()).await.ok();
    }
    Ok(Vec::new())
}
