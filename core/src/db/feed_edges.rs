//! `feed_edges`: which edge takes which feed, under what contract, and how far it last said that it had come.

use std::collections::BTreeMap;

use citypro_model::link::FeedProgress;
use citypro_model::{Contract, time};
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::Columns;

/// Contracts are TOML.
pub struct FeedEdge {
    pub feed: String,
    pub edge: String,
    /// The one in the edge's file.
    pub contract: String,
    /// The one that it runs instead, since an approved change has narrowed that.
    pub adopted: Option<String>,
    /// One that was set through the API, until the edge runs it.
    pub approved: Option<String>,
    /// The edge may take that without being asked.
    pub may_adopt: bool,
    pub is_withheld: bool,
    /// `contract` is the edge's own word, and not only the city file's.
    pub is_confirmed: bool,
    /// With the time at which it came. Absent until the edge has reported.
    pub progress: Option<(FeedProgress, i64)>,
}

impl FeedEdge {
    pub fn running_contract(&self) -> &str {
        self.adopted.as_ref().unwrap_or(&self.contract)
    }
}

/// What an edge says of one of its feeds.
pub struct FeedOffer<'a> {
    pub in_file: &'a Contract,
    /// What it runs instead, since an approved change has narrowed that.
    pub adopted: Option<&'a Contract>,
    pub is_withheld: bool,
}

pub struct ProgressReport {
    pub feed: String,
    pub edge: String,
    pub progress: FeedProgress,
    pub at: i64,
}

fn feed_edge(row: AnyRow) -> sqlx::Result<FeedEdge> {
    Ok(FeedEdge {
        feed: row.try_get("feed")?,
        edge: row.try_get("edge")?,
        contract: row.try_get("contract")?,
        adopted: row.try_get("adopted")?,
        approved: row.try_get("approved")?,
        may_adopt: row.flag("may_adopt")?,
        is_withheld: row.flag("is_withheld")?,
        is_confirmed: row.flag("is_confirmed")?,
        progress: row.nullable_json("progress")?.zip(row.try_get("reported_at")?),
    })
}

pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<FeedEdge>> {
    sqlx::query("SELECT * FROM feed_edges").try_map(feed_edge).fetch_all(connection).await
}

/// In order of edge.
pub async fn of_feed(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<FeedEdge>> {
    let query = sqlx::query("SELECT * FROM feed_edges WHERE feed = $1 ORDER BY edge").bind(feed);
    query.try_map(feed_edge).fetch_all(connection).await
}

pub async fn of_edge(connection: &mut AnyConnection, edge: &str) -> sqlx::Result<Vec<FeedEdge>> {
    sqlx::query("SELECT * FROM feed_edges WHERE edge = $1").bind(edge).try_map(feed_edge).fetch_all(connection).await
}

pub async fn find(connection: &mut AnyConnection, feed: &str, edge: &str) -> sqlx::Result<Option<FeedEdge>> {
    let query = sqlx::query("SELECT * FROM feed_edges WHERE feed = $1 AND edge = $2").bind(feed).bind(edge);
    query.try_map(feed_edge).fetch_optional(connection).await
}

/// In order of feed. An edge that has never reported is still being set up, and is left out.
pub async fn reports(connection: &mut AnyConnection) -> sqlx::Result<Vec<ProgressReport>> {
    let sql = "SELECT feed, edge, progress, reported_at FROM feed_edges WHERE progress IS NOT NULL ORDER BY feed";
    let report = |row: AnyRow| {
        Ok(ProgressReport {
            feed: row.try_get("feed")?,
            edge: row.try_get("edge")?,
            progress: row.json("progress")?,
            at: row.try_get("reported_at")?,
        })
    };
    sqlx::query(sql).try_map(report).fetch_all(connection).await
}

/// Those whose rows stay at their agency.
pub async fn withheld_feeds(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT feed FROM feed_edges WHERE is_withheld = 1").fetch_all(connection).await
}

/// An approved contract is forgotten once the edge runs it.
pub async fn put(connection: &mut AnyConnection, edge: &str, offer: &FeedOffer<'_>) -> sqlx::Result<()> {
    let sql = "INSERT INTO feed_edges (feed, edge, contract, adopted, is_withheld) VALUES ($1, $2, $3, $4, $5)
               ON CONFLICT (feed, edge) DO UPDATE SET contract = $3, adopted = $4, is_withheld = $5,
                   approved = NULLIF(feed_edges.approved, COALESCE(excluded.adopted, excluded.contract))";
    let upsert = sqlx::query(sql).bind(&offer.in_file.feed).bind(edge).bind(offer.in_file.to_toml());
    let upsert = upsert.bind(offer.adopted.map(Contract::to_toml)).bind(i64::from(offer.is_withheld));
    upsert.execute(connection).await.map(drop)
}

pub async fn delete(connection: &mut AnyConnection, feed: &str, edge: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM feed_edges WHERE feed = $1 AND edge = $2")
        .bind(feed)
        .bind(edge)
        .execute(connection)
        .await
        .map(drop)
}

pub async fn set_confirmed(
    connection: &mut AnyConnection,
    feed: &str,
    edge: &str,
    is_confirmed: bool,
) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE feed_edges SET is_confirmed = $3 WHERE feed = $1 AND edge = $2");
    update.bind(feed).bind(edge).bind(i64::from(is_confirmed)).execute(connection).await.map(drop)
}

/// As if the feed's edges had never reported.
pub async fn forget_progress(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE feed_edges SET progress = NULL, reported_at = NULL WHERE feed = $1");
    update.bind(feed).execute(connection).await.map(drop)
}

pub async fn set_progress(
    connection: &mut AnyConnection,
    feed: &str,
    edge: &str,
    progress: &FeedProgress,
) -> sqlx::Result<()> {
    let update = sqlx::query(
        "UPDATE feed_edges SET progress = $3, reported_at = $4, is_confirmed = 1 WHERE feed = $1 AND edge = $2",
    );
    update.bind(feed).bind(edge).bind(json::to_text(progress)?).bind(time::now()).execute(connection).await.map(drop)
}

/// Has the feed's edges expect `new`, which takes the place of `before`.
pub async fn set_approved(
    connection: &mut AnyConnection,
    before: Option<&Contract>,
    new: &Contract,
) -> sqlx::Result<()> {
    let sql = "UPDATE feed_edges SET approved = NULLIF($2, COALESCE(adopted, contract)),
                   may_adopt = CASE WHEN COALESCE(adopted, contract) = $3 THEN 1 WHEN approved = $3 THEN may_adopt ELSE 0 END
               WHERE feed = $1";
    let update = sqlx::query(sql).bind(&new.feed).bind(new.to_toml()).bind(before.map(Contract::to_toml));
    update.execute(connection).await.map(drop)
}

pub async fn forget_approved(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE feed_edges SET approved = NULL WHERE feed = $1").bind(feed).execute(connection).await.map(drop)
}

/// By feed, the approved contracts that an edge does not run: all of them, or those that it may take unasked.
pub async fn approved_contracts(
    connection: &mut AnyConnection,
    edge: &str,
    unasked: bool,
) -> sqlx::Result<BTreeMap<String, String>> {
    let sql = "SELECT feed, approved FROM feed_edges WHERE edge = $1 AND approved IS NOT NULL AND may_adopt >= $2";
    Ok(sqlx::query_as(sql).bind(edge).bind(i64::from(unasked)).fetch_all(connection).await?.into_iter().collect())
}
