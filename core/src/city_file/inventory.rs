//! All that a city file can name, in one form, whether a file states it or the database holds it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use chrono::{DateTime, Utc};
use citypro_model::Contract;
use citypro_model::api::{Kind, SavedQuery};
use citypro_model::city::{GroupEntry, RenamedEntry, UserEntry};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::AnyConnection;

use crate::city::{City, CityQuery, Settings, StoredLayer, StoredReport};
use crate::db;
use crate::db::city_parts;
use crate::db::grants::HolderKind;
use crate::error::{Error, Result};

/// Each may need those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Setting,
    Layer,
    Agency,
    Edge,
    Feed,
    Connection,
    Source,
    Offers,
    Table,
    Name,
    Rule,
    Report,
    User,
    Group,
    Grant,
    Query,
    Route,
}

impl Part {
    /// It is also the kind in `city_file_entries` and `city_parts`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Setting => city_parts::SETTING,
            Self::Layer => city_parts::LAYER,
            Self::Agency => "agency",
            Self::Edge => "edge",
            Self::Feed => "feed",
            Self::Connection => "connection",
            Self::Source => "source of",
            Self::Offers => "datasets of edge",
            Self::Table => "table",
            Self::Name => "name of",
            Self::Rule => "rule",
            Self::Report => city_parts::REPORT,
            Self::User => "user",
            Self::Group => "group",
            Self::Grant => "grant",
            Self::Query => "query",
            Self::Route => "route",
        }
    }
}

pub type Inventory = BTreeMap<(Part, String), Value>;

#[derive(Serialize, Deserialize)]
pub struct OneGrant {
    pub feed: String,
    pub holder: String,
    pub is_group: bool,
    pub until: Option<DateTime<Utc>>,
}

#[derive(Serialize, Deserialize)]
pub struct AgencyContract {
    pub agency: String,
    pub contract: Contract,
}

type Item = ((Part, String), Value);

fn item(part: Part, name: impl Into<String>, content: impl Serialize) -> Item {
    ((part, name.into()), json!(content))
}

fn grant(own: OneGrant) -> Item {
    item(Part::Grant, format!("{} to {}{}", own.feed, if own.is_group { "the group " } else { "" }, own.holder), own)
}

fn query(own: &CityQuery) -> Item {
    item(Part::Query, format!("{} of {}", own.name, own.owner), own)
}

fn renamed(own: &RenamedEntry) -> Item {
    item(Part::Name, format!("{} {}", own.kind.word(), own.id), own)
}

/// The parts that [`parts`](super::parts) applies.
pub fn stated(city: &City) -> Result<Inventory> {
    let City { name, timezone, simulated, attribution, base_map, alerts, .. } = city;
    let (name, attribution, base_map, alerts) = (name.clone(), attribution.clone(), base_map.clone(), alerts.clone());
    let settings = Settings { name, timezone: *timezone, simulated: *simulated, attribution, base_map, alerts };
    let mut items =
        Vec::from_iter(settings.stated()?.into_iter().map(|(name, value)| item(Part::Setting, name, value)));
    for own in &city.layers {
        let geojson = String::from_utf8_lossy(&own.geojson).into_owned();
        items.push(item(Part::Layer, &own.layer.name, StoredLayer { layer: own.layer.clone(), geojson }));
    }
    for template in &city.reports {
        let (file, layout) = template.parts();
        items.push(item(Part::Report, &template.summary().name, StoredReport { file, layout }));
    }
    for (agency, contract) in city.contracts.clone() {
        items.push(item(Part::Feed, contract.feed.clone(), AgencyContract { agency, contract }));
    }
    for own in &city.grants {
        let holders = own.users.iter().map(|user| (user, false)).chain(own.groups.iter().map(|group| (group, true)));
        items.extend(holders.map(|(holder, is_group)| {
            grant(OneGrant { feed: own.feed.clone(), holder: holder.clone(), is_group, until: own.until })
        }));
    }
    items.extend(city.sources.iter().map(|(name, digest)| item(Part::Source, name, digest)));
    items.extend(city.renamed.iter().map(renamed));
    items.extend(city.users.iter().map(|own| item(Part::User, &own.name, own)));
    items.extend(city.groups.iter().map(|own| item(Part::Group, &own.name, own)));
    items.extend(city.queries.iter().map(query));
    items.extend(city.routes.iter().map(|(name, settings)| item(Part::Route, name, settings)));

    let mut inventory = Inventory::new();
    for (key, content) in items {
        match inventory.entry(key) {
            Entry::Vacant(free) => _ = free.insert(content),
            Entry::Occupied(taken) => {
                return Err(Error::invalid(format!("it has the {} `{}` twice", taken.key().0.word(), taken.key().1)));
            }
        }
    }
    Ok(inventory)
}

