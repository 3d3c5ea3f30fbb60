//! API tokens.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{ApiToken, List, NewApiToken, Tagged, Token};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Conditions};
use super::services::Routes;
use crate::db;
use crate::error::Result;
use crate::identity::api_tokens;
use crate::precondition::{Precondition, tagged};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens)).routes(routes!(put_token, delete_token))
}

/// Your API tokens
#[utoipa::path(get, path = "/tokens", tag = "identity", security(("token" = [])), responses((status = OK, body = List<Tagged<ApiToken>>)))]
async fn list_tokens(State(store): State<Store>, user: User) -> Result<Json<List<Tagged<ApiToken>>>> {
    user.require_session()?;
    let tokens = db::api_tokens::of_user(&mut *store.reader().await?, &user.name).await?;
    Ok(Json(List { items: tokens.into_iter().map(tagged).collect() }))
}

/// Make an API token with some of your roles and feeds. It replaces any of yours with that name
#[utoipa::path(put, path = "/tokens/{name}", tag = "identity", security(("token" = [])), params(("name" = String, Path), Conditions),
    request_body = NewApiToken, responses((status = OK, body = Token)))]
async fn put_token(
    State(store): State<Store>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
    Body(scope): Body<NewApiToken>,
) -> Result<Json<Token>> {
    api_tokens::issue(&store, &user, name, scope, &expected).await.map(Json)
}

/// End one of your API tokens
#[utoipa::path(delete, path = "/tokens/{name}", tag = "identity", security(("token" = [])), params(("name" = String, Path), Conditions),
    responses((status = NO_CONTENT)))]
async fn delete_token(
    State(store): State<Store>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    api_tokens::end(&store, &user, name, &expected).await.map(|()| StatusCode::NO_CONTENT)
}
