//! One version of a rule hands over to the next at one exact point: the rows that the repository then holds.
//!
//! The new version's host reads on from there, with state that the core fills from those rows. The core also finishes
//! the old version's work from them, so it does not matter how far its host had come, or that it was cut off.

use citypro_model::link::{Definitions, Fill};
use citypro_model::result::Gap;
use citypro_model::time::Watermark;
use citypro_store::json;
use sqlx::AnyConnection;

use super::versions::{Ending, Outline, Version};
use crate::corrections::{self, Span};
use crate::replay::{self, Positions};

/// Ends `old`. Gives the event time from which the results are those of its successor.
pub async fn end(
    connection: &mut AnyConnection,
    old: &Version,
    old_outline: &Outline,
    new_outline: &Outline,
    new_start: &Positions,
    definitions: &Definitions,
) -> sqlx::Result<i64> {
    let stored = replay::stored_positions(connection, &old.feeds).await?;
    let (ending, takes_over_at) = if old_outline.is_stateless {
        (Ending::Rows(stored.clone()), slowest_watermark(new_start, definitions))
    } else {
        let end = end_time(connection, old, old_outline, slowest_watermark(&stored, definitions)).await?;
        // Under a shorter deadline, what the old version was still waiting for is overdue at once.
        let spans = old_outline.dependence.back.zip(new_outline.dependence.back);
        let spans = spans.filter(|_| old_outline.has_deadline && new_outline.has_deadline);
        let shortened = spans.map_or(0, |(old, new)| old.saturating_sub(new));
        (Ending::Time(end), if end == i64::MAX { end } else { end.saturating_sub(shortened.max(0)) })
    };
    let update = sqlx::query("UPDATE rule_versions SET ending = $3, fill = $4 WHERE rule = $1 AND version = $2");
    let update = update.bind(&old.rule.id).bind(i64::from(old.rule.version)).bind(json::to_text(&ending)?);
    update.bind(json::to_text(&Fill::Done(None))?).execute(&mut *connection).await?;

    let read = old.positions.as_ref().unwrap_or(&old.start);
    let mut unread = Vec::new();
    for (feed, stored) in &stored {
        let read = read.get(feed).cloned().unwrap_or_default();
        let clocks =
            read.edges_behind(stored).map(|edge| read.edges.get(edge).map_or(i64::MIN, |own| own.clock.micros()));
        unread.extend(clocks.min().map(|since| Gap::Received { feed: feed.clone(), since }));
    }
    corrections::note_gaps(connection, std::slice::from_ref(&old.rule), &unread, &stored).await?;
    if let Ending::Time(end) = ending {
        let given_before = old
            .watermark
            .map_or(i64::MIN, |watermark| old_outline.dependence.given_before(Watermark::at(watermark)).micros());
        corrections::ask(connection, &old.rule, &Span::of_results(given_before..=end)).await?;
    }
    Ok(takes_over_at)
}

/// No earlier than the old version has been seen to come, so that the new one does not judge the past again.
async fn end_time(connection: &mut AnyConnection, old: &Version, outline: &Outline, stored: i64) -> sqlx::Result<i64> {
    // A feed that has never moved its watermark must not have the next version go back past the rule's start.
    let first_time = || {
        old.start
            .values()
            .flat_map(|feed| feed.edges.values())
            .map(|edge| edge.watermark.micros())
            .filter(|time| *time != i64::MAX)
            .max()
            .unwrap_or(i64::MIN)
    };
    let watermark = stored.max(old.watermark.unwrap_or(i64::MIN));
    let end = outline
        .dependence
        .given_before(Watermark::at(watermark))
        .micros()
        .max(old.takes_over_at.unwrap_or_else(first_time));
    if outline.dependence.is_monotonic {
        return Ok(end);
    }
    let sql = "SELECT MAX(time) FROM results WHERE rule_name = $1 AND time >= $2 AND rule_version = $3
               AND unconfirmed_until IS NULL";
    let query = sqlx::query_scalar::<_, Option<i64>>(sql).bind(&old.name).bind(end).bind(old.rule.to_string());
    Ok(query.fetch_one(connection).await?.map_or(end, |latest| latest.saturating_add(1)))
}

pub fn slowest_watermark(positions: &Positions, definitions: &Definitions) -> i64 {
    let edges = |feed: &String| definitions.feeds.get(feed).map_or(&[][..], |feed| &feed.edges);
    positions.iter().map(|(feed, position)| position.watermark(edges(feed)).micros()).min().unwrap_or(i64::MIN)
}
