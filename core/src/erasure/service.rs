//! What erasures need.

use std::sync::Arc;

use citypro_model::time;
use citypro_store::Store;

use crate::alerts::Alerts;
use crate::audit::AuditSigner;
use crate::registry::Registry;
use crate::repository::Repository;
use crate::tombstones::Tombstones;

pub struct Eraser {
    pub(super) store: Store,
    pub(super) registry: Arc<Registry>,
    pub(super) repository: Arc<Repository>,
    pub(super) alerts: Arc<Alerts>,
    pub(super) audit_signer: Arc<AuditSigner>,
    pub(super) tombstones: Arc<Tombstones>,
    /// One from before this was cut short by a restart.
    pub(super) started_at: i64,
}

impl Eraser {
    pub fn new(
        store: Store,
        registry: Arc<Registry>,
        repository: Arc<Repository>,
        alerts: Arc<Alerts>,
        audit_signer: Arc<AuditSigner>,
        tombstones: Arc<Tombstones>,
    ) -> Self {
        Self { store, registry, repository, alerts, audit_signer, tombstones, started_at: time::now() }
    }
}
