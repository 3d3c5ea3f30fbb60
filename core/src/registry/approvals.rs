//! Changes that wait for an agency: to one of its contracts, or to what runs on one of its edges.
//!
//! A change is tried in full first, so only one that would succeed is left waiting. Until it is approved, what was
//! running goes on as it was.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::Contract;
use citypro_model::api::{Approval, List, RequestedChange};
use citypro_model::time::{self, instant};
use citypro_store::json;
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::authority::require_feeds_reached;
use super::{Change, feeds, rules};
use crate::error::{ApiError, ApiResult};
use crate::http::{Routes, storable};
use crate::identity::{Role, User};
use crate::{Core, audit, random_hex};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_approvals)).routes(routes!(approve)).routes(routes!(decline))
}

/// Makes the change if the agency that it concerns, if any, is the user's own. Otherwise gives what is left waiting.
pub async fn request(
    core: &Core,
    user: &User,
    request: RequestedChange,
    may_reset_state: bool,
) -> ApiResult<Option<Approval>> {
    let mut change = Change::begin(core, &user.name).await?;
    let concerned = apply(&mut change, &request, Some(user), may_reset_state).await?;
    let Some((agency, reason)) = concerned.filter(|(agency, _)| !user.administers(agency)) else {
        return change.commit().await.map(|()| None);
    };
    change.transaction.rollback().await?;
    let approval = Approval {
        id: random_hex(8)?,
        agency,
        reason,
        request,
        requested_by: user.name.clone(),
        requested_at: instant(time::now()),
    };
    let mut transaction = core.store.write().await?;
    let insert = sqlx::query("INSERT INTO approvals (id, approval) VALUES ($1, $2)");
    insert.bind(&approval.id).bind(json::to_text(&approval)?).execute(&mut *transaction).await?;
    audit::record(&mut transaction, &user.name, "ask approval", &approval.reason, None).await?;
    transaction.commit().await?;
    Ok(Some(approval))
}

/// Gives the agency whose consent the change needs, and why. There is at most one, since a rule on an edge reads only
/// that edge's feeds. An `author`'s own rights are checked too.
async fn apply(
    change: &mut Change<'_>,
    request: &RequestedChange,
    author: Option<&User>,
    may_reset_state: bool,
) -> ApiResult<Option<(String, String)>> {
    let mut concerned = None;
    match request {
        RequestedChange::Rule { name, settings } => {
            if let Some(author) = author {
                require_feeds_reached(change, author, name).await?;
            }
            rules::put(change, name, settings, false).await?;
            if let Some(author) = author {
                require_feeds_reached(change, author, name).await?;
            }
        }
        RequestedChange::Contract(feed) => {
            let contract = Contract::parse_feed(&feed.contract)
                .map_err(|cause| ApiError::invalid(format!("the contract: {cause}")))?;
            if let Some(author) =
                author.filter(|author| !(author.has(Role::Analyst) && author.may_read(&contract.feed)))
            {
                author.require_agency(&feed.agency)?;
            }
            let widening = feeds::contract(change.connection(), &contract.feed)
                .await?
                .and_then(|current| contract.widening_of(&current));
            let effect = widening.map_or("changes".into(), |widening| format!("lets more out: {widening}"));
            concerned = Some((feed.agency.clone(), format!("the contract of `{}` {effect}", contract.feed)));
            feeds::put(change, &feed.agency, &contract).await?;
        }
    }
    let effects = change.plan().await?;
    if !may_reset_state && !effects.resets.is_empty() {
        let losses = Vec::from_iter(effects.resets.iter().map(|(rule, kept)| format!("`{rule}` would lose {kept}")));
        let advice = "To go ahead, ask again with `?reset_state=true`";
        return Err(ApiError::Conflict(format!("this edit resets state: {}. {advice}", losses.join(", and "))));
    }
    if let Some((rule, edge)) = effects.on_edges.into_iter().next().filter(|_| concerned.is_none()) {
        let agency = sqlx::query_scalar("SELECT agency FROM edges WHERE name = $1")
            .bind(&edge)
            .fetch_one(change.connection())
            .await?;
        concerned = Some((agency, format!("rule `{rule}` would run on edge `{edge}`")));
    }
    Ok(concerned)
}

async fn take(connection: &mut AnyConnection, user: &User, id: &str) -> ApiResult<Approval> {
    let query =
        sqlx::query_scalar::<_, String>("DELETE FROM approvals WHERE id = $1 RETURNING approval").bind(storable(id));
    let approval = query
        .fetch_optional(connection)
        .await?
        .ok_or_else(|| ApiError::NotFound(format!("nothing waits under {id:?}")))?;
    let approval: Approval = json::from_text(&approval)?;
    user.require_agency(&approval.agency).map(|()| approval)
}

/// The changes that wait for your agency, oldest first
#[utoipa::path(get, path = "/approvals", tag = "privacy", security(("token" = ["agency_administrator"])),
    responses((status = OK, body = List<Approval>)))]
async fn list_approvals(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<Approval>>> {
    let texts: Vec<String> = sqlx::query_scalar("SELECT approval FROM approvals").fetch_all(core.store.pool()).await?;
    let mut items = texts.iter().map(|text| json::from_text::<Approval>(text)).collect::<Result<Vec<_>, _>>()?;
    items.retain(|approval| user.administers(&approval.agency));
    items.sort_by_key(|approval| approval.requested_at);
    Ok(Json(List { items }))
}

/// Agree to a change, which is then made
#[utoipa::path(post, path = "/approvals/{id}/approve", tag = "privacy", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn approve(State(core): State<Arc<Core>>, user: User, Path(id): Path<String>) -> ApiResult<StatusCode> {
    let mut change = Change::begin(&core, &user.name).await?;
    let approval = take(change.connection(), &user, &id).await?;
    if let Some((agency, _)) =
        apply(&mut change, &approval.request, None, true).await?.filter(|(agency, _)| !user.administers(agency))
    {
        return Err(ApiError::Conflict(format!("it now concerns `{agency}`; decline it, and have it asked for again")));
    }
    let subject = format!("{}, as {} asked", approval.reason, approval.requested_by);
    audit::record(change.connection(), &user.name, "approve", &subject, None).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}

/// Refuse a change
#[utoipa::path(post, path = "/approvals/{id}/decline", tag = "privacy", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn decline(State(core): State<Arc<Core>>, user: User, Path(id): Path<String>) -> ApiResult<StatusCode> {
    let mut transaction = core.store.write().await?;
    let approval = take(&mut transaction, &user, &id).await?;
    audit::record(&mut transaction, &user.name, "decline", &approval.reason, None).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
