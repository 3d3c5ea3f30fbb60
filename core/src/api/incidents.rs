//! Incidents.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{Alert, AlertEvent, Incident, NewIncident};
use utoipa_axum::routes;

use super::alert_handling::Target;
use super::extractors::Body;
use super::services::Routes;
use crate::alerts::{AlertRequest, Alerts, incidents};
use crate::error::Result;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(gather)).routes(routes!(separate))
}

/// Gather alerts into one incident. Incidents that they are in already merge into the earliest
#[utoipa::path(post, path = "/incidents", tag = "alerts", security(("token" = ["operator"])),
    request_body = NewIncident, responses((status = OK, body = Incident)))]
async fn gather(
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Body(body): Body<NewIncident>,
) -> Result<Json<Incident>> {
    incidents::gather(&alerts, &user, body).await.map(Json)
}

/// Take an alert out of its incident
#[utoipa::path(delete, path = "/alerts/{id}/incident", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = OK, body = Alert)))]
async fn separate(target: Target) -> Result<Json<Alert>> {
    target.make(AlertRequest::new("separate", AlertEvent::Separated)).await
}
