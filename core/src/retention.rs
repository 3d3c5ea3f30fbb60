//! Removes what has been kept long enough: from the broker, the repository, and alerts.
//!
//! A feed's rows are timed from when their edge received them. Each copy is gone within a tenth more than that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use citypro_model::api::HISTORY_DAYS;
use citypro_model::time;
use citypro_runtime::retry::Backoff;
use tokio::sync::watch;

use crate::alerts::{Alerts, scrubbing};
use crate::erasure::{self, Eraser};
use crate::repository::{self, Repository};
use crate::restrictions::RestrictionKeeper;
use crate::topics::{TopicRetention, Topics, in_the_broker};
use crate::{db, deletion};

const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);

pub struct RetentionEnforcer {
    topics: Arc<Topics>,
    repository: Arc<Repository>,
    alerts: Arc<Alerts>,
    eraser: Arc<Eraser>,
    restrictions: Arc<RestrictionKeeper>,
    registry_changed: watch::Sender<()>,
}

impl RetentionEnforcer {
    pub fn new(
        topics: Arc<Topics>,
        repository: Arc<Repository>,
        alerts: Arc<Alerts>,
        eraser: Arc<Eraser>,
        restrictions: Arc<RestrictionKeeper>,
        registry_changed: watch::Sender<()>,
    ) -> Self {
        Self { topics, repository, alerts, eraser, restrictions, registry_changed }
    }

    pub async fn keep_enforcing(&self) {
        let (mut backoff, mut topics) = (Backoff::new("enforcing retention"), TopicRetention::default());
        let (mut registry_changed, mut counted_at) = (self.registry_changed.subscribe(), Instant::now());
        loop {
            let passed = counted_at.elapsed().as_secs();
            if passed >= LONGEST_INTERVAL.as_secs()
                && db::removals::count_down(&self.repository.store, passed as i64).await.is_ok()
            {
                counted_at += Duration::from_secs(passed);
            }
            match self.enforce(&mut topics).await {
                Ok(interval) => _ = tokio::time::timeout(interval, registry_changed.changed()).await,
                Err(error) => backoff.after(error).await,
            }
        }
    }

    /// Gives how soon to come back.
    async fn enforce(&self, topics: &mut TopicRetention) -> anyhow::Result<Duration> {
        let feeds = db::feeds::contracts(&self.repository.store).await?;
        // One feed's failure holds up no other, and is reported at the end.
        let mut stored = Ok(());
        for (feed, retention) in feeds.iter().filter_map(|feed| Some((feed, feed.retention?.micros()))) {
            let received_before = time::now().saturating_sub(retention);
            stored = stored.and(repository::expire(&self.repository, feed, received_before, retention / 10).await);
            stored = stored.and(scrubbing::expire(&self.alerts, &feed.feed, received_before).await.map_err(Into::into));
        }
        let replaced_before = time::now() - HISTORY_DAYS * 86_400 * time::MICROS_PER_SECOND;
        stored =
            stored.and(db::history::forget_before(&self.repository.store, replaced_before).await.map_err(Into::into));
        stored = stored.and(deletion::delete_due(&self.repository, &self.alerts).await);
        stored = stored.and(erasure::finish_pending(&self.eraser).await);
        stored = stored.and(self.restrictions.write_copies().await);
        stored.and(topics.enforce(&self.topics, &feeds).await)?;
        Ok((in_the_broker(&feeds) / 20).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL))
    }
}
