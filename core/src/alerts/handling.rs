//! The routes of one alert: reading it, and acting on it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use citypro_model::api::{
    Alert, AlertAssignment, AlertEvent, HistoryEntry, List, NewComment, Resolution, SeenVersion, StatedPurpose,
};
use utoipa_axum::routes;

use super::desk::Desk;
use super::request::{Request, assignees};
use super::{find, look_at, record};
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Parameters, Routes};
use crate::identity::User;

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

/// The alert that a route's path names, and who is asking.
pub struct Target {
    core: Arc<Core>,
    user: User,
    id: String,
}

impl FromRequestParts<Arc<Core>> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, core: &Arc<Core>) -> ApiResult<Self> {
        let user = User::from_request_parts(request, core).await?;
        let path = Path::from_request_parts(request, core).await;
        let Path(id) = path.map_err(|rejection| ApiError::invalid(rejection.body_text()))?;
        Ok(Self { core: core.clone(), user, id })
    }
}

impl Target {
    async fn look(&self, stated: StatedPurpose) -> ApiResult<Alert> {
        Ok(look_at(&self.core, &self.user, &self.id, stated.purpose.as_deref()).await?.alert)
    }

    pub async fn make(self, request: Request) -> ApiResult<Json<Alert>> {
        let mut desk = Desk::open(&self.core).await?;
        let alert = request.make_at(&mut desk, &self.user, &self.id).await?;
        desk.commit().await?;
        Ok(Json(alert))
    }
}

/// One alert
#[utoipa::path(get, path = "/alerts/{id}", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = Alert)))]
async fn get_alert(target: Target, Parameters(stated): Parameters<StatedPurpose>) -> ApiResult<Json<Alert>> {
    target.look(stated).await.map(Json)
}

/// All that has happened to an alert, with its comments
#[utoipa::path(get, path = "/alerts/{id}/history", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = List<HistoryEntry>)))]
async fn get_history(
    target: Target,
    Parameters(stated): Parameters<StatedPurpose>,
) -> ApiResult<Json<List<HistoryEntry>>> {
    let alert = target.look(stated).await?;
    Ok(Json(List { items: record::history(&mut *target.core.store.pool().acquire().await?, &alert).await? }))
}

/// The operators who may see an alert, and so may be assigned it
#[utoipa::path(get, path = "/alerts/{id}/assignees", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = OK, body = List<String>)))]
async fn list_assignees(target: Target) -> ApiResult<Json<List<String>>> {
    let mut connection = target.core.store.pool().acquire().await?;
    let feeds = find(&mut connection, &target.user, &target.id).await?.feeds;
    Ok(Json(List { items: assignees(&mut connection, &feeds).await? }))
}

/// Take an alert on. It goes on gathering results. A 409 says who acted first
#[utoipa::path(post, path = "/alerts/{id}/acknowledge", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Option<SeenVersion>, responses((status = OK, body = Alert)))]
async fn acknowledge(target: Target, Body(body): Body<Option<SeenVersion>>) -> ApiResult<Json<Alert>> {
    let seen = body.and_then(|body| body.version);
    target.make(Request { seen, ..Request::new("acknowledge", AlertEvent::Acknowledged) }).await
}

/// Hand an alert to an operator, who is told and must accept it
#[utoipa::path(post, path = "/alerts/{id}/assign", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = AlertAssignment, responses((status = OK, body = Alert)))]
async fn assign(
    target: Target,
    Body(AlertAssignment { to, version, comment }): Body<AlertAssignment>,
) -> ApiResult<Json<Alert>> {
    target.make(Request { action: "assign", step: AlertEvent::Assigned { to }, seen: Some(version), comment }).await
}

/// Accept an alert that was assigned to you, so that it is not escalated
#[utoipa::path(post, path = "/alerts/{id}/accept", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Option<SeenVersion>, responses((status = OK, body = Alert)))]
async fn accept(target: Target, Body(body): Body<Option<SeenVersion>>) -> ApiResult<Json<Alert>> {
    let seen = body.and_then(|body| body.version);
    target.make(Request { seen, ..Request::new("accept", AlertEvent::Accepted) }).await
}

/// Close an alert, and say what came of it. The next result with its key opens a new one
#[utoipa::path(post, path = "/alerts/{id}/resolve", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Resolution, responses((status = OK, body = Alert)))]
async fn resolve(
    target: Target,
    Body(Resolution { outcome, version, comment }): Body<Resolution>,
) -> ApiResult<Json<Alert>> {
    target.make(Request { action: "resolve", step: AlertEvent::Resolved { outcome }, seen: version, comment }).await
}

/// Put an alert back in the queue. One that was resolved gathers no more results
#[utoipa::path(post, path = "/alerts/{id}/reopen", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Option<SeenVersion>, responses((status = OK, body = Alert)))]
async fn reopen(target: Target, Body(body): Body<Option<SeenVersion>>) -> ApiResult<Json<Alert>> {
    let seen = body.and_then(|body| body.version);
    target.make(Request { seen, ..Request::new("reopen", AlertEvent::Reopened) }).await
}

/// Add a comment to an alert's history
#[utoipa::path(post, path = "/alerts/{id}/comments", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = NewComment, responses((status = OK, body = Alert)))]
async fn comment(target: Target, Body(body): Body<NewComment>) -> ApiResult<Json<Alert>> {
    target.make(Request { comment: Some(body.comment), ..Request::new("comment", AlertEvent::Commented) }).await
}
