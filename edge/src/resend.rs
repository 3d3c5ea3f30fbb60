//! Acts on the core's acknowledgements: sends again what it lacks, and lets the cache drop what it has stored.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use citypro_broker::{Envelope, Publisher, Topic, back_off, results};
use citypro_model::link::{Acknowledgement, LostResults, MissingRows, SentUntil};
use citypro_model::position::Stamp;
use citypro_model::ranges;
use citypro_model::result::RuleResult;
use citypro_model::time::Watermark;
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;

use crate::Edge;
use crate::feed::Feed;
use crate::forward::read;

/// Rows that are still missing this long after they were sent again have been lost again.
const RESEND_INTERVAL: Duration = Duration::from_secs(30);
const REPLIES_BEFORE_PROBE: u32 = 3;

/// What one heartbeat's reply said.
#[derive(Clone, Default)]
pub struct Acknowledgements {
    /// By feed, with the batch that was asked about.
    pub feeds: BTreeMap<String, (Option<SentBatch>, Acknowledgement)>,
    pub lost_results: Vec<LostResults>,
}

#[derive(Clone, Copy)]
pub struct SentBatch {
    /// In the cache.
    pub end_offset: u64,
    pub end: SentUntil,
}

pub async fn keep_resending(edge: &Edge, broker: &dyn Publisher) {
    let mut backoff = Backoff::new(format!("edge `{}` cannot send again what the core lacks", edge.name()));
    let mut replies = edge.link_state.acknowledgements.subscribe();
    let mut resender = Resender { edge, broker, feeds: HashMap::new(), resent_results: HashSet::new() };
    while replies.changed().await.is_ok() {
        let reply = replies.borrow_and_update().clone();
        if let Err(error) = resender.take(reply).await {
            back_off(&mut backoff, error).await;
        }
    }
}

struct Resender<'a> {
    edge: &'a Edge,
    broker: &'a dyn Publisher,
    feeds: HashMap<String, FeedResends>,
    resent_results: HashSet<LostResults>,
}

#[derive(Default)]
struct FeedResends {
    /// In a row, that said the core had not read as far as was sent.
    unread_replies: u32,
    /// By the end of a gap, which stays the same while the gap is filled from its start.
    resent_at: HashMap<u64, Instant>,
}

