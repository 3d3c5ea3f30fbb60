//! What happens to alerts because time passes. Any number of cores may do this at once.

use std::time::Duration;

use citypro_model::api::AlertEvent;
use citypro_model::time;
use citypro_runtime::retry::Backoff;

use super::desk::{BATCH, Desk};
use super::record::Record;
use super::silences;
use super::troubles::Lookout;
use crate::Core;

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn keep_watch(core: &Core) {
    let (mut backoff, mut lookout) = (Backoff::new("watching over alerts"), Lookout::default());
    let looking = async {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = lookout.look(core).await {
                backoff.after(error).await;
            }
        }
    };
    tokio::join!(looking, keep_timers(core));
}

async fn keep_timers(core: &Core) {
    let mut backoff = Backoff::new("escalating alerts and ending silences");
    loop {
        let round = async { anyhow::Ok(silences::end_expired(core).await? | escalate(core).await?) };
        match round.await {
            Ok(true) => {}
            Ok(false) => tokio::time::sleep(INTERVAL).await,
            Err(error) => backoff.after(error).await,
        }
    }
}

/// Escalates a batch of each rule's overdue alerts, so that none waits behind another's storm. Gives whether any remain.
async fn escalate(core: &Core) -> sqlx::Result<bool> {
    // Read first without the desk, which would hold up everyone else each second.
    let query = sqlx::query_scalar::<_, String>("SELECT DISTINCT rule_name FROM alerts WHERE escalates_at <= $1");
    let mut has_more = false;
    for rule in query.bind(time::now()).fetch_all(core.store.pool()).await? {
        let mut desk = Desk::open(core).await?;
        let query = sqlx::query("SELECT * FROM alerts WHERE escalates_at <= $1 AND rule_name = $2 LIMIT $3");
        let overdue = query.bind(desk.now).bind(rule).bind(BATCH as i64).fetch_all(desk.connection()).await?;
        for row in &overdue {
            desk.take(&mut Record::from_row(row)?, AlertEvent::Escalated, None, None).await?;
        }
        desk.commit().await?;
        has_more |= overdue.len() == BATCH;
    }
    Ok(has_more)
}
