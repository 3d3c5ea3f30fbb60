//! One person's question, from its grounds to its answer. The API, reports and PostgreSQL's protocol all ask this way.

use std::sync::Arc;

use citypro_model::api::{Alert, Grounds, Role};
use citypro_model::question::Asker;

use super::service::Queries;
use crate::alerts;
use crate::audit::{self, DataAccess, FeedsSeen};
use crate::db::data_requests::QueryRun;
use crate::error::Result;
use crate::federation::AgencyClient;
use crate::user::User;

#[derive(Clone)]
pub struct Inquiry {
    pub queries: Arc<Queries>,
    pub user: User,
    pub asker: Asker,
    pub alert: Option<Alert>,
    pub(super) pushes_down: bool,
    /// Is given the feeds that it turns out to read.
    pub(super) seen: FeedsSeen,
}

impl Inquiry {
    pub async fn open(queries: &Arc<Queries>, user: User, grounds: &Grounds) -> Result<Self> {
        let mut inquiry = Self::without_reading(queries, user);
        if let Some(id) = &grounds.alert {
            inquiry.alert = Some(alerts::find(&mut *queries.store.reader().await?, &inquiry.user, id).await?.alert);
        }
        let supplied = inquiry.alert.as_ref().and_then(alerts::supplied_purpose);
        inquiry.asker.purpose = audit::purpose(grounds.purpose.as_deref(), supplied.as_deref())?;
        inquiry.asker.emergency = grounds.emergency;
        Ok(inquiry)
    }

    /// For planning alone. It has no purpose, so every edge would refuse it.
    pub fn without_reading(queries: &Arc<Queries>, user: User) -> Self {
        let roles = Role::ALL.into_iter().filter(|role| user.has(*role)).collect();
        let asker = Asker { user: user.name.clone(), roles, purpose: String::new(), emergency: false };
        Self { queries: queries.clone(), user, asker, alert: None, pushes_down: true, seen: FeedsSeen::default() }
    }

    pub fn pushing_down(self, pushes_down: bool) -> Self {
        Self { pushes_down, ..self }
    }

    /// Ends the subject of each of its entries in the audit log.
    fn note(&self) -> String {
        self.alert.as_ref().map(|alert| format!("\n-- following alert {}", alert.id)).unwrap_or_default()
    }

    pub fn agency_client(&self, run: QueryRun) -> Arc<AgencyClient> {
        Arc::new(AgencyClient::new(self.queries.federation.clone(), self.asker.clone(), self.note(), run))
    }

    /// Logs a step on the way to the answer, or after it.
    pub async fn audit(&self, action: &str, subject: &str) -> sqlx::Result<()> {
        let subject = format!("{subject}{}", self.note());
        audit::record_with_purpose(&self.queries.store, &self.user.name, action, &subject, &self.asker.purpose).await
    }

    /// Begins a look, and gives the inquiry that tells it what is read.
    pub fn begin_access(&self, action: &'static str, subject: &str) -> (DataAccess, Self) {
        let access = self.queries.access_log.access(
            &self.user.name,
            action,
            &format!("{subject}{}", self.note()),
            &self.asker.purpose,
        );
        let inquiry = Self { seen: access.feeds.clone(), ..self.clone() };
        (access, inquiry)
    }
}
