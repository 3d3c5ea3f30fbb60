//! Rules, as people name and edit them. [`planning`](super::planning) gives them their versions.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use citypro_model::api::{Approval, List, RequestedChange, Rule, RuleEdit, RuleRevision, RuleSettings};
use citypro_model::name::mentioned_in;
use citypro_model::time::{self, instant};
use citypro_store::{Store, definitions, json};
use sqlx::{AnyConnection, AssertSqlSafe};
use utoipa_axum::routes;

use super::approvals::{Consent, Subject};
use super::authority::require_feeds_reached;
use super::{Change, approvals, rule_health};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Parameters, Routes, storable};
use crate::identity::User;
use crate::{Core, random_hex};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_rules)).routes(routes!(rule_history)).routes(routes!(
        get_rule,
        put_rule,
        delete_rule
    ))
}

pub async fn put(change: &mut Change<'_>, name: &str, settings: &RuleSettings, is_from_file: bool) -> ApiResult<()> {
    change.claim_name("a rule", name).await?;
    let sql = "INSERT INTO rules (id, name, live_name, version, settings, is_from_file, engine)
               VALUES ($1, $2, $2, 0, $3, $4, $5)
               ON CONFLICT (live_name) DO UPDATE SET settings = $3, is_from_file = $4, engine = $5
               WHERE rules.settings <> $3 OR rules.is_from_file <> $4";
    let upsert =
        sqlx::query(sql).bind(random_hex(8)?).bind(name).bind(json::to_text(settings)?).bind(i64::from(is_from_file));
    if upsert.bind(settings.engine.as_deref().map(storable)).execute(change.connection()).await?.rows_affected() == 1 {
        let sql = "INSERT INTO rule_revisions (rule, number, actor, at, approved_by, settings)
                   SELECT id, (SELECT COUNT(*) + 1 FROM rule_revisions WHERE rule = rules.id), $2, $3, $4, settings
                   FROM rules WHERE live_name = $1";
        let insert = sqlx::query(sql).bind(name).bind(change.actor).bind(time::now());
        insert.bind(json::to_text(&change.approved_by)?).execute(change.connection()).await?;
        approvals::outdate(change, Subject::Rule(name), "has been changed").await?;
        definitions::record_mentions(change.connection(), name, &settings.sql).await?;
        change.record_text("set rule", name, &settings.sql).await
    } else {
        Ok(())
    }
}

pub async fn delete(change: &mut Change<'_>, name: &str) -> ApiResult<()> {
    let state =
        sqlx::query("UPDATE rule_versions SET fill = NULL WHERE rule IN (SELECT id FROM rules WHERE live_name = $1)");
    state.bind(storable(name)).execute(change.connection()).await?;
    let update = sqlx::query("UPDATE rules SET live_name = NULL WHERE live_name = $1").bind(storable(name));
    if update.execute(change.connection()).await?.rows_affected() == 0 {
        return Err(no_such_rule(name));
    }
    definitions::forget_mentions(change.connection(), name).await?;
    approvals::outdate(change, Subject::Rule(name), "has been deleted").await?;
    change.record("delete rule", name).await
}

pub async fn exists(connection: &mut AnyConnection, name: &str) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM rules WHERE live_name = $1").bind(storable(name));
    Ok(query.fetch_optional(connection).await?.is_some())
}

pub async fn from_file(change: &mut Change<'_>) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT name FROM rules WHERE live_name IS NOT NULL AND is_from_file = 1")
        .fetch_all(change.connection())
        .await
}

fn no_such_rule(name: &str) -> ApiError {
    ApiError::NotFound(format!("there is no rule {name:?}"))
}

/// The rule of this name, or every rule.
async fn describe(store: &Store, name: Option<&str>) -> sqlx::Result<Vec<Rule>> {
    let condition = if name.is_some() { "r.live_name = $1" } else { "r.live_name <> $1" };
    let sql = format!(
        "SELECT r.name, r.version, r.settings, v.feeds, v.edge FROM rules r
               JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE {condition} ORDER BY r.name"
    );
    let rows: Vec<(String, i64, String, String, _)> =
        sqlx::query_as(AssertSqlSafe(sql)).bind(storable(name.unwrap_or_default())).fetch_all(store.pool()).await?;
    let conditions =
        rule_health::conditions(&mut *store.pool().acquire().await?, name.map(storable).as_deref()).await?;
    let mut health = HashMap::<_, _>::from_iter(conditions.into_iter().map(|own| (own.name, own.health)));
    let rules = rows.into_iter().map(|(name, version, settings, feeds, edge)| {
        let (settings, feeds) = (json::from_text(&settings)?, json::from_text(&feeds)?);
        let health = health.remove(&name).flatten();
        Ok(Rule { name, version: version as u32, settings, feeds, edge, health })
    });
    rules.collect()
}

