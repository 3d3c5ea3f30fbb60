//! Users' accounts. None is ever deleted, so a name in the audit log stays one person's.

use std::collections::BTreeSet;

use citypro_model::api::Account;
use citypro_model::time;
use citypro_store::json;
use sqlx::AnyConnection;

use super::{Role, sessions};
use crate::audit;
use crate::error::{ApiError, ApiResult};
use crate::http::storable;

pub async fn find(connection: &mut AnyConnection, username: &str) -> sqlx::Result<Option<Account>> {
    let username = storable(username);
    let sql =
        "SELECT roles, openid, is_disabled, second_factor_step, needs_second_factor FROM users WHERE username = $1";
    let query = sqlx::query_as::<_, (String, Option<String>, i64, Option<i64>, i64)>(sql).bind(&username);
    let found = query.fetch_optional(&mut *connection).await?;
    let Some((roles, openid, is_disabled, last_code, needs_second_factor)) = found else { return Ok(None) };
    let sql = "WITH own_groups AS (SELECT group_name FROM group_members WHERE username = $1 AND COALESCE(ends_at > $2, TRUE))
               SELECT 'agency', agency FROM agency_administrators WHERE username = $1
               UNION ALL SELECT 'group', group_name FROM own_groups
               UNION ALL SELECT 'feed', feed FROM grants WHERE username = $1 AND COALESCE(ends_at > $2, TRUE)
               UNION ALL SELECT 'feed', feed FROM group_grants JOIN own_groups USING (group_name) WHERE COALESCE(ends_at > $2, TRUE)
               UNION ALL SELECT 'table', 'public.' || name FROM table_owners WHERE owner = $1";
    let rights: Vec<(String, String)> =
        sqlx::query_as(sql).bind(&username).bind(time::now()).fetch_all(connection).await?;
    let names = |wanted: &str| rights.iter().filter(|(kind, _)| kind == wanted).map(|(_, name)| name.clone()).collect();
    Ok(Some(Account {
        username,
        roles: json::from_text(&roles)?,
        agencies: names("agency"),
        feeds: names("feed"),
        tables: names("table"),
        groups: names("group"),
        openid,
        disabled: is_disabled != 0,
        has_second_factor: last_code.is_some(),
        require_second_factor: needs_second_factor != 0,
    }))
}

pub async fn require(connection: &mut AnyConnection, username: &str) -> ApiResult<Account> {
    find(connection, username).await?.ok_or_else(|| ApiError::NotFound(format!("there is no user {username:?}")))
}

/// In order of name.
pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<Account>> {
    let (names, mut accounts) =
        (sqlx::query_scalar::<_, String>("SELECT username FROM users ORDER BY username"), Vec::new());
    for username in names.fetch_all(&mut *connection).await? {
        accounts.extend(find(connection, &username).await?);
    }
    Ok(accounts)
}

/// Makes a user one of an agency's administrators.
pub async fn appoint(connection: &mut AnyConnection, actor: &str, username: &str, agency: &str) -> sqlx::Result<()> {
    let sql = "INSERT INTO agency_administrators (username, agency) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    if sqlx::query(sql).bind(username).bind(agency).execute(&mut *connection).await?.rows_affected() == 1 {
        audit::record(connection, actor, "appoint", &format!("{username} to {agency}"), None).await?;
    }
    Ok(())
}

/// Edits to one user's account. Each is audited, unless it changes nothing.
pub struct Editor<'a> {
    pub connection: &'a mut AnyConnection,
    pub actor: &'a str,
    pub username: &'a str,
}

