//! API tokens.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{ApiToken, List, NewApiToken, Token};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::error::{Error, Result};
use crate::identity::api_tokens;
use crate::user::User;
use crate::{audit, db};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens)).routes(routes!(put_token, delete_token))
}

/// Your API tokens
#[utoipa::path(get, path = "/tokens", tag = "identity", security(("token" = [])), responses((status = OK, body = List<ApiToken>)))]
async fn list_tokens(State(store): State<Store>, user: User) -> Result<Json<List<ApiToken>>> {
    user.require_session()?;
    Ok(Json(List { items: db::api_tokens::of_user(&store, &user.name).await? }))
}

/// Make an API token with some of your roles and feeds. It replaces any of yours with that name
#[utoipa::path(put, path = "/tokens/{name}", tag = "identity", security(("token" = [])), params(("name" = String, Path)),
    request_body = NewApiToken, responses((status = OK, body = Token)))]
async fn put_token(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
    Body(scope): Body<NewApiToken>,
) -> Result<Json<Token>> {
    api_tokens::issue(&store, &user, name, scope).await.map(Json)
}

/// End one of your API tokens
#[utoipa::path(delete, path = "/tokens/{name}", tag = "identity", security(("token" = [])), params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_token(State(store): State<Store>, user: User, Path(name): Path<String>) -> Result<StatusCode> {
    user.require_session()?;
    let mut transaction = store.write().await?;
    if !db::api_tokens::delete(&mut transaction, &user.name, &name).await? {
        return Err(Error::NotFound(format!("you have no token {name:?}")));
    }
    audit::record(&mut transaction, &user.name, "end API token", &name, None).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