impl Resender<'_> {
    async fn take(&mut self, reply: Acknowledgements) -> anyhow::Result<()> {
        let unsent = Vec::from_iter(reply.lost_results.iter().filter(|lost| !self.resent_results.contains(*lost)));
        if !unsent.is_empty() {
            self.resend_results(&unsent).await?;
        }
        self.resent_results = HashSet::from_iter(reply.lost_results);
        let edge = self.edge;
        for feed in edge.feeds.iter().filter(|feed| !feed.is_withheld()) {
            if let Some((batch, acknowledgement)) = reply.feeds.get(feed.name()) {
                self.take_for_feed(feed, *batch, acknowledgement).await?;
            }
        }
        Ok(())
    }

    async fn take_for_feed(
        &mut self,
        feed: &Arc<Feed>,
        batch: Option<SentBatch>,
        Acknowledgement { has_read, missing, latest_generation }: &Acknowledgement,
    ) -> anyhow::Result<()> {
        let state = feed.state();
        if *latest_generation > state.generation {
            tracing::warn!("another machine has sent rows of `{}` under this edge's name", feed.name());
            feed.supersede(*latest_generation).await?;
        }
        let resends = self.feeds.entry(feed.name().to_owned()).or_default();
        resends.resent_at.retain(|_, at| at.elapsed() < RESEND_INTERVAL);
        let mut is_whole = true;
        for gap in missing {
            for sequences in state.own_among(gap) {
                is_whole = false;
                if let Entry::Vacant(resent_at) = resends.resent_at.entry(sequences.end) {
                    resend_rows(feed, self.broker, MissingRows { generation: gap.generation, sequences }).await?;
                    resent_at.insert(Instant::now());
                }
            }
        }

        let Some(SentBatch { end_offset, end }) = batch else { return Ok(()) };
        resends.unread_replies = if *has_read { 0 } else { resends.unread_replies + 1 };
        if *has_read && is_whole && end_offset > state.stored_offset {
            feed.note_stored(end_offset).await?;
        } else if resends.unread_replies >= REPLIES_BEFORE_PROBE {
            resends.unread_replies = 0;
            // The core sees that the last rows were lost only by something that follows them.
            let (edge, generation, first_sequence) = (self.edge.name().to_owned(), end.generation, end.sequence);
            let stamp = Stamp { edge, generation, first_sequence, watermark: Watermark::NONE, clock: Watermark::NONE };
            let probe = Envelope { withheld_until: state.withheld_until, ..Envelope::empty(stamp) };
            self.broker.publish(&Topic::Feed(feed.name().to_owned()), probe.encode()?).await?;
        }
        Ok(())
    }

    async fn resend_results(&self, lost: &[&LostResults]) -> anyhow::Result<()> {
        let is_lost = |result: &RuleResult| {
            let number = result.number.unwrap_or(u64::MAX);
            lost.iter().any(|lost| lost.rule == result.rule && lost.numbers.contains(&number))
        };
        let (mut reader, end) = (self.edge.alerts.reader(0), self.edge.alerts.end());
        loop {
            let messages;
            (messages, reader) = read(reader).await?;
            let is_last = messages.last().is_none_or(|last| last.offset + 1 >= end);
            let decoding = move || messages.iter().map(|message| results::decode(&message.payload)).collect();
            let held: Result<Vec<Vec<RuleResult>>, _> = blocking(decoding).await;
            let found = Vec::from_iter(held?.into_iter().flatten().filter(is_lost));
            for message in results::encode(&found)? {
                self.broker.publish(&Topic::Alerts, message).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

/// Sends those that the cache holds, and gives up the rest.
async fn resend_rows(feed: &Arc<Feed>, broker: &dyn Publisher, missing: MissingRows) -> anyhow::Result<()> {
    let (mut reader, end) = (feed.log().reader(0), feed.state().sent_offset);
    let mut found = Vec::new();
    loop {
        let (mut messages, payloads);
        (messages, reader) = read(reader).await?;
        messages.retain(|message| message.offset < end);
        if messages.is_empty() {
            break;
        }
        let (wanted, own) = (missing.clone(), feed.clone());
        (payloads, found) = blocking(move || {
            let mut payloads = Vec::new();
            for message in messages {
                let Some(envelope) = part_to_resend(&Envelope::decode(&message.payload)?, &wanted) else { continue };
                found.push(envelope.stamp.first_sequence..envelope.end_sequence());
                payloads.extend(own.concealed(envelope)?.encode_split()?);
            }
            anyhow::Ok((payloads, found))
        })
        .await?;
        for payload in payloads {
            broker.publish(&Topic::Feed(feed.name().to_owned()), payload).await?;
        }
    }
    let rows = ranges::length(&missing.sequences);
    let gone: Vec<Range<u64>> = ranges::subtract(missing.sequences, &found);
    let lost: u64 = gone.iter().map(ranges::length).sum();
    tracing::warn!("the core lacked {rows} rows of `{}`, and {} have been sent again", feed.name(), rows - lost);
    if gone.is_empty() { Ok(()) } else { feed.note_lost_by_city(gone).await }
}

fn part_to_resend(record: &Envelope, missing: &MissingRows) -> Option<Envelope> {
    let first = record.stamp.first_sequence;
    if record.retraction.is_some() {
        // It may have been lost with the rows, or may take back some that are now sent after it.
        return (first >= missing.sequences.start).then(|| record.slice(0, 0));
    }
    let rows = ranges::overlap(&(first..record.end_sequence()), &missing.sequences)?;
    let rows = Some(rows).filter(|_| record.stamp.generation <= missing.generation)?;
    Some(record.slice((rows.start - first) as usize, ranges::length(&rows) as usize))
}
