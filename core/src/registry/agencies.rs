//! Agencies and their edges.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use citypro_model::api::{Agency, List, NewAgency};
use citypro_model::name;
use utoipa_axum::routes;

use super::Change;
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::{Role, User, appoint};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_agencies, create_agency))
}

/// Gives whether the agency is new.
pub async fn add_agency(change: &mut Change<'_>, agency: &str) -> ApiResult<bool> {
    name::check("an agency", agency).map_err(ApiError::invalid)?;
    let insert = sqlx::query("INSERT INTO agencies (name) VALUES ($1) ON CONFLICT DO NOTHING").bind(agency);
    if insert.execute(change.connection()).await?.rows_affected() == 1 {
        change.record("add agency", agency).await.map(|()| true)
    } else {
        Ok(false)
    }
}

pub async fn require_agency(change: &mut Change<'_>, agency: &str) -> ApiResult<()> {
    let found = sqlx::query("SELECT 1 FROM agencies WHERE name = $1")
        .bind(storable(agency))
        .fetch_optional(change.connection())
        .await?;
    found
        .map(drop)
        .ok_or_else(|| ApiError::invalid(format!("there is no agency {agency:?}; add it with POST /api/v1/agencies")))
}

pub async fn add_edge(change: &mut Change<'_>, edge: &str, agency: &str) -> ApiResult<()> {
    name::check("an edge", edge).map_err(ApiError::invalid)?;
    require_agency(change, agency).await?;
    let query = sqlx::query_scalar::<_, String>("SELECT agency FROM edges WHERE name = $1").bind(edge);
    match query.fetch_optional(change.connection()).await? {
        Some(owner) if owner == agency => Ok(()),
        Some(owner) => Err(ApiError::Conflict(format!("edge `{edge}` belongs to `{owner}`"))),
        None => {
            sqlx::query("INSERT INTO edges (name, agency) VALUES ($1, $2)")
                .bind(edge)
                .bind(agency)
                .execute(change.connection())
                .await?;
            change.record("add edge", edge).await
        }
    }
}

/// Every agency
#[utoipa::path(get, path = "/agencies", tag = "registry", security(("token" = [])),
    responses((status = OK, body = List<Agency>)))]
async fn list_agencies(State(core): State<Arc<Core>>, _: User) -> ApiResult<Json<List<Agency>>> {
    let pairs = |sql: &'static str| sqlx::query_as::<_, (String, String)>(sql).fetch_all(core.store.pool());
    let edges = pairs("SELECT agency, name FROM edges ORDER BY name").await?;
    let feeds = pairs("SELECT agency, name FROM feeds ORDER BY name").await?;
    let owned = |all: &[(String, String)], agency: &str| {
        all.iter().filter(|(owner, _)| owner == agency).map(|(_, name)| name.clone()).collect()
    };
    let names: Vec<String> =
        sqlx::query_scalar("SELECT name FROM agencies ORDER BY name").fetch_all(core.store.pool()).await?;
    let items = names.into_iter().map(|name| Agency { edges: owned(&edges, &name), feeds: owned(&feeds, &name), name });
    Ok(Json(List { items: items.collect() }))
}

/// Add an agency, if there is none of its name. If you hold the role `agency_administrator`, you then administer it
#[utoipa::path(post, path = "/agencies", tag = "registry", security(("token" = ["administrator"])),
    request_body = NewAgency, responses((status = NO_CONTENT)))]
async fn create_agency(
    State(core): State<Arc<Core>>,
    user: User,
    Body(agency): Body<NewAgency>,
) -> ApiResult<StatusCode> {
    let mut change = Change::begin(&core, &user.name).await?;
    if add_agency(&mut change, &agency.name).await? && user.has(Role::AgencyAdministrator) {
        appoint(change.connection(), &user.name, &user.name, &agency.name).await?;
    }
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}
