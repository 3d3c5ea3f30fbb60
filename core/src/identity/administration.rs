//! The routes by which an administrator manages users, and a user changes a password.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Account, AccountChange, List, PasswordChange};
use utoipa_axum::routes;

use super::accounts::{self, Editor, find};
use super::guesses::Origin;
use super::{Role, User, passwords};
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes};

const MAX_USERNAME_BYTES: usize = 128;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_users)).routes(routes!(put_user)).routes(routes!(change_password))
}

/// No spaces, so that no user can pass for "the city file" in the audit log, and no capitals, so none for another.
fn check_username(name: &str) -> ApiResult<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.starts_with(is_plain)
        && name.len() <= MAX_USERNAME_BYTES
        && name.chars().all(|c| is_plain(c) || "._-@".contains(c))
    {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "{name:?} cannot name a user: use up to {MAX_USERNAME_BYTES} small letters, digits, `.`, `_`, `-` or `@`, \
         starting with a letter or digit"
    )))
}

/// Every user, with their rights
#[utoipa::path(get, path = "/users", tag = "people", security(("token" = ["administrator"]), ("token" = ["auditor"])),
    responses((status = OK, body = List<Account>)))]
async fn list_users(State(core): State<Arc<Core>>, _: User) -> ApiResult<Json<List<Account>>> {
    Ok(Json(List { items: accounts::all(&mut *core.store.snapshot().await?).await? }))
}

/// Add or change a user. Feeds are not given here, but by their agencies
#[utoipa::path(put, path = "/users/{name}", tag = "people", security(("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = AccountChange, responses((status = OK, body = Account)))]
async fn put_user(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Body(change): Body<AccountChange>,
) -> ApiResult<Json<Option<Account>>> {
    check_username(&name)?;
    let is_demotion = change.roles.as_ref().is_some_and(|roles| !roles.contains(&Role::Administrator));
    if name == user.name && (is_demotion || change.disabled == Some(true)) {
        return Err(ApiError::Conflict("you cannot disable or demote yourself; ask another administrator".into()));
    }
    let password_hash = match change.password {
        Some(password) => Some(passwords::vet_and_hash(password).await?),
        None => None,
    };
    let mut transaction = core.store.write().await?;
    let mut editor = Editor { connection: &mut transaction, actor: &user.name, username: &name };
    editor.add().await?;
    if let Some(roles) = &change.roles {
        editor.set_roles(roles).await?;
    }
    if let Some(agencies) = &change.agencies {
        editor.set_agencies(agencies).await?;
    }
    if let Some(hash) = password_hash {
        editor.set_password(hash, None).await?;
        core.identity.guesses.lift(editor.connection, &name).await?;
    }
    if let Some(is_required) = change.require_second_factor {
        editor.require_second_factor(is_required).await?;
    }
    if change.remove_second_factor == Some(true) {
        editor.remove_second_factor().await?;
        core.identity.guesses.lift(editor.connection, &name).await?;
    }
    if let Some(identity) = &change.openid {
        editor.set_openid(identity).await?;
    }
    if let Some(is_disabled) = change.disabled {
        editor.set_disabled(is_disabled).await?;
    }
    let account = find(&mut transaction, &name).await?;
    transaction.commit().await?;
    Ok(Json(account))
}

/// Change your own password, and end your API tokens and your other sessions
#[utoipa::path(put, path = "/password", tag = "identity", security(("token" = [])), request_body = PasswordChange,
    responses((status = NO_CONTENT)))]
async fn change_password(
    State(core): State<Arc<Core>>,
    user: User,
    origin: Origin,
    Body(change): Body<PasswordChange>,
) -> ApiResult<StatusCode> {
    let session = user.require_session()?;
    let attempt = core.try_password(&user.name, change.current, &origin).await?;
    attempt.ok_or_else(|| ApiError::invalid("`current` is not your password"))?.take_back(&core).await?;
    let hash = passwords::vet_and_hash(change.new).await?;
    let mut transaction = core.store.write().await?;
    let mut editor = Editor { connection: &mut transaction, actor: &user.name, username: &user.name };
    editor.set_password(hash, Some(session)).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
