//! Reads the alerts topic in order. The position in it commits together with what is made of the messages before it.

use std::convert::Infallible;
use std::time::Duration;

use citypro_broker::verification::Rejection;
use citypro_broker::{Message, Subscriber, Topic, results};
use citypro_runtime::retry::keep_trying;
use citypro_telemetry::Stage;

use super::lost_results::ResultNumbers;
use super::raising::Raiser;
use super::read_ahead::ReadAhead;
use super::service::Alerts;
use super::transaction::{AlertTransaction, BATCH};
use crate::db;
use crate::db::topics::TopicProgress;
use crate::error::Result;
use crate::topics::{self, Topics};

const RUN_BYTES: usize = 256 << 10;

pub async fn keep_storing(alerts: &Alerts, topics: &Topics) {
    let read_ahead = ReadAhead::default();
    tokio::join!(
        topics::keep_reading(topics, Topic::Alerts, "storing alerts".into(), || store(alerts, topics, &read_ahead)),
        keep_trying("reading ahead of a backlog of alerts", &topics.stop, || async {
            read_ahead.run(alerts, topics).await.map(drop)
        }),
    );
}

async fn store(alerts: &Alerts, topics: &Topics, read_ahead: &ReadAhead) -> anyhow::Result<Infallible> {
    let mut progress = db::topics::progress(&mut *alerts.store.reader().await?, &Topic::Alerts).await?;
    let mut numbers = ResultNumbers::load(&mut *alerts.store.reader().await?).await?;
    topics::prepare(topics, &Topic::Alerts).await?;
    let mut messages = topics.verifier.subscribe(&Topic::Alerts, progress.position.offset).await?;
    loop {
        // No alert is delayed to fill a batch. In a storm, those that came during the last commit share the next.
        let run = topics::next_run(&mut messages, Duration::ZERO, RUN_BYTES).await?;
        run.iter().filter_map(Message::age).for_each(|age| Stage::ResultWait.observe(age));
        if run.iter().map(|message| message.payload.len()).sum::<usize>() >= RUN_BYTES {
            read_ahead.note_backlog();
        }
        progress = Stage::Raise.measure(store_run(alerts, topics, read_ahead, &mut numbers, progress, run)).await?;
    }
}

/// A long message takes several transactions, and the position passes it in the last.
async fn store_run(
    alerts: &Alerts,
    topics: &Topics,
    read_ahead: &ReadAhead,
    numbers: &mut ResultNumbers,
    mut committed: TopicProgress,
    run: Vec<Message>,
) -> anyhow::Result<TopicProgress> {
    let decoded = run.iter().map(|message| results::decode(&message.payload)).collect::<Result<Vec<_>, _>>()?;
    let mut moved = committed.clone();
    let mut transaction = AlertTransaction::open(alerts).await?;
    let mut raiser = Raiser::new(&mut transaction).await?;
    let mut taken = 0;
    for (message, results) in run.iter().zip(decoded) {
        for result in results {
            if taken == BATCH {
                read_ahead.note_backlog();
                commit(transaction, numbers, &committed, &moved).await?;
                committed = moved.clone();
                transaction = AlertTransaction::open(alerts).await?;
                raiser = Raiser::new(&mut transaction).await?;
                taken = 0;
            }
            taken += 1;
            numbers.take(&result);
            let is_expected = read_ahead.has_stored(&result.rule, message.offset);
            if !raiser.take(&mut transaction, result).await? && !is_expected {
                topics.verifier.count(&Topic::Alerts, Rejection::Replayed);
            }
        }
        for progress in results::decode_progress(&message.payload)? {
            numbers.take_progress(transaction.connection(), &progress).await?;
            raiser.take_progress(&mut transaction, &progress).await?;
        }
        moved.position.offset = message.offset + 1;
    }
    commit(transaction, numbers, &committed, &moved).await?;
    Ok(moved)
}

async fn commit(
    mut transaction: AlertTransaction<'_>,
    numbers: &mut ResultNumbers,
    from: &TopicProgress,
    to: &TopicProgress,
) -> anyhow::Result<()> {
    numbers.save(transaction.connection()).await?;
    db::topics::advance(transaction.connection(), &Topic::Alerts, from, to).await?;
    Ok(transaction.commit().await?)
}
