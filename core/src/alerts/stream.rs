//! Alerts as they change. The stream reads the table by revision, so a slow or returning client misses nothing, and an
//! alert that changes a thousand times between two reads is sent once.

use std::sync::Arc;
use std::time::Duration;

use citypro_model::api::{Alert, StreamStart};
use citypro_store::Counter;
use citypro_telemetry::Stage;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::service::Alerts;
use super::visibility::{self, feeds_of, visible_to};
use crate::db::alerts::AlertRecord;
use crate::identity::Authenticator;
use crate::user::{Credential, User};

/// In a storm, a stream reads the table this often. Otherwise it reads at once, on the time that it has saved up.
const STORM_GAP: Duration = Duration::from_millis(50);
const MOST_SAVED: Duration = Duration::from_secs(1);
/// Another core's changes, and a revocation, are found this late.
const LONGEST_GAP: Duration = Duration::from_secs(1);
const ALERTS_PER_READ: usize = 500;

/// When the next read is due for a stream that has been quiet, or has just opened.
fn with_all_saved() -> Instant {
    let now = Instant::now();
    now.checked_sub(MOST_SAVED).unwrap_or(now)
}

pub struct AlertWatch {
    alerts: Arc<Alerts>,
    authenticator: Arc<Authenticator>,
    credential: Credential,
    stated: Option<String>,
    after: i64,
    latest_only: bool,
    changed: watch::Receiver<std::time::Instant>,
    /// When it last read the table.
    read_at: std::time::Instant,
    /// The earliest time for the next read.
    due: Instant,
}

impl AlertWatch {
    /// `resumed` is the revision that a returning client last had.
    pub async fn begin(
        alerts: Arc<Alerts>,
        authenticator: Arc<Authenticator>,
        credential: Credential,
        start: StreamStart,
        resumed: Option<i64>,
    ) -> sqlx::Result<Self> {
        let after = match resumed.or(start.after) {
            Some(after) => after,
            None => Counter::Alerts.current(&mut *alerts.store.reader().await?).await?,
        };
        let mut changed = alerts.changed.subscribe();
        changed.mark_changed();
        Ok(Self {
            alerts,
            authenticator,
            credential,
            stated: start.purpose,
            after,
            latest_only: start.latest_only == Some(true),
            changed,
            read_at: std::time::Instant::now(),
            due: with_all_saved(),
        })
    }

    /// Waits for changes. Rights are read before each look, and the stream ends once they allow none.
    pub async fn next(mut self) -> anyhow::Result<Option<(Vec<Alert>, Self)>> {
        loop {
            timeout(LONGEST_GAP, self.changed.changed()).await.ok();
            self.pace().await;
            let last_read_at = std::mem::replace(&mut self.read_at, std::time::Instant::now());
            let committed_at = *self.changed.borrow();
            // Taken before the rights, so that nothing raised after a revocation is sent under the old ones.
            let latest = Counter::Alerts.current(&mut *self.alerts.store.reader().await?).await?;
            let user = self.authenticator.user(&self.credential).await?.filter(User::works_with_data);
            let Some(user) = user else { return Ok(None) };
            let Ok(purpose) = visibility::purpose(&user, self.stated.as_deref()) else { return Ok(None) };
            let records = self.changes(&user, latest).await?;
            if let Some(last) = records.last() {
                self.alerts
                    .access_log
                    .view(&user, "alerts", &purpose)
                    .at(feeds_of(&records))
                    .give(records.len(), ())
                    .await?;
                self.after = last.alert.revision;
                if records.len() == ALERTS_PER_READ {
                    self.changed.mark_changed();
                }
                if committed_at > last_read_at {
                    Stage::LiveStream.observe(committed_at.elapsed());
                }
                return Ok(Some((records.into_iter().map(|record| record.alert).collect(), self)));
            }
            self.after = self.after.max(latest);
        }
    }

    async fn changes(&self, user: &User, latest: i64) -> sqlx::Result<Vec<AlertRecord>> {
        let mut connection = self.alerts.store.reader().await?;
        let visible = visible_to(&mut connection, user).await?;
        let revisions = self.after.saturating_add(1)..=latest;
        match self.latest_only {
            true => visible.last_changed(&mut connection, revisions).await,
            false => visible.first_changed(&mut connection, revisions, ALERTS_PER_READ).await,
        }
    }

    async fn pace(&mut self) {
        if self.due > Instant::now() {
            sleep_until(self.due).await;
            self.changed.mark_unchanged();
        }
        self.due = self.due.max(with_all_saved()) + STORM_GAP;
    }
}
