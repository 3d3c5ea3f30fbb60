//! What changes to the registry need.

use std::sync::Arc;

use citypro_store::Store;
use tokio::sync::watch;

use super::change::RegistryChange;
use crate::error::Result;
use crate::topics::Topics;

pub struct Registry {
    pub(super) store: Store,
    pub(super) topics: Arc<Topics>,
    /// The core's own, which an enrolment token pins.
    pub public_key: String,
    /// It only spares a wait. Another core's changes are found by polling.
    changed: watch::Sender<()>,
}

impl Registry {
    pub fn new(store: Store, topics: Arc<Topics>, public_key: String, changed: watch::Sender<()>) -> Self {
        Self { store, topics, public_key, changed }
    }

    pub async fn begin<'a>(&'a self, actor: &'a str) -> Result<RegistryChange<'a>> {
        RegistryChange::begin(&self.store, &self.changed, actor).await
    }

    /// Wakes whatever waits for a change, for one that was made outside a [`RegistryChange`].
    pub fn announce_change(&self) {
        self.changed.send_replace(());
    }
}
