//! The parts of the city file that are plain settings: all but its edges' feeds, its tables and its rules.

use std::collections::BTreeMap;

use citypro_model::api::{GroupSettings, Kind, RouteSettings, SavedQuery, table_grant};
use citypro_model::city::{GroupEntry, RenamedEntry, UserEntry};
use citypro_model::name;
use citypro_model::time::{self, instant};
use serde_json::{Value, from_value};
use sqlx::AnyConnection;

use super::conflicts::ACTOR;
use super::inventory::{AgencyContract, Inventory, OneGrant, Part};
use crate::atlas::check_base_map;
use crate::city::{CityQuery, CurrentCity, Settings, editing};
use crate::db::city_file::Conflict;
use crate::db::grants::HolderKind;
use crate::db::saved_queries::StoredQuery;
use crate::error::{Error, Result};
use crate::identity::{self, AccountEditor, FIRST_USER, accounts, grants, groups};
use crate::precondition::etag_of;
use crate::registry::{RegistryChange, agencies, feeds, names, offers, removals};
use crate::{db, notifications, query};

/// Marks a grant that `admin` had before any file stated it. A file gives those by naming a feed, so one that ceases to
/// state it, as after an export, does not take it away.
const HELD_BEFORE: &str = "grant held before";

/// The file, and the city as it was before any of the file was applied.
pub struct Sides<'a> {
    pub stated: &'a Inventory,
    pub before: &'a Inventory,
    pub left_out: &'a LeftOut,
}

/// By part and name, with the cause.
pub type LeftOut = BTreeMap<(Part, String), String>;

pub enum Refusal {
    /// Of one thing, by its name, with the cause.
    Of(Part, String, String),
    Whole(Error),
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Whole(error.into())
    }
}

fn within(inventory: &Inventory, part: Part) -> impl Iterator<Item = (&String, &Value)> {
    inventory.iter().filter(move |((own, _), _)| *own == part).map(|((_, name), content)| (name, content))
}

pub fn refusing(part: Part, name: &str) -> impl Fn(Error) -> Refusal {
    move |error| match error {
        Error::Invalid(cause) | Error::Conflict(cause) | Error::NotFound(cause) => {
            Refusal::Of(part, name.into(), cause)
        }
        other => Refusal::Whole(other),
    }
}

async fn note_conflict(connection: &mut AnyConnection, part: Part, name: &str, verb: &str) -> sqlx::Result<()> {
    let title = format!("The city file {verb} the {} {name}", part.word());
    // A route's address is a secret, and a query has its history.
    let conflict = Conflict { kind: part.word().into(), name: name.into(), title, feeds: Vec::new(), overridden: None };
    db::city_file::add_conflict(connection, &conflict).await
}

