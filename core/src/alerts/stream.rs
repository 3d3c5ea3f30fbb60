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
use sqlx::AssertSqlSafe;
use sqlx::any::AnyRow;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use utoipa_axum::routes;

use super::record::{feeds_of, from_row};
use super::sight;
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, Routes};
use crate::identity::{Credential, User};

/// In a storm, a stream reads the table this often. Otherwise it reads at once, on the time that it has saved up.
const STORM_GAP: Duration = Duration::from_millis(50);
const MOST_SAVED: Duration = Duration::from_secs(1);
/// Another core's changes, and a revocation, are found this late.
const LONGEST_GAP: Duration = Duration::from_secs(1);
const ALERTS_PER_READ: usize = 500;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(stream_alerts))
}

/// Server-sent events named `alert`, each an alert that is new or has changed, with its revision as the event's id
#[utoipa::path(get, path = "/alerts/stream", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(StreamStart),
    responses((status = OK, body = Alert, content_type = "text/event-stream")))]
async fn stream_alerts(
    State(core): State<Arc<Core>>,
    user: User,
    headers: HeaderMap,
    Parameters(start): Parameters<StreamStart>,
) -> ApiResult<Sse<impl Stream<Item = anyhow::Result<Event>>>> {
    core.view(&user, "alerts", &sight::purpose(&user, start.purpose.as_deref())?).give(0, ()).await?;
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let after = match resumed.or(start.after) {
        Some(after) => after,
        None => Counter::Alerts.current(&mut *core.store.pool().acquire().await?).await?,
    };
    let stopped = core.stop.clone().cancelled_owned();
    let latest_only = start.latest_only == Some(true);
    let mut changed = core.alerts_changed.subscribe();
    changed.mark_changed();
    let (credential, stated) = (user.credential, start.purpose);
    let watch = Watch { core, credential, stated, after, latest_only, changed, due: with_all_saved() };
    let runs = stream::try_unfold(watch, Watch::next);
    let event = |alert: Alert| Ok(Event::default().event("alert").id(alert.revision.to_string()).json_data(alert)?);
    let events = runs.map_ok(move |alerts| stream::iter(alerts).map(event)).try_flatten();
    // Some clients and proxies pass nothing on until the body has begun.
    let greeting = stream::iter([Ok(Event::default().comment("alerts follow"))]);
    Ok(Sse::new(greeting.chain(events).take_until(stopped)).keep_alive(KeepAlive::default()))
}

/// When the next read is due for a stream that has been quiet, or has just opened.
fn with_all_saved() -> Instant {
    let now = Instant::now();
    now.checked_sub(MOST_SAVED).unwrap_or(now)
}

struct Watch {
    core: Arc<Core>,
    credential: Credential,
    stated: Option<String>,
    after: i64,
    latest_only: bool,
    changed: watch::Receiver<()>,
    /// The earliest time for the next read.
    due: Instant,
}

impl Watch {
    /// Waits for changes. Rights are read before each look, and the stream ends once they allow none.
    async fn next(mut self) -> anyhow::Result<Option<(Vec<Alert>, Self)>> {
        loop {
            timeout(LONGEST_GAP, self.changed.changed()).await.ok();
            self.pace().await;
            // Taken before the rights, so that nothing raised after a revocation is sent under the old ones.
            let latest = Counter::Alerts.current(&mut *self.core.store.pool().acquire().await?).await?;
            let user = User::load(&self.core, &self.credential).await?.filter(User::works_with_data);
            let Some(user) = user else { return Ok(None) };
            let Ok(purpose) = sight::purpose(&user, self.stated.as_deref()) else { return Ok(None) };
            let rows = self.changes(&user, latest).await?;
            let alerts = rows.iter().map(from_row).collect::<sqlx::Result<Vec<Alert>>>()?;
            if let Some(last) = alerts.last() {
                let look = self.core.view(&user, "alerts", &purpose).at(feeds_of(&rows)?);
                look.give(alerts.len(), ()).await.map_err(ApiError::into_anyhow)?;
                self.after = last.revision;
                if alerts.len() == ALERTS_PER_READ {
                    self.changed.mark_changed();
                }
                return Ok(Some((alerts, self)));
            }
            self.after = self.after.max(latest);
        }
    }

    async fn pace(&mut self) {
        if self.due > Instant::now() {
            sleep_until(self.due).await;
            self.changed.mark_unchanged();
        }
        self.due = self.due.max(with_all_saved()) + STORM_GAP;
    }

    async fn changes(&self, user: &User, latest: i64) -> sqlx::Result<Vec<AnyRow>> {
        let mut connection = self.core.store.pool().acquire().await?;
        let visible = sight::condition(&mut connection, user).await?;
        let (order, most) = if self.latest_only { ("DESC", 1) } else { ("ASC", ALERTS_PER_READ) };
        let sql = format!(
            "SELECT * FROM alerts WHERE revision > $1 AND revision <= $2 AND {visible} ORDER BY revision {order} LIMIT {most}"
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(self.after).bind(latest);
        query.fetch_all(&mut *connection).await
    }
}
