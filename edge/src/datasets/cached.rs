//! A dataset of the rows that a feed has received, read from the edge's cache.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use citypro_broker::embedded::LogReader;
use citypro_broker::envelope::{Change, Mark, Retraction};
use citypro_broker::{Envelope, rows};
use citypro_formats::row_keys;
use citypro_model::contract::OnRepeat;
use citypro_model::time::{Span, instant};
use citypro_runtime::blocking;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::{Fetched, Reading};
use crate::feed::Feed;

pub struct Cached {
    pub feed: Arc<Feed>,
    pub keep: Span,
}

impl Cached {
    /// Kept rows take at most half of the cache, so that they never hold a sender back.
    pub fn start(&self) -> u64 {
        self.feed.log().start_of_recent(self.keep.0, self.feed.settings().cache_bytes / 2)
    }

    pub async fn fetch(&self, reading: &Reading<'_>) -> anyhow::Result<Fetched> {
        let (contract, end) = (reading.contract.clone(), self.feed.log().end());
        let (horizon, stays) = (self.feed.now().saturating_sub(self.keep.micros()), self.unretracted(end).await?);
        self.note_shortfall(reading, end, horizon).await?;

        let (mut latest, has_revisions) = (HashMap::new(), contract.on_repeat == OnRepeat::Update);
        let mut envelopes = self.envelopes(if has_revisions { end } else { 0 });
        while let Some(envelope) = envelopes.try_next().await? {
            let keys = row_keys(&rows::conform(&envelope.rows, &contract.schema())?, &contract).into_iter().flatten();
            let versions = keys.zip(envelope.stamp.first_sequence..).zip(&envelope.marks);
            latest.extend(versions.filter(|((_, sequence), mark)| stays(mark, *sequence)).map(|(version, _)| version));
        }
        let (feed, erased, filter) = (self.feed.clone(), self.feed.erased_rows()?, self.feed.adopted_filter()?);
        let rows = self.envelopes(end).map(move |envelope| {
            let Envelope { rows, marks, stamp, .. } = feed.concealed(envelope?)?;
            let rows = rows::conform(&rows, &contract.schema())?;
            let keys = row_keys(&rows, &contract).filter(|_| has_revisions);
            let is_current = |(row, mark): (usize, &Mark)| {
                let sequence = stamp.first_sequence + row as u64;
                let is_latest = keys.as_ref().is_none_or(|keys| latest.get(&keys[row]) == Some(&sequence));
                let counts = mark.received_at >= horizon && stays(mark, sequence);
                Some(is_latest && counts && mark.change != Change::Delete && !erased.contains(&sequence))
            };
            let rows = filter_record_batch(&rows, &marks.iter().enumerate().map(is_current).collect::<BooleanArray>())?;
            filter.as_ref().map_or(Ok(rows.clone()), |filter| Ok(filter.apply(&rows, |_| false)?.rows))
        });
        Ok(Fetched::Shaped(rows.boxed()))
    }

    /// Tells whether a row stays, by its mark and its sequence number. Its retractions follow it in the cache.
    async fn unretracted(&self, end: u64) -> anyhow::Result<impl Fn(&Mark, u64) -> bool + Send + Sync + use<>> {
        let retracted = self.feed.state().retracted_loads;
        let records = self.records(if retracted.is_empty() { 0 } else { end });
        let transfers =
            records.try_filter_map(|record| ready(Ok(record.retraction.filter(|own| own.transfer.is_some()))));
        let transfers: Vec<Retraction> = transfers.try_collect().await?;
        Ok(move |mark: &Mark, sequence| {
            let load = transfers.iter().try_fold(mark.load, |load, transfer| transfer.load_after(load, sequence));
            load.is_some_and(|load| !retracted.contains(&load))
        })
    }

    async fn note_shortfall(&self, reading: &Reading<'_>, end: u64, horizon: i64) -> anyhow::Result<()> {
        let is_crowded = self.feed.log().bytes() > self.feed.settings().cache_bytes / 4;
        if let Some(oldest) = self.envelopes(end).try_next().await?
            && let Some(first) = oldest.marks.first().filter(|mark| mark.received_at > horizon)
            && oldest.stamp.first_sequence > 0
            && is_crowded
        {
            let since = instant(first.received_at).format("%F %T UTC");
            reading.losses.note(format!("has had room only for the rows received since {since}"));
        }
        Ok(())
    }

    /// Those before `end` that have rows.
    fn envelopes(&self, end: u64) -> BoxStream<'static, anyhow::Result<Envelope>> {
        self.records(end).try_filter(|envelope| ready(!envelope.is_empty())).boxed()
    }

    fn records(&self, end: u64) -> BoxStream<'static, anyhow::Result<Envelope>> {
        let next = move |mut reader: LogReader| {
            blocking(move || {
                let messages = if end == 0 { Vec::new() } else { reader.read()? };
                let wanted = messages.iter().filter(|message| message.offset < end);
                let envelopes = wanted.map(|message| Ok(Envelope::decode(&message.payload)?)).collect::<Vec<_>>();
                anyhow::Ok((!envelopes.is_empty()).then(|| (stream::iter(envelopes), reader)))
            })
        };
        stream::try_unfold(self.feed.log().reader(0), next).try_flatten().boxed()
    }
}
