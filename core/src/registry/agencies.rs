//! Agencies and their edges.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use citypro_model::api::{Agency, List, NewAgency, NewEdge, Token};
use citypro_model::name;
use utoipa_axum::routes;

use super::Change;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::User;
use crate::{Core, random_hex};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_agencies, create_agency)).routes(routes!(create_edge))
}

/// A token is random and long, so a fast hash is enough to keep it from whoever reads the database.
pub fn token_hash(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_string()
}

pub async fn add_agency(change: &mut Change<'_>, agency: &str) -> ApiResult<()> {
    name::check("an agency", agency).map_err(ApiError::Invalid)?;
    let insert = sqlx::query("INSERT INTO agencies (name) VALUES ($1) ON CONFLICT DO NOTHING").bind(agency);
    if insert.execute(change.connection()).await?.rows_affected() == 1 {
        change.record("add agency", agency).await
    } else {
        Ok(())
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
    name::check("an edge", edge).map_err(ApiError::Invalid)?;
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
#[utoipa::path(get, path = "/agencies", tag = "registry", responses((status = OK, body = List<Agency>)))]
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

/// Add an agency, if there is none of its name
#[utoipa::path(post, path = "/agencies", tag = "registry", request_body = NewAgency, responses((status = NO_CONTENT)))]
async fn create_agency(
    State(core): State<Arc<Core>>,
    user: User,
    Body(agency): Body<NewAgency>,
) -> ApiResult<StatusCode> {
    let mut change = Change::begin(&core, &user.name).await?;
    add_agency(&mut change, &agency.name).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}

/// Add an edge, and give its token. Asking again replaces the token
#[utoipa::path(post, path = "/edges", tag = "registry", request_body = NewEdge, responses((status = OK, body = Token)))]
async fn create_edge(State(core): State<Arc<Core>>, user: User, Body(edge): Body<NewEdge>) -> ApiResult<Json<Token>> {
    let (mut change, token) = (Change::begin(&core, &user.name).await?, random_hex(32)?);
    add_edge(&mut change, &edge.name, &edge.agency).await?;
    let update =
        sqlx::query("UPDATE edges SET token_hash = $2 WHERE name = $1").bind(&edge.name).bind(token_hash(&token));
    update.execute(change.connection()).await?;
    change.record("issue edge token", &edge.name).await?;
    change.commit().await.map(|()| Json(Token { token }))
}
