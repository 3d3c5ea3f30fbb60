//! Users' accounts and passwords.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Account, AccountChange, List, PasswordChange, Tagged};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Conditions};
use super::services::Routes;
use crate::db;
use crate::error::{Error, Result};
use crate::identity::{self, AccountEditor, Authenticator, Origin, passwords};
use crate::precondition::{Precondition, tagged};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_users)).routes(routes!(put_user)).routes(routes!(change_password))
}

/// Every user, with their rights
#[utoipa::path(get, path = "/users", tag = "people", security(("token" = ["administrator"]), ("token" = ["auditor"])),
    responses((status = OK, body = List<Tagged<Account>>)))]
async fn list_users(State(store): State<Store>, _: User) -> Result<Json<List<Tagged<Account>>>> {
    Ok(Json(List { items: db::users::all(&mut *store.snapshot().await?).await?.into_iter().map(tagged).collect() }))
}

/// Add or change a user. Feeds are not given here, but by their agencies
#[utoipa::path(put, path = "/users/{name}", tag = "people", security(("token" = ["administrator"])),
    params(("name" = String, Path), Conditions), request_body = AccountChange, responses((status = OK, body = Tagged<Account>)))]
async fn put_user(
    State(authenticator): State<Arc<Authenticator>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
    Body(change): Body<AccountChange>,
) -> Result<Json<Option<Tagged<Account>>>> {
    Ok(Json(identity::change_account(&authenticator, &user, name, change, &expected).await?.map(tagged)))
}

/// Change your own password, and end your API tokens and your other sessions
#[utoipa::path(put, path = "/password", tag = "identity", security(("token" = [])), request_body = PasswordChange,
    responses((status = NO_CONTENT)))]
async fn change_password(
    State(store): State<Store>,
    State(authenticator): State<Arc<Authenticator>>,
    user: User,
    origin: Origin,
    Body(change): Body<PasswordChange>,
) -> Result<StatusCode> {
    let session = user.require_session()?;
    let attempt = authenticator.try_password(&user.name, change.current, &origin).await?;
    attempt.ok_or_else(|| Error::invalid("`current` is not your password"))?.take_back().await?;
    let hash = passwords::vet_and_hash(change.new).await?;
    let mut transaction = store.write().await?;
    let mut editor = AccountEditor { connection: &mut transaction, actor: &user.name, username: &user.name };
    editor.set_password(hash, Some(session)).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
