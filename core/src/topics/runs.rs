//! Takes the messages of a topic in runs, so that one commit serves many.

use std::time::Duration;

use anyhow::Context;
use citypro_broker::{BrokerError, Message};
use futures::{FutureExt, Stream, StreamExt};
use tokio::time::{Instant, timeout_at};

use crate::error::Result;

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
