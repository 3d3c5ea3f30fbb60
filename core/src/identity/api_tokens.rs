//! Long-lived tokens for programs. Each has some of its owner's rights, and loses any that its owner loses.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{ApiToken, List, NewApiToken, Token};
use citypro_model::name;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa_axum::routes;

use super::User;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::{Core, audit, random_hex};

/// Tells such a token from a JWT, and lets a secret scanner know one.
pub const PREFIX: &str = "citypro_";
const MOST_DAYS: u32 = 365;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens)).routes(routes!(put_token, delete_token))
}

/// A token is random and long, so a fast hash is enough to keep it from whoever reads the database.
pub fn hash(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_string()
}

/// The owner and the scope of a token that has not expired.
pub async fn find(connection: &mut AnyConnection, hash: &str) -> sqlx::Result<Option<(String, ApiToken)>> {
    let query =
        sqlx::query("SELECT * FROM api_tokens WHERE hash = $1 AND expires_at > $2").bind(hash).bind(time::now());
    query.fetch_optional(connection).await?.map(|row| Ok((row.try_get("username")?, from_row(&row)?))).transpose()
}

fn from_row(row: &AnyRow) -> sqlx::Result<ApiToken> {
    Ok(ApiToken {
        name: row.try_get("name")?,
        roles: json::from_text(&row.try_get::<String, _>("roles")?)?,
        feeds: json::from_text(&row.try_get::<String, _>("feeds")?)?,
        expires_at: instant(row.try_get("expires_at")?),
    })
}

/// Your API tokens
#[utoipa::path(get, path = "/tokens", tag = "identity", security(("token" = [])), responses((status = OK, body = List<ApiToken>)))]
async fn list_tokens(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<ApiToken>>> {
    user.require_session()?;
    let query = sqlx::query("SELECT * FROM api_tokens WHERE username = $1 ORDER BY name").bind(&user.name);
    Ok(Json(List { items: query.fetch_all(core.store.pool()).await?.iter().map(from_row).collect::<Result<_, _>>()? }))
}

/// Make an API token with some of your roles and feeds. It replaces any of yours with that name
#[utoipa::path(put, path = "/tokens/{name}", tag = "identity", security(("token" = [])), params(("name" = String, Path)),
    request_body = NewApiToken, responses((status = OK, body = Token)))]
async fn put_token(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Body(scope): Body<NewApiToken>,
) -> ApiResult<Json<Token>> {
    user.require_session()?;
    name::check("a token", &name).map_err(ApiError::invalid)?;
    if !(1..=MOST_DAYS).contains(&scope.days) {
        return Err(ApiError::invalid(format!("`days` must be from 1 to {MOST_DAYS}")));
    }
    scope.roles.iter().try_for_each(|role| user.require(*role))?;
    scope.feeds.iter().try_for_each(|feed| user.require_feed(feed))?;

    let token = format!("{PREFIX}{}", random_hex(32)?);
    let (roles, feeds) = (json::to_text(&scope.roles)?, json::to_text(&scope.feeds)?);
    let expires_at = time::now() + i64::from(scope.days) * 86_400 * MICROS_PER_SECOND;
    let mut transaction = core.store.write().await?;
    let sql = "INSERT INTO api_tokens (hash, username, name, roles, feeds, expires_at) VALUES ($1, $2, $3, $4, $5, $6)
               ON CONFLICT (username, name) DO UPDATE SET hash = $1, roles = $4, feeds = $5, expires_at = $6";
    let upsert = sqlx::query(sql).bind(hash(&token)).bind(&user.name).bind(&name).bind(&roles).bind(&feeds);
    upsert.bind(expires_at).execute(&mut *transaction).await?;
    let subject = format!("{name}: roles {roles}, feeds {feeds}, {} days", scope.days);
    audit::record(&mut transaction, &user.name, "issue API token", &subject, None).await?;
    transaction.commit().await?;
    Ok(Json(Token { token }))
}

/// End one of your API tokens
#[utoipa::path(delete, path = "/tokens/{name}", tag = "identity", security(("token" = [])), params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_token(State(core): State<Arc<Core>>, user: User, Path(name): Path<String>) -> ApiResult<StatusCode> {
    user.require_session()?;
    let mut transaction = core.store.write().await?;
    let delete = sqlx::query("DELETE FROM api_tokens WHERE username = $1 AND name = $2").bind(&user.name);
    if delete.bind(storable(&name)).execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(ApiError::NotFound(format!("you have no token {name:?}")));
    }
    audit::record(&mut transaction, &user.name, "end API token", &name, None).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
