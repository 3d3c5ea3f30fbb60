//! What rules must be corrected for when rows reach the repository out of their order, or by a clock that has gone back.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use citypro_broker::Envelope;
use citypro_model::position::{FeedPosition, Stamp};
use citypro_model::result::{Gap, RuleVersion};
use citypro_model::time::Watermark;
use sqlx::AnyConnection;

use super::sequences::{Admitted, Fork};
use crate::db;
use crate::db::versions::{Ending, Version};

/// Of one run of a feed's messages.
#[derive(Default)]
pub struct Disorder {
    /// Rules may have passed over any row that was received from this time on.
    passed_over_since: Option<i64>,
    /// The first row of each piece that came out of order.
    strays: Vec<Stamp>,
    forked_at_watermark: Option<Watermark>,
    /// From the earliest receipt of a row to the later time that its edge's clock had reached before it.
    backdated: Option<RangeInclusive<i64>>,
}

impl Disorder {
    /// `clock` is how far the edge's had come before this envelope.
    pub fn note(&mut self, envelope: &Envelope, admitted: &Admitted, clock: Watermark) {
        if let Some(Fork { since, watermark }) = admitted.fork {
            self.pass_over(since);
            self.forked_at_watermark = self.forked_at_watermark.or(Some(watermark).filter(|own| own.has_begun()));
        }
        for new in &admitted.sequences {
            let place = |sequence: u64| (sequence - envelope.stamp.first_sequence) as usize;
            let marks = &envelope.marks[place(new.start)..place(new.end)];
            let Some(received) = marks.iter().map(|mark| mark.received_at).min() else { continue };
            if admitted.is_out_of_order {
                self.pass_over(received);
                self.strays.push(Stamp { first_sequence: new.start, ..envelope.stamp.clone() });
            }
            if let Some(clock) = clock.time().filter(|clock| received < *clock) {
                let (first, last) = self.backdated.take().map_or((received, clock), RangeInclusive::into_inner);
                self.backdated = Some(first.min(received)..=last.max(clock));
            }
        }
    }

    fn pass_over(&mut self, since: i64) {
        self.passed_over_since = Some(self.passed_over_since.map_or(since, |known| known.min(since)));
    }

    pub fn needs_corrections(&self) -> bool {
        self.passed_over_since.is_some()
    }

    /// In the transaction that stores the rows.
    pub async fn save(self, connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
        if let Some(backdated) = self.backdated {
            db::feeds::note_backdated(connection, feed, &backdated).await?;
        }
        let Some(since) = self.passed_over_since else { return Ok(()) };
        let open_results =
            self.forked_at_watermark.map(|watermark| Gap::Lost { times: watermark.micros()..=watermark.micros() });
        let gaps = Vec::from_iter([Gap::Received { feed: feed.into(), since }].into_iter().chain(open_results));
        note_rows_passed_over(connection, feed, &gaps, &self.strays).await
    }
}

/// For rows of a feed that are stored with this transaction, and that rules have not read.
///
/// A version with no state owns the rows that are numbered before its ending, however late they come. `strays` are the
/// first rows of the pieces that came out of order.
async fn note_rows_passed_over(
    connection: &mut AnyConnection,
    feed: &str,
    gaps: &[Gap],
    strays: &[Stamp],
) -> sqlx::Result<()> {
    let owns_a_stray = |end: &FeedPosition| {
        strays.iter().any(|stray| end.has_passed(&stray.edge, stray.generation, stray.first_sequence))
    };
    let mut by_feeds = HashMap::<Vec<String>, Vec<RuleVersion>>::new();
    for Version { rule, feeds, ending, .. } in db::versions::present_or_ended(connection, feed).await? {
        let is_concerned = match ending {
            None => true,
            Some(Ending::Rows(ends)) => ends.get(feed).is_some_and(owns_a_stray),
            // The present version's gaps reach these.
            Some(Ending::Time(_)) => false,
        };
        if is_concerned {
            by_feeds.entry(feeds).or_default().push(rule);
        }
    }
    for (feeds, rules) in by_feeds {
        // They name the feeds, and wait for no rows of them.
        let positions = feeds.into_iter().map(|feed| (feed, FeedPosition::default())).collect();
        db::corrections::note_gaps(connection, &rules, gaps, &positions).await?;
    }
    Ok(())
}
