//! What storing a feed needs.

use std::sync::Arc;

use tokio::sync::watch;

use crate::corrections::Corrector;
use crate::repository::Repository;
use crate::tombstones::Tombstones;
use crate::topics::Topics;

pub struct Ingest {
    pub(super) topics: Arc<Topics>,
    pub(super) repository: Arc<Repository>,
    pub(super) tombstones: Arc<Tombstones>,
    pub(super) corrector: Arc<Corrector>,
    pub(super) registry_changed: watch::Sender<()>,
}

impl Ingest {
    pub fn new(
        topics: Arc<Topics>,
        repository: Arc<Repository>,
        tombstones: Arc<Tombstones>,
        corrector: Arc<Corrector>,
        registry_changed: watch::Sender<()>,
    ) -> Self {
        Self { topics, repository, tombstones, corrector, registry_changed }
    }
}
