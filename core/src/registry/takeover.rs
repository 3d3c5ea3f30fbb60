//! One version of a rule hands over to the next at one exact point: the rows that the repository then holds.
//!
//! The new version's host reads on from there, with state that the core fills from those rows. The core also finishes
//! the old version's work from them, so it does not matter how far its host had come, or that it was cut off.

use citypro_model::link::Definitions;
use citypro_model::result::Gap;
use citypro_model::time::Watermark;
use sqlx::AnyConnection;

use crate::db;
use crate::db::outline::Outline;
use crate::db::span::CorrectionSpan;
use crate::db::topics::Positions;
use crate::db::versions::{Ending, Version};

/// Ends `old`. Gives the event time from which the results are those of its successor.
pub async fn end(
    connection: &mut AnyConnection,
    old: &Version,
    old_outline: &Outline,
    new_outline: &Outline,
    new_start: &Positions,
    definitions: &Definitions,
) -> sqlx::Result<i64> {
    let stored = db::topics::stored_positions(connection, &old.feeds).await?;
    let (ending, takes_over_at) = if old_outline.is_stateless {
        (Ending::Rows(stored.clone()), slowest_watermark(new_start, definitions).micros())
    } else {
        let end = end_time(connection, old, old_outline, slowest_watermark(&stored, definitions)).await?;
        // Under a shorter deadline, what the old version was still waiting for is overdue at once.
        let spans = old_outline.dependence.back.zip(new_outline.dependence.back);
        let spans = spans.filter(|_| old_outline.has_deadline && new_outline.has_deadline);
        let shortened = spans.map_or(0, |(old, new)| old.saturating_sub(new));
        (Ending::Time(end), if end == i64::MAX { end } else { end.saturating_sub(shortened.max(0)) })
    };
    db::versions::end(connection, &old.rule, &ending).await?;

    let read = old.positions.as_ref().unwrap_or(&old.start);
    let mut unread = Vec::new();
    for (feed, stored) in &stored {
        let read = read.get(feed).cloned().unwrap_or_default();
        let clocks =
            read.edges_behind(stored).map(|edge| read.edges.get(edge).map_or(Watermark::NONE, |own| own.clock));
        unread.extend(clocks.min().map(|since| Gap::Received { feed: feed.clone(), since: since.micros() }));
    }
    db::corrections::note_gaps(connection, std::slice::from_ref(&old.rule), &unread, &stored).await?;
    if let Ending::Time(end) = ending {
        let given_before = old.given_before(old_outline).micros();
        db::corrections::ask(connection, &old.rule, &CorrectionSpan::of_results(given_before..=end)).await?;
    }
    Ok(takes_over_at)
}

/// No earlier than the old version has been seen to come, so that the new one does not judge the past again.
async fn end_time(
    connection: &mut AnyConnection,
    old: &Version,
    outline: &Outline,
    stored: Watermark,
) -> sqlx::Result<i64> {
    // A feed that has never moved its watermark must not have the next version go back past the rule's start.
    let first_time = || {
        let watermarks = old.start.values().flat_map(|feed| feed.edges.values()).map(|edge| edge.watermark);
        watermarks.filter(|own| !own.has_ended()).max().unwrap_or(Watermark::NONE).micros()
    };
    let given_before = outline.dependence.given_before(stored).max(old.given_before(outline));
    let end = given_before.micros().max(old.takes_over_at.unwrap_or_else(first_time));
    if outline.dependence.is_monotonic {
        return Ok(end);
    }
    Ok(db::results::latest_time(connection, old, end).await?.map_or(end, |latest| latest.saturating_add(1)))
}

pub fn slowest_watermark(positions: &Positions, definitions: &Definitions) -> Watermark {
    let edges = |feed: &String| definitions.feeds.get(feed).map_or(&[][..], |feed| &feed.edges);
    positions.iter().map(|(feed, position)| position.watermark(edges(feed))).min().unwrap_or(Watermark::NONE)
}
