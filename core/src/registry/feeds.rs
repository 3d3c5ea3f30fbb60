//! Feeds: their contracts and their edges.

use citypro_model::Contract;
use citypro_model::api::{Difference, Kind};
use sqlx::AnyConnection;

use super::change::RegistryChange;
use super::requests::{self, Subject};
use super::service::Registry;
use super::{agencies, plans, removals, sites};
use crate::db::feed_edges::FeedOffer;
use crate::error::{Error, Result};
use crate::user::User;
use crate::{audit, db, repository};

pub async fn require_contract(connection: &mut AnyConnection, feed: &str) -> Result<Contract> {
    db::feeds::contract(connection, feed).await?.ok_or_else(|| Error::NotFound(format!("there is no feed {feed:?}")))
}

pub async fn require_agency_of(connection: &mut AnyConnection, feed: &str) -> Result<String> {
    db::feeds::agency_of(connection, feed).await?.ok_or_else(|| Error::NotFound(format!("there is no feed {feed:?}")))
}

/// A feed whose rows stay at its agency, or cannot be stored, would otherwise read as one that has had none.
pub async fn require_stored(connection: &mut AnyConnection, feed: &str) -> Result<()> {
    if let Some(since) = repository::storage_outages(connection).await?.get(feed) {
        return Err(Error::Unavailable(format!(
            "the rows of `{feed}` have not been stored since {}, so an answer would lack them; the core's log says why",
            citypro_model::time::instant(*since).format("%F %T UTC")
        )));
    }
    match db::feeds::withholding_agency(connection, feed).await? {
        Some(agency) => Err(Error::invalid(format!(
            "the rows of `{feed}` stay at their agency, which can offer them as the dataset `{agency}.{feed}`"
        ))),
        None => Ok(()),
    }
}

/// How a contract differs from its feed's, and what of the stored data that would cost.
pub async fn differences(connection: &mut AnyConnection, new: &Contract) -> anyhow::Result<Vec<Difference>> {
    let Some(current) = db::feeds::contract(connection, &new.feed).await? else { return Ok(Vec::new()) };
    let rows = db::event_files::extent(connection, &new.feed).await?.rows;
    let has_something = rows > 0 || has_results(connection, &new.feed).await?;
    Ok(citypro_sql::contracts::differences(&current, new, has_something.then_some(rows)))
}

