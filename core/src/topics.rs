//! How far the core has read each topic.

use std::time::Duration;

use anyhow::{Context, ensure};
use citypro_broker::{Broker, BrokerError, Message, Topic};
use citypro_model::position::FeedPosition;
use citypro_store::{Store, json};
use futures::{FutureExt, Stream, StreamExt};
use sqlx::AnyConnection;
use tokio::time::{Instant, timeout_at};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub position: FeedPosition,
    /// Ever, with those that were then sent again.
    pub missing_rows: u64,
    pub recovered_rows: u64,
}

pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<Topic>> {
    let feeds: Vec<String> = sqlx::query_scalar("SELECT name FROM feeds").fetch_all(connection).await?;
    Ok(feeds.into_iter().map(Topic::Feed).chain([Topic::Alerts]).collect())
}

/// To be called before anything is published. A log that has lost its tail would give the next messages offsets that
/// the core has passed.
pub async fn skip_read_offsets(store: &Store, broker: &dyn Broker) -> anyhow::Result<()> {
    let mut connection = store.pool().acquire().await?;
    for topic in all(&mut connection).await? {
        broker.skip_to(&topic, load(&mut connection, &topic).await?.position.offset).await?;
    }
    Ok(())
}

/// One broker's offsets mean nothing in another, where they would pass over messages unseen.
pub async fn check_broker(store: &Store, is_kafka: bool) -> anyhow::Result<()> {
    let given = if is_kafka { "Kafka" } else { "the embedded broker" };
    let first = store.settle("broker", given).await?;
    ensure!(
        first == given,
        "this database holds positions in {first}, so it cannot be used with {given}; check --broker"
    );
    Ok(())
}

/// For a restored database. A topic that ends before its position has been made anew, and its offsets mean other
/// messages. Rows are still told from repeats, by their edges' numbers. Gives those topics.
pub async fn start_over_on_lost_topics(
    connection: &mut AnyConnection,
    broker: &dyn Broker,
) -> anyhow::Result<Vec<Topic>> {
    let mut lost = Vec::new();
    for topic in all(connection).await? {
        // The tables are still those of the backup's release.
        let query = sqlx::query_scalar("SELECT position FROM positions WHERE topic = $1").bind(topic.to_string());
        let saved: Option<FeedPosition> = json::from_nullable(query.fetch_optional(&mut *connection).await?)?;
        let position = saved.unwrap_or_default();
        if position.offset > 0 && position.offset > broker.end(&topic).await? {
            let update = sqlx::query("UPDATE positions SET position = $2 WHERE topic = $1").bind(topic.to_string());
            update.bind(json::to_text(&FeedPosition { offset: 0, ..position })?).execute(&mut *connection).await?;
            lost.push(topic);
        }
    }
    if !lost.is_empty() {
        // Or a revoked key would be good again, up to the offset at which it was cut off.
        sqlx::query("UPDATE signing_keys SET cut_offs = '{}' WHERE cut_offs IS NOT NULL").execute(connection).await?;
    }
    Ok(lost)
}

pub async fn load(connection: &mut AnyConnection, topic: &Topic) -> sqlx::Result<Progress> {
    let sql = "SELECT position, missing_rows, recovered_rows FROM positions WHERE topic = $1";
    let query = sqlx::query_as::<_, (String, i64, i64)>(sql).bind(topic.to_string());
    let Some((position, missing, recovered)) = query.fetch_optional(connection).await? else {
        return Ok(Progress::default());
    };
    let position = json::from_text(&position)?;
    Ok(Progress { position, missing_rows: missing.cast_unsigned(), recovered_rows: recovered.cast_unsigned() })
}

/// Fails if another core has moved the position meanwhile, so that two never store the same messages.
pub async fn advance(
    connection: &mut AnyConnection,
    topic: &Topic,
    from: &Progress,
    to: &Progress,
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

/// Waits for a message, and takes with it those that come within `linger`, up to about `bytes`.
pub async fn next_run(
    messages: &mut (impl Stream<Item = Result<Message, BrokerError>> + Unpin),
    linger: Duration,
    bytes: usize,
) -> anyhow::Result<Vec<Message>> {
    let mut run = vec![messages.next().await.context("the broker stopped sending")??];
    let (deadline, mut taken) = (Instant::now() + linger, run[0].payload.len());
    while taken < bytes {
        // Even a timer that is already due may take a millisecond.
        let next = match linger.is_zero() {
            true => messages.next().now_or_never(),
            false => timeout_at(deadline, messages.next()).await.ok(),
        };
        let Some(message) = next.flatten() else { break };
        let message = message?;
        taken += message.payload.len();
        run.push(message);
    }
    Ok(run)
}
