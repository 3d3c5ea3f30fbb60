//! An administrator's changes to a user.

use citypro_model::api::{Account, AccountChange, Editable, Role};

use super::accounts::AccountEditor;
use super::authenticator::Authenticator;
use super::passwords;
use crate::db;
use crate::error::{Error, Result};
use crate::precondition::{Precondition, begin_edit};
use crate::user::User;

const MAX_USERNAME_BYTES: usize = 128;

/// No spaces, so that no user can pass for "the city file" in the audit log, and no capitals, so none for another.
pub fn check_username(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.starts_with(is_plain)
        && name.len() <= MAX_USERNAME_BYTES
        && name.chars().all(|c| is_plain(c) || "._-@".contains(c))
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name:?} cannot name a user: use up to {MAX_USERNAME_BYTES} small letters, digits, `.`, `_`, `-` or `@`, \
         starting with a letter or digit"
    )))
}

pub async fn change_account(
    authenticator: &Authenticator,
    user: &User,
    name: String,
    change: AccountChange,
    expected: &Precondition,
) -> Result<Option<Account>> {
    check_username(&name)?;
    let is_demotion = change.roles.as_ref().is_some_and(|roles| !roles.contains(&Role::Administrator));
    if name == user.name && (is_demotion || change.disabled == Some(true)) {
        return Err(Error::Conflict("you cannot disable or demote yourself; ask another administrator".into()));
    }
    let password_hash = match change.password {
        Some(password) => Some(passwords::vet_and_hash(password).await?),
        None => None,
    };
    let mut transaction = begin_edit(&authenticator.store).await?;
    expected.require(
        "user",
        &name,
        db::users::find(&mut transaction, &name).await?.as_ref().map(Editable::settings),
    )?;
    let mut editor = AccountEditor { connection: &mut transaction, actor: &user.name, username: &name };
    editor.add().await?;
    if let Some(roles) = &change.roles {
        editor.set_roles(roles).await?;
    }
    if let Some(agencies) = &change.agencies {
        editor.set_agencies(agencies).await?;
    }
    if let Some(hash) = password_hash {
        editor.set_password(hash, None).await?;
        authenticator.guesses.lift(editor.connection, &name).await?;
    }
    if let Some(is_required) = change.require_second_factor {
        editor.require_second_factor(is_required).await?;
    }
    if change.remove_second_factor == Some(true) {
        editor.remove_second_factor().await?;
        authenticator.guesses.lift(editor.connection, &name).await?;
    }
    if let Some(identity) = &change.openid {
        editor.set_openid(identity).await?;
    }
    if let Some(is_disabled) = change.disabled {
        editor.set_disabled(is_disabled).await?;
    }
    let account = db::users::find(&mut transaction, &name).await?;
    transaction.commit().await?;
    Ok(account)
}
