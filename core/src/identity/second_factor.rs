//! A second factor for passwords: the time-based codes of RFC 6238, with the settings that every authenticator takes.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use citypro_model::api::{Account, SecondFactorChange, SecondFactorCode, SecondFactorSecret, SignInPolicy};
use citypro_model::time::{self, MICROS_PER_SECOND};
use data_encoding::BASE32_NOPAD;
use ring::hmac;
use sqlx::AnyConnection;
use url::form_urlencoded;
use utoipa_axum::routes;

use super::accounts::{self, Editor};
use super::guesses::{Guess, Origin};
use super::{User, sessions};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes};
use crate::{Core, audit, random_hex};

const STEP: i64 = 30 * MICROS_PER_SECOND;
const SECRET_BYTES: usize = 20;
const POLICY: &str = "require second factor";
pub const WRONG_CODE: &str = "the code is wrong, or has been used; wait for the next, and check that the authenticator's clock and the core's agree";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(begin, confirm)).routes(routes!(remove)).routes(routes!(get_policy, put_policy))
}

pub async fn require_of_all(connection: &mut AnyConnection, is_required: bool) -> sqlx::Result<()> {
    citypro_store::resettle(connection, POLICY, &is_required.to_string()).await
}

pub async fn is_required_of_all(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM installation WHERE name = $1 AND value = 'true'").bind(POLICY);
    Ok(query.fetch_optional(connection).await?.is_some())
}

pub async fn is_required(connection: &mut AnyConnection, account: &Account) -> sqlx::Result<bool> {
    Ok(account.require_second_factor || is_required_of_all(connection).await?)
}

fn code_at(secret: &[u8], step: i64) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret), &step.to_be_bytes());
    let (tag, start) = (tag.as_ref(), usize::from(tag.as_ref()[SECRET_BYTES - 1] & 0xf));
    let number = u32::from_be_bytes(std::array::from_fn(|index| tag[start + index])) & 0x7fff_ffff;
    format!("{:06}", number % 1_000_000)
}

impl Core {
    fn second_factor_secret(&self, salt: &str) -> Vec<u8> {
        blake3::keyed_hash(&self.key.derive("CityPro second factor 1"), salt.as_bytes()).as_bytes()[..SECRET_BYTES]
            .to_vec()
    }

    /// A code works once, and in the half minute on either side of its own.
    async fn spend_code(&self, connection: &mut AnyConnection, username: &str, code: &str) -> sqlx::Result<bool> {
        let query = sqlx::query_scalar("SELECT second_factor_salt FROM users WHERE username = $1").bind(username);
        let Some(salt): Option<String> = query.fetch_one(&mut *connection).await? else { return Ok(false) };
        let (secret, now, code) = (self.second_factor_secret(&salt), time::now() / STEP, code.replace(' ', ""));
        // A hash's equality takes the same time whatever it is given.
        let is_of = |step: &i64| blake3::hash(code_at(&secret, *step).as_bytes()) == blake3::hash(code.as_bytes());
        let Some(step) = (now - 1..=now + 1).rfind(is_of) else { return Ok(false) };
        // A step that is far ahead was taken while both clocks were wrong.
        let sql = "UPDATE users SET second_factor_step = $3 WHERE username = $1 AND second_factor_salt = $2
                   AND COALESCE(second_factor_step < $3 OR second_factor_step > $3 + 2, TRUE)";
        Ok(sqlx::query(sql).bind(username).bind(salt).bind(step).execute(connection).await?.rows_affected() == 1)
    }

    /// A wrong one is audited.
    pub(super) async fn is_code_of(&self, username: &str, code: &str) -> sqlx::Result<bool> {
        let is_right = self.spend_code(&mut *self.store.writer().await?, username, code).await?;
        if !is_right {
            audit::record_alone(&self.store, username, "fail to sign in", "with a second factor").await?;
        }
        Ok(is_right)
    }

    async fn require_password(&self, user: &User, password: String, origin: &Origin) -> ApiResult<(Guess, Account)> {
        user.require_session()?;
        let guess = self.try_password(&user.name, password, origin).await?;
        let guess = guess.ok_or_else(|| ApiError::invalid("`password` is not your password"))?;
        Ok((guess, accounts::require(&mut *self.store.pool().acquire().await?, &user.name).await?))
    }
}

/// Begin to set up a second factor. It counts once a first code has been given
#[utoipa::path(post, path = "/second-factor", tag = "identity", security(("token" = [])), request_body = SecondFactorChange,
    responses((status = OK, body = SecondFactorSecret)))]
