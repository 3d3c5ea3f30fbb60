//! The city file's feeds.

use citypro_model::Contract;
use citypro_sql::contracts::narrow_alike;
use sqlx::AnyConnection;

use crate::city::CityFeed;
use crate::db;
use crate::db::city_file::Conflict;
use crate::db::feed_edges::FeedOffer;
use crate::error::Result;
use crate::registry::{RegistryChange, agencies, feeds};

pub async fn apply(change: &mut RegistryChange<'_>, feed: &CityFeed) -> Result<()> {
    let (agency, _) = agencies::add_agency(change, &feed.agency).await?;
    agencies::add_edge(change, &feed.edge, &agency).await?;
    offer(change, &agency, feed).await
}

/// The registry remembers what each edge last offered, and takes the same again as no change.
async fn offer(change: &mut RegistryChange<'_>, agency: &str, feed: &CityFeed) -> Result<()> {
    let name = &feed.contract.feed;
    let earlier = db::feed_edges::find(change.connection(), name, &feed.edge).await?;
    if earlier
        .as_ref()
        .is_some_and(|own| own.contract == feed.contract.to_toml() && own.is_withheld == feed.is_withheld)
    {
        return Ok(());
    }
    let offered = offered(change.connection(), name).await?;
    let before = db::feeds::contract(change.connection(), name).await?;
    // The edge keeps what it has adopted when its file changes, so the core does too.
    let adopted = match earlier.and_then(|own| Some((own.contract, own.adopted?))) {
        Some((base, adopted)) => {
            Some(narrow_alike(&feed.contract, &Contract::parse(&base)?, &Contract::parse(&adopted)?))
        }
        None => None,
    };
    let adopted = adopted.as_ref().filter(|adopted| **adopted != feed.contract);
    let offer = FeedOffer { in_file: &feed.contract, adopted, is_withheld: feed.is_withheld };
    db::feed_edges::set_confirmed(change.connection(), name, &feed.edge, true).await?;
    feeds::offer(change, agency, &feed.edge, offer).await?;
    db::feed_edges::set_confirmed(change.connection(), name, &feed.edge, false).await?;
    let after = db::feeds::contract(change.connection(), name).await?;
    let is_overridden = |before: &Contract| after.as_ref() != Some(before) && !offered.contains(before);
    if let Some(edited) = before.filter(is_overridden)
        && !offered.is_empty()
    {
        db::feed_edges::forget_approved(change.connection(), name).await?;
        let title = format!("The city file replaced an edit of the contract of {name}");
        let overridden = Some(edited.to_toml());
        let conflict =
            Conflict { kind: "contract".into(), name: name.clone(), title, feeds: vec![name.clone()], overridden };
        db::city_file::add_conflict(change.connection(), &conflict).await?;
    }
    Ok(())
}

async fn offered(connection: &mut AnyConnection, feed: &str) -> anyhow::Result<Vec<Contract>> {
    let edges = db::feed_edges::of_feed(connection, feed).await?;
    Ok(edges.iter().map(|own| Contract::parse_feed(own.running_contract())).collect::<Result<_, _>>()?)
}
