//! `users` and `agency_administrators`.

use std::collections::BTreeSet;

use citypro_model::api::{Account, Role};
use citypro_model::time;
use citypro_store::{Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

pub struct StoredPassword {
    pub hash: Option<String>,
    pub is_disabled: bool,
}

/// With the rights that are in force.
pub async fn find(connection: &mut AnyConnection, username: &str) -> sqlx::Result<Option<Account>> {
    let username = storable(username);
    let query = sqlx::query("SELECT * FROM users WHERE username = $1").bind(&username);
    let Some(user) = query.fetch_optional(&mut *connection).await? else { return Ok(None) };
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
        roles: user.json("roles")?,
        agencies: names("agency"),
        feeds: names("feed"),
        tables: names("table"),
        groups: names("group"),
        openid: user.try_get("openid")?,
        disabled: user.flag("is_disabled")?,
        has_second_factor: user.try_get::<Option<i64>, _>("second_factor_step")?.is_some(),
        require_second_factor: user.flag("needs_second_factor")?,
    }))
}

/// In order of name.
pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<Account>> {
    let names = sqlx::query_scalar::<_, String>("SELECT username FROM users ORDER BY username");
    let mut accounts = Vec::new();
    for username in names.fetch_all(&mut *connection).await? {
        accounts.extend(find(connection, &username).await?);
    }
    Ok(accounts)
}

/// Nothing if that user is disabled.
pub async fn with_openid(store: &Store, identity: &str) -> sqlx::Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT username FROM users WHERE openid = $1 AND is_disabled = 0");
    query.bind(storable(identity)).fetch_optional(store.pool()).await
}

pub async fn password(store: &Store, username: &str) -> sqlx::Result<Option<StoredPassword>> {
    let query =
        sqlx::query("SELECT password_hash, is_disabled FROM users WHERE username = $1").bind(storable(username));
    let password =
        |row: AnyRow| Ok(StoredPassword { hash: row.try_get("password_hash")?, is_disabled: row.flag("is_disabled")? });
    query.try_map(password).fetch_optional(store.pool()).await
}

/// With no rights.
pub async fn add(connection: &mut AnyConnection, username: &str) -> sqlx::Result<bool> {
    let sql = "INSERT INTO users (username, roles, is_disabled) VALUES ($1, '[]', 0) ON CONFLICT (username) DO NOTHING";
    sqlx::query(sql).bind(username).execute(connection).await.map(has_changed)
}

pub async fn set_roles(connection: &mut AnyConnection, username: &str, roles: &BTreeSet<Role>) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE users SET roles = $2 WHERE username = $1 AND roles <> $2");
    update.bind(username).bind(json::to_text(roles)?).execute(connection).await.map(has_changed)
}

pub async fn set_password(connection: &mut AnyConnection, username: &str, hash: &str) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE users SET password_hash = $2 WHERE username = $1");
    update.bind(username).bind(hash).execute(connection).await.map(has_changed)
}

/// Only for a user who has none.
pub async fn set_first_password(store: &Store, username: &str, hash: &str) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE users SET password_hash = $2 WHERE username = $1 AND password_hash IS NULL");
    update.bind(username).bind(hash).execute(&mut *store.writer().await?).await.map(has_changed)
}

pub async fn set_disabled(connection: &mut AnyConnection, username: &str, is_disabled: bool) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE users SET is_disabled = $2 WHERE username = $1 AND is_disabled <> $2");
    update.bind(username).bind(i64::from(is_disabled)).execute(connection).await.map(has_changed)
}

/// An empty identity is none. Another user's violates a unique index.
pub async fn set_openid(connection: &mut AnyConnection, username: &str, identity: &str) -> sqlx::Result<bool> {
    let sql = "UPDATE users SET openid = NULLIF($2, '') WHERE username = $1 AND COALESCE(openid, '') <> $2";
    sqlx::query(sql).bind(username).bind(storable(identity)).execute(connection).await.map(has_changed)
}

pub async fn appoint(connection: &mut AnyConnection, username: &str, agency: &str) -> sqlx::Result<bool> {
    let sql = "INSERT INTO agency_administrators (username, agency) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    sqlx::query(sql).bind(username).bind(agency).execute(connection).await.map(has_changed)
}

pub async fn dismiss(connection: &mut AnyConnection, username: &str, agency: &str) -> sqlx::Result<bool> {
    let delete = sqlx::query("DELETE FROM agency_administrators WHERE username = $1 AND agency = $2");
    delete.bind(username).bind(agency).execute(connection).await.map(has_changed)
}

pub async fn require_second_factor(
    connection: &mut AnyConnection,
    username: &str,
    is_required: bool,
) -> sqlx::Result<bool> {
    let sql = "UPDATE users SET needs_second_factor = $2 WHERE username = $1 AND needs_second_factor <> $2";
    sqlx::query(sql).bind(username).bind(i64::from(is_required)).execute(connection).await.map(has_changed)
}

pub async fn second_factor_salt(connection: &mut AnyConnection, username: &str) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar("SELECT second_factor_salt FROM users WHERE username = $1")
        .bind(username)
        .fetch_one(connection)
        .await
}

/// Only for a user whose second factor is not on.
pub async fn begin_second_factor(store: &Store, username: &str, salt: &str) -> sqlx::Result<bool> {
    let sql = "UPDATE users SET second_factor_salt = $2 WHERE username = $1 AND second_factor_step IS NULL";
    sqlx::query(sql).bind(username).bind(salt).execute(&mut *store.writer().await?).await.map(has_changed)
}

/// False if a code of this time step, or of one just after it, has been taken.
pub async fn spend_time_step(
    connection: &mut AnyConnection,
    username: &str,
    salt: &str,
    step: i64,
) -> sqlx::Result<bool> {
    // A step that is far ahead was taken while both clocks were wrong.
    let sql = "UPDATE users SET second_factor_step = $3 WHERE username = $1 AND second_factor_salt = $2
               AND COALESCE(second_factor_step < $3 OR second_factor_step > $3 + 2, TRUE)";
    sqlx::query(sql).bind(username).bind(salt).bind(step).execute(connection).await.map(has_changed)
}

pub async fn remove_second_factor(connection: &mut AnyConnection, username: &str) -> sqlx::Result<bool> {
    let sql = "UPDATE users SET second_factor_salt = NULL, second_factor_step = NULL
               WHERE username = $1 AND second_factor_step >= 0";
    sqlx::query(sql).bind(username).execute(connection).await.map(has_changed)
}
