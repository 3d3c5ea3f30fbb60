//! The live stream of alerts, as server-sent events.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use citypro_model::api::{Alert, StreamStart};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;
use utoipa_axum::routes;

use super::extractors::Parameters;
use super::services::Routes;
use crate::alerts::{AlertWatch, Alerts, visibility};
use crate::audit::AccessLog;
use crate::error::Result;
use crate::identity::Authenticator;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(stream_alerts))
}

/// Server-sent events named `alert`, each an alert that is new or has changed, with its revision as the event's id
#[utoipa::path(get, path = "/alerts/stream", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(StreamStart),
    responses((status = OK, body = Alert, content_type = "text/event-stream")))]
async fn stream_alerts(
    State(access_log): State<Arc<AccessLog>>,
    State(authenticator): State<Arc<Authenticator>>,
    State(alerts): State<Arc<Alerts>>,
    State(stop): State<CancellationToken>,
    user: User,
    headers: HeaderMap,
    Parameters(start): Parameters<StreamStart>,
) -> Result<Sse<impl Stream<Item = anyhow::Result<Event>>>> {
    access_log.view(&user, "alerts", &visibility::purpose(&user, start.purpose.as_deref())?).give(0, ()).await?;
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let watch = AlertWatch::begin(alerts, authenticator, user.credential, start, resumed).await?;
    let runs = stream::try_unfold(watch, AlertWatch::next);
    let event = |alert: Alert| Ok(Event::default().event("alert").id(alert.revision.to_string()).json_data(alert)?);
    let events = runs.map_ok(move |run| stream::iter(run).map(event)).try_flatten();
    // Some clients and proxies pass nothing on until the body has begun.
    let greeting = stream::iter([Ok(Event::default().comment("alerts follow"))]);
    Ok(Sse::new(greeting.chain(events).take_until(stop.cancelled_owned())).keep_alive(KeepAlive::default()))
}
