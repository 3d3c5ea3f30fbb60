//! Users' accounts. None is ever deleted, so a name in the audit log stays one person's.

use std::collections::BTreeSet;

use citypro_model::api::{Account, Role};
use sqlx::AnyConnection;

use crate::error::{Error, Result};
use crate::{audit, db};

pub async fn require(connection: &mut AnyConnection, username: &str) -> Result<Account> {
    db::users::find(connection, username)
        .await?
        .ok_or_else(|| Error::NotFound(format!("there is no user {username:?}")))
}

/// Makes a user one of an agency's administrators.
pub async fn appoint(connection: &mut AnyConnection, actor: &str, username: &str, agency: &str) -> sqlx::Result<()> {
    if db::users::appoint(connection, username, agency).await? {
        audit::record(connection, actor, "appoint", &format!("{username} to {agency}"), None).await?;
    }
    Ok(())
}

/// Edits to one user's account. Each is audited, unless it changes nothing.
pub struct AccountEditor<'a> {
    pub connection: &'a mut AnyConnection,
    pub actor: &'a str,
    pub username: &'a str,
}

impl AccountEditor<'_> {
    /// Adds the user, with no rights, and says whether there was none of that name.
    pub async fn add(&mut self) -> sqlx::Result<bool> {
        let is_new = db::users::add(self.connection, self.username).await?;
        self.log_if(is_new, "add user", "").await.map(|()| is_new)
    }

    pub async fn set_roles(&mut self, roles: &BTreeSet<Role>) -> sqlx::Result<()> {
        let names = Vec::from_iter(roles.iter().map(Role::to_string)).join(", ");
        let detail = format!(": {}", if roles.is_empty() { "none" } else { &names });
        let has_changed = db::users::set_roles(self.connection, self.username, roles).await?;
        self.log_if(has_changed, "set roles", &detail).await
    }

    /// Ends all that the old password could have begun: API tokens, and every session but `kept_session`.
    pub async fn set_password(&mut self, hash: String, kept_session: Option<&str>) -> sqlx::Result<()> {
        self.sign_out(kept_session).await?;
        let has_changed = db::users::set_password(self.connection, self.username, &hash).await?;
        self.log_if(has_changed, "set password", "").await
    }

    /// Sessions and API tokens are ended, not paused: enabling the user again brings none of them back.
    pub async fn set_disabled(&mut self, is_disabled: bool) -> sqlx::Result<()> {
        if is_disabled {
            self.sign_out(None).await?;
        }
        let has_changed = db::users::set_disabled(self.connection, self.username, is_disabled).await?;
        self.log_if(has_changed, if is_disabled { "disable user" } else { "enable user" }, "").await
    }

    pub async fn require_second_factor(&mut self, is_required: bool) -> sqlx::Result<()> {
        let has_changed = db::users::require_second_factor(self.connection, self.username, is_required).await?;
        self.log_if(has_changed, if is_required { "require second factor" } else { "waive second factor" }, "").await
    }

    pub async fn remove_second_factor(&mut self) -> sqlx::Result<()> {
        let has_changed = db::users::remove_second_factor(self.connection, self.username).await?;
        self.log_if(has_changed, "remove second factor", "").await
    }

    async fn sign_out(&mut self, kept_session: Option<&str>) -> sqlx::Result<()> {
        db::sessions::end_all(self.connection, self.username, kept_session).await?;
        db::api_tokens::delete_all(self.connection, self.username).await
    }

    pub async fn set_openid(&mut self, identity: &str) -> Result<()> {
        match db::users::set_openid(self.connection, self.username, identity).await {
            Ok(true) => {
                self.log_if(true, "set OpenID identity", &format!(": {identity:?}")).await?;
                Ok(db::sessions::end_all(self.connection, self.username, None).await?)
            }
            Err(sqlx::Error::Database(cause)) if cause.is_unique_violation() => {
                Err(Error::Conflict(format!("`openid`: {identity:?} is another user's")))
            }
            unchanged => Ok(unchanged.map(drop)?),
        }
    }

    pub async fn set_agencies(&mut self, agencies: &BTreeSet<String>) -> Result<()> {
        let known = db::agencies::names(self.connection).await?;
        if let Some(unknown) = agencies.iter().find(|agency| !known.contains(agency)) {
            return Err(Error::invalid(format!("`agencies`: there is no agency {unknown:?}")));
        }
        for agency in known {
            if agencies.contains(&agency) {
                appoint(self.connection, self.actor, self.username, &agency).await?;
            } else {
                let has_changed = db::users::dismiss(self.connection, self.username, &agency).await?;
                self.log_if(has_changed, "dismiss", &format!(" from {agency}")).await?;
            }
        }
        Ok(())
    }

    async fn log_if(&mut self, has_changed: bool, action: &str, detail: &str) -> sqlx::Result<()> {
        if has_changed {
            audit::record(self.connection, self.actor, action, &format!("{}{detail}", self.username), None).await?;
        }
        Ok(())
    }
}
