//! One alert, and what operators do with it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::api::{
    Alert, AlertAssignment, HistoryEntry, List, NewComment, Resolution, SeenVersion, StatedPurpose, Step,
};
use citypro_store::json;
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::desk::Desk;
use super::{find, life_cycle, look_at, record};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Parameters, Routes};
use crate::identity::{Role, User, find_account};
use crate::{Core, audit};

const MAX_COMMENT_BYTES: usize = 4000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_alert))
        .routes(routes!(get_history))
        .routes(routes!(list_assignees))
        .routes(routes!(acknowledge))
        .routes(routes!(assign))
        .routes(routes!(resolve))
        .routes(routes!(reopen))
        .routes(routes!(comment))
}

/// A step that a person asks for.
pub struct Request {
    /// For the audit log.
    pub action: &'static str,
    pub step: Step,
    pub seen: Option<i64>,
    pub comment: Option<String>,
}

impl Request {
    pub fn new(action: &'static str, step: Step) -> Self {
        Self { action, step, seen: None, comment: None }
    }

    pub async fn make_at(self, desk: &mut Desk<'_>, user: &User, id: &str) -> ApiResult<Alert> {
        let comment = self.comment.as_deref().map(str::trim).filter(|comment| !comment.is_empty());
        if comment.is_some_and(|comment| comment.len() > MAX_COMMENT_BYTES) {
            return Err(ApiError::invalid(format!("`comment` is over the limit of {MAX_COMMENT_BYTES} bytes")));
        }
        let mut record = find(desk.connection(), user, id).await?;
        life_cycle::check(&record.alert, &self.step, self.seen).map_err(ApiError::Conflict)?;
        let detail = match &self.step {
            Step::Commented if comment.is_none() => return Err(ApiError::invalid("`comment` is empty")),
            Step::Assigned { to } if !assignees(desk.connection(), &record.feeds).await?.contains(to) => {
                return Err(ApiError::invalid(format!("{to:?} is not an operator who is granted this alert's feeds")));
            }
            Step::Assigned { to } => format!(" to {to}"),
            Step::Resolved { outcome } => format!(" as {}", json::to_word(outcome)?),
            Step::Gathered { incident } => format!(" into incident {incident}"),
            _ => String::new(),
        };
        desk.take(&mut record, self.step, Some(&user.name), comment).await?;
        audit::record(desk.connection(), &user.name, self.action, &format!("alert {id}{detail}"), None).await?;
        Ok(record.alert)
    }

    pub async fn make(self, core: &Core, user: &User, id: &str) -> ApiResult<Json<Alert>> {
        let mut desk = Desk::open(core).await?;
        let alert = self.make_at(&mut desk, user, id).await?;
        desk.commit().await?;
        Ok(Json(alert))
    }
}

async fn assignees(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Vec<String>> {
    let query = sqlx::query_scalar::<_, String>("SELECT username FROM users WHERE is_disabled = 0 ORDER BY username");
    let mut able = Vec::new();
    for name in query.fetch_all(&mut *connection).await? {
        let is_able = find_account(connection, &name).await?.is_some_and(|account| {
            account.roles.contains(&Role::Operator) && feeds.iter().all(|feed| account.feeds.contains(feed))
        });
        able.extend(is_able.then_some(name));
    }
    Ok(able)
}

/// One alert
#[utoipa::path(get, path = "/alerts/{id}", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = Alert)))]
async fn get_alert(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> ApiResult<Json<Alert>> {
    Ok(Json(look_at(&core, &user, &id, stated.purpose.as_deref()).await?.alert))
}

/// All that has happened to an alert, with its comments
#[utoipa::path(get, path = "/alerts/{id}/history", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = List<HistoryEntry>)))]
async fn get_history(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> ApiResult<Json<List<HistoryEntry>>> {
    let alert = look_at(&core, &user, &id, stated.purpose.as_deref()).await?.alert;
    Ok(Json(List { items: record::history(&mut *core.store.pool().acquire().await?, &alert).await? }))
}

/// The operators who may see an alert, and so may be assigned it
#[utoipa::path(get, path = "/alerts/{id}/assignees", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), responses((status = OK, body = List<String>)))]
async fn list_assignees(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
) -> ApiResult<Json<List<String>>> {
    let mut connection = core.store.pool().acquire().await?;
    let feeds = find(&mut connection, &user, &id).await?.feeds;
    Ok(Json(List { items: assignees(&mut connection, &feeds).await? }))
}

/// Take an alert on. It goes on gathering results. A 409 says who acted first
#[utoipa::path(post, path = "/alerts/{id}/acknowledge", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Option<SeenVersion>, responses((status = OK, body = Alert)))]
async fn acknowledge(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Body(body): Body<Option<SeenVersion>>,
) -> ApiResult<Json<Alert>> {
    let seen = body.and_then(|body| body.version);
    Request { seen, ..Request::new("acknowledge", Step::Acknowledged) }.make(&core, &user, &id).await
}

/// Hand an alert to an operator
#[utoipa::path(post, path = "/alerts/{id}/assign", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = AlertAssignment, responses((status = OK, body = Alert)))]
async fn assign(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Body(AlertAssignment { to, version, comment }): Body<AlertAssignment>,
) -> ApiResult<Json<Alert>> {
    Request { action: "assign", step: Step::Assigned { to }, seen: Some(version), comment }
        .make(&core, &user, &id)
        .await
}

/// Close an alert, and say what came of it. The next result with its key opens a new one
#[utoipa::path(post, path = "/alerts/{id}/resolve", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Resolution, responses((status = OK, body = Alert)))]
async fn resolve(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Body(Resolution { outcome, version, comment }): Body<Resolution>,
) -> ApiResult<Json<Alert>> {
    Request { action: "resolve", step: Step::Resolved { outcome }, seen: version, comment }
        .make(&core, &user, &id)
        .await
}

/// Put an alert back in the queue. One that was resolved gathers no more results
#[utoipa::path(post, path = "/alerts/{id}/reopen", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = Option<SeenVersion>, responses((status = OK, body = Alert)))]
async fn reopen(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Body(body): Body<Option<SeenVersion>>,
) -> ApiResult<Json<Alert>> {
    let seen = body.and_then(|body| body.version);
    Request { seen, ..Request::new("reopen", Step::Reopened) }.make(&core, &user, &id).await
}

/// Add a comment to an alert's history
#[utoipa::path(post, path = "/alerts/{id}/comments", tag = "alerts", security(("token" = ["operator"])),
    params(("id" = String, Path)), request_body = NewComment, responses((status = OK, body = Alert)))]
async fn comment(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Body(body): Body<NewComment>,
) -> ApiResult<Json<Alert>> {
    Request { comment: Some(body.comment), ..Request::new("comment", Step::Commented) }.make(&core, &user, &id).await
}
