//! Groups of users. An administrator says who is in one, or leaves that to the OpenID provider; agencies grant to it.

use std::collections::BTreeSet;

use citypro_model::api::{Editable, Group, GroupSettings};
use citypro_model::name;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use sqlx::AnyConnection;

use super::grants;
use crate::audit;
use crate::db::grants::HolderKind;
use crate::db::groups::Membership;
use crate::db::{self, storable};
use crate::error::{Error, Result};
use crate::precondition::{Precondition, begin_edit};
use crate::user::User;

/// As long as a session. Someone who leaves the provider's group and never signs in again must not stay in this one.
const CLAIM_LASTS: i64 = 7 * 86_400 * MICROS_PER_SECOND;

pub async fn require(connection: &mut AnyConnection, name: &str) -> Result<Group> {
    db::groups::find(connection, name).await?.ok_or_else(|| Error::NotFound(format!("there is no group {name:?}")))
}

async fn set_membership(
    connection: &mut AnyConnection,
    actor: &str,
    membership: Membership<'_>,
    was_member: bool,
    is_member: bool,
) -> sqlx::Result<()> {
    let Membership { group, username, is_claimed } = membership;
    db::groups::remove_member(connection, membership).await?;
    if is_member {
        db::groups::add_member(connection, membership, is_claimed.then(|| time::now() + CLAIM_LASTS)).await?;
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

/// Puts a user who has just signed in into the groups that the provider names, and takes them out of the others.
pub async fn follow_claims(store: &Store, username: &str, claimed: &[String]) -> Result<()> {
    let mut transaction = store.write().await?;
    for group in db::groups::all(&mut transaction).await? {
        let Some(claim) = &group.openid_group else { continue };
        let was_member = group.openid_members.contains(username);
        let membership = Membership { group: &group.name, username, is_claimed: true };
        set_membership(&mut transaction, "the OpenID provider", membership, was_member, claimed.contains(claim))
            .await?;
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
        set_membership(connection, actor, Membership { group, username, is_claimed }, !is_member, is_member).await?;
    }
    Ok(())
}

pub async fn put(
    store: &Store,
    user: &User,
    name: String,
    settings: GroupSettings,
    expected: &Precondition,
) -> Result<Group> {
    let mut transaction = begin_edit(store).await?;
    expected.require(
        "group",
        &name,
        db::groups::find(&mut transaction, &name).await?.as_ref().map(Editable::settings),
    )?;
    put_within(&mut transaction, &user.name, &name, &settings).await?;
    let group = require(&mut transaction, &name).await?;
    transaction.commit().await?;
    Ok(group)
}

pub async fn put_within(
    connection: &mut AnyConnection,
    actor: &str,
    name: &str,
    settings: &GroupSettings,
) -> Result<()> {
    name::check("a group", name).map_err(Error::invalid)?;
    let claim = settings.openid_group.as_deref().map(str::trim).filter(|claim| !claim.is_empty()).map(storable);
    if db::groups::add(connection, name).await? {
        let others = db::groups::all(connection).await?;
        if let Some(other) = others.iter().find(|other| other.name != name && other.name.eq_ignore_ascii_case(name)) {
            return Err(Error::Conflict(format!("`{name}` names the group `{}`; write it so", other.name)));
        }
        audit::record(connection, actor, "add group", name, None).await?;
    }
    for member in &settings.members {
        if db::users::find(connection, member).await?.is_none() {
            return Err(Error::invalid(format!("`members`: there is no user {member:?}")));
        }
    }
    let old = require(connection, name).await?;
    set_members(connection, actor, name, false, [&old.members, &settings.members]).await?;
    if claim != old.openid_group {
        db::groups::set_openid_group(connection, name, claim.as_deref()).await?;
        audit::record(connection, actor, "set OpenID group", &format!("{name}: {:?}", claim.unwrap_or_default()), None)
            .await?;
        set_members(connection, actor, name, true, [&old.openid_members, &BTreeSet::new()]).await?;
    }
    Ok(())
}

/// Every grant to it goes too.
pub async fn delete(store: &Store, user: &User, name: String, expected: &Precondition) -> Result<()> {
    let mut transaction = begin_edit(store).await?;
    expected.require("group", &name, Some(require(&mut transaction, &name).await?.settings()))?;
    delete_within(&mut transaction, &user.name, &name).await?;
    Ok(transaction.commit().await?)
}

pub async fn delete_within(connection: &mut AnyConnection, actor: &str, name: &str) -> Result<()> {
    for feed in db::grants::feeds_of_group(connection, name).await? {
        grants::revoke(connection, actor, HolderKind::Group, [&feed, name]).await?;
    }
    // Or restoring a feed would grant it to a later group of this name.
    db::removals::forget_holder(connection, HolderKind::Group, None, name).await?;
    db::groups::delete(connection, name).await?;
    Ok(audit::record(connection, actor, "delete group", name, None).await?)
}
