//! While one rule's storm waits to be sent, sends the other rules' results ahead of it.
//!
//! They are sent again in their turn, so nothing here needs to survive a crash.

use std::time::Duration;

use citypro_broker::embedded::LogReader;
use citypro_broker::fair_queue::FairQueue;
use citypro_broker::{Publisher, Topic, results};
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;

use crate::Edge;

/// Results that have waited this long are a backlog.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const RESULTS_AT_ONCE: usize = 200;

pub async fn keep_sending(edge: &Edge, broker: &dyn Publisher) {
    let mut backoff = Backoff::new(format!("edge `{}` cannot send alerts ahead of its backlog", edge.name()));
    let sent = || *edge.alerts_sent.borrow();
    loop {
        edge.alerts.wait_for_offset(sent()).await;
        let end = edge.alerts.end();
        tokio::time::sleep(LOOK_INTERVAL).await;
        if sent() < end
            && let Err(error) = send_until_level(edge, broker).await
        {
            backoff.after(error).await;
        }
    }
}

async fn send_until_level(edge: &Edge, broker: &dyn Publisher) -> anyhow::Result<()> {
    let sent = || *edge.alerts_sent.borrow();
    let mut queue = FairQueue::default();
    let mut reader = edge.alerts.reader(sent());
    while sent() < edge.alerts.end() {
        (queue, reader) = blocking(move || read_to_end(queue, reader)).await?;
        queue.advance(sent());
        // A backlog with no storm in it is soon sent in order.
        if queue.is_empty() || !queue.has_overflowed() {
            tokio::time::sleep(LOOK_INTERVAL).await;
            continue;
        }
        let next = std::iter::from_fn(|| queue.pop()).take(RESULTS_AT_ONCE).map(|(_, result)| result);
        for message in results::encode(&Vec::from_iter(next))? {
            // The in-order sender reports an outage. Starting over would decode the whole backlog at every try.
            while broker.publish(&Topic::Alerts, message.clone()).await.is_err() {
                if sent() >= edge.alerts.end() {
                    return Ok(());
                }
                tokio::time::sleep(LOOK_INTERVAL * 10).await;
            }
        }
    }
    Ok(())
}

fn read_to_end(mut queue: FairQueue, mut reader: LogReader) -> anyhow::Result<(FairQueue, LogReader)> {
    loop {
        let messages = reader.read()?;
        if messages.is_empty() {
            return Ok((queue, reader));
        }
        for message in messages {
            queue.push(message.offset, results::decode(&message.payload)?);
        }
    }
}
