//! Reads the alerts topic. What is made of its messages commits together with the position in it.

use std::time::Duration;

use citypro_broker::gate::Rejection;
use citypro_broker::retry::keep_trying;
use citypro_broker::{Subscriber, Topic, results};

use super::desk::Desk;
use super::raising::Raiser;
use crate::{Core, topics};

const RUN_BYTES: usize = 256 << 10;

pub async fn keep_storing(core: &Core) {
    keep_trying("storing alerts", &core.stop, || store(core)).await;
}

async fn store(core: &Core) -> anyhow::Result<()> {
    let mut progress = topics::load(&mut *core.store.pool().acquire().await?, &Topic::Alerts).await?;
    crate::retention::prepare(core, &Topic::Alerts).await?;
    let mut messages = core.gate.subscribe(&Topic::Alerts, progress.position.offset).await?;
    loop {
        let (mut results, mut moved) = (Vec::new(), progress.clone());
        // No alert waits for company. In a storm, those that came during the last commit share the next.
        for message in topics::next_run(&mut messages, Duration::ZERO, RUN_BYTES).await? {
            results.extend(results::decode(&message.payload)?);
            moved.position.offset = message.offset + 1;
        }
        let mut desk = Desk::open(core).await?;
        topics::advance(desk.connection(), &Topic::Alerts, &progress, &moved).await?;
        let mut raiser = Raiser::new(core, &mut desk).await?;
        for result in results {
            if !raiser.take(&mut desk, result).await? {
                core.gate.count(&Topic::Alerts, Rejection::Replayed);
            }
        }
        desk.commit().await?;
        progress = moved;
    }
}
