//! Takes erased values out of rules' state, by having each rule start anew from the repository as it does after an edit.

use std::collections::BTreeMap;

use citypro_model::link::{Cut, Fill};
use citypro_model::position::{EdgePosition, FeedPosition};
use citypro_model::time::{self, Watermark};
use citypro_store::json;

use crate::error::ApiResult;
use crate::registry::versions::{self, Version};
use crate::registry::{Change, Renewal, feeds};

/// The latest version of each rule that has read the feed.
pub async fn latest_versions(change: &mut Change<'_>, feed: &str) -> sqlx::Result<BTreeMap<String, Version>> {
    let all = Version::load_reading(change.connection(), feed).await?;
    Ok(all.into_iter().map(|version| (version.rule.id.clone(), version)).collect())
}

/// What has gone from the repository.
#[derive(Clone, Copy)]
pub enum Erased {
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
    change: &mut Change<'_>,
    [feed, field]: [&str; 2],
    erased: Erased,
    cuts: &BTreeMap<String, Cut>,
) -> ApiResult<()> {
    let mut start = FeedPosition::default();
    let reports = feeds::edge_reports(change.connection(), feed).await?;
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
    let present: Vec<(String, i64)> =
        sqlx::query_as("SELECT id, version FROM rules").fetch_all(change.connection()).await?;
    let kept_back = sqlx::query_scalar::<_, String>("SELECT feed FROM feed_edges WHERE is_withheld = 1");
    let kept_back = kept_back.fetch_all(change.connection()).await?;
    holders.retain(|own| {
        let can_be_filled = !own.feeds.iter().any(|read| kept_back.contains(read));
        let may_hold = own.outline.as_ref().is_some_and(|outline| {
            let forgets_by_itself = outline.has_deadline && outline.dependence.back.is_some();
            let holds_rows = matches!(erased, Erased::Rows(_)) && can_be_filled && !forgets_by_itself;
            !outline.is_stateless && (holds_rows || outline.may_read(feed, field))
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
        } else if let (Erased::Rows(1..), Some(outline)) = (erased, old.outline.as_ref().filter(|own| own.has_deadline))
        {
            let from = old
                .watermark
                .map_or(i64::MIN, |watermark| outline.dependence.given_before(Watermark::at(watermark)).micros());
            let reason = "rows were erased while it waited, so an absence that it reports may be of one of those";
            versions::mark_incomplete(change.connection(), &old.rule, &(from.min(time::now())..=time::now()), reason)
                .await?;
        }
    }
    Ok(())
}
