//! `feeds`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use citypro_model::Contract;
use citypro_model::time::{self, Span};
use citypro_store::Store;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, has_changed, storable};

pub struct FeedRecord {
    pub name: String,
    pub agency: String,
    /// As TOML.
    pub contract: String,
    pub contract_version: u32,
    pub rules_need_approval: bool,
}

fn record(row: AnyRow) -> sqlx::Result<FeedRecord> {
    Ok(FeedRecord {
        name: row.try_get("name")?,
        agency: row.try_get("agency")?,
        contract: row.try_get("contract")?,
        contract_version: row.unsigned("contract_version")? as u32,
        rules_need_approval: row.flag("rules_need_approval")?,
    })
}

/// In order of name, without those that have been removed.
pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<FeedRecord>> {
    let sql = "SELECT * FROM feeds WHERE name NOT IN (SELECT id FROM removals WHERE kind = 'feed') ORDER BY name";
    sqlx::query(sql).try_map(record).fetch_all(connection).await
}

/// All but those whose rows have always stayed at their agency.
pub async fn queryable(connection: &mut AnyConnection) -> sqlx::Result<Vec<FeedRecord>> {
    let sql = "SELECT * FROM feeds WHERE name NOT IN (SELECT id FROM removals WHERE kind = 'feed')
               AND (NOT EXISTS (SELECT 1 FROM feed_edges WHERE feed = feeds.name AND is_withheld = 1)
                   OR EXISTS (SELECT 1 FROM event_files WHERE feed = feeds.name))";
    sqlx::query(sql).try_map(record).fetch_all(connection).await
}

/// The feed's agency, if its rows have always stayed there.
pub async fn withholding_agency(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Option<String>> {
    let sql = "SELECT agency FROM feeds WHERE name = $1 AND EXISTS (SELECT 1 FROM feed_edges WHERE feed = $1 AND is_withheld = 1)
               AND NOT EXISTS (SELECT 1 FROM event_files WHERE feed = $1)";
    sqlx::query_scalar(sql).bind(feed).fetch_optional(connection).await
}

/// Those on which a rule needs its agency's approval. One whose rows stay at the agency always does.
pub async fn guarded(connection: &mut AnyConnection) -> sqlx::Result<Vec<FeedRecord>> {
    let sql = "SELECT * FROM feeds
               WHERE rules_need_approval = 1 OR EXISTS (SELECT 1 FROM feed_edges WHERE feed = feeds.name AND is_withheld = 1)";
    sqlx::query(sql).try_map(record).fetch_all(connection).await
}

pub async fn names(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT name FROM feeds").fetch_all(connection).await
}

pub async fn agency_of(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar("SELECT agency FROM feeds WHERE name = $1").bind(storable(feed)).fetch_optional(connection).await
}

pub async fn contract(connection: &mut AnyConnection, feed: &str) -> anyhow::Result<Option<Contract>> {
    let query = sqlx::query_scalar::<_, String>("SELECT contract FROM feeds WHERE name = $1").bind(storable(feed));
    Ok(query.fetch_optional(connection).await?.map(|text| Contract::parse_feed(&text)).transpose()?)
}

/// What the feed's files hold: its contract, with the dropped fields that are not yet due for deletion.
pub async fn stored_contract(store: &Store, feed: &str) -> anyhow::Result<Option<Contract>> {
    let mut snapshot = store.snapshot().await?;
    let dropped = super::removals::dropped_fields(&mut snapshot, Some(feed)).await?.into_iter();
    let kept = Vec::from_iter(dropped.filter(|own| !own.is_due).map(|own| own.field));
    Ok(contract(&mut snapshot, feed).await?.map(|contract| contract.with_fields(kept)))
}

pub async fn contracts(store: &Store) -> anyhow::Result<Vec<Contract>> {
    let texts: Vec<String> = sqlx::query_scalar("SELECT contract FROM feeds").fetch_all(store.pool()).await?;
    Ok(texts.iter().map(|text| Contract::parse_feed(text)).collect::<Result<_, _>>()?)
}

/// By feed, as TOML.
pub async fn contracts_of_agency(
    connection: &mut AnyConnection,
    agency: &str,
) -> sqlx::Result<BTreeMap<String, String>> {
    let query = sqlx::query_as("SELECT name, contract FROM feeds WHERE agency = $1").bind(agency);
    query.fetch_all(connection).await.map(BTreeMap::from_iter)
}

/// Adds the feed, or gives it a new version of its contract.
pub async fn put(connection: &mut AnyConnection, agency: &str, contract: &Contract) -> sqlx::Result<()> {
    let sql = "INSERT INTO feeds (name, agency, contract, contract_version) VALUES ($1, $2, $3, 1)
               ON CONFLICT (name) DO UPDATE SET contract = $3, contract_version = feeds.contract_version + 1";
    sqlx::query(sql).bind(&contract.feed).bind(agency).bind(contract.to_toml()).execute(connection).await.map(drop)
}

pub async fn set_rules_need_approval(
    connection: &mut AnyConnection,
    feed: &str,
    is_needed: bool,
) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE feeds SET rules_need_approval = $2 WHERE name = $1 AND rules_need_approval <> $2");
    update.bind(feed).bind(i64::from(is_needed)).execute(connection).await.map(has_changed)
}

