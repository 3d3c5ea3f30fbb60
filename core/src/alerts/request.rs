//! A step that a person asks for: its checks, and its entry in the audit log.

use citypro_model::api::{AccessOutcome, Alert, AlertEvent, Role};
use citypro_store::json;
use sqlx::AnyConnection;

use super::access::find;
use super::life_cycle;
use super::transaction::AlertTransaction;
use crate::db;
use crate::error::{Error, Result};
use crate::user::User;

const MAX_COMMENT_BYTES: usize = 4000;

pub struct AlertRequest {
    /// For the audit log.
    pub action: &'static str,
    pub step: AlertEvent,
    pub seen: Option<i64>,
    pub comment: Option<String>,
}

impl AlertRequest {
    pub fn new(action: &'static str, step: AlertEvent) -> Self {
        Self { action, step, seen: None, comment: None }
    }

    pub async fn make_in(self, transaction: &mut AlertTransaction<'_>, user: &User, id: &str) -> Result<Alert> {
        let comment = self.comment.as_deref().map(str::trim).filter(|comment| !comment.is_empty());
        if comment.is_some_and(|comment| comment.len() > MAX_COMMENT_BYTES) {
            return Err(Error::invalid(format!("`comment` is over the limit of {MAX_COMMENT_BYTES} bytes")));
        }
        let mut record = find(transaction.connection(), user, id).await?;
        life_cycle::check(&record.alert, &self.step, &user.name, self.seen)?;
        let detail = match &self.step {
            AlertEvent::Commented if comment.is_none() => return Err(Error::invalid("`comment` is empty")),
            AlertEvent::Assigned { to } if !assignees(transaction.connection(), &record.feeds).await?.contains(to) => {
                return Err(Error::invalid(format!("{to:?} is not an operator who is granted this alert's feeds")));
            }
            AlertEvent::Assigned { to } => format!(" to {to}"),
            AlertEvent::Resolved { outcome } => format!(" as {}", json::to_word(outcome)?),
            AlertEvent::Gathered { incident } => format!(" into incident {incident}"),
            _ => String::new(),
        };
        transaction.take(&mut record, self.step, Some(&user.name), comment).await?;
        // The answer is the alert, so this is a look at it too.
        let purpose = format!("responding to an alert of {}", record.alert.rule);
        let access = transaction
            .alerts
            .access_log
            .access(&user.name, self.action, &format!("alert {id}{detail}"), &purpose)
            .at(&record.feeds);
        access.record_in(transaction.connection(), AccessOutcome::Given, 1).await?;
        Ok(record.alert)
    }
}

pub async fn assignees(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<Vec<String>> {
    let accounts = db::users::all(connection).await?.into_iter();
    let able = accounts.filter(|account| {
        !account.disabled && account.roles.contains(&Role::Operator) && feeds.iter().all(|feed| account.can_read(feed))
    });
    Ok(able.map(|account| account.username).collect())
}
