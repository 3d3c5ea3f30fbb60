//! Keeps the positions in the database true to the broker at hand.

use anyhow::ensure;
use citypro_broker::{Broker, Topic};
use citypro_model::position::FeedPosition;
use citypro_store::Store;
use sqlx::AnyConnection;

use crate::db;

/// To be called before anything is published. A log that has lost its tail would give the next messages offsets that
/// the core has passed.
pub async fn skip_read_offsets(store: &Store, broker: &dyn Broker) -> anyhow::Result<()> {
    let mut connection = store.reader().await?;
    for topic in db::topics::all(&mut connection).await? {
        broker.skip_to(&topic, db::topics::position(&mut connection, &topic).await?.offset).await?;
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
    for topic in db::topics::all(connection).await? {
        let position = db::topics::position(connection, &topic).await?;
        if position.offset > 0 && position.offset > broker.end(&topic).await? {
            db::topics::set_position(connection, &topic, &FeedPosition { offset: 0, ..position }).await?;
            lost.push(topic);
        }
    }
    if !lost.is_empty() {
        // Or a revoked key would be good again, up to the offset at which it was cut off.
        db::edges::cut_off_from_the_start(connection).await?;
    }
    Ok(lost)
}
