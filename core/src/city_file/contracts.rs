//! The city file's feeds.

use citypro_model::Contract;
use sqlx::AnyConnection;

use super::conflicts::Conflict;
use crate::CityFeed;
use crate::error::ApiResult;
use crate::registry::{Change, agencies, feeds};

/// The registry remembers what each edge last offered, and takes the same again as no change.
pub async fn apply(change: &mut Change<'_>, feed: &CityFeed) -> ApiResult<()> {
    let name = &feed.contract.feed;
    agencies::add_agency(change, &feed.agency).await?;
    agencies::add_edge(change, &feed.edge, &feed.agency).await?;
    let offered = offered(change.connection(), name).await?;
    let before = feeds::contract(change.connection(), name).await?;
    feeds::offer(change, &feed.agency, &feed.edge, &feed.contract, feed.is_withheld).await?;
    let after = feeds::contract(change.connection(), name).await?;
    let is_overridden = |before: &Contract| after.as_ref() != Some(before) && !offered.contains(before);
    if let Some(edited) = before.filter(is_overridden)
        && !offered.is_empty()
    {
        let title = format!("The city file replaced an edit of the contract of {name}");
        let overridden = Some(edited.to_toml());
        Conflict { kind: "contract", name: name.clone(), title, feeds: vec![name.clone()], overridden }
            .record(change)
            .await?;
    }
    Ok(())
}

async fn offered(connection: &mut AnyConnection, feed: &str) -> anyhow::Result<Vec<Contract>> {
    let query = sqlx::query_scalar::<_, String>("SELECT contract FROM feed_edges WHERE feed = $1").bind(feed);
    Ok(query.fetch_all(connection).await?.iter().map(|text| Contract::parse_feed(text)).collect::<Result<_, _>>()?)
}
