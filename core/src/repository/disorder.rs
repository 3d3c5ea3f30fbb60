//! What rules must be corrected for when rows reach the repository out of their order, or by a clock that has gone back.

use std::ops::RangeInclusive;

use citypro_broker::Envelope;
use citypro_model::position::Stamp;
use citypro_model::result::Gap;
use sqlx::AnyConnection;

use super::sequences::{Admitted, Fork};
use crate::corrections;

/// Of one run of a feed's messages.
#[derive(Default)]
pub struct Disorder {
    /// Rules may have passed over any row that was received from this time on.
    passed_over_since: Option<i64>,
    /// The first row of each piece that came out of order.
    strays: Vec<Stamp>,
    forked_at_watermark: Option<i64>,
    /// From the earliest receipt of a row to the later time that its edge's clock had reached before it.
    backdated: Option<RangeInclusive<i64>>,
}

impl Disorder {
    /// `clock` is how far the edge's had come before this envelope.
    pub fn note(&mut self, envelope: &Envelope, admitted: &Admitted, clock: i64) {
        if let Some(Fork { since, watermark }) = admitted.fork {
            self.pass_over(since);
            self.forked_at_watermark = self.forked_at_watermark.or(Some(watermark).filter(|own| *own != i64::MIN));
        }
        for new in &admitted.sequences {
            let place = |sequence: u64| (sequence - envelope.stamp.first_sequence) as usize;
            let marks = &envelope.marks[place(new.start)..place(new.end)];
            let Some(received) = marks.iter().map(|mark| mark.received_at).min() else { continue };
            if admitted.is_out_of_order {
                self.pass_over(received);
                self.strays.push(Stamp { first_sequence: new.start, ..envelope.stamp.clone() });
            }
            if received < clock && clock != i64::MAX {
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
            let sql = "UPDATE feeds SET
                           backdated_to = CASE WHEN $2 BETWEEN backdated_to AND backdated_from THEN backdated_to ELSE $2 END,
                           backdated_from = CASE WHEN backdated_from > $3 THEN backdated_from ELSE $3 END
                       WHERE name = $1";
            sqlx::query(sql).bind(feed).bind(backdated.start()).bind(backdated.end()).execute(&mut *connection).await?;
        }
        let Some(since) = self.passed_over_since else { return Ok(()) };
        let open_results = self.forked_at_watermark.map(|watermark| Gap::Lost { times: watermark..=watermark });
        let gaps = Vec::from_iter([Gap::Received { feed: feed.into(), since }].into_iter().chain(open_results));
        corrections::note_rows_passed_over(connection, feed, &gaps, &self.strays).await
    }
}

/// For each day, the event times of the rows that came after their edge's clock had reached `since`.
pub async fn times_received_since(
    connection: &mut AnyConnection,
    feed: &str,
    since: i64,
) -> sqlx::Result<Vec<RangeInclusive<i64>>> {
    let sql = "SELECT MIN(e.earliest), MAX(e.latest) FROM event_files e JOIN feeds f ON f.name = e.feed
               WHERE e.feed = $1 AND e.retired_at IS NULL AND COALESCE(e.last_received, e.first_received)
                   >= CASE WHEN $2 BETWEEN f.backdated_to AND f.backdated_from THEN f.backdated_to ELSE $2 END
               GROUP BY e.day";
    let days: Vec<(i64, i64)> = sqlx::query_as(sql).bind(feed).bind(since).fetch_all(connection).await?;
    Ok(days.into_iter().map(|(first, last)| first..=last).collect())
}
