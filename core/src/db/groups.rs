//! `user_groups` and `group_members`.

use std::collections::BTreeSet;

use citypro_model::api::Group;
use citypro_model::time;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

/// One user's place in one group.
#[derive(Clone, Copy)]
pub struct Membership<'a> {
    pub group: &'a str,
    pub username: &'a str,
    /// The OpenID provider said so.
    pub is_claimed: bool,
}

pub async fn find(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<Group>> {
    let query = sqlx::query_scalar("SELECT openid_group FROM user_groups WHERE name = $1").bind(storable(name));
    let Some(openid_group) = query.fetch_optional(&mut *connection).await? else { return Ok(None) };
    let mut group =
        Group { name: name.to_owned(), members: BTreeSet::new(), openid_group, openid_members: BTreeSet::new() };
    let sql = "SELECT username, is_claimed FROM group_members WHERE group_name = $1 AND COALESCE(ends_at > $2, TRUE)";
    for row in sqlx::query(sql).bind(name).bind(time::now()).fetch_all(connection).await? {
        let members = if row.flag("is_claimed")? { &mut group.openid_members } else { &mut group.members };
        members.insert(row.try_get("username")?);
    }
    Ok(Some(group))
}

/// In order of name.
pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<Group>> {
    let names = sqlx::query_scalar::<_, String>("SELECT name FROM user_groups ORDER BY name");
    let mut groups = Vec::new();
    for name in names.fetch_all(&mut *connection).await? {
        groups.extend(find(connection, &name).await?);
    }
    Ok(groups)
}

pub async fn add(connection: &mut AnyConnection, name: &str) -> sqlx::Result<bool> {
    let insert = sqlx::query("INSERT INTO user_groups (name) VALUES ($1) ON CONFLICT DO NOTHING");
    insert.bind(name).execute(connection).await.map(has_changed)
}

pub async fn set_openid_group(connection: &mut AnyConnection, name: &str, claim: Option<&str>) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE user_groups SET openid_group = $2 WHERE name = $1");
    update.bind(name).bind(claim).execute(connection).await.map(drop)
}

/// It must have no grants left.
pub async fn delete(connection: &mut AnyConnection, name: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM group_members WHERE group_name = $1").bind(name).execute(&mut *connection).await?;
    sqlx::query("DELETE FROM user_groups WHERE name = $1").bind(name).execute(connection).await.map(drop)
}

pub async fn add_member(
    connection: &mut AnyConnection,
    membership: Membership<'_>,
    ends_at: Option<i64>,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO group_members (group_name, username, is_claimed, ends_at) VALUES ($1, $2, $3, $4)
               ON CONFLICT DO NOTHING";
    let insert = sqlx::query(sql).bind(membership.group).bind(membership.username);
    insert.bind(i64::from(membership.is_claimed)).bind(ends_at).execute(connection).await.map(drop)
}

pub async fn remove_member(connection: &mut AnyConnection, membership: Membership<'_>) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM group_members WHERE group_name = $1 AND username = $2 AND is_claimed = $3");
    let delete = delete.bind(membership.group).bind(membership.username).bind(i64::from(membership.is_claimed));
    delete.execute(connection).await.map(drop)
}
