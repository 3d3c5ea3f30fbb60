//! Rules, and their histories.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use citypro_model::api::{Approval, List, RequestedChange, Rule, RuleEdit, RuleRevision, RuleSettings, Tagged};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Conditions, Parameters};
use super::services::Routes;
use crate::error::Result;
use crate::precondition::{Precondition, tagged};
use crate::registry::{Consent, Registry, approvals, authority, rules};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_rules)).routes(routes!(rule_history)).routes(routes!(
        get_rule,
        put_rule,
        delete_rule
    ))
}

/// The rules whose feeds are all granted to you, or that read a feed of your agency
#[utoipa::path(get, path = "/rules", tag = "rules", security(("token" = [])),
    responses((status = OK, body = List<Tagged<Rule>>)))]
async fn list_rules(State(store): State<Store>, user: User) -> Result<Json<List<Tagged<Rule>>>> {
    Ok(Json(List { items: rules::visible_to(&user, &store, None).await?.into_iter().map(tagged).collect() }))
}

/// One rule
#[utoipa::path(get, path = "/rules/{name}", tag = "rules", security(("token" = [])),
    params(("name" = String, Path)), responses((status = OK, body = Tagged<Rule>)))]
async fn get_rule(State(store): State<Store>, user: User, Path(name): Path<String>) -> Result<Json<Tagged<Rule>>> {
    rules::require_visible(&user, &store, &name).await.map(tagged).map(Json)
}

/// A rule's last 100 edits, but for those that name a feed which is not granted to you
#[utoipa::path(get, path = "/rules/{name}/history", tag = "rules", security(("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = List<RuleRevision>)))]
async fn rule_history(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
) -> Result<Json<List<RuleRevision>>> {
    Ok(Json(List { items: rules::history(&user, &store, &name).await? }))
}

/// Add or change a rule over feeds that are granted to you. Only a changed plan makes a new version, which takes over from the last
#[utoipa::path(put, path = "/rules/{name}", tag = "rules", security(("token" = ["analyst"])),
    params(("name" = String, Path), Conditions, RuleEdit),
    request_body = RuleSettings, responses((status = OK, body = Tagged<Rule>), (status = ACCEPTED, body = Approval)))]
async fn put_rule(
    State(store): State<Store>,
    State(registry): State<Arc<Registry>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
    Parameters(edit): Parameters<RuleEdit>,
    Body(settings): Body<RuleSettings>,
) -> Result<Response> {
    let request = RequestedChange::Rule { name: name.clone(), settings };
    let consent = Consent { resets_state: edit.reset_state, destroys: false };
    Ok(match approvals::request(&registry, &user, request, consent, &expected).await? {
        Some(waiting) => (StatusCode::ACCEPTED, Json(waiting)).into_response(),
        None => Json(tagged(rules::require_visible(&user, &store, &name).await?)).into_response(),
    })
}

/// Stop a rule and drop its state. Its alerts stay
#[utoipa::path(delete, path = "/rules/{name}", tag = "rules", security(("token" = ["analyst"])),
    params(("name" = String, Path), Conditions), responses((status = NO_CONTENT)))]
async fn delete_rule(
    State(registry): State<Arc<Registry>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let mut change = registry.begin(&user.name).await?;
    authority::require_feeds_reached(&mut change, &user, &name).await?;
    expected.require("rule", &name, rules::settings(&mut change, &name).await?)?;
    rules::delete(&mut change, &name).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}
