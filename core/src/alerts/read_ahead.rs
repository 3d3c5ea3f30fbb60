//! While the alerts topic has a backlog, reads ahead of it and stores each rule's results in turn.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use citypro_broker::fair_queue::FairQueue;
use citypro_broker::{Subscription, Topic, results};
use citypro_model::result::RuleVersion;
use citypro_runtime::blocking;
use citypro_telemetry::Stage;
use futures::TryStreamExt;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::raising::Raiser;
use super::service::Alerts;
use super::transaction::{AlertTransaction, BATCH};
use crate::db;
use crate::topics::Topics;

/// The second reader stops once the first has been level with it for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ReadAhead {
    backlog: Notify,
    /// For each rule, the offset of the latest result that was stored early.
    stored: Mutex<HashMap<RuleVersion, u64>>,
}

#[derive(Default)]
struct Ahead {
    queue: FairQueue,
    /// The offset after the last message that was read.
    end: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ReadAhead {
    pub fn note_backlog(&self) {
        self.backlog.notify_one();
    }

    /// Whether this is why a result that the in-order reader meets is stored already.
    pub fn has_stored(&self, rule: &RuleVersion, offset: u64) -> bool {
        lock(&self.stored).get(rule).is_some_and(|latest| offset <= *latest)
    }

    pub async fn run(&self, alerts: &Alerts, topics: &Topics) -> anyhow::Result<Infallible> {
        loop {
            self.backlog.notified().await;
            let messages =
                topics.verifier.read_ahead(&Topic::Alerts, topics.stored_offset(&Topic::Alerts).await?).await?;
            let ahead = Arc::new(Mutex::default());
            let arrived = Arc::new(Notify::new());
            // A task of its own, so that decoding a storm never holds up a transaction.
            let reading = AbortOnDropHandle::new(tokio::spawn(read(messages, ahead.clone(), arrived.clone())));
            tokio::select! {
                ended = reading => ended??,
                ended = self.store_until_level(alerts, topics, &ahead, &arrived) => ended?,
            }
        }
    }

    async fn store_until_level(
        &self,
        alerts: &Alerts,
        topics: &Topics,
        ahead: &Mutex<Ahead>,
        arrived: &Notify,
    ) -> anyhow::Result<()> {
        let mut behind_at = Instant::now();
        while behind_at.elapsed() < IDLE_TIMEOUT {
            timeout(IDLE_TIMEOUT / 5, arrived.notified()).await.ok();
            let position = topics.stored_offset(&Topic::Alerts).await?;
            lock(ahead).queue.advance(position);
            if lock(ahead).end > position {
                behind_at = Instant::now();
            }
            while !lock(ahead).queue.is_empty() {
                Stage::Raise.measure(self.store_batch(alerts, ahead)).await?;
            }
        }
        Ok(())
    }

    async fn store_batch(&self, alerts: &Alerts, ahead: &Mutex<Ahead>) -> anyhow::Result<()> {
        let mut transaction = AlertTransaction::open(alerts).await?;
        // Read in the transaction, so that nothing is taken again after what followed it in the topic.
        let position = db::topics::position(transaction.connection(), &Topic::Alerts).await?.offset;
        lock(ahead).queue.advance(position);
        let mut raiser = Raiser::new(&mut transaction).await?;
        for _ in 0..BATCH {
            let Some((offset, result)) = lock(ahead).queue.pop() else { break };
            let rule = result.rule.clone();
            if raiser.take(&mut transaction, result).await? {
                lock(&self.stored).insert(rule, offset);
            }
        }
        Ok(transaction.commit().await?)
    }
}

async fn read(mut messages: Subscription, ahead: Arc<Mutex<Ahead>>, arrived: Arc<Notify>) -> anyhow::Result<()> {
    while let Some(message) = messages.try_next().await? {
        let results = blocking(move || results::decode(&message.payload)).await?;
        let mut ahead = lock(&ahead);
        ahead.queue.push(message.offset, results);
        ahead.end = message.offset + 1;
        arrived.notify_one();
    }
    anyhow::bail!("the broker stopped sending")
}
