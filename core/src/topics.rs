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
    pub missing_rows: u64,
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
    let feeds: Vec<String> = sqlx::query_scalar("SELECT name FROM feeds").fetch_all(&mut *connection).await?;
    let mut lost = Vec::new();
    for topic in feeds.into_iter().map(Topic::Feed).chain([Topic::Alerts]) {
        let before = load(connection, &topic).await?;
        if before.position.offset > 0 && before.position.offset > broker.end(&topic).await? {
            let mut after = before.clone();
            after.position.offset = 0;
            advance(connection, &topic, &before, &after).await?;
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
    let query = sqlx::query_as::<_, (String, i64)>("SELECT position, missing_rows FROM positions WHERE topic = $1");
    let Some((position, missing)) = query.bind(topic.to_string()).fetch_optional(connection).await? else {
        return Ok(Progress::default());
    };
    Ok(Progress { position: json::from_text(&position)?, missing_rows: missing.cast_unsigned() })
}

/// Fails if another core has moved the position meanwhile, so that two never store the same messages.
pub async fn advance(
    connection: &mut AnyConnection,
    topic: &Topic,
    from: &Progress,
    to: &Progress,
) -> anyhow::Result<()> {
    let sql = "INSERT INTO positions (topic, position, missing_rows) VALUES ($1, $2, $3)
               ON CONFLICT (topic) DO UPDATE SET position = $2, missing_rows = $3 WHERE positions.position = $4";
    let upsert =
        sqlx::query(sql).bind(topic.to_string()).bind(json::to_text(&to.position)?).bind(to.missing_rows.cast_signed());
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
