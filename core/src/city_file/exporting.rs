//! The running city, in the terms of its file.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use citypro_model::Contract;
use citypro_model::api::{Kind, RuleSettings};
use citypro_model::city::{GrantEntry, RenamedEntry};
use citypro_store::Store;
use serde::de::DeserializeOwned;

use super::inventory::{self, AgencyContract, Inventory, OneGrant, Part};
use crate::city::{City, CityFeed, CurrentCity};
use crate::error::Result;
use crate::identity::FIRST_USER;
use crate::registry::table_types;
use crate::{audit, db};

pub struct ExportedCity {
    /// Its `tables` and `offers` are empty: the first are below, and only an edge's own file says where datasets are.
    pub city: City,
    pub tables: Vec<(String, RecordBatch)>,
}

fn named<T: DeserializeOwned>(all: &Inventory, part: Part) -> serde_json::Result<Vec<(String, T)>> {
    let own = all.iter().filter(|((own, _), _)| *own == part);
    own.map(|((_, name), content)| Ok((name.clone(), T::deserialize(content)?))).collect()
}

fn entries<T: DeserializeOwned>(all: &Inventory, part: Part) -> serde_json::Result<Vec<T>> {
    Ok(named(all, part)?.into_iter().map(|(_, entry)| entry).collect())
}

/// It is audited, since reference tables may be about people.
pub async fn export(store: &Store, actor: &str) -> Result<ExportedCity> {
    let mut snapshot = store.snapshot().await?;
    let (mut all, current) = (inventory::stored(&mut snapshot).await?, CurrentCity::load(&mut snapshot).await?);
    all.remove(&(Part::User, FIRST_USER.into()));
    for removal in db::removals::all(&mut snapshot).await? {
        all.remove(&(Part::Name, format!("{} {}", removal.kind.word(), removal.id)));
    }
    let (mut feeds, mut contracts, mut tables) = (Vec::new(), Vec::new(), Vec::new());
    for AgencyContract { agency, contract } in entries(&all, Part::Feed)? {
        let edges = db::feed_edges::of_feed(&mut snapshot, &contract.feed).await?;
        if edges.is_empty() {
            contracts.push((agency.clone(), contract));
        }
        for own in edges {
            let contract = Contract::parse_feed(own.running_contract())?;
            feeds.push(CityFeed { agency: agency.clone(), edge: own.edge, contract, is_withheld: own.is_withheld });
        }
    }
    for name in db::reference_tables::latest_times(&mut snapshot).await?.into_keys() {
        tables.extend(table_types::current_rows(&mut snapshot, &name).await?.map(|rows| (name, rows)));
    }
    drop(snapshot);

    let mut renamed: Vec<RenamedEntry> = entries(&all, Part::Name)?;
    renamed.retain(|own| own.kind != Kind::Table || tables.iter().any(|(name, _)| *name == own.id));
    let rules: Vec<(String, RuleSettings)> = named(&all, Part::Rule)?;
    let city = City {
        name: current.name.clone(),
        timezone: current.timezone,
        simulated: current.simulated,
        attribution: current.attribution.clone(),
        base_map: current.base_map.clone(),
        alerts: current.alerts.clone(),
        layers: current.layers,
        reports: current.reports,
        feeds,
        contracts,
        rules: Some(rules),
        users: entries(&all, Part::User)?,
        groups: entries(&all, Part::Group)?,
        grants: gathered(entries(&all, Part::Grant)?),
        routes: named(&all, Part::Route)?,
        queries: entries(&all, Part::Query)?,
        renamed,
        ..City::default()
    };
    let names = Vec::from_iter(tables.iter().map(|(name, _)| name.as_str())).join(", ");
    let mut transaction = store.write().await?;
    audit::record(&mut transaction, actor, "export city", &format!("with the tables [{names}]"), None).await?;
    transaction.commit().await?;
    Ok(ExportedCity { city, tables })
}

/// One entry for each feed and end.
fn gathered(grants: Vec<OneGrant>) -> Vec<GrantEntry> {
    let mut entries = BTreeMap::new();
    for OneGrant { feed, holder, is_group, until } in grants {
        let entry = entries.entry((feed.clone(), until));
        let entry = entry.or_insert(GrantEntry { feed, users: [].into(), groups: [].into(), until });
        if is_group {
            entry.groups.insert(holder)
        } else {
            entry.users.insert(holder)
        };
    }
    entries.into_values().collect()
}
