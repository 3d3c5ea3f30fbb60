//! Groups of users. An administrator says who is in one, or leaves that to the OpenID provider; agencies grant to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Group, GroupSettings, List};
use citypro_model::name;
use citypro_model::time::{self, MICROS_PER_SECOND};
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::grants::GROUPS;
use super::{User, accounts};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::{Core, audit};

/// As long as a session. Someone who leaves the provider's group and never signs in again must not stay in this one.
const CLAIM_LASTS: i64 = 7 * 86_400 * MICROS_PER_SECOND;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_groups)).routes(routes!(put_group, delete_group))
}

pub async fn require(connection: &mut AnyConnection, name: &str) -> ApiResult<Group> {
    let query = sqlx::query_scalar("SELECT openid_group FROM user_groups WHERE name = $1").bind(storable(name));
    let found = query.fetch_optional(&mut *connection).await?;
    let openid_group = found.ok_or_else(|| ApiError::NotFound(format!("there is no group {name:?}")))?;
    let sql = "SELECT username, is_claimed FROM group_members WHERE group_name = $1 AND COALESCE(ends_at > $2, TRUE)";
    let all: Vec<(String, i64)> = sqlx::query_as(sql).bind(name).bind(time::now()).fetch_all(connection).await?;
    let [members, openid_members] = [0, 1].map(|wanted| {
        all.iter().filter(|(_, is_claimed)| *is_claimed == wanted).map(|(user, _)| user.clone()).collect()
    });
    Ok(Group { name: name.to_owned(), members, openid_group, openid_members })
}

/// One user's place in one group.
struct Membership<'a> {
    group: &'a str,
    username: &'a str,
    is_claimed: bool,
}

impl Membership<'_> {
    async fn set(
        &self,
        connection: &mut AnyConnection,
        actor: &str,
        was_member: bool,
        is_member: bool,
    ) -> sqlx::Result<()> {
        let Self { group, username, is_claimed } = *self;
        let delete =
            sqlx::query("DELETE FROM group_members WHERE group_name = $1 AND username = $2 AND is_claimed = $3");
        delete.bind(group).bind(username).bind(i64::from(is_claimed)).execute(&mut *connection).await?;
        if is_member {
            let sql = "INSERT INTO group_members (group_name, username, is_claimed, ends_at) VALUES ($1, $2, $3, $4)
                       ON CONFLICT DO NOTHING";
            let insert = sqlx::query(sql).bind(group).bind(username).bind(i64::from(is_claimed));
            insert.bind(is_claimed.then(|| time::now() + CLAIM_LASTS)).execute(&mut *connection).await?;
        }
        match (was_member, is_member) {
            (false, true) => {
                audit::record(connection, actor, "add to group", &format!("{username} to {group}"), None).await
            }
            (true, false) => {
                audit::record(connection, actor, "remove from group", &format!("{username} from {group}"), None).await
            }
            _ => Ok(()),
        }
    }
}

/// Puts a user who has just signed in into the groups that the provider names, and takes them out of the others.
pub async fn follow_claims(core: &Core, username: &str, claimed: &[String]) -> ApiResult<()> {
    let mut transaction = core.store.write().await?;
    let query = sqlx::query_as("SELECT name, openid_group FROM user_groups WHERE openid_group IS NOT NULL");
    let groups: Vec<(String, String)> = query.fetch_all(&mut *transaction).await?;
    for (group, claim) in &groups {
        let was_member = require(&mut transaction, group).await?.openid_members.contains(username);
        let membership = Membership { group, username, is_claimed: true };
        membership.set(&mut transaction, "the OpenID provider", was_member, claimed.contains(claim)).await?;
    }
    Ok(transaction.commit().await?)
}

async fn set_members(
    connection: &mut AnyConnection,
    actor: &str,
    group: &str,
    is_claimed: bool,
    [old, new]: [&BTreeSet<String>; 2],
) -> sqlx::Result<()> {
    for username in old.symmetric_difference(new) {
        let is_member = new.contains(username);
        Membership { group, username, is_claimed }.set(connection, actor, !is_member, is_member).await?;
    }
    Ok(())
}

/// Every group, with its members
#[utoipa::path(get, path = "/groups", tag = "people", security(("token" = ["administrator"]), ("token" = ["auditor"]),
    ("token" = ["agency_administrator"]), ("token" = ["analyst"])), responses((status = OK, body = List<Group>)))]
async fn list_groups(State(core): State<Arc<Core>>, _: User) -> ApiResult<Json<List<Group>>> {
    let (mut snapshot, mut items) = (core.store.snapshot().await?, Vec::new());
    let names = sqlx::query_scalar::<_, String>("SELECT name FROM user_groups ORDER BY name");
    for name in names.fetch_all(&mut *snapshot).await? {
        items.push(require(&mut snapshot, &name).await?);
    }
    Ok(Json(List { items }))
}

/// Add a group, or say anew who is in it
#[utoipa::path(put, path = "/groups/{name}", tag = "people", security(("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = GroupSettings, responses((status = OK, body = Group)))]
async fn put_group(
    State(core): State<Arc<Core>>,
    user: User,
    Path(name): Path<String>,
    Body(settings): Body<GroupSettings>,
) -> ApiResult<Json<Group>> {
    name::check("a group", &name).map_err(ApiError::invalid)?;
    let claim = settings.openid_group.as_deref().map(str::trim).filter(|claim| !claim.is_empty()).map(storable);
    let mut transaction = core.store.write().await?;
    let insert = sqlx::query("INSERT INTO user_groups (name) VALUES ($1) ON CONFLICT DO NOTHING").bind(&name);
    if insert.execute(&mut *transaction).await?.rows_affected() == 1 {
        audit::record(&mut transaction, &user.name, "add group", &name, None).await?;
    }
    for member in &settings.members {
        if accounts::find(&mut transaction, member).await?.is_none() {
            return Err(ApiError::invalid(format!("`members`: there is no user {member:?}")));
        }
    }
    let old = require(&mut transaction, &name).await?;
    set_members(&mut transaction, &user.name, &name, false, [&old.members, &settings.members]).await?;
    if claim != old.openid_group {
        let update = sqlx::query("UPDATE user_groups SET openid_group = $2 WHERE name = $1").bind(&name).bind(&claim);
        update.execute(&mut *transaction).await?;
        let subject = format!("{name}: {:?}", claim.unwrap_or_default());
        audit::record(&mut transaction, &user.name, "set OpenID group", &subject, None).await?;
        set_members(&mut transaction, &user.name, &name, true, [&old.openid_members, &BTreeSet::new()]).await?;
    }
    let group = require(&mut transaction, &name).await?;
    transaction.commit().await?;
    Ok(Json(group))
}

/// Delete a group, and every grant to it
#[utoipa::path(delete, path = "/groups/{name}", tag = "people", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_group(State(core): State<Arc<Core>>, user: User, Path(name): Path<String>) -> ApiResult<StatusCode> {
    let mut transaction = core.store.write().await?;
    require(&mut transaction, &name).await?;
    let granted = sqlx::query_scalar::<_, String>("SELECT feed FROM group_grants WHERE group_name = $1").bind(&name);
    for feed in granted.fetch_all(&mut *transaction).await? {
        GROUPS.take(&mut transaction, &user.name, [&feed, &name]).await?;
    }
    for sql in ["DELETE FROM group_members WHERE group_name = $1", "DELETE FROM user_groups WHERE name = $1"] {
        sqlx::query(sql).bind(&name).execute(&mut *transaction).await?;
    }
    audit::record(&mut transaction, &user.name, "delete group", &name, None).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