impl Editor<'_> {
    /// Adds the user, with no rights, and says whether there was none of that name.
    pub async fn add(&mut self) -> sqlx::Result<bool> {
        let sql =
            "INSERT INTO users (username, roles, is_disabled) VALUES ($1, $2, 0) ON CONFLICT (username) DO NOTHING";
        self.write(sql, "[]".to_owned(), "add user", "").await
    }

    pub async fn set_roles(&mut self, roles: &BTreeSet<Role>) -> sqlx::Result<()> {
        let names = Vec::from_iter(roles.iter().map(Role::to_string)).join(", ");
        let detail = format!(": {}", if roles.is_empty() { "none" } else { &names });
        let sql = "UPDATE users SET roles = $2 WHERE username = $1 AND roles <> $2";
        self.write(sql, json::to_text(roles)?, "set roles", &detail).await.map(drop)
    }

    /// Ends all that the old password could have begun: API tokens, and every session but `kept_session`.
    pub async fn set_password(&mut self, hash: String, kept_session: Option<&str>) -> sqlx::Result<()> {
        self.sign_out(kept_session).await?;
        self.write("UPDATE users SET password_hash = $2 WHERE username = $1", hash, "set password", "").await.map(drop)
    }

    /// Sessions and API tokens are ended, not paused: enabling the user again brings none of them back.
    pub async fn set_disabled(&mut self, is_disabled: bool) -> sqlx::Result<()> {
        if is_disabled {
            self.sign_out(None).await?;
        }
        let sql = "UPDATE users SET is_disabled = $2 WHERE username = $1 AND is_disabled <> $2";
        let action = if is_disabled { "disable user" } else { "enable user" };
        self.write(sql, i64::from(is_disabled), action, "").await.map(drop)
    }

    pub async fn require_second_factor(&mut self, is_required: bool) -> sqlx::Result<()> {
        let sql = "UPDATE users SET needs_second_factor = $2 WHERE username = $1 AND needs_second_factor <> $2";
        let action = if is_required { "require second factor" } else { "waive second factor" };
        self.write(sql, i64::from(is_required), action, "").await.map(drop)
    }

    pub async fn remove_second_factor(&mut self) -> sqlx::Result<()> {
        let sql = "UPDATE users SET second_factor_salt = NULL, second_factor_step = NULL
                   WHERE username = $1 AND second_factor_step >= $2";
        self.write(sql, 0_i64, "remove second factor", "").await.map(drop)
    }

    async fn sign_out(&mut self, kept_session: Option<&str>) -> sqlx::Result<()> {
        sessions::end_all(self.connection, self.username, kept_session).await?;
        let delete = sqlx::query("DELETE FROM api_tokens WHERE username = $1").bind(self.username);
        delete.execute(&mut *self.connection).await.map(drop)
    }

    pub async fn set_openid(&mut self, identity: &str) -> ApiResult<()> {
        let sql = "UPDATE users SET openid = NULLIF($2, '') WHERE username = $1 AND COALESCE(openid, '') <> $2";
        match self.write(sql, storable(identity), "set OpenID identity", &format!(": {identity:?}")).await {
            Ok(true) => Ok(sessions::end_all(self.connection, self.username, None).await?),
            Err(sqlx::Error::Database(cause)) if cause.is_unique_violation() => {
                Err(ApiError::Conflict(format!("`openid`: {identity:?} is another user's")))
            }
            unchanged => Ok(unchanged.map(drop)?),
        }
    }

    pub async fn set_agencies(&mut self, agencies: &BTreeSet<String>) -> ApiResult<()> {
        let known: Vec<String> =
            sqlx::query_scalar("SELECT name FROM agencies").fetch_all(&mut *self.connection).await?;
        if let Some(unknown) = agencies.iter().find(|agency| !known.contains(agency)) {
            return Err(ApiError::invalid(format!("`agencies`: there is no agency {unknown:?}")));
        }
        for agency in known {
            if agencies.contains(&agency) {
                appoint(self.connection, self.actor, self.username, &agency).await?;
            } else {
                let sql = "DELETE FROM agency_administrators WHERE username = $1 AND agency = $2";
                self.write(sql, agency.clone(), "dismiss", &format!(" from {agency}")).await?;
            }
        }
        Ok(())
    }

    /// Runs a statement on the username and a value, and says whether it changed anything.
    async fn write<T>(&mut self, sql: &'static str, value: T, action: &str, detail: &str) -> sqlx::Result<bool>
    where
        T: for<'q> sqlx::Encode<'q, sqlx::Any> + sqlx::Type<sqlx::Any>,
    {
        let changed = sqlx::query(sql).bind(self.username).bind(value).execute(&mut *self.connection).await?;
        if changed.rows_affected() > 0 {
            audit::record(self.connection, self.actor, action, &format!("{}{detail}", self.username), None).await?;
        }
        Ok(changed.rows_affected() > 0)
    }
}
