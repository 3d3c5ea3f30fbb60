//! What the map's queries need.

use std::sync::Arc;

use citypro_sql::QueryAdmission;
use citypro_store::Store;

use crate::audit::AccessLog;
use crate::repository::Repository;

pub struct EventMap {
    pub(super) store: Store,
    pub(super) repository: Arc<Repository>,
    pub(super) access_log: Arc<AccessLog>,
    /// Apart from that of analysts, so that slow queries cannot blank an operator's map.
    pub(super) admission: QueryAdmission,
}

impl EventMap {
    pub fn new(store: Store, repository: Arc<Repository>, access_log: Arc<AccessLog>) -> Self {
        Self { store, repository, access_log, admission: QueryAdmission::new(8) }
    }
}