impl Sides<'_> {
    /// Adds or changes what the file has added or changed since it was last applied.
    pub async fn put_changed(&self, change: &mut RegistryChange<'_>, part: Part) -> Result<(), Refusal> {
        let last = db::city_file::of_kind(change.connection(), part.word()).await?;
        let mut put_now = Vec::new();
        for (name, content) in
            Vec::from_iter(within(self.stated, part).filter(|(name, own)| last.get(*name) != Some(&etag_of(own))))
        {
            let key = (part, name.clone());
            if self.left_out.contains_key(&key) {
                continue;
            }
            let current = self.before.get(&key);
            if current != Some(content) {
                match (current, last.get(name)) {
                    (Some(current), last) if last != Some(&etag_of(current)) && part != Part::Name => {
                        note_conflict(change.connection(), part, name, "replaced an edit of").await?;
                    }
                    (None, Some(_)) => note_conflict(change.connection(), part, name, "brought back").await?,
                    _ => {}
                }
                put(change, part, name, content.clone()).await.map_err(refusing(part, name))?;
                put_now.push((name, content));
            } else if part == Part::Grant && !last.contains_key(name) && name.ends_with(&format!(" to {FIRST_USER}")) {
                db::city_file::record(change.connection(), HELD_BEFORE, name, "").await?;
            }
            db::city_file::record(change.connection(), part.word(), name, &etag_of(content)).await?;
        }
        put_now.retain(|_| part == Part::Query);
        // Only now, since one query may read another.
        for (name, content) in put_now {
            outline_query(change.connection(), from_value(content.clone())?).await.map_err(refusing(part, name))?;
        }
        Ok(())
    }

    /// Deletes what the file named when it was last applied, and no longer does.
    pub async fn delete_others(&self, change: &mut RegistryChange<'_>, part: Part) -> Result<(), Refusal> {
        for (name, last) in db::city_file::of_kind(change.connection(), part.word()).await? {
            let key = (part, name);
            if self.stated.contains_key(&key) {
                continue;
            }
            let name = &key.1;
            if part == Part::Grant && db::city_file::last(change.connection(), HELD_BEFORE, name).await?.is_some() {
                db::city_file::forget(change.connection(), HELD_BEFORE, name).await?;
                db::city_file::forget(change.connection(), part.word(), name).await?;
                continue;
            }
            // A feed goes only when its agency removes it.
            if let Some(current) = self.before.get(&key).filter(|_| part != Part::Feed) {
                if etag_of(current) != last && part != Part::Name {
                    note_conflict(change.connection(), part, name, "deleted, after an edit,").await?;
                }
                delete(change, part, name, current.clone()).await.map_err(refusing(part, name))?;
            }
            if let Some((feed, holder)) = name.split_once(" to ").filter(|_| part == Part::Grant) {
                let group = holder.strip_prefix("the group ");
                let kind = if group.is_some() { HolderKind::Group } else { HolderKind::User };
                db::removals::forget_holder(change.connection(), kind, Some(feed), group.unwrap_or(holder)).await?;
            }
            db::city_file::forget(change.connection(), part.word(), name).await?;
        }
        Ok(())
    }
}

async fn put(change: &mut RegistryChange<'_>, part: Part, name: &str, content: Value) -> Result<()> {
    match part {
        Part::Source => Ok(db::city_parts::put(change.connection(), part.word(), name, &content).await.map(drop)?),
        Part::Setting | Part::Layer | Part::Report => {
            if (part, name) == (Part::Setting, "base_map") {
                check_base_map(&from_value(content.clone())?)?;
            }
            editing::set_part(change.connection(), ACTOR, [part.word(), name], Some(&content)).await?;
            Ok(())
        }
        Part::Feed => {
            let AgencyContract { agency, contract } = from_value(content)?;
            let (agency, _) = agencies::add_agency(change, &agency).await?;
            feeds::approve(change, &agency, &contract).await
        }
        Part::Name => put_names(change, from_value(content)?).await,
        Part::User => put_user(change, from_value(content)?).await,
        Part::Group => {
            let GroupEntry { members, openid_group, .. } = from_value(content)?;
            groups::put_within(change.connection(), ACTOR, name, &GroupSettings { members, openid_group }).await
        }
        Part::Grant => put_grant(change.connection(), from_value(content)?).await,
        Part::Query => {
            let query = saved(from_value(content)?);
            name::check("a query", &query.name).map_err(Error::invalid)?;
            accounts::require(change.connection(), &query.owner).await?;
            query::save_within(
                change.connection(),
                ACTOR,
                &StoredQuery { query, fields: Vec::new(), reads: Vec::new() },
            )
            .await
        }
        Part::Route => {
            let (settings, city): (RouteSettings, _) =
                (from_value(content)?, CurrentCity::load(change.connection()).await?);
            notifications::put_route_within(change.connection(), ACTOR, &city.atlas, name, &settings).await
        }
        Part::Agency | Part::Edge | Part::Connection | Part::Offers | Part::Table | Part::Rule => Ok(()),
    }
}