pub async fn stored(connection: &mut AnyConnection) -> anyhow::Result<Inventory> {
    let mut all = Inventory::new();
    for part in [Part::Source, Part::Setting, Part::Layer, Part::Report] {
        let parts = city_parts::of_kind(connection, part.word()).await?;
        all.extend(parts.into_iter().map(|(name, content)| ((part, name), content)));
    }
    add_registry(connection, &mut all).await?;
    add_people(connection, &mut all).await?;
    for saved in db::saved_queries::all(connection).await? {
        let SavedQuery { name, owner, sql, description, shared, .. } = saved.query;
        all.extend([query(&CityQuery { name, owner, sql, description, shared })]);
    }
    all.extend(
        db::notifications::routes(connection).await?.into_iter().map(|own| item(Part::Route, own.name, own.settings)),
    );
    Ok(all)
}

async fn add_registry(connection: &mut AnyConnection, all: &mut Inventory) -> anyhow::Result<()> {
    for agency in db::agencies::all(connection).await? {
        all.extend(agency.edges.into_iter().map(|edge| item(Part::Edge, edge, ())));
        all.extend([item(Part::Agency, agency.name, ())]);
    }
    for feed in db::feeds::all(connection).await? {
        for own in db::feed_edges::of_feed(connection, &feed.name).await? {
            let send = if own.is_withheld { "alerts" } else { "rows" };
            all.extend([item(Part::Connection, format!("{} through {}", own.feed, own.edge), json!({ "send": send }))]);
        }
        let contract = Contract::parse_feed(&feed.contract)?;
        all.extend([item(Part::Feed, feed.name, AgencyContract { agency: feed.agency, contract })]);
    }
    all.extend(db::offers::all(connection).await?.into_iter().map(|(at, offers)| item(Part::Offers, at.edge, offers)));
    all.extend(
        db::reference_tables::latest_times(connection).await?.into_iter().map(|(name, at)| item(Part::Table, name, at)),
    );
    all.extend(
        db::rules::live(connection, None).await?.into_iter().map(|rule| item(Part::Rule, rule.name, rule.settings)),
    );

    let mut names = BTreeMap::<(Kind, String), RenamedEntry>::new();
    for alias in db::aliases::all(connection).await? {
        let first =
            || RenamedEntry { kind: alias.kind, id: alias.id.clone(), name: alias.id.clone(), earlier: [].into() };
        let entry = names.entry((alias.kind, alias.id.clone())).or_insert_with(first);
        if alias.is_present {
            entry.name = alias.name;
        } else {
            entry.earlier.insert(alias.name);
        }
    }
    all.extend(names.values().map(renamed));
    Ok(())
}

async fn add_people(connection: &mut AnyConnection, all: &mut Inventory) -> sqlx::Result<()> {
    all.extend(db::users::all(connection).await?.into_iter().map(|own| {
        let (name, openid) = (own.username, own.openid.filter(|identity| !identity.is_empty()));
        let (disabled, require_second_factor) = (own.disabled, own.require_second_factor);
        item(
            Part::User,
            name.clone(),
            UserEntry { name, roles: own.roles, agencies: own.agencies, openid, disabled, require_second_factor },
        )
    }));
    all.extend(db::groups::all(connection).await?.into_iter().map(|own| {
        item(
            Part::Group,
            own.name.clone(),
            GroupEntry { name: own.name, members: own.members, openid_group: own.openid_group },
        )
    }));
    for (kind, is_group) in [(HolderKind::User, false), (HolderKind::Group, true)] {
        for feed in db::grants::granted(connection, kind).await? {
            let grants = db::grants::of_feed(connection, kind, &feed).await?.into_iter();
            all.extend(
                grants
                    .map(|own| grant(OneGrant { feed: feed.clone(), holder: own.holder, is_group, until: own.until })),
            );
        }
    }
    Ok(())
}
