//! Notices when the core keeps failing to take in a topic, whatever the cause. Edges can go on publishing to it, so
//! nothing else would tell.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use citypro_broker::Topic;
use citypro_runtime::retry::Backoff;
use tokio::time::sleep;

use super::service::Topics;
use crate::db;

/// A broker takes less than this to find a partition a new leader.
const SHORTEST_OUTAGE: Duration = Duration::from_secs(15);
/// A reader of an idle topic is taken to work once it has run for this long, which is longer than any of its timeouts.
const STEADY_AFTER: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_secs(2);

/// Runs `read` again whenever it fails, until the core stops.
pub async fn keep_reading<F, T>(topics: &Topics, topic: Topic, task: String, read: impl Fn() -> F)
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
                never = watch_for_recovery(topics, &topic, &mut first_failure) => match never {},
            };
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= SHORTEST_OUTAGE {
                // If the database is what fails, the core is not ready, and says so in that way.
                db::topics::note_outage(&topics.store, &topic).await.ok();
            }
            backoff.after(error).await;
        }
    };
    topics.stop.run_until_cancelled(attempts).await;
}

async fn watch_for_recovery(topics: &Topics, topic: &Topic, first_failure: &mut Option<Instant>) -> Infallible {
    let offset = || topics.stored_offset(topic);
    let began = Instant::now();
    let first_offset = offset().await.ok();
    loop {
        sleep(POLL).await;
        let has_moved = offset().await.ok().zip(first_offset).is_some_and(|(latest, first)| latest != first);
        if (has_moved || began.elapsed() >= STEADY_AFTER)
            && db::topics::note_recovery(&topics.store, topic).await.is_ok()
        {
            *first_failure = None;
            return std::future::pending().await;
        }
    }
}
