//! Waiting for a database, which may have frozen with its connections still open.

use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use tokio::time::timeout;

use crate::feed::{Feed, Problem};

pub const PROMPTLY: Duration = Duration::from_secs(30);
const AT_THE_LATEST: Duration = Duration::from_secs(15 * 60);

/// For work that may rightly take long. The feed shows as failing meanwhile, so that it is not taken for quiet.
pub async fn answer<T>(feed: &Feed, waiting: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut waiting = pin!(waiting);
    if let Ok(outcome) = timeout(PROMPTLY, &mut waiting).await {
        return outcome;
    }
    feed.set_problem(Problem::SourceFailed, Some("Its database is not answering.".into()));
    let answer = timeout(AT_THE_LATEST, waiting).await.context("the database does not answer")??;
    feed.set_problem(Problem::SourceFailed, None);
    Ok(answer)
}
