//! Applies the file's parts in order, as one change.

use std::collections::BTreeSet;

use citypro_model::api::Kind;
use citypro_store::{Counter, Store};
use sqlx::AnyConnection;
use tokio::sync::watch;

use super::conflicts::ACTOR;
use super::inventory::{self, Part};
use super::parts::{LeftOut, Refusal, Sides, refusing};
use super::plan::{self, Plan};
use super::{contracts, origins, rules, tables};
use crate::city::{City, CityOffers};
use crate::db;
use crate::db::city_file::Conflict;
use crate::db::edges::AgencyEdge;
use crate::error::{Error, Result};
use crate::identity::{self, Founded};
use crate::registry::{self, RegistryChange, agencies, names, offers};

/// The kind of a conflict that lasts only until the file is mended.
const LEFT_OUT: &str = "left out";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// It changes nothing.
    Plan,
    /// It changes nothing if that would lose something.
    ApplyIfSafe,
    Apply,
    /// A feed that is refused is left as it was, with all that needs it, so that it stops no other.
    Start,
}

/// All of the file's changes apply, or none. What has not changed keeps its version and its state.
///
/// It needs only the database. Running cores, workers and edges follow that.
pub async fn apply(store: &Store, city: &City, mode: Mode) -> Result<Plan> {
    if let Some(cause) = city.unreadable.first().filter(|_| mode != Mode::Start) {
        return Err(Error::invalid(cause));
    }
    let (changed, mut left_out) = (watch::Sender::default(), LeftOut::new());
    loop {
        let change = RegistryChange::begin(store, &changed, ACTOR).await?;
        match Box::pin(attempt(change, city, mode, &left_out)).await {
            Ok(plan) => return Ok(plan),
            Err(Refusal::Whole(error)) => return Err(error),
            Err(Refusal::Of(part, name, cause)) => {
                // These may have been right until someone removed a feed, disabled a user or restored a backup.
                let can_wait = matches!(part, Part::Feed | Part::Group | Part::Grant | Part::Query | Part::Route)
                    || !left_out.is_empty()
                    || !city.unreadable.is_empty();
                if mode != Mode::Start || !can_wait || left_out.contains_key(&(part, name.clone())) {
                    let subject = format!("{} `{name}`", part.word());
                    return Err(Error::Invalid(if cause.starts_with(&subject) {
                        cause
                    } else {
                        format!("{subject}: {cause}")
                    }));
                }
                left_out.insert((part, name), cause);
            }
        }
    }
}

