//! The city file's feeds.

use citypro_model::Contract;
use citypro_sql::contracts::narrow_alike;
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
    let sql = "SELECT 1 FROM feed_edges WHERE feed = $1 AND edge = $2 AND contract = $3 AND is_withheld = $4";
    let same =
        sqlx::query(sql).bind(name).bind(&feed.edge).bind(feed.contract.to_toml()).bind(i64::from(feed.is_withheld));
    if same.fetch_optional(change.connection()).await?.is_some() {
        return Ok(());
    }
    let offered = offered(change.connection(), name).await?;
    let before = feeds::contract(change.connection(), name).await?;
    // The edge keeps what it has adopted when its file changes, so the core does too.
    let sql = "SELECT contract, adopted FROM feed_edges WHERE feed = $1 AND edge = $2 AND adopted IS NOT NULL";
    let narrowed: Option<(String, String)> =
        sqlx::query_as(sql).bind(name).bind(&feed.edge).fetch_optional(change.connection()).await?;
    let adopted = match narrowed {
        Some((base, adopted)) => {
            Some(narrow_alike(&feed.contract, &Contract::parse(&base)?, &Contract::parse(&adopted)?))
        }
        None => None,
    };
    let adopted = adopted.as_ref().filter(|adopted| **adopted != feed.contract);
    let offer = feeds::Offer { in_file: &feed.contract, adopted, is_withheld: feed.is_withheld };
    feeds::offer(change, &feed.agency, &feed.edge, offer).await?;
    let after = feeds::contract(change.connection(), name).await?;
    let is_overridden = |before: &Contract| after.as_ref() != Some(before) && !offered.contains(before);
    if let Some(edited) = before.filter(is_overridden)
        && !offered.is_empty()
    {
        feeds::adoption::forget(change.connection(), name).await?;
        let title = format!("The city file replaced an edit of the contract of {name}");
        let overridden = Some(edited.to_toml());
        Conflict { kind: "contract", name: name.clone(), title, feeds: vec![name.clone()], overridden }
            .record(change)
            .await?;
    }
    Ok(())
}

async fn offered(connection: &mut AnyConnection, feed: &str) -> anyhow::Result<Vec<Contract>> {
    let query = sqlx::query_scalar::<_, String>("SELECT COALESCE(adopted, contract) FROM feed_edges WHERE feed = $1")
        .bind(feed);
    Ok(query.fetch_all(connection).await?.iter().map(|text| Contract::parse_feed(text)).collect::<Result<_, _>>()?)
}
