//! What happens to alerts because time passes. Any number of cores may do this at once.

use std::time::Duration;

use citypro_broker::retry::Backoff;
use citypro_model::api::Step;
use citypro_model::time;

use super::desk::Desk;
use super::record::Record;
use super::silences;
use super::troubles::Lookout;
use crate::Core;

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn keep_watch(core: &Core) {
    let (mut backoff, mut lookout) = (Backoff::new("watching over alerts"), Lookout::default());
    loop {
        tokio::time::sleep(INTERVAL).await;
        let round = async {
            silences::end_expired(core).await?;
            escalate(core).await?;
            lookout.look(core).await
        };
        if let Err(error) = round.await {
            backoff.after(error).await;
        }
    }
}

async fn escalate(core: &Core) -> sqlx::Result<()> {
    let overdue = || sqlx::query("SELECT * FROM alerts WHERE escalates_at <= $1 LIMIT 500").bind(time::now());
    // Read first without the desk, which would hold up everyone else each second.
    if overdue().fetch_optional(core.store.pool()).await?.is_none() {
        return Ok(());
    }
    let mut desk = Desk::open(core).await?;
    for row in overdue().fetch_all(desk.connection()).await? {
        desk.take(&mut Record::from_row(&row)?, Step::Escalated, None, None).await?;
    }
    desk.commit().await
}
