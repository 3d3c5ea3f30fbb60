//! What changes to alerts, and accesses to them, need.

use std::sync::Arc;
use std::time::Instant;

use citypro_store::Store;
use tokio::sync::watch;

use crate::atlas::Atlas;
use crate::audit::AccessLog;
use crate::city::City;
use crate::tombstones::Tombstones;

pub struct Alerts {
    pub store: Store,
    pub city: Arc<City>,
    pub(super) atlas: Arc<Atlas>,
    pub(super) access_log: Arc<AccessLog>,
    pub(super) tombstones: Arc<Tombstones>,
    /// Holds the time of this core's last commit. It only spares a wait: another core's changes are found by polling.
    pub(super) changed: watch::Sender<Instant>,
}

impl Alerts {
    pub fn new(
        store: Store,
        city: Arc<City>,
        atlas: Arc<Atlas>,
        access_log: Arc<AccessLog>,
        tombstones: Arc<Tombstones>,
        changed: watch::Sender<Instant>,
    ) -> Self {
        Self { store, city, atlas, access_log, tombstones, changed }
    }
}
