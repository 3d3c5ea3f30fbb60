//! Long-lived tokens for programs. Each has some of its owner's rights, and loses any that its owner loses.

use citypro_crypto::random::random_hex;
use citypro_model::api::{ApiToken, Editable, NewApiToken, Token};
use citypro_model::name;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::{Store, Transaction, json};

use crate::error::{Error, Result};
use crate::precondition::{Precondition, begin_edit};
use crate::user::User;
use crate::{audit, db};

/// Tells such a token from a JWT, and lets a secret scanner know one.
pub const PREFIX: &str = "citypro_";
const MOST_DAYS: u32 = 365;

/// A token is random and long, so a fast hash is enough to keep it from whoever reads the database.
pub fn hash(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_string()
}

async fn begin_change(store: &Store, user: &User, name: &str, expected: &Precondition) -> Result<Transaction> {
    let mut transaction = begin_edit(store).await?;
    let own = db::api_tokens::of_user(&mut transaction, &user.name).await?;
    expected.require("token", name, own.iter().find(|token| token.name == name).map(Editable::settings))?;
    Ok(transaction)
}

pub async fn issue(
    store: &Store,
    user: &User,
    name: String,
    scope: NewApiToken,
    expected: &Precondition,
) -> Result<Token> {
    user.require_session()?;
    name::check("a token", &name).map_err(Error::invalid)?;
    if !(1..=MOST_DAYS).contains(&scope.days) {
        return Err(Error::invalid(format!("`days` must be from 1 to {MOST_DAYS}")));
    }
    scope.roles.iter().try_for_each(|role| user.require(*role))?;
    scope.feeds.iter().try_for_each(|feed| user.require_feed(feed))?;

    let token = format!("{PREFIX}{}", random_hex(32)?);
    let (roles, feeds) = (json::to_text(&scope.roles)?, json::to_text(&scope.feeds)?);
    let expires_at = time::now() + i64::from(scope.days) * 86_400 * MICROS_PER_SECOND;
    let mut transaction = begin_change(store, user, &name, expected).await?;
    let stored =
        ApiToken { name: name.clone(), roles: scope.roles, feeds: scope.feeds, expires_at: instant(expires_at) };
    db::api_tokens::put(&mut transaction, &user.name, &hash(&token), &stored).await?;
    let subject = format!("{name}: roles {roles}, feeds {feeds}, {} days", scope.days);
    audit::record(&mut transaction, &user.name, "issue API token", &subject, None).await?;
    transaction.commit().await?;
    Ok(Token { token })
}

pub async fn end(store: &Store, user: &User, name: String, expected: &Precondition) -> Result<()> {
    user.require_session()?;
    let mut transaction = begin_change(store, user, &name, expected).await?;
    if !db::api_tokens::delete(&mut transaction, &user.name, &name).await? {
        return Err(Error::NotFound(format!("you have no token {name:?}")));
    }
    audit::record(&mut transaction, &user.name, "end API token", &name, None).await?;
    Ok(transaction.commit().await?)
}
