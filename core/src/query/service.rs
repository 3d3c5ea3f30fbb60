//! What queries need, and how many may run.

use std::sync::Arc;
use std::time::Duration;

use citypro_sql::QueryAdmission;
use citypro_store::Store;
use datafusion::prelude::SessionContext;

use crate::audit::AccessLog;
use crate::city::LiveCity;
use crate::error::{Error, Result};
use crate::federation::Federation;
use crate::repository::Repository;

const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Queries {
    pub store: Store,
    pub city: Arc<LiveCity>,
    pub(super) repository: Arc<Repository>,
    pub(super) access_log: Arc<AccessLog>,
    pub(super) federation: Arc<Federation>,
    admission: QueryAdmission,
}

impl Queries {
    pub fn new(
        store: Store,
        city: Arc<LiveCity>,
        repository: Arc<Repository>,
        access_log: Arc<AccessLog>,
        federation: Arc<Federation>,
    ) -> Self {
        Self { store, city, repository, access_log, federation, admission: QueryAdmission::new(4) }
    }

    /// In the city's zone.
    pub fn context(&self) -> anyhow::Result<SessionContext> {
        self.repository.query_context(self.city.zone())
    }

    /// Runs `work` apart from the server's own threads, within the time limit.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        match tokio::time::timeout(TIME_LIMIT, self.admission.run(work)).await {
            Ok(outcome) => outcome?,
            Err(_) => Err(Error::invalid(format!("the query took over {} s; narrow it", TIME_LIMIT.as_secs()))),
        }
    }
}
