//! Setting up a second factor, and requiring one of everyone.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use citypro_model::api::{SecondFactorChange, SecondFactorCode, SecondFactorSecret, SignInPolicy};
use citypro_store::Store;
use data_encoding::BASE32_NOPAD;
use url::form_urlencoded;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::city::LiveCity;
use crate::error::{Error, Result};
use crate::identity::{AccountEditor, Authenticator, Origin, WRONG_CODE};
use crate::user::User;
use crate::{audit, db};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(begin, confirm)).routes(routes!(remove)).routes(routes!(get_policy, put_policy))
}

/// Begin to set up a second factor. It counts once a first code has been given
#[utoipa::path(post, path = "/second-factor", tag = "identity", security(("token" = [])), request_body = SecondFactorChange,
    responses((status = OK, body = SecondFactorSecret)))]
async fn begin(
    State(city): State<Arc<LiveCity>>,
    State(authenticator): State<Arc<Authenticator>>,
    user: User,
    origin: Origin,
    Body(change): Body<SecondFactorChange>,
) -> Result<Json<SecondFactorSecret>> {
    let (guess, _) = authenticator.require_password(&user, change.password, &origin).await?;
    let secret = BASE32_NOPAD.encode(&authenticator.second_factors.begin(&user.name).await?);
    guess.take_back().await?;
    let label = format!("CityPro:{} ({})", user.name, city.name().replace(':', " "));
    let label = String::from_iter(form_urlencoded::byte_serialize(label.as_bytes())).replace('+', "%20");
    Ok(Json(SecondFactorSecret { uri: format!("otpauth://totp/{label}?secret={secret}&issuer=CityPro"), secret }))
}

/// Turn your second factor on with its first code, and end your other sessions
#[utoipa::path(put, path = "/second-factor", tag = "identity", security(("token" = [])), request_body = SecondFactorCode,
    responses((status = NO_CONTENT)))]
async fn confirm(
    State(authenticator): State<Arc<Authenticator>>,
    user: User,
    Body(first): Body<SecondFactorCode>,
) -> Result<StatusCode> {
    authenticator.second_factors.confirm(&user, &first.code).await.map(|()| StatusCode::NO_CONTENT)
}

/// Remove your second factor. If one is required, your next sign-in sets up another
#[utoipa::path(post, path = "/second-factor/remove", tag = "identity", security(("token" = [])),
    request_body = SecondFactorChange, responses((status = NO_CONTENT)))]
async fn remove(
    State(store): State<Store>,
    State(authenticator): State<Arc<Authenticator>>,
    user: User,
    origin: Origin,
    Body(change): Body<SecondFactorChange>,
) -> Result<StatusCode> {
    let (guess, account) = authenticator.require_password(&user, change.password, &origin).await?;
    if account.has_second_factor
        && !authenticator.second_factors.is_code_of(&user.name, &change.code.unwrap_or_default()).await?
    {
        return Err(Error::invalid(WRONG_CODE));
    }
    guess.succeed().await?;
    let mut transaction = store.write().await?;
    AccountEditor { connection: &mut transaction, actor: &user.name, username: &user.name }
        .remove_second_factor()
        .await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// What the city asks of those who sign in
#[utoipa::path(get, path = "/sign-in-policy", tag = "people", security(("token" = ["administrator"]), ("token" = ["auditor"])),
    responses((status = OK, body = SignInPolicy)))]
async fn get_policy(State(store): State<Store>, _: User) -> Result<Json<SignInPolicy>> {
    Ok(Json(SignInPolicy {
        require_second_factor: db::settings::requires_second_factor(&mut *store.reader().await?).await?,
    }))
}

/// Require a second factor of everyone. It applies from each one's next sign-in, so no screen goes dark in a shift
#[utoipa::path(put, path = "/sign-in-policy", tag = "people", security(("token" = ["administrator"])),
    request_body = SignInPolicy, responses((status = NO_CONTENT)))]
async fn put_policy(State(store): State<Store>, user: User, Body(policy): Body<SignInPolicy>) -> Result<StatusCode> {
    let mut transaction = store.write().await?;
    if db::settings::requires_second_factor(&mut transaction).await? != policy.require_second_factor {
        db::settings::require_second_factor(&mut transaction, policy.require_second_factor).await?;
        let action = if policy.require_second_factor { "require second factor" } else { "waive second factor" };
        audit::record(&mut transaction, &user.name, action, "of everyone", None).await?;
    }
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
