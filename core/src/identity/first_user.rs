//! `admin`, who starts with every role and with all that the city file names.

use sqlx::AnyConnection;

use super::accounts::{Editor, appoint};
use super::passwords::{self, FEWEST_CHARACTERS};
use super::{Role, grants};
use crate::{Core, random_hex};

pub const FIRST_USER: &str = "admin";
const CITY_FILE: &str = "the city file";
const COMMAND_LINE: &str = "the command line";

impl Core {
    /// Each right is given once, when the file first names its agency or feed, so that taking it away lasts.
    pub(crate) async fn entitle_first_user(&self) -> sqlx::Result<()> {
        let mut transaction = self.store.write().await?;
        let mut editor = Editor { connection: &mut transaction, actor: COMMAND_LINE, username: FIRST_USER };
        if editor.add().await? {
            editor.set_roles(&Role::ALL.into()).await?;
        }
        let feeds = self.city.feeds.iter().map(|feed| (&feed.agency, feed.contract.feed.clone()));
        let datasets = self.city.offers.iter().flat_map(|of| {
            of.offers.datasets.iter().map(|dataset| (&of.agency, format!("{}.{}", of.agency, dataset.name)))
        });
        for (agency, readable) in Vec::from_iter(feeds.chain(datasets)) {
            if is_first_mention(&mut transaction, "agency", agency).await? {
                appoint(&mut transaction, CITY_FILE, FIRST_USER, agency).await?;
            }
            if is_first_mention(&mut transaction, "feed", &readable).await? {
                grants::give(&mut transaction, CITY_FILE, &readable, FIRST_USER, None).await?;
            }
        }
        transaction.commit().await
    }

    /// Gives `admin` a password if it has none. Returns the password if it had to invent one.
    pub async fn create_first_user(&self, password: Option<String>) -> anyhow::Result<Option<String>> {
        let is_invented = password.is_none();
        let password = given_or_invented(password)?;
        let hash = passwords::hash(password.clone()).await?;
        let update = sqlx::query("UPDATE users SET password_hash = $2 WHERE username = $1 AND password_hash IS NULL");
        let is_set =
            update.bind(FIRST_USER).bind(hash).execute(&mut *self.store.writer().await?).await?.rows_affected() == 1;
        if is_set {
            warn_if_short(&password);
        }
        Ok((is_set && is_invented).then_some(password))
    }

    /// Gives `admin` every role again, and this password or else an invented one. It removes a second factor, and gives back no feed.
    pub async fn reset_first_user(&self, password: Option<String>) -> anyhow::Result<String> {
        let password = given_or_invented(password)?;
        let hash = passwords::hash(password.clone()).await?;
        let mut transaction = self.store.write().await?;
        let mut editor = Editor { connection: &mut transaction, actor: COMMAND_LINE, username: FIRST_USER };
        editor.set_password(hash, None).await?;
        editor.set_roles(&Role::ALL.into()).await?;
        editor.set_disabled(false).await?;
        editor.remove_second_factor().await?;
        self.identity.guesses.lift(&mut transaction, FIRST_USER).await?;
        transaction.commit().await?;
        warn_if_short(&password);
        Ok(password)
    }
}

fn given_or_invented(password: Option<String>) -> anyhow::Result<String> {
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

async fn is_first_mention(connection: &mut AnyConnection, kind: &str, name: &str) -> sqlx::Result<bool> {
    let insert = sqlx::query("INSERT INTO installation (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    Ok(insert.bind(format!("given {kind} {name}")).bind(FIRST_USER).execute(connection).await?.rows_affected() == 1)
}