async fn begin(
    State(core): State<Arc<Core>>,
    user: User,
    origin: Origin,
    Body(change): Body<SecondFactorChange>,
) -> ApiResult<Json<SecondFactorSecret>> {
    let (guess, _) = core.require_password(&user, change.password, &origin).await?;
    let salt = random_hex(16)?;
    let update =
        sqlx::query("UPDATE users SET second_factor_salt = $2 WHERE username = $1 AND second_factor_step IS NULL");
    if update.bind(&user.name).bind(&salt).execute(&mut *core.store.writer().await?).await?.rows_affected() == 0 {
        return Err(ApiError::Conflict("you have a second factor already; remove it first".into()));
    }
    guess.take_back(&core).await?;
    let secret = BASE32_NOPAD.encode(&core.second_factor_secret(&salt));
    let label = format!("CityPro:{} ({})", user.name, core.city.name().replace(':', " "));
    let label = String::from_iter(form_urlencoded::byte_serialize(label.as_bytes())).replace('+', "%20");
    Ok(Json(SecondFactorSecret { uri: format!("otpauth://totp/{label}?secret={secret}&issuer=CityPro"), secret }))
}

/// Turn your second factor on with its first code, and end your other sessions
#[utoipa::path(put, path = "/second-factor", tag = "identity", security(("token" = [])), request_body = SecondFactorCode,
    responses((status = NO_CONTENT)))]
async fn confirm(
    State(core): State<Arc<Core>>,
    user: User,
    Body(first): Body<SecondFactorCode>,
) -> ApiResult<StatusCode> {
    let session = user.require_session()?;
    let mut transaction = core.store.write().await?;
    if accounts::require(&mut transaction, &user.name).await?.has_second_factor {
        return Err(ApiError::Conflict("your second factor is on already".into()));
    } else if !core.spend_code(&mut transaction, &user.name, &first.code).await? {
        return Err(ApiError::invalid(WRONG_CODE));
    }
    sessions::end_all(&mut transaction, &user.name, Some(session)).await?;
    let update = sqlx::query("UPDATE sessions SET lacks_second_factor = 0 WHERE id = $1");
    update.bind(session).execute(&mut *transaction).await?;
    audit::record(&mut transaction, &user.name, "set second factor", &user.name, None).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove your second factor. If one is required, your next sign-in sets up another
#[utoipa::path(post, path = "/second-factor/remove", tag = "identity", security(("token" = [])),
    request_body = SecondFactorChange, responses((status = NO_CONTENT)))]
async fn remove(
    State(core): State<Arc<Core>>,
    user: User,
    origin: Origin,
    Body(change): Body<SecondFactorChange>,
) -> ApiResult<StatusCode> {
    let (guess, account) = core.require_password(&user, change.password, &origin).await?;
    if account.has_second_factor && !core.is_code_of(&user.name, &change.code.unwrap_or_default()).await? {
        return Err(ApiError::invalid(WRONG_CODE));
    }
    guess.succeed(&core).await?;
    let mut transaction = core.store.write().await?;
    Editor { connection: &mut transaction, actor: &user.name, username: &user.name }.remove_second_factor().await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// What the city asks of those who sign in
#[utoipa::path(get, path = "/sign-in-policy", tag = "people", security(("token" = ["administrator"]), ("token" = ["auditor"])),
    responses((status = OK, body = SignInPolicy)))]
async fn get_policy(State(core): State<Arc<Core>>, _: User) -> ApiResult<Json<SignInPolicy>> {
    Ok(Json(SignInPolicy {
        require_second_factor: is_required_of_all(&mut *core.store.pool().acquire().await?).await?,
    }))
}

/// Require a second factor of everyone. It applies from each one's next sign-in, so no screen goes dark in a shift
#[utoipa::path(put, path = "/sign-in-policy", tag = "people", security(("token" = ["administrator"])),
    request_body = SignInPolicy, responses((status = NO_CONTENT)))]
async fn put_policy(
    State(core): State<Arc<Core>>,
    user: User,
    Body(policy): Body<SignInPolicy>,
) -> ApiResult<StatusCode> {
    let mut transaction = core.store.write().await?;
    if is_required_of_all(&mut transaction).await? != policy.require_second_factor {
        require_of_all(&mut transaction, policy.require_second_factor).await?;
        let action = if policy.require_second_factor { "require second factor" } else { "waive second factor" };
        audit::record(&mut transaction, &user.name, action, "of everyone", None).await?;
    }
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
