//! Sends the cache to the broker: alerts at once, and rows at their interval.
//!
//! One message is in flight for each topic, so a consumer that sees a gap knows that the rows were lost on the way.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use citypro_broker::embedded::LogReader;
use citypro_broker::{Envelope, MAX_MESSAGE_BYTES, Message, Publisher, Topic, back_off};
use citypro_model::link::SentUntil;
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;
use citypro_telemetry::Stage;
use futures::future::join_all;
use tokio::time::timeout;

use crate::Edge;
use crate::feed::{Feed, Problem};

pub const ALERTS_SENT: &str = "alerts sent";
const JOURNALLED: &str = "journalled";
const NOTE_INTERVAL: Duration = Duration::from_secs(1);
const JOURNAL_INTERVAL: Duration = Duration::from_secs(3600);
/// Bounds the memory that packing takes, however well a segment was compressed.
const PACKED_AT_ONCE_BYTES: usize = 8 << 20;

pub async fn everything(edge: &Edge, broker: &dyn Publisher) {
    let forwarder = Forwarder { edge, broker };
    tokio::join!(
        forwarder.keep_sending_alerts(),
        forwarder.keep_noting_alerts(),
        crate::send_ahead::keep_sending(edge, broker),
        crate::resend::keep_resending(edge, broker),
        join_all(edge.feeds.iter().filter(|feed| !feed.is_withheld()).map(|feed| forwarder.keep_sending_rows(feed)))
    );
}

struct Forwarder<'a> {
    edge: &'a Edge,
    broker: &'a dyn Publisher,
}

impl Forwarder<'_> {
    async fn keep_sending_alerts(&self) {
        let mut backoff = Backoff::new(format!("edge `{}` cannot send alerts", self.edge.name()));
        loop {
            if let Err(error) = self.send_alerts().await {
                back_off(&mut backoff, error).await;
            }
        }
    }

    async fn send_alerts(&self) -> anyhow::Result<()> {
        let log = &self.edge.alerts;
        let sent = *self.edge.alerts_sent.borrow();
        log.skip_to(sent)?;
        let mut reader = log.reader(sent);
        loop {
            let end = log.end();
            let messages;
            (messages, reader) = read(reader).await?;
            if messages.is_empty() {
                // Records that damage took must not keep the rows waiting for them.
                self.edge.alerts_sent.send_modify(|sent| *sent = end.max(*sent));
                log.wait_for_offset(end).await;
            }
            for message in &messages {
                self.broker.publish(&Topic::Alerts, message.payload.clone()).await?;
                // From the edge's own log, since the wait behind earlier results is most of a long delay.
                if let Some(age) = message.age() {
                    Stage::PublishResults.observe(age);
                }
                self.edge.alerts_sent.send_replace(message.offset + 1);
            }
        }
    }

    /// Apart from sending, so that no alert waits for this sync. A crash repeats those since the last note.
    async fn keep_noting_alerts(&self) {
        let mut backoff = Backoff::new(format!("edge `{}` cannot note the alerts that it sent", self.edge.name()));
        let mut noted = *self.edge.alerts_sent.borrow();
        loop {
            self.edge.alerts_sent.subscribe().wait_for(|sent| *sent > noted).await.ok();
            match note_alerts_sent(self.edge).await {
                Ok(sent) => noted = sent,
                Err(error) => backoff.after(error).await,
            }
            tokio::time::sleep(NOTE_INTERVAL).await;
        }
    }

    async fn keep_sending_rows(&self, feed: &Arc<Feed>) {
        let mut backoff = Backoff::new(format!("edge `{}` cannot send `{}`", self.edge.name(), feed.name()));
        let mut is_overdue = feed.progress().backlog > 0;
        loop {
            if !is_overdue {
                timeout(feed.settings().batch_interval, feed.hurried()).await.ok();
            }
            let outcome = self.send_batch(feed).await;
            is_overdue = outcome.is_err();
            feed.set_problem(Problem::NotSent, is_overdue.then(|| "Its edge cannot reach the broker.".to_owned()));
            match outcome {
                Ok(()) => feed.log().wait_for_offset(feed.state().sent_offset).await,
                Err(error) => back_off(&mut backoff, error).await,
            }
        }
    }

    /// Sends all that the cache held when it was called.
    async fn send_batch(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let state = feed.state();
        if state.sent_offset >= state.applied {
            return Ok(());
        }
        self.edge.link_state.wait_until_accepted(feed).await;
        let (mut offset, mut sequence) = (state.sent_offset, state.sent_sequence);
        let mut reader = feed.log().reader(offset);
        while offset < state.applied {
            // Rows that waited in memory would outlast their retention.
            self.wait_for_alerts().await;
            let messages;
            (messages, reader) = read(reader).await?;
            let Some(last) = messages.last() else {
                let lost = sequence.map(|first| first..state.next_sequence).filter(|lost| !lost.is_empty());
                let sent = SentUntil { generation: state.generation, sequence: state.next_sequence };
                return feed.note_sent(state.applied, sent, lost.into_iter().collect()).await;
            };
            offset = last.offset + 1;
            if let Some(age) = messages.first().and_then(Message::age) {
                Stage::BatchWait.observe(age);
            }
            // A sequence number that has left the edge must not be given again, even if the cache is then damaged.
            feed.sync().await?;
            let (withheld_until, own) = (state.withheld_until, feed.clone());
            let batch = blocking(move || Batch::pack(&own, &messages, sequence, withheld_until)).await?;
            for payload in batch.payloads {
                self.wait_for_alerts().await;
                Stage::PublishRows.measure(self.broker.publish(&Topic::Feed(feed.name().to_owned()), payload)).await?;
            }
            for rows in &batch.lost {
                tracing::error!(
                    "`{}` lost rows {} to {} to damage in the cache",
                    feed.name(),
                    rows.start,
                    rows.end - 1
                );
            }
            sequence = Some(batch.end.sequence);
            feed.note_sent(offset, batch.end, batch.lost).await?;
        }
        Ok(())
    }

    /// Alerts go first, which matters when a backlog of both meets a slow line.
    async fn wait_for_alerts(&self) {
        let raised = self.edge.alerts.end();
        self.edge.alerts_sent.subscribe().wait_for(|sent| *sent >= raised).await.ok();
    }
}

