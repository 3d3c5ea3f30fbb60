//! Which feeds that have never had a row are holding up a rule.
//!
//! Such a feed cannot tell whether it is live or is about to be sent its history, which the clock would make late. So it
//! follows the clock only once a rule has live rows from elsewhere that wait for it.

use std::collections::BTreeSet;

use citypro_model::link::FeedProgress;
use citypro_model::result::feed_time;
use citypro_model::time;
use citypro_store::json;
use sqlx::AnyConnection;

use super::versions::Outline;

/// Among `untimed`, which are feeds whose watermarks at some edge have yet to move.
pub async fn awaited_feeds(connection: &mut AnyConnection, untimed: &[String]) -> sqlx::Result<BTreeSet<String>> {
    let mut awaited = BTreeSet::new();
    if untimed.is_empty() {
        return Ok(awaited);
    }
    let (now, mut live) = (time::now(), BTreeSet::new());
    let reports =
        sqlx::query_as::<_, (String, String)>("SELECT feed, progress FROM feed_edges WHERE progress IS NOT NULL");
    for (feed, progress) in reports.fetch_all(&mut *connection).await? {
        let FeedProgress { tally, watermark, .. } = json::from_text(&progress)?;
        live.extend(
            (tally.accepted > 0 && watermark.is_some_and(|own| feed_time(own.micros(), now) == now)).then_some(feed),
        );
    }
    if live.is_empty() {
        return Ok(awaited);
    }
    let sql = "SELECT DISTINCT v.feeds, v.outline FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name IS NOT NULL AND v.keeps IS NOT NULL AND v.outline IS NOT NULL";
    for (feeds, outline) in sqlx::query_as::<_, (String, String)>(sql).fetch_all(connection).await? {
        let feeds: Vec<String> = json::from_text(&feeds)?;
        if feeds.iter().any(|feed| live.contains(feed))
            && !json::from_text::<Outline>(&outline)?.dependence.is_monotonic
        {
            awaited.extend(feeds.into_iter().filter(|feed| untimed.contains(feed)));
        }
    }
    Ok(awaited)
}