/// A rule's text can tell as much as its alerts do. It is for those who may see them, and for its feeds' agencies.
async fn visible_to(user: &User, store: &Store, name: Option<&str>) -> sqlx::Result<Vec<Rule>> {
    let mut own: Vec<(String, String)> =
        sqlx::query_as("SELECT name, agency FROM feeds").fetch_all(store.pool()).await?;
    own.retain(|(_, agency)| user.administers(agency));
    let mut rules = describe(store, name).await?;
    rules.retain(|rule| user.may_read_all(&rule.feeds) || own.iter().any(|(feed, _)| rule.feeds.contains(feed)));
    for rule in rules.iter_mut().filter(|rule| !user.may_read_all(&rule.feeds)) {
        // The cause of a fault may quote a row.
        if let Some(cause) = rule.health.as_mut().and_then(|health| health.degraded.as_mut()) {
            *cause = "the cause is shown to those who are granted its feeds".into();
        }
    }
    Ok(rules)
}

/// The rules whose feeds are all granted to you, or that read a feed of your agency
#[utoipa::path(get, path = "/rules", tag = "rules", security(("token" = [])),
    responses((status = OK, body = List<Rule>)))]
async fn list_rules(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<Rule>>> {
    Ok(Json(List { items: visible_to(&user, &core.store, None).await? }))
}

/// One rule
#[utoipa::path(get, path = "/rules/{name}", tag = "rules", security(("token" = [])),
    params(("name" = String, Path)), responses((status = OK, body = Rule)))]
async fn get_rule(State(core): State<Arc<Core>>, user: User, Path(name): Path<String>) -> ApiResult<Json<Rule>> {
    visible_to(&user, &core.store, Some(&name)).await?.pop().map(Json).ok_or_else(|| no_such_rule(&name))
}

/// A rule's last 100 edits, but for those that name a feed which is not granted to you
#[utoipa::path(get, path = "/rules/{name}/history", tag = "rules", security(("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = OK, body = List<RuleRevision>)))]
async fn rule_history(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
) -> ApiResult<Json<List<RuleRevision>>> {
    visible_to(&user, &core.store, Some(&name)).await?.pop().ok_or_else(|| no_such_rule(&name))?;
    let mut closed: Vec<String> = sqlx::query_scalar("SELECT name FROM feeds").fetch_all(core.store.pool()).await?;
    closed.retain(|feed| !user.may_read(feed));
    let sql =
        "SELECT number, actor, at, approved_by, v.settings FROM rule_revisions v JOIN rules r ON r.id = v.rule WHERE live_name = $1
               ORDER BY number DESC LIMIT 100";
    let mut items = Vec::new();
    for (number, by, at, approved_by, settings) in
        sqlx::query_as::<_, (i64, _, _, String, String)>(sql).bind(&name).fetch_all(core.store.pool()).await?
    {
        let settings: RuleSettings = json::from_text(&settings)?;
        let named = mentioned_in(&settings.sql);
        if !closed.iter().any(|feed| named.contains(&feed.to_lowercase())) {
            let approved_by = json::from_text(&approved_by)?;
            items.push(RuleRevision { number: number as u32, by, approved_by, at: instant(at), settings });
        }
    }
    Ok(Json(List { items }))
}

/// Add or change a rule over feeds that are granted to you. Only a changed plan makes a new version, which takes over from the last
#[utoipa::path(put, path = "/rules/{name}", tag = "rules", security(("token" = ["analyst"])),
    params(("name" = String, Path), RuleEdit),
    request_body = RuleSettings, responses((status = OK, body = Rule), (status = ACCEPTED, body = Approval)))]
async fn put_rule(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Parameters(edit): Parameters<RuleEdit>,
    Body(settings): Body<RuleSettings>,
) -> ApiResult<Response> {
    let request = RequestedChange::Rule { name: name.clone(), settings };
    Ok(
        match approvals::request(&core, &user, request, Consent { resets_state: edit.reset_state, destroys: false })
            .await?
        {
            Some(waiting) => (StatusCode::ACCEPTED, Json(waiting)).into_response(),
            None => get_rule(State(core), user, Path(name)).await?.into_response(),
        },
    )
}

/// Stop a rule and drop its state. Its alerts stay
#[utoipa::path(delete, path = "/rules/{name}", tag = "rules", security(("token" = ["analyst"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_rule(State(core): State<Arc<Core>>, user: User, Path(name): Path<String>) -> ApiResult<StatusCode> {
    let mut change = Change::begin(&core, &user.name).await?;
    require_feeds_reached(&mut change, &user, &name).await?;
    delete(&mut change, &name).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}
