//! Removing an agency, an edge or a feed, and restoring it within its grace period.
//!
//! A removal ends the rights to it at once, by the same steps as a revocation, so that no restore of a backup gives them
//! back. Its row in the registry stays, so that its name never comes to mean another agency's.

use citypro_model::api::{Kind, Removal, Role};
use citypro_model::dataset::Offers;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::Store;
use sqlx::AnyConnection;

use super::change::RegistryChange;
use super::names::{self, Owned};
use super::plans;
use super::requests::{self, Subject};
use super::service::Registry;
use crate::db::grants::HolderKind;
use crate::db::removals::Rights;
use crate::error::{Error, Result};
use crate::identity::{appoint, grants};
use crate::user::User;
use crate::{audit, db};

pub async fn require_present(connection: &mut AnyConnection, kind: Kind, id: &str) -> Result<()> {
    let Some(removal) = db::removals::find(connection, kind, id).await? else { return Ok(()) };
    let who = if kind == Kind::Agency { "an administrator" } else { "its agency" };
    let remedy = if removal.is_deleted { "add it anew" } else { "restore it" };
    Err(Error::Conflict(format!("the {} `{id}` has been removed; {who} can {remedy}", kind.word())))
}

/// For someone who adds it on purpose. One that has gone for good then begins anew.
pub async fn revive(change: &mut RegistryChange<'_>, kind: Kind, id: &str) -> Result<bool> {
    if db::removals::find(change.connection(), kind, id).await?.is_some_and(|removal| removal.is_deleted) {
        db::removals::forget(change.connection(), kind, id).await?;
        return change.record(&format!("add {} anew", kind.word()), id).await.map(|()| true);
    }
    require_present(change.connection(), kind, id).await.map(|()| false)
}

pub async fn restorable(store: &Store, user: &User) -> sqlx::Result<Vec<Removal>> {
    let mut removals = db::removals::all(&mut *store.reader().await?).await?;
    removals.retain(|own| own.seconds_left > 0);
    removals.retain(|own| {
        if own.kind == Kind::Agency { user.has(Role::Administrator) } else { user.administers(&own.agency) }
    });
    let listed = removals.into_iter().map(|own| Removal {
        kind: own.kind,
        id: own.id,
        removed_by: own.removed_by,
        removed_at: instant(own.removed_at),
        deletes_at: instant(time::now() + own.seconds_left * MICROS_PER_SECOND),
    });
    Ok(listed.collect())
}

pub async fn remove(registry: &Registry, user: &User, kind: Kind, wanted: &str) -> Result<()> {
    let Owned { id, agency } = names::require_own(&mut *registry.store.reader().await?, user, kind, wanted).await?;
    let cut_offs = if kind == Kind::Edge { Some(registry.topics.ends_for(&agency).await?) } else { None };
    let mut change = registry.begin(&user.name).await?;
    require_present(change.connection(), kind, &id).await?;
    let mut rights = Rights::default();
    if let Some(cut_offs) = cut_offs {
        db::edges::cut_off_keys(change.connection(), &id, None, &cut_offs).await?;
        disconnect_edge(&mut change, &id).await?;
    } else if kind == Kind::Feed {
        rights = close_feed(&mut change, &id).await?;
    } else {
        rights = close_agency(&mut change, &id).await?;
    }
    db::removals::add(change.connection(), kind, [&id, &agency], &user.name, &rights).await?;
    change.record(&format!("remove {}", kind.word()), &id).await?;
    change.commit().await
}

async fn disconnect_edge(change: &mut RegistryChange<'_>, edge: &str) -> Result<()> {
    db::edges::end_token(change.connection(), edge).await?;
    db::city_file::forget(change.connection(), db::city_file::RESTORED_EDGE, edge).await?;
    change.record("revoke edge", edge).await?;
    db::offers::put(change.connection(), edge, &Offers::default()).await?;
    for own in db::feed_edges::of_edge(change.connection(), edge).await? {
        // With no edge left to say that its rows stay at the agency, a rule on them would wait for ever in the cluster.
        if own.is_withheld {
            require_unread(change.connection(), &own.feed).await?;
        }
        db::feed_edges::delete(change.connection(), &own.feed, edge).await?;
        change.record("disconnect feed", &own.feed).await?;
    }
    Ok(())
}

async fn require_unread(connection: &mut AnyConnection, feed: &str) -> Result<()> {
    let rules = plans::rules_reading(connection, feed).await?.join(", ");
    if rules.is_empty() {
        return Ok(());
    }
    Err(Error::Conflict(format!("first change or delete the rules that read `{feed}`: {rules}")))
}

async fn close_feed(change: &mut RegistryChange<'_>, feed: &str) -> Result<Rights> {
    require_unread(change.connection(), feed).await?;
    requests::outdate(change, Subject::Contract(feed), "has been removed").await?;
    db::feed_edges::forget_progress(change.connection(), feed).await?;
    let (actor, mut rights) = (change.actor, Rights::default());
    for (kind, held) in [(HolderKind::User, &mut rights.users), (HolderKind::Group, &mut rights.groups)] {
        for grant in db::grants::of_feed(change.connection(), kind, feed).await? {
            grants::revoke(change.connection(), actor, kind, [feed, &grant.holder]).await?;
            held.push((grant.holder, grant.until));
        }
    }
    Ok(rights)
}

async fn close_agency(change: &mut RegistryChange<'_>, agency: &str) -> Result<Rights> {
    let (actor, connection) = (change.actor, change.connection());
    let all = db::agencies::all(connection).await?.into_iter().filter(|own| own.name == agency);
    let left = Vec::from_iter(all.flat_map(|own| {
        let feeds = own.feeds.into_iter().map(|feed| format!("the feed `{feed}`"));
        feeds.chain(own.edges.into_iter().map(|edge| format!("the edge `{edge}`")))
    }));
    if !left.is_empty() {
        return Err(Error::Conflict(format!("the agency `{agency}` must first remove {}", left.join(", "))));
    }
    let mut rights = Rights::default();
    for username in db::users::all(connection).await?.into_iter().map(|account| account.username) {
        if db::users::dismiss(connection, &username, agency).await? {
            audit::record(connection, actor, "dismiss", &format!("{username} from {agency}"), None).await?;
            rights.administrators.push(username);
        }
    }
    Ok(rights)
}

pub async fn restore(registry: &Registry, user: &User, kind: Kind, wanted: &str) -> Result<()> {
    let mut change = registry.begin(&user.name).await?;
    let connection = change.connection();
    let Owned { id, .. } = names::require_own(connection, user, kind, wanted).await?;
    let refusal = |why: &str| Error::Conflict(format!("the {} `{id}` {why}", kind.word()));
    let removal = db::removals::find(connection, kind, &id).await?.ok_or_else(|| refusal("is not removed"))?;
    if removal.seconds_left <= 0 {
        return Err(refusal("has gone for good"));
    }
    db::removals::forget(connection, kind, &id).await?;
    if kind == Kind::Edge {
        db::city_file::record(connection, db::city_file::RESTORED_EDGE, &id, "").await?;
    }
    let Rights { users, groups, administrators } = removal.rights;
    for (username, until) in users {
        grants::give(connection, &user.name, HolderKind::User, [&id, &username], until).await?;
    }
    for (group, until) in groups {
        grants::give(connection, &user.name, HolderKind::Group, [&id, &group], until).await?;
    }
    for username in administrators {
        appoint(connection, &user.name, &username, &id).await?;
    }
    change.record(&format!("restore {}", kind.word()), &id).await?;
    change.commit().await
}
