//! What questions to agencies need.

use std::sync::Arc;

use citypro_store::Store;

use super::exchange::Exchange;
use crate::peers::Peers;

pub struct Federation {
    pub(super) store: Store,
    pub peers: Arc<Peers>,
    pub exchange: Exchange,
}

impl Federation {
    pub fn new(store: Store, peers: Arc<Peers>) -> Self {
        Self { store, peers, exchange: Exchange::default() }
    }
}
