//! `positions`, which says how far the core has read each topic, and `topic_outages`.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::ensure;
use citypro_broker::Topic;
use citypro_model::position::FeedPosition;
use citypro_model::time;
use citypro_store::{Store, json};
use sqlx::AnyConnection;
use sqlx::any::AnyRow;

use super::columns::Columns;

/// By feed.
pub type Positions = BTreeMap<String, FeedPosition>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct TopicProgress {
    pub position: FeedPosition,
    /// Ever, with those that were then sent again.
    pub missing_rows: u64,
    pub recovered_rows: u64,
}

pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<Topic>> {
    let feeds: Vec<String> = sqlx::query_scalar("SELECT name FROM feeds").fetch_all(connection).await?;
    Ok(feeds.into_iter().map(Topic::Feed).chain([Topic::Alerts]).collect())
}

pub async fn progress(connection: &mut AnyConnection, topic: &Topic) -> sqlx::Result<TopicProgress> {
    let query = sqlx::query("SELECT * FROM positions WHERE topic = $1").bind(topic.to_string());
    let progress = |row: AnyRow| {
        Ok(TopicProgress {
            position: row.json("position")?,
            missing_rows: row.unsigned("missing_rows")?,
            recovered_rows: row.unsigned("recovered_rows")?,
        })
    };
    Ok(query.try_map(progress).fetch_optional(connection).await?.unwrap_or_default())
}

/// It reads the table of any release, as a restore must.
pub async fn position(connection: &mut AnyConnection, topic: &Topic) -> sqlx::Result<FeedPosition> {
    let query = sqlx::query_scalar("SELECT position FROM positions WHERE topic = $1").bind(topic.to_string());
    Ok(json::from_nullable(query.fetch_optional(connection).await?)?.unwrap_or_default())
}

/// How far the repository has stored each of these feeds.
pub async fn stored_positions(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Positions> {
    let mut positions = Positions::new();
    for feed in feeds {
        positions.insert(feed.clone(), position(connection, &Topic::Feed(feed.clone())).await?);
    }
    Ok(positions)
}

pub async fn set_position(connection: &mut AnyConnection, topic: &Topic, position: &FeedPosition) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE positions SET position = $2 WHERE topic = $1").bind(topic.to_string());
    update.bind(json::to_text(position)?).execute(connection).await.map(drop)
}

/// Fails if another core has moved the position meanwhile, so that two never store the same messages.
pub async fn advance(
    connection: &mut AnyConnection,
    topic: &Topic,
    from: &TopicProgress,
    to: &TopicProgress,
) -> anyhow::Result<()> {
    let sql = "INSERT INTO positions (topic, position, missing_rows, recovered_rows) VALUES ($1, $2, $3, $4)
               ON CONFLICT (topic) DO UPDATE SET position = $2, missing_rows = $3, recovered_rows = $4
               WHERE positions.position = $5";
    let upsert = sqlx::query(sql).bind(topic.to_string()).bind(json::to_text(&to.position)?);
    let upsert = upsert.bind(to.missing_rows.cast_signed()).bind(to.recovered_rows.cast_signed());
    let moved = upsert.bind(json::to_text(&from.position)?).execute(connection).await?.rows_affected();
    ensure!(moved == 1, "another core has read further");
    Ok(())
}

pub async fn note_outage(store: &Store, topic: &Topic) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO topic_outages (topic, since) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    insert.bind(topic.to_string()).bind(time::now()).execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn note_recovery(store: &Store, topic: &Topic) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM topic_outages WHERE topic = $1").bind(topic.to_string());
    delete.execute(&mut *store.writer().await?).await.map(drop)
}

/// The topics whose messages wait in the broker, and since when.
pub async fn outages(connection: &mut AnyConnection) -> sqlx::Result<Vec<(Topic, i64)>> {
    let query = sqlx::query_as::<_, (String, i64)>("SELECT topic, since FROM topic_outages");
    let outages = BTreeMap::from_iter(query.fetch_all(&mut *connection).await?);
    if outages.is_empty() {
        return Ok(Vec::new());
    }
    let with_since = |topic: Topic| outages.get(&topic.to_string()).map(|since| (topic, *since));
    Ok(all(connection).await?.into_iter().filter_map(with_since).collect())
}