pub async fn note_alerts_sent(edge: &Edge) -> anyhow::Result<u64> {
    let sent = *edge.alerts_sent.borrow();
    edge.state_store.put(ALERTS_SENT, &sent).await.map(|()| sent)
}

pub async fn read(mut reader: LogReader) -> anyhow::Result<(Vec<Message>, LogReader)> {
    Ok(blocking(move || reader.read().map(|messages| (messages, reader))).await?)
}

struct Batch {
    payloads: Vec<Bytes>,
    end: SentUntil,
    lost: Vec<Range<u64>>,
}

impl Batch {
    fn pack(feed: &Feed, records: &[Message], mut expected: Option<u64>, withheld_until: u64) -> anyhow::Result<Self> {
        let mut generation = 0;
        let (mut payloads, mut lost, mut records) = (Vec::new(), Vec::new(), records.iter().peekable());
        while records.peek().is_some() {
            let (mut envelopes, mut bytes, mut encoded) = (Vec::new(), 0, 0);
            // What took less room than a message in the cache is likely to fit in one, and is then compressed only once.
            while let Some(record) = records.next_if(|record| {
                encoded == 0 || (bytes < PACKED_AT_ONCE_BYTES && encoded + record.payload.len() < MAX_MESSAGE_BYTES)
            }) {
                encoded += record.payload.len();
                let envelope = feed.concealed(Envelope::decode(&record.payload)?)?;
                bytes += envelope
                    .rows
                    .columns()
                    .iter()
                    .filter_map(|column| column.to_data().get_slice_memory_size().ok())
                    .sum::<usize>();
                envelopes.push(envelope);
            }
            for envelope in Envelope::coalesce(&envelopes)? {
                lost.extend(expected.map(|first| first..envelope.stamp.first_sequence).filter(|gap| !gap.is_empty()));
                expected = Some(envelope.end_sequence());
                generation = envelope.stamp.generation;
                payloads.extend(Envelope { withheld_until, ..envelope }.encode_split()?);
            }
        }
        Ok(Self { payloads, end: SentUntil { generation, sequence: expected.unwrap_or(0) }, lost })
    }
}

/// Often at first, when someone is likely to be watching, and then hourly.
pub async fn keep_journal(edge: &Edge) {
    let mut pause = Duration::from_secs(1);
    loop {
        if let Err(error) = journal_what_was_sent(edge).await {
            tracing::warn!("the edge's log cannot be written: {error:#}");
        }
        tokio::time::sleep(pause).await;
        pause = JOURNAL_INTERVAL.min(pause * 2);
    }
}

/// Each entry takes up where the last left off, so a crash leaves nothing out.
pub async fn journal_what_was_sent(edge: &Edge) -> anyhow::Result<()> {
    let mut journalled: BTreeMap<String, u64> = edge.state_store.get(JOURNALLED)?.unwrap_or_default();
    let of_feeds = edge.feeds.iter().map(|feed| (feed.name(), "rows", feed.state().rows_sent));
    let alerts_sent = *edge.alerts_sent.borrow();
    for (subject, unit, sent) in of_feeds.chain([("rules", "messages of alerts", alerts_sent)]).collect::<Vec<_>>() {
        let before = journalled.insert(format!("{unit} of {subject}"), sent).unwrap_or(0);
        if sent > before {
            let (journal, subject) = (edge.journal.clone(), subject.to_owned());
            let also = if unit == "rows" { "" } else { " or of progress" };
            blocking(move || journal.record("send", &subject, &format!("{} {unit}{also}", sent - before))).await?;
        }
    }
    edge.state_store.put(JOURNALLED, &journalled).await
}
