//! Takes erased values out of rules' state, by having each rule start anew from the repository as it does after an edit.

use std::collections::BTreeMap;

use citypro_model::link::Cut;
use citypro_model::position::{EdgePosition, FeedPosition};
use citypro_model::time::{self, Watermark};

use crate::db;
use crate::db::versions::Version;
use crate::error::Result;
use crate::registry::{RegistryChange, Renewal};

/// The latest version of each rule that has read the feed.
pub async fn latest_versions(change: &mut RegistryChange<'_>, feed: &str) -> sqlx::Result<BTreeMap<String, Version>> {
    let all = db::versions::reading(change.connection(), feed).await?;
    Ok(all.into_iter().map(|version| (version.rule.id.clone(), version)).collect())
}

/// What has gone from the repository.
#[derive(Clone, Copy)]
pub enum Removed {
    Field,
    /// This many.
    Rows(u64),
}

/// Renews the rules that keep state from the feed's `field`, or from its erased rows.
///
/// A rule that waits for a row would take an erased one for an absence, so it is renewed only if it reads the field.
/// What else it holds of the row goes at its deadline.
///
/// A rule on rows that stay at their agency cannot be filled again, and is renewed only if it reads the field. It then
/// starts after `cuts`, or after what its edge has last reported.
pub async fn renew(
    change: &mut RegistryChange<'_>,
    [feed, field]: [&str; 2],
    erased: Removed,
    cuts: &BTreeMap<String, Cut>,
) -> Result<()> {
    let mut start = FeedPosition::default();
    let reports = db::feed_edges::of_feed(change.connection(), feed).await?;
    for report in reports.iter().filter(|report| report.is_withheld) {
        let reported = report.progress.as_ref().and_then(|(progress, _)| progress.accepted);
        start.edges.extend(cuts.get(&report.edge).and_then(|cut| cut.before).or(reported).map(|end| {
            let (generation, next_sequence) = (end.generation, end.sequence);
            (
                report.edge.clone(),
                EdgePosition { generation, next_sequence, watermark: Watermark::NONE, clock: Watermark::NONE },
            )
        }));
    }
    let is_withheld = reports.iter().any(|report| report.is_withheld);
    let mut holders = Vec::from_iter(latest_versions(change, feed).await?.into_values());
    let present = db::rules::present_versions(change.connection()).await?;
    let kept_back = db::feed_edges::withheld_feeds(change.connection()).await?;
    holders.retain(|own| {
        let can_be_filled = !own.feeds.iter().any(|read| kept_back.contains(read));
        let may_hold = own.outline.as_ref().is_some_and(|outline| {
            let forgets_by_itself = outline.has_deadline && outline.dependence.back.is_some();
            let holds_rows = matches!(erased, Removed::Rows(_)) && can_be_filled && !forgets_by_itself;
            !outline.is_stateless && (holds_rows || outline.may_read(feed, field))
        });
        may_hold && own.is_live && present.contains(&own.rule)
    });
    let withheld_starts = is_withheld.then(|| (feed.to_owned(), start)).into_iter().collect();
    let reset =
        change.renew(&Renewal { rules: holders.iter().map(|own| own.name.clone()).collect(), withheld_starts }).await?;
    for old in &holders {
        db::versions::forget_fills(change.connection(), &old.rule).await?;
        if reset.contains(&old.name) {
            let reason = "its state was dropped to take erased values out of it, and its rows stay at their agency";
            db::versions::mark_incomplete(change.connection(), &old.rule, &(i64::MIN..=time::now()), reason).await?;
        } else if let (Removed::Rows(1..), Some(outline)) =
            (erased, old.outline.as_ref().filter(|own| own.has_deadline))
        {
            let from = old.given_before(outline).micros();
            let reason = "rows were erased while it waited, so an absence that it reports may be of one of those";
            db::versions::mark_incomplete(
                change.connection(),
                &old.rule,
                &(from.min(time::now())..=time::now()),
                reason,
            )
            .await?;
        }
    }
    Ok(())
}
