//! What corrections need, and how many may run.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use citypro_sql::QueryAdmission;
use citypro_store::Store;
use tokio::sync::watch;

use crate::alerts::Alerts;
use crate::repository::Repository;
use crate::tombstones::Tombstones;

pub struct Corrector {
    pub(super) store: Store,
    pub(super) repository: Arc<Repository>,
    pub(super) alerts: Arc<Alerts>,
    pub(super) tombstones: Arc<Tombstones>,
    pub(super) registry_changed: watch::Sender<()>,
    pub(super) for_corrections: QueryAdmission,
    pub(super) for_filling: QueryAdmission,
    /// The feeds whose watermarks a correction is waiting for, which are then stored without delay.
    awaited_feeds: Mutex<BTreeSet<String>>,
}

impl Corrector {
    pub fn new(
        store: Store,
        repository: Arc<Repository>,
        alerts: Arc<Alerts>,
        tombstones: Arc<Tombstones>,
        registry_changed: watch::Sender<()>,
    ) -> Self {
        Self {
            store,
            repository,
            alerts,
            tombstones,
            registry_changed,
            for_corrections: QueryAdmission::new(2),
            for_filling: QueryAdmission::new(4),
            awaited_feeds: Mutex::default(),
        }
    }

    pub fn awaits(&self, feed: &str) -> bool {
        self.awaited_feeds().contains(feed)
    }

    pub(super) fn awaited_feeds(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.awaited_feeds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
