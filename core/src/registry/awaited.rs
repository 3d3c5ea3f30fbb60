//! Which feeds that have never had a row are holding up a rule.
//!
//! Such a feed cannot tell whether it is live or is about to be sent its history, which the clock would make late. So it
//! follows the clock only once a rule has live rows from elsewhere that wait for it.

use std::collections::BTreeSet;

use citypro_model::link::FeedProgress;
use citypro_model::result::feed_time;
use citypro_model::time;
use sqlx::AnyConnection;

use crate::db;
use crate::db::feed_edges::ProgressReport;

/// Among `untimed`, which are feeds whose watermarks at some edge have yet to move.
pub async fn awaited_feeds(connection: &mut AnyConnection, untimed: &[String]) -> sqlx::Result<BTreeSet<String>> {
    let mut awaited = BTreeSet::new();
    if untimed.is_empty() {
        return Ok(awaited);
    }
    let (now, mut live) = (time::now(), BTreeSet::new());
    for ProgressReport { feed, progress, .. } in db::feed_edges::reports(connection).await? {
        let FeedProgress { tally, watermark, .. } = progress;
        live.extend(
            (tally.accepted > 0 && watermark.is_some_and(|own| feed_time(own.micros(), now) == now)).then_some(feed),
        );
    }
    if live.is_empty() {
        return Ok(awaited);
    }
    for (feeds, outline) in db::versions::stateful(connection).await? {
        if feeds.iter().any(|feed| live.contains(feed)) && !outline.dependence.is_monotonic {
            awaited.extend(feeds.into_iter().filter(|feed| untimed.contains(feed)));
        }
    }
    Ok(awaited)
}
