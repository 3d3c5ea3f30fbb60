//! What happens to alerts because time passes. Any number of cores may do this at once.

use std::time::Duration;

use citypro_model::api::AlertEvent;
use citypro_model::time;
use citypro_runtime::retry::Backoff;

use super::service::Alerts;
use super::silencing;
use super::transaction::{AlertTransaction, BATCH};
use crate::db;

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn keep_timers(alerts: &Alerts) {
    let mut backoff = Backoff::new("escalating alerts and ending silences");
    loop {
        let round = async { anyhow::Ok(silencing::end_expired(alerts).await? | escalate(alerts).await?) };
        match round.await {
            Ok(true) => {}
            Ok(false) => tokio::time::sleep(INTERVAL).await,
            Err(error) => backoff.after(error).await,
        }
    }
}

/// Escalates a batch of each rule's overdue alerts, so that none waits behind another's storm. Gives whether any remain.
async fn escalate(alerts: &Alerts) -> sqlx::Result<bool> {
    // Read first outside a transaction, which would hold up everyone else each second.
    let mut has_more = false;
    for rule in db::alerts::rules_to_escalate(&alerts.store, time::now()).await? {
        let mut transaction = AlertTransaction::open(alerts).await?;
        let now = transaction.now;
        let mut overdue = db::alerts::to_escalate(transaction.connection(), &rule, now, BATCH).await?;
        for record in &mut overdue {
            transaction.take(record, AlertEvent::Escalated, None, None).await?;
        }
        transaction.commit().await?;
        has_more |= overdue.len() == BATCH;
    }
    Ok(has_more)
}