async fn attempt(mut change: RegistryChange<'_>, city: &City, mode: Mode, left_out: &LeftOut) -> Result<Plan, Refusal> {
    // Before the audit log's lock, as everyone else takes them.
    Counter::Edits.raise(change.connection(), 0).await?;
    Counter::City.raise(change.connection(), 0).await?;
    if let Some(origin) = city.origin.as_ref().filter(|_| mode == Mode::Start)
        && origins::is_superseded(change.connection(), origin).await?
    {
        tracing::warn!(
            "{} is not applied again, since `citypro apply` has applied a later file",
            origin.path.display()
        );
        return Ok(Plan::default());
    }
    let (stated, before) = (inventory::stated(city)?, inventory::stored(change.connection()).await?);
    let earlier_conflicts = db::city_file::conflicts(change.connection()).await?;
    let (sides, mut plan) = (Sides { stated: &stated, before: &before, left_out }, Plan::default());
    let is_taken = |part: Part, name: &String| !left_out.contains_key(&(part, name.clone()));

    if let Some(named) = &city.rules {
        rules::delete_others(&mut change, named).await?;
        for part in [
            Part::Route,
            Part::Query,
            Part::Grant,
            Part::Group,
            Part::User,
            Part::Report,
            Part::Name,
            Part::Feed,
            Part::Layer,
        ] {
            sides.delete_others(&mut change, part).await?;
        }
        // The zone may have been that of a contract which cannot be read.
        if city.unreadable.is_empty() {
            sides.delete_others(&mut change, Part::Source).await?;
            sides.delete_others(&mut change, Part::Setting).await?;
        }
    }
    // Before the contracts, so that one change can drop a field and mend the rules that used it.
    let named_rules = Vec::from_iter(city.rules.iter().flatten().filter(|(name, _)| is_taken(Part::Rule, name)));
    for (name, settings) in &named_rules {
        rules::apply(&mut change, name, settings).await?;
    }
    let earlier_datasets = dataset_names(change.connection()).await?;
    for feed in city.feeds.iter().filter(|feed| is_taken(Part::Feed, &feed.contract.feed)) {
        let name = &feed.contract.feed;
        if let Some(removed) = first_removed(change.connection(), &feed.agency, &feed.edge, name).await? {
            plan.left_removed.push(removed);
            continue;
        }
        contracts::apply(&mut change, feed).await.map_err(refusing(Part::Feed, name))?;
    }
    for own in &city.offers {
        match first_removed(change.connection(), &own.agency, &own.edge, "").await? {
            Some(removed) => plan.left_removed.push(removed),
            None => put_offers(&mut change, own).await?,
        }
    }
    sides.put_changed(&mut change, Part::Feed).await?;

    for table in &city.tables {
        tables::apply(&mut change, table).await?;
    }
    sides.put_changed(&mut change, Part::Name).await?;
    if !left_out.is_empty() || !city.unreadable.is_empty() {
        let names = Vec::from_iter(named_rules.iter().map(|(name, _)| name.clone()));
        if let Some((rule, cause)) = registry::first_unplanned(change.connection(), &names).await? {
            return Err(Refusal::Of(Part::Rule, rule, cause));
        }
    }
    let registered = inventory::stored(change.connection()).await?;
    let of_part = |part| registered.iter().filter(move |((own, _), _)| *own == part);
    let changed_feed = of_part(Part::Feed).find(|(key, now)| before.get(key).is_some_and(|earlier| earlier != *now));
    let effects = match (change.plan().await, changed_feed) {
        (Err(Error::Invalid(cause)), Some(((_, feed), _))) if mode == Mode::Start => {
            return Err(Refusal::Of(Part::Feed, feed.clone(), cause));
        }
        (effects, _) => effects?,
    };

    let added = |part| of_part(part).filter(|(key, _)| !before.contains_key(key)).map(|((_, name), _)| name.clone());
    let mut founded = Founded { agencies: added(Part::Agency).collect(), feeds: added(Part::Feed).collect() };
    founded.feeds.extend(&dataset_names(change.connection()).await? - &earlier_datasets);
    identity::entitle_first_user(change.connection(), &founded).await?;
    registry::give_owners(change.connection()).await?;
    for part in [
        Part::Source,
        Part::Setting,
        Part::Layer,
        Part::Report,
        Part::User,
        Part::Group,
        Part::Grant,
        Part::Query,
        Part::Route,
    ] {
        sides.put_changed(&mut change, part).await?;
    }
    let layers = Vec::from_iter(city.layers.iter().map(|own| own.layer.name.as_str()));
    db::city_parts::put_first(change.connection(), Part::Layer.word(), &layers).await?;

    let mut conflicts = db::city_file::conflicts(change.connection()).await?;
    conflicts.retain(|id, _| !earlier_conflicts.contains_key(id));
    let (after, conflicts) = (inventory::stored(change.connection()).await?, Vec::from_iter(conflicts.into_values()));
    plan.steps = plan::steps(change.connection(), [&before, &after], &effects, &conflicts).await?;
    plan.is_applied =
        matches!(mode, Mode::Apply | Mode::Start) || (mode == Mode::ApplyIfSafe && !plan.loses_something());
    if plan.is_applied {
        note_left_out(change.connection(), city, left_out).await?;
        if let Some(origin) = &city.origin {
            origins::record(change.connection(), origin, mode != Mode::Start).await?;
        }
        for (rule, kept) in &effects.resets {
            tracing::warn!(
                "rule `{rule}` has a new plan or place, and its rows stay at their agency, so it starts without {kept}"
            );
        }
        change.commit().await?;
    }
    Ok(plan)
}

/// Only a person brings back what a person has removed.
async fn first_removed(
    connection: &mut AnyConnection,
    agency: &str,
    edge: &str,
    feed: &str,
) -> sqlx::Result<Option<String>> {
    for (kind, name) in [(Kind::Feed, feed), (Kind::Edge, edge), (Kind::Agency, agency)] {
        let id = names::id_of(connection, kind, name).await?;
        if db::removals::find(connection, kind, &id).await?.is_some() {
            return Ok(Some(format!("{} {id}", kind.word())));
        }
    }
    Ok(None)
}

async fn put_offers(change: &mut RegistryChange<'_>, CityOffers { agency, edge, offers }: &CityOffers) -> Result<()> {
    let (agency, _) = agencies::add_agency(change, agency).await?;
    agencies::add_edge(change, edge, &agency).await?;
    offers::put(change.connection(), ACTOR, &AgencyEdge { agency, edge: edge.clone() }, offers).await
}

async fn dataset_names(connection: &mut AnyConnection) -> sqlx::Result<BTreeSet<String>> {
    Ok(offers::datasets(connection).await?.iter().map(offers::Dataset::name).collect())
}

async fn note_left_out(connection: &mut AnyConnection, city: &City, left_out: &LeftOut) -> sqlx::Result<()> {
    let unreadable =
        city.unreadable.iter().map(|cause| (String::new(), format!("A feed of the city file is not running: {cause}")));
    let refused = left_out.iter().map(|((part, name), cause)| {
        (name.clone(), format!("The city file's {} {name} was not taken: {cause}", part.word()))
    });
    // Whatever is still wrong gets a new alert, which someone sees even if the last was resolved.
    for (id, _) in db::city_file::conflicts(connection).await?.into_iter().filter(|(_, own)| own.kind == LEFT_OUT) {
        db::city_file::delete_conflict(connection, &id).await?;
    }
    for (name, title) in Vec::from_iter(unreadable.chain(refused)) {
        let conflict =
            Conflict { kind: LEFT_OUT.into(), name, title: db::storable(&title), feeds: Vec::new(), overridden: None };
        db::city_file::add_conflict(connection, &conflict).await?;
    }
    Ok(())
}
