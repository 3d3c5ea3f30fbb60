//! Notices when the core keeps failing to take in a topic, whatever the cause. Edges can go on publishing to it, so
//! nothing else would tell.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use citypro_broker::Topic;
use citypro_model::time;
use citypro_runtime::retry::Backoff;
use sqlx::AnyConnection;
use tokio::time::sleep;

use crate::{Core, topics};

/// A broker takes less than this to find a partition a new leader.
const SHORTEST_OUTAGE: Duration = Duration::from_secs(15);
/// A reader of an idle topic is taken to work once it has run for this long, which is longer than any of its timeouts.
const STEADY_AFTER: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_secs(2);

/// Runs `read` again whenever it fails, until the core stops.
pub async fn keep_reading<F, T>(core: &Core, topic: Topic, task: String, read: impl Fn() -> F)
where
    F: Future<Output = anyhow::Result<T>>,
{
    let mut backoff = Backoff::new(task);
    let mut first_failure = None;
    let attempts = async {
        loop {
            let error = tokio::select! {
                outcome = read() => match outcome {
                    Ok(_) => return,
                    Err(error) => error,
                },
                never = watch_for_recovery(core, &topic, &mut first_failure) => match never {},
            };
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= SHORTEST_OUTAGE {
                // If the database is what fails, the core is not ready, and says so in that way.
                note_outage(core, &topic).await.ok();
            }
            backoff.after(error).await;
        }
    };
    core.stop.run_until_cancelled(attempts).await;
}

async fn watch_for_recovery(core: &Core, topic: &Topic, first_failure: &mut Option<Instant>) -> Infallible {
    let offset = || async {
        let progress = topics::load(&mut *core.store.pool().acquire().await?, topic).await?;
        Ok::<_, sqlx::Error>(progress.position.offset)
    };
    let began = Instant::now();
    let first_offset = offset().await.ok();
    loop {
        sleep(POLL).await;
        let has_moved = offset().await.ok().zip(first_offset).is_some_and(|(latest, first)| latest != first);
        if (has_moved || began.elapsed() >= STEADY_AFTER) && note_recovery(core, topic).await.is_ok() {
            *first_failure = None;
            return std::future::pending().await;
        }
    }
}

async fn note_outage(core: &Core, topic: &Topic) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO topic_outages (topic, since) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    insert.bind(topic.to_string()).bind(time::now()).execute(&mut *core.store.writer().await?).await.map(drop)
}

async fn note_recovery(core: &Core, topic: &Topic) -> sqlx::Result<()> {
    let delete = sqlx::query("DELETE FROM topic_outages WHERE topic = $1").bind(topic.to_string());
    delete.execute(&mut *core.store.writer().await?).await.map(drop)
}

/// The topics whose messages wait in the broker, and since when.
pub async fn all(connection: &mut AnyConnection) -> sqlx::Result<Vec<(Topic, i64)>> {
    let query = sqlx::query_as::<_, (String, i64)>("SELECT topic, since FROM topic_outages");
    let outages = BTreeMap::from_iter(query.fetch_all(&mut *connection).await?);
    if outages.is_empty() {
        return Ok(Vec::new());
    }
    let with_since = |topic: Topic| outages.get(&topic.to_string()).map(|since| (topic, *since));
    Ok(topics::all(connection).await?.into_iter().filter_map(with_since).collect())
}
