//! `admin`, who starts with every role and with all that the city file names.

use citypro_crypto::random::random_hex;
use citypro_model::api::Role;
use citypro_store::Store;
use sqlx::AnyConnection;

use super::accounts::{AccountEditor, appoint};
use super::authenticator::Authenticator;
use super::grants;
use super::passwords::{self, FEWEST_CHARACTERS};
use crate::db;
use crate::db::grants::HolderKind;

pub const FIRST_USER: &str = "admin";
const CITY_FILE: &str = "the city file";
const COMMAND_LINE: &str = "the command line";

/// What a city file has brought into the city. What it only names is its agency's to give.
#[derive(Default)]
pub struct Founded {
    pub agencies: Vec<String>,
    /// With datasets, as `AGENCY.NAME`.
    pub feeds: Vec<String>,
}

/// Each right is given once, when the file first names its agency or feed, so that taking it away lasts.
pub async fn entitle_first_user(connection: &mut AnyConnection, founded: &Founded) -> sqlx::Result<()> {
    let mut editor = AccountEditor { connection, actor: COMMAND_LINE, username: FIRST_USER };
    if editor.add().await? {
        editor.set_roles(&Role::ALL.into()).await?;
    }
    for agency in &founded.agencies {
        if db::settings::note_given(connection, "agency", agency, FIRST_USER).await? {
            appoint(connection, CITY_FILE, FIRST_USER, agency).await?;
        }
    }
    for feed in &founded.feeds {
        if db::settings::note_given(connection, "feed", feed, FIRST_USER).await? {
            grants::give(connection, CITY_FILE, HolderKind::User, [feed, FIRST_USER], None).await?;
        }
    }
    Ok(())
}

/// Gives `admin` a password if it has none. Returns the password if it had to invent one.
pub async fn create_first_user(store: &Store, password: Option<String>) -> anyhow::Result<Option<String>> {
    let is_invented = password.is_none();
    let password = given_or_invented(password)?;
    let hash = passwords::hash(password.clone()).await?;
    let is_set = db::users::set_first_password(store, FIRST_USER, &hash).await?;
    if is_set {
        warn_if_short(&password);
    }
    Ok((is_set && is_invented).then_some(password))
}

/// Gives `admin` every role again, and this password or else an invented one. It removes a second factor, and gives back no feed.
pub async fn reset_first_user(authenticator: &Authenticator, password: Option<String>) -> anyhow::Result<String> {
    let password = given_or_invented(password)?;
    let hash = passwords::hash(password.clone()).await?;
    let mut transaction = authenticator.store.write().await?;
    let mut editor = AccountEditor { connection: &mut transaction, actor: COMMAND_LINE, username: FIRST_USER };
    editor.set_password(hash, None).await?;
    editor.set_roles(&Role::ALL.into()).await?;
    editor.set_disabled(false).await?;
    editor.remove_second_factor().await?;
    authenticator.guesses.lift(&mut transaction, FIRST_USER).await?;
    transaction.commit().await?;
    warn_if_short(&password);
    Ok(password)
}

fn given_or_invented(password: Option<String>) -> std::io::Result<String> {
    password.map_or_else(|| random_hex(10), Ok)
}

/// A short one is allowed, since a trial on one's own machine needs no more.
fn warn_if_short(password: &str) {
    if password.chars().count() < FEWEST_CHARACTERS {
        tracing::warn!(
            "the password given for {FIRST_USER} has under {FEWEST_CHARACTERS} characters; a city needs more"
        );
    }
}
