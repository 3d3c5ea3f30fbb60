//! Takes erased values out of rules' state, by having each rule start anew from the repository as it does after an edit.

use std::collections::BTreeMap;

use citypro_model::link::{Cut, Fill};
use citypro_model::position::{EdgePosition, FeedPosition};
use citypro_model::time;
use citypro_store::json;

use crate::error::ApiResult;
use crate::registry::versions::{self, Version};
use crate::registry::{Change, Renewal, feeds};

/// The latest version of each rule that has read the feed.
pub async fn latest_versions(change: &mut Change<'_>, feed: &str) -> sqlx::Result<BTreeMap<String, Version>> {
    let all = Version::load_reading(change.connection(), feed).await?;
    Ok(all.into_iter().map(|version| (version.rule.id.clone(), version)).collect())
}

/// Renews the rules that keep state from the feed. With `whole_rows`, also those that do not read `field`.
///
/// A rule on rows that stay at their agency cannot be filled again, and is renewed only if it reads the field. It then
/// starts after `cuts`, or after what its edge has last reported.
pub async fn renew(
    change: &mut Change<'_>,
    [feed, field]: [&str; 2],
    whole_rows: bool,
    cuts: &BTreeMap<String, Cut>,
) -> ApiResult<()> {
    let mut start = FeedPosition::default();
    let reports = feeds::edge_reports(change.connection(), feed).await?;
    for report in reports.iter().filter(|report| report.is_withheld) {
        let reported = report.progress.as_ref().and_then(|(progress, _)| progress.accepted);
        start.edges.extend(cuts.get(&report.edge).and_then(|cut| cut.before).or(reported).map(|end| {
            let (generation, next_sequence) = (end.generation, end.sequence);
            (report.edge.clone(), EdgePosition { generation, next_sequence, watermark: i64::MIN, clock: i64::MIN })
        }));
    }
    let is_withheld = reports.iter().any(|report| report.is_withheld);
    let mut holders = Vec::from_iter(latest_versions(change, feed).await?.into_values());
    let present: Vec<(String, i64)> =
        sqlx::query_as("SELECT id, version FROM rules").fetch_all(change.connection()).await?;
    let kept_back = sqlx::query_scalar::<_, String>("SELECT feed FROM feed_edges WHERE is_withheld = 1");
    let kept_back = kept_back.fetch_all(change.connection()).await?;
    holders.retain(|own| {
        let can_be_filled = !own.feeds.iter().any(|read| kept_back.contains(read));
        let may_hold = own.outline.as_ref().is_some_and(|outline| {
            !outline.is_stateless && ((whole_rows && can_be_filled) || outline.may_read(feed, field))
        });
        may_hold && own.is_live && present.contains(&(own.rule.id.clone(), own.rule.version.into()))
    });
    let withheld_starts = is_withheld.then(|| (feed.to_owned(), start)).into_iter().collect();
    let reset =
        change.renew(&Renewal { rules: holders.iter().map(|own| own.name.clone()).collect(), withheld_starts }).await?;
    for old in &holders {
        let forget =
            sqlx::query("UPDATE rule_versions SET fill = $3 WHERE rule = $1 AND version <= $2 AND fill IS NOT NULL");
        let forget =
            forget.bind(&old.rule.id).bind(i64::from(old.rule.version)).bind(json::to_text(&Fill::Done(None))?);
        forget.execute(change.connection()).await?;
        if reset.contains(&old.name) {
            let reason = "its state was dropped to take erased values out of it, and its rows stay at their agency";
            versions::mark_incomplete(change.connection(), &old.rule, &(i64::MIN..=time::now()), reason).await?;
        }
    }
    Ok(())
}