async fn delete(change: &mut RegistryChange<'_>, part: Part, name: &str, current: Value) -> Result<()> {
    let connection = change.connection();
    match part {
        Part::Source => Ok(db::city_parts::delete(connection, part.word(), name).await.map(drop)?),
        Part::Setting | Part::Layer | Part::Report => {
            Ok(editing::set_part(connection, ACTOR, [part.word(), name], None).await.map(drop)?)
        }
        Part::Name => {
            let RenamedEntry { kind, id, .. } = from_value(current)?;
            names::rename(change, kind, &id, &id).await
        }
        // No account is ever deleted.
        Part::User => Ok(AccountEditor { connection, actor: ACTOR, username: name }.set_disabled(true).await?),
        Part::Group => groups::delete_within(connection, ACTOR, name).await,
        Part::Grant => {
            let own: OneGrant = from_value(current)?;
            grants::revoke(connection, ACTOR, holder_kind(&own), [&own.feed, &own.holder]).await
        }
        Part::Query => {
            let CityQuery { owner, name, .. } = from_value(current)?;
            let Some(query) = db::saved_queries::own(connection, &owner, &name).await? else { return Ok(()) };
            Ok(query::delete_within(connection, ACTOR, &query).await?)
        }
        Part::Route => notifications::delete_route_within(connection, ACTOR, name).await,
        Part::Agency | Part::Edge | Part::Feed | Part::Connection | Part::Offers | Part::Table | Part::Rule => Ok(()),
    }
}

async fn put_names(
    change: &mut RegistryChange<'_>,
    RenamedEntry { kind, id, name, earlier }: RenamedEntry,
) -> Result<()> {
    if !db::names::ids(change.connection(), kind).await?.contains(&id) {
        return Err(Error::invalid(format!("no {} had that as its first name", kind.word())));
    }
    for name in earlier.iter().chain([&name]) {
        names::rename(change, kind, &id, name).await?;
    }
    Ok(())
}

async fn put_user(change: &mut RegistryChange<'_>, user: UserEntry) -> Result<()> {
    identity::check_username(&user.name)?;
    if user.name == FIRST_USER {
        return Err(Error::invalid("the file cannot change this user"));
    }
    let mut editor = AccountEditor { connection: change.connection(), actor: ACTOR, username: &user.name };
    editor.add().await?;
    editor.set_roles(&user.roles).await?;
    editor.set_agencies(&user.agencies).await?;
    editor.require_second_factor(user.require_second_factor).await?;
    editor.set_openid(user.openid.as_deref().unwrap_or_default()).await?;
    Ok(editor.set_disabled(user.disabled).await?)
}

fn holder_kind(grant: &OneGrant) -> HolderKind {
    if grant.is_group { HolderKind::Group } else { HolderKind::User }
}

async fn put_grant(connection: &mut AnyConnection, grant: OneGrant) -> Result<()> {
    let feed = &grant.feed;
    removals::require_present(connection, Kind::Feed, feed).await?;
    let mut known = db::feeds::names(connection).await?;
    known.extend(db::reference_tables::names(connection).await?.iter().map(|table| table_grant(table)));
    known.extend(offers::datasets(connection).await?.iter().map(offers::Dataset::name));
    // An edge that runs elsewhere offers its datasets only once it is in touch.
    let agencies = db::agencies::names(connection).await?;
    let may_come = feed.split_once('.').is_some_and(|(agency, _)| agencies.iter().any(|own| own == agency));
    if !known.contains(feed) && !may_come {
        let hint = name::did_you_mean(feed, known.iter().map(String::as_str));
        return Err(Error::invalid(format!("there is no feed, dataset or table {feed:?}{hint}")));
    }
    if grant.is_group {
        groups::require(connection, &grant.holder).await?;
    } else {
        accounts::require(connection, &grant.holder).await?;
    }
    Ok(grants::give(connection, ACTOR, holder_kind(&grant), [feed, &grant.holder], grant.until).await?)
}

fn saved(CityQuery { name, owner, sql, description, shared }: CityQuery) -> SavedQuery {
    SavedQuery { name, owner, sql, description, shared, saved_at: instant(time::now()) }
}

async fn outline_query(connection: &mut AnyConnection, query: CityQuery) -> Result<()> {
    let zone = Settings::load(connection).await?.timezone.unwrap_or(chrono_tz::Tz::UTC);
    let outlined = query::outline(connection, zone, saved(query)).await?;
    Ok(db::saved_queries::put(connection, &outlined).await?)
}
