//! The broker, with what checks its messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use citypro_broker::verification::SignatureVerifier;
use citypro_broker::{Broker, Topic};
use citypro_store::{Store, keys};
use tokio_util::sync::CancellationToken;

use crate::db;

pub struct Topics {
    pub(super) store: Store,
    pub broker: Arc<dyn Broker>,
    /// What the broker carries is read only through this.
    pub verifier: SignatureVerifier,
    pub stop: CancellationToken,
}

impl Topics {
    pub fn new(store: Store, broker: Arc<dyn Broker>, stop: CancellationToken) -> Self {
        let keyring = store.clone();
        let verifier = SignatureVerifier::new(broker.clone(), move |known| keys::changed_since(keyring.clone(), known));
        Self { store, broker, verifier, stop }
    }

    /// The offset of the first message that the core has not stored.
    pub async fn stored_offset(&self, topic: &Topic) -> sqlx::Result<u64> {
        Ok(db::topics::position(&mut *self.store.reader().await?, topic).await?.offset)
    }

    /// Where each topic that an agency's edges write to ends now. If the broker cannot say, how far the core has read.
    pub async fn ends_for(&self, agency: &str) -> sqlx::Result<BTreeMap<String, u64>> {
        let feeds = db::feeds::contracts_of_agency(&mut *self.store.reader().await?, agency).await?.into_keys();
        let ends = feeds.map(Topic::Feed).chain([Topic::Alerts]).map(|topic| async move {
            let end = match self.broker.end(&topic).await {
                Ok(end) => end,
                Err(_) => self.stored_offset(&topic).await?,
            };
            Ok((topic.to_string(), end))
        });
        futures::future::join_all(ends).await.into_iter().collect()
    }
}