/// Whether any result still holds values of the feed.
async fn has_results(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<bool> {
    for rule in db::versions::rules_reading(connection, feed).await? {
        if db::results::has_filled(connection, &rule).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// As [`put`], for a contract that comes through the API, and that the feed's edges are then to run.
pub async fn approve(change: &mut RegistryChange<'_>, agency: &str, new: &Contract) -> Result<()> {
    require_owner(change, agency, &new.feed).await?;
    removals::revive(change, Kind::Feed, &new.feed).await?;
    let before = db::feeds::contract(change.connection(), &new.feed).await?;
    put(change, agency, new).await?;
    Ok(db::feed_edges::set_approved(change.connection(), before.as_ref(), new).await?)
}

/// Registers a feed, or gives it a new version of its contract.
async fn put(change: &mut RegistryChange<'_>, agency: &str, new: &Contract) -> Result<()> {
    let feed = &new.feed;
    change.claim_name("a feed", feed).await?;
    agencies::require_agency(change, agency).await?;
    require_owner(change, agency, feed).await?;
    let current = db::feeds::contract(change.connection(), feed).await?;
    if current.as_ref() == Some(new) {
        return Ok(());
    }
    if let Some(current) = &current {
        succeed(change.connection(), current, new).await?;
    }
    db::feeds::put(change.connection(), agency, new).await?;
    requests::outdate(change, Subject::Contract(feed), "has been changed").await?;
    change.record_text("set contract", feed, &new.to_toml()).await
}

/// Checks that no rule or stored row stands in the way, and has the stored rows follow.
async fn succeed(connection: &mut AnyConnection, current: &Contract, new: &Contract) -> Result<()> {
    let feed = &new.feed;
    let mut returning = db::removals::dropped_fields(connection, Some(feed)).await?;
    returning.retain(|dropped| new.field_index(&dropped.field.name).is_some());
    if let Some(due) = returning.iter().find(|dropped| dropped.is_due) {
        let name = &due.field.name;
        return Err(Error::Conflict(format!(
            "feed `{feed}`: the earlier values of `{name}` are being deleted; try again later"
        )));
    }
    let stored = current.with_fields(returning.iter().map(|dropped| dropped.field.clone()));
    let refusal = new.check_succeeds(&stored).err().map(|cause| cause.to_string());
    if !new.covers(&stored) {
        let broken = plans::rules_broken_by(connection, new, refusal.is_some()).await?.join(", ");
        let removal = new.lacks(current).next().map(|field| format!("field `{}` cannot be removed", field.name));
        if let Some(cause) = refusal.clone().or(removal).filter(|_| !broken.is_empty()) {
            return Err(Error::Conflict(format!("feed `{feed}`: {cause}; it would break these rules: {broken}")));
        }
    }
    let has_rows = db::event_files::extent(connection, feed).await?.rows > 0;
    if let Some(cause) = refusal.filter(|_| has_rows) {
        return Err(Error::Conflict(format!(
            "feed `{feed}`: {cause}, since rows are stored; add a field, or name a new feed"
        )));
    }
    for dropped in returning {
        db::removals::forget_field(connection, feed, &dropped.field.name).await?;
    }
    for field in new.lacks(current) {
        db::removals::drop_field(connection, feed, field).await?;
    }
    Ok(db::erasures::conceal(connection, &stored, new).await?)
}

async fn require_owner(change: &mut RegistryChange<'_>, agency: &str, feed: &str) -> Result<()> {
    match db::feeds::agency_of(change.connection(), feed).await?.filter(|owner| owner != agency) {
        Some(owner) => Err(Error::Conflict(format!("feed `{feed}` belongs to `{owner}`"))),
        None => Ok(()),
    }
}

/// Has `edge` take a feed under this contract. The feed keeps a field for as long as any of its edges has it.
pub async fn offer(change: &mut RegistryChange<'_>, agency: &str, edge: &str, offer: FeedOffer<'_>) -> Result<()> {
    let (feed, offered) = (&offer.in_file.feed, offer.adopted.unwrap_or(offer.in_file));
    require_owner(change, agency, feed).await?;
    removals::require_present(change.connection(), Kind::Feed, feed).await?;
    let earlier = db::feed_edges::find(change.connection(), feed, edge).await?;
    let ran = earlier.as_ref().and_then(|earlier| Contract::parse(earlier.running_contract()).ok());
    // An edge that has yet to get the city file's contract drops nothing by lacking its fields.
    let has_run_it = earlier.as_ref().is_some_and(|earlier| earlier.is_confirmed);
    // What it has adopted may be an approved contract that a later one has replaced meanwhile.
    let only_follows =
        earlier.is_some_and(|earlier| earlier.contract == offer.in_file.to_toml() && earlier.approved.is_some());
    let current = db::feeds::contract(change.connection(), feed).await?;
    let has_dropped_fields = has_run_it && ran.as_ref().is_some_and(|ran| offered.lacks(ran).next().is_some());
    let is_behind = current.as_ref().is_some_and(|current| current.covers(offered) && !offered.covers(current));
    if !only_follows && (has_dropped_fields || !is_behind) {
        let mut others = db::feed_edges::of_feed(change.connection(), feed).await?;
        others.retain(|other| other.edge != edge);
        let others = Vec::from_iter(others.iter().filter_map(|other| Contract::parse(other.running_contract()).ok()));
        let mut kept = current.map(|current| current.fields).unwrap_or_default();
        kept.retain(|field| others.iter().any(|other| other.field_index(&field.name).is_some()));
        put(change, agency, &offered.with_fields(kept)).await?;
    }
    if let Some(ran) = &ran {
        // It has sent plain values until now, whatever the core's contract said.
        db::erasures::conceal(change.connection(), ran, offered).await?;
    }
    db::feed_edges::put(change.connection(), edge, &offer).await?;
    change.record("connect feed", feed).await
}

/// An edge that stayed on a feed which it no longer has would hold that feed's time back for good.
pub async fn withdraw(change: &mut RegistryChange<'_>, edge: &str, feed: &str) -> Result<()> {
    db::feed_edges::delete(change.connection(), feed, edge).await?;
    change.record("disconnect feed", feed).await
}

pub async fn set_policy(registry: &Registry, user: &User, name: String, rules_need_approval: bool) -> Result<()> {
    let mut change = registry.begin(&user.name).await?;
    user.require_agency(&require_agency_of(change.connection(), &name).await?)?;
    let withheld = sites::first_withheld(change.connection(), std::slice::from_ref(&name)).await?;
    if withheld.is_some() && !rules_need_approval {
        return Err(Error::Conflict(format!(
            "the rows of `{name}` stay at the agency, so its rules always need approval"
        )));
    }
    if db::feeds::set_rules_need_approval(change.connection(), &name, rules_need_approval).await? {
        let subject = format!("{name}: rules need {}approval", if rules_need_approval { "" } else { "no " });
        audit::record(change.connection(), &user.name, "set feed's policy", &subject, None).await?;
    }
    change.commit().await
}
