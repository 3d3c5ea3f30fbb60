//! What changes to alerts, and accesses to them, need.

use std::sync::Arc;
use std::time::Instant;

use citypro_store::Store;
use tokio::sync::watch;

use crate::audit::AccessLog;
use crate::city::LiveCity;
use crate::tombstones::Tombstones;

pub struct Alerts {
    pub store: Store,
    pub city: Arc<LiveCity>,
    pub(super) access_log: Arc<AccessLog>,
    pub(super) tombstones: Arc<Tombstones>,
    /// Holds the time of this core's last commit. It only spares a wait: another core's changes are found by polling.
    pub(super) changed: watch::Sender<Instant>,
}

impl Alerts {
    pub fn new(
        store: Store,
        city: Arc<LiveCity>,
        access_log: Arc<AccessLog>,
        tombstones: Arc<Tombstones>,
        changed: watch::Sender<Instant>,
    ) -> Self {
        Self { store, city, access_log, tombstones, changed }
    }
}
