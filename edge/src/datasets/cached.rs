//! A dataset of the rows that a feed has received, read from the edge's cache.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use citypro_broker::embedded::LogReader;
use citypro_broker::envelope::{Change, Mark};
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
        let (horizon, state) = (self.feed.now().saturating_sub(self.keep.micros()), self.feed.state());
        let counts = move |mark: &Mark| mark.received_at >= horizon && !state.retracted_loads.contains(&mark.load);
        self.note_shortfall(reading, end, horizon).await?;

        let (mut latest, has_revisions) = (HashMap::new(), contract.on_repeat == OnRepeat::Update);
        let mut envelopes = self.envelopes(if has_revisions { end } else { 0 });
        while let Some(envelope) = envelopes.try_next().await? {
            let keys = row_keys(&rows::conform(&envelope.rows, &contract.schema())?, &contract).into_iter().flatten();
            latest.extend(keys.zip(envelope.stamp.first_sequence..));
        }
        let (feed, erased, filter) = (self.feed.clone(), self.feed.erased_rows()?, self.feed.adopted_filter()?);
        let rows = self.envelopes(end).map(move |envelope| {
            let Envelope { rows, marks, stamp, .. } = feed.concealed(envelope?)?;
            let rows = rows::conform(&rows, &contract.schema())?;
            let keys = row_keys(&rows, &contract).filter(|_| has_revisions);
            let is_current = |(row, mark): (usize, &Mark)| {
                let sequence = stamp.first_sequence + row as u64;
                let is_latest = keys.as_ref().is_none_or(|keys| latest.get(&keys[row]) == Some(&sequence));
                Some(is_latest && counts(mark) && mark.change != Change::Delete && !erased.contains(&sequence))
            };
            let rows = filter_record_batch(&rows, &marks.iter().enumerate().map(is_current).collect::<BooleanArray>())?;
            filter.as_ref().map_or(Ok(rows.clone()), |filter| Ok(filter.apply(&rows, |_| false)?.rows))
        });
        Ok(Fetched::Shaped(rows.boxed()))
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
        let next = move |mut reader: LogReader| {
            blocking(move || {
                let messages = if end == 0 { Vec::new() } else { reader.read()? };
                let wanted = messages.iter().filter(|message| message.offset < end);
                let envelopes = wanted.map(|message| Ok(Envelope::decode(&message.payload)?)).collect::<Vec<_>>();
                anyhow::Ok((!envelopes.is_empty()).then(|| (stream::iter(envelopes), reader)))
            })
        };
        let envelopes = stream::try_unfold(self.feed.log().reader(0), next).try_flatten();
        envelopes.try_filter(|envelope| std::future::ready(!envelope.is_empty())).boxed()
    }
}
