//! Reads the alerts topic in order. The position in it commits together with what is made of the messages before it.

use std::convert::Infallible;
use std::time::Duration;

use citypro_broker::verification::Rejection;
use citypro_broker::{Message, Subscriber, Topic, results};
use citypro_runtime::retry::keep_trying;

use super::desk::{BATCH, Desk};
use super::lost_results::ResultNumbers;
use super::raising::Raiser;
use super::read_ahead::ReadAhead;
use crate::topics::{self, Progress};
use crate::{Core, topic_outages};

const RUN_BYTES: usize = 256 << 10;

pub async fn keep_storing(core: &Core) {
    let read_ahead = ReadAhead::default();
    tokio::join!(
        topic_outages::keep_reading(core, Topic::Alerts, "storing alerts".into(), || store(core, &read_ahead)),
        keep_trying("reading ahead of a backlog of alerts", &core.stop, || async {
            read_ahead.run(core).await.map(drop)
        }),
    );
}

async fn store(core: &Core, read_ahead: &ReadAhead) -> anyhow::Result<Infallible> {
    let mut progress = topics::load(&mut *core.store.pool().acquire().await?, &Topic::Alerts).await?;
    let mut numbers = ResultNumbers::load(&mut *core.store.pool().acquire().await?).await?;
    crate::topic_retention::prepare(core, &Topic::Alerts).await?;
    let mut messages = core.gate.subscribe(&Topic::Alerts, progress.position.offset).await?;
    loop {
        // No alert waits for company. In a storm, those that came during the last commit share the next.
        let run = topics::next_run(&mut messages, Duration::ZERO, RUN_BYTES).await?;
        if run.iter().map(|message| message.payload.len()).sum::<usize>() >= RUN_BYTES {
            read_ahead.note_backlog();
        }
        progress = store_run(core, read_ahead, &mut numbers, progress, run).await?;
    }
}

/// A long message takes several transactions, and the position passes it in the last.
async fn store_run(
    core: &Core,
    read_ahead: &ReadAhead,
    numbers: &mut ResultNumbers,
    mut committed: Progress,
    run: Vec<Message>,
) -> anyhow::Result<Progress> {
    let decoded = run.iter().map(|message| results::decode(&message.payload)).collect::<Result<Vec<_>, _>>()?;
    let mut moved = committed.clone();
    let mut desk = Desk::open(core).await?;
    let mut raiser = Raiser::new(core, &mut desk).await?;
    let mut taken = 0;
    for (message, results) in run.iter().zip(decoded) {
        for result in results {
            if taken == BATCH {
                read_ahead.note_backlog();
                commit(desk, numbers, &committed, &moved).await?;
                committed = moved.clone();
                desk = Desk::open(core).await?;
                raiser = Raiser::new(core, &mut desk).await?;
                taken = 0;
            }
            taken += 1;
            numbers.take(&result);
            let is_expected = read_ahead.has_stored(&result.rule, message.offset);
            if !raiser.take(&mut desk, result).await? && !is_expected {
                core.gate.count(&Topic::Alerts, Rejection::Replayed);
            }
        }
        for progress in results::decode_progress(&message.payload)? {
            numbers.take_progress(desk.connection(), &progress).await?;
            raiser.take_progress(&mut desk, &progress).await?;
        }
        moved.position.offset = message.offset + 1;
    }
    commit(desk, numbers, &committed, &moved).await?;
    Ok(moved)
}

async fn commit(mut desk: Desk<'_>, numbers: &mut ResultNumbers, from: &Progress, to: &Progress) -> anyhow::Result<()> {
    numbers.save(desk.connection()).await?;
    topics::advance(desk.connection(), &Topic::Alerts, from, to).await?;
    Ok(desk.commit().await?)
}