/// Holds off the feed's other writers until the transaction ends, so that no rows slip between a tombstone and its rewrite.
pub async fn lock(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE feeds SET agency = agency WHERE name = $1").bind(feed).execute(connection).await.map(drop)
}

/// The latest event time of the rows that retention has removed from these feeds.
pub async fn expired_until(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Option<i64>> {
    let query =
        sqlx::query_as::<_, (String, i64)>("SELECT name, expired_until FROM feeds WHERE expired_until IS NOT NULL");
    let expired = query.fetch_all(connection).await?.into_iter();
    Ok(expired.filter(|(feed, _)| feeds.contains(feed)).map(|(_, time)| time).max())
}

pub async fn note_expired(store: &Store, feed: &str, until: i64) -> sqlx::Result<()> {
    let sql = "UPDATE feeds SET expired_until = $2 WHERE name = $1 AND (expired_until IS NULL OR expired_until < $2)";
    sqlx::query(sql).bind(feed).bind(until).execute(&mut *store.writer().await?).await.map(drop)
}

/// Rows that were received from the first of these times on came after an edge's clock had reached the last.
pub async fn note_backdated(
    connection: &mut AnyConnection,
    feed: &str,
    times: &RangeInclusive<i64>,
) -> sqlx::Result<()> {
    let sql = "UPDATE feeds SET
                   backdated_to = CASE WHEN $2 BETWEEN backdated_to AND backdated_from THEN backdated_to ELSE $2 END,
                   backdated_from = CASE WHEN backdated_from > $3 THEN backdated_from ELSE $3 END
               WHERE name = $1";
    sqlx::query(sql).bind(feed).bind(times.start()).bind(times.end()).execute(connection).await.map(drop)
}

pub async fn note_storage_failing(store: &Store, feed: &str) -> sqlx::Result<()> {
    let sql = "UPDATE feeds SET storage_failing_since = $2 WHERE name = $1 AND storage_failing_since IS NULL";
    sqlx::query(sql).bind(feed).bind(time::now()).execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn note_storage_working(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    let sql = "UPDATE feeds SET storage_failing_since = NULL WHERE name = $1 AND storage_failing_since IS NOT NULL";
    sqlx::query(sql).bind(feed).execute(connection).await.map(drop)
}

/// By feed, since when its rows could not be stored, if that is at least `shortest` ago.
pub async fn storage_failing_since(
    connection: &mut AnyConnection,
    shortest: Span,
) -> sqlx::Result<BTreeMap<String, i64>> {
    // Either way, since the clock may have been set back.
    let query =
        sqlx::query_as("SELECT name, storage_failing_since FROM feeds WHERE ABS(storage_failing_since - $1) >= $2");
    query.bind(time::now()).bind(shortest.micros()).fetch_all(connection).await.map(BTreeMap::from_iter)
}
