//! The routes of one alert: reading it, and acting on it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRef, FromRequestParts, Path};
use axum::http::request::Parts;
use citypro_model::api::{
    Alert, AlertAssignment, AlertEvent, HistoryEntry, List, NewComment, Resolution, SeenVersion, StatedPurpose,
};
use utoipa_axum::routes;

use super::extractors::{Body, Parameters};
use super::services::Routes;
use crate::alerts::{self, AlertRequest, AlertTransaction, Alerts, access_alert, assignees};
use crate::db;
use crate::error::{Error, Result};
use crate::identity::Authenticator;
use crate::user::User;

/// The alert that a route's path names, and who is asking.
pub struct Target {
    alerts: Arc<Alerts>,
    user: User,
    id: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Target
where
    Arc<Alerts>: FromRef<S>,
    Arc<Authenticator>: FromRef<S>,
{
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self> {
        let user = User::from_request_parts(request, state).await?;
        let path = Path::from_request_parts(request, state).await;
        let Path(id) = path.map_err(|rejection| Error::invalid(rejection.body_text()))?;
        Ok(Self { alerts: Arc::<Alerts>::from_ref(state), user, id })
    }
}

impl Target {
    async fn access(&self, stated: StatedPurpose) -> Result<Alert> {
        Ok(access_alert(&self.alerts, &self.user, &self.id, stated.purpose.as_deref()).await?.alert)
    }

    pub async fn make(self, request: AlertRequest) -> Result<Json<Alert>> {
        let mut transaction = AlertTransaction::open(&self.alerts).await?;
        let alert = request.make_in(&mut transaction, &self.user, &self.id).await?;
        transaction.commit().await?;
        Ok(Json(alert))
    }
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_alert))
        .routes(routes!(get_history))
        .routes(routes!(list_assignees))
        .routes(routes!(acknowledge))
        .routes(routes!(assign))
        .routes(routes!(accept))
        .routes(routes!(resolve))
        .routes(routes!(reopen))
        .routes(routes!(comment))
}

/// One alert
#[utoipa::path(get, path = "/alerts/{id}", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = Alert)))]
async fn get_alert(target: Target, Parameters(stated): Parameters<StatedPurpose>) -> Result<Json<Alert>> {
    target.access(stated).await.map(Json)
}

/// All that has happened to an alert, with its comments
#[utoipa::path(get, path = "/alerts/{id}/history", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = List<HistoryEntry>)))]
async fn get_history(
    target: Target,
    Parameters(stated): Parameters<StatedPurpose>,
) -> Result<Json<List<HistoryEntry>>> {
    let alert = target.access(stated).await?;
    Ok(Json(List { items: db::alerts::history(&mut *target.alerts.store.reader().await?, &alert).await? }))
}

/// The operators who may see an alert, and so may be assigned it
#[utoipa::path(get, path = "/alerts/{id}/assignees", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = OK, body = List<String>)))]
async fn list_assignees(target: Target) -> Result<Json<List<String>>> {
    let mut connection = target.alerts.store.reader().await?;
    let feeds = alerts::find(&mut connection, &target.user, &target.id).await?.feeds;
    Ok(Json(List { items: assignees(&mut connection, &feeds).await? }))
}

/// Take an alert on. It goes on gathering results. A 409 says who acted first
#[utoipa::path(post, path = "/alerts/{id}/acknowledge", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Option<SeenVersion>, responses((status = OK, body = Alert)))]
async fn acknowledge(target: Target, Body(body): Body<Option<SeenVersion>>) -> Result<Json<Alert>> {
    let seen = body.and_then(|body| body.version);
    target.make(AlertRequest { seen, ..AlertRequest::new("acknowledge", AlertEvent::Acknowledged) }).await
}

/// Hand an alert to an operator, who is told and must accept it
#[utoipa::path(post, path = "/alerts/{id}/assign", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = AlertAssignment, responses((status = OK, body = Alert)))]
async fn assign(
    target: Target,
    Body(AlertAssignment { to, version, comment }): Body<AlertAssignment>,
) -> Result<Json<Alert>> {
    target
        .make(AlertRequest { action: "assign", step: AlertEvent::Assigned { to }, seen: Some(version), comment })
        .await
}

/// Accept an alert that was assigned to you, so that it is not escalated
#[utoipa::path(post, path = "/alerts/{id}/accept", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Option<SeenVersion>, responses((status = OK, body = Alert)))]
async fn accept(target: Target, Body(body): Body<Option<SeenVersion>>) -> Result<Json<Alert>> {
    let seen = body.and_then(|body| body.version);
    target.make(AlertRequest { seen, ..AlertRequest::new("accept", AlertEvent::Accepted) }).await
}

/// Close an alert, and say what came of it. The next result with its key opens a new one
#[utoipa::path(post, path = "/alerts/{id}/resolve", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Resolution, responses((status = OK, body = Alert)))]
async fn resolve(
    target: Target,
    Body(Resolution { outcome, version, comment }): Body<Resolution>,
) -> Result<Json<Alert>> {
    target
        .make(AlertRequest { action: "resolve", step: AlertEvent::Resolved { outcome }, seen: version, comment })
        .await
}

/// Put an alert back in the queue. One that was resolved gathers no more results
#[utoipa::path(post, path = "/alerts/{id}/reopen", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Option<SeenVersion>, responses((status = OK, body = Alert)))]
async fn reopen(target: Target, Body(body): Body<Option<SeenVersion>>) -> Result<Json<Alert>> {
    let seen = body.and_then(|body| body.version);
    target.make(AlertRequest { seen, ..AlertRequest::new("reopen", AlertEvent::Reopened) }).await
}

/// Add a comment to an alert's history
#[utoipa::path(post, path = "/alerts/{id}/comments", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = NewComment, responses((status = OK, body = Alert)))]
async fn comment(target: Target, Body(body): Body<NewComment>) -> Result<Json<Alert>> {
    target
        .make(AlertRequest { comment: Some(body.comment), ..AlertRequest::new("comment", AlertEvent::Commented) })
        .await
}
