//! Alerts about one happening. An incident is only a number, so it tells nobody of an alert that they may not see.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{Alert, AlertEvent, Incident, NewIncident};
use citypro_store::Counter;
use sqlx::Row;
use utoipa_axum::routes;

use super::desk::Desk;
use super::find;
use super::handling::Target;
use super::request::Request;
use super::selection::Selection;
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes};
use crate::identity::User;

const MOST_AT_ONCE: usize = 100;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(gather)).routes(routes!(separate))
}

/// Gather alerts into one incident. Incidents that they are in already merge into the earliest
#[utoipa::path(post, path = "/incidents", tag = "alerts", security(("token" = ["operator"])),
    request_body = NewIncident, responses((status = OK, body = Incident)))]
async fn gather(State(core): State<Arc<Core>>, user: User, Body(body): Body<NewIncident>) -> ApiResult<Json<Incident>> {
    let mut members = BTreeMap::from_iter(body.alerts.into_iter().map(|id| (id, None)));
    if !(2..=MOST_AT_ONCE).contains(&members.len()) {
        return Err(ApiError::invalid(format!("`alerts` must name from 2 to {MOST_AT_ONCE} alerts")));
    }
    let mut desk = Desk::open(&core).await?;
    for (id, incident) in &mut members {
        *incident = find(desk.connection(), &user, id).await?.alert.incident;
    }
    let numbers = Vec::from_iter(members.values().flatten().map(i64::to_string));
    let number = match members.values().flatten().min().copied() {
        None => Counter::Incidents.raise(desk.connection(), 1).await?,
        Some(earliest) => {
            let others = Selection::visible(desk.connection(), "alerts", &user).await?;
            let others = others.and(format!("incident IN ({})", numbers.join(", ")));
            for row in others.fetch(desk.connection(), "id, incident", "").await? {
                members.insert(row.try_get(0)?, row.try_get(1)?);
            }
            earliest
        }
    };
    members.retain(|_, incident| *incident != Some(number));
    for id in members.keys() {
        Request::new("gather", AlertEvent::Gathered { incident: number }).make_at(&mut desk, &user, id).await?;
    }
    desk.commit().await?;
    Ok(Json(Incident { number }))
}

/// Take an alert out of its incident
#[utoipa::path(delete, path = "/alerts/{id}/incident", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = OK, body = Alert)))]
async fn separate(target: Target) -> ApiResult<Json<Alert>> {
    target.make(Request::new("separate", AlertEvent::Separated)).await
}
