//! Makes spans of the gaps that rules have reported.

use std::collections::BTreeMap;

use citypro_model::contract::OnRepeat;
use citypro_model::result::{Gap, RuleVersion};
use citypro_model::time;
use sqlx::AnyConnection;

use super::service::Corrector;
use crate::db;
use crate::db::corrections::NotedGaps;
use crate::db::feed_edges::FeedEdge;
use crate::db::span::{self, CorrectionSpan};

/// Each transaction takes the gaps of this many, so that alerts do not wait behind it.
const RULES_AT_ONCE: usize = 20;

/// Makes spans of the gaps whose rows have been stored, or never will be.
pub async fn admit_gaps(corrector: &Corrector) -> anyhow::Result<()> {
    let mut connection = corrector.store.reader().await?;
    let noted = db::corrections::noted_gaps(&mut connection).await?;
    if noted.is_empty() {
        return Ok(());
    }
    let edges = db::feed_edges::all(&mut connection).await?;
    let stored =
        db::topics::stored_positions(&mut connection, &Vec::from_iter(edges.iter().map(|own| own.feed.clone())))
            .await?;
    drop(connection);

    // By rule, so that a backlog of gaps costs little more than one of each.
    let mut ready = BTreeMap::<_, (Vec<String>, Vec<Gap>)>::new();
    for NotedGaps { id, rule, gaps, positions: read } in noted {
        let mut own_edges = edges.iter().filter(|own| read.contains_key(&own.feed));
        let withheld = own_edges.clone().find(|own| own.is_withheld).map(|own| &own.feed);
        // An edge that has left its feed will send no more.
        let is_awaited =
            own_edges.any(|FeedEdge { feed, edge, .. }| stored[feed].edges_behind(&read[feed]).any(|own| own == edge));
        if withheld.is_some() || !is_awaited {
            let (ids, own) = ready.entry((rule, withheld)).or_default();
            ids.push(id);
            own.extend(gaps);
        }
    }
    for lot in Vec::from_iter(ready).chunks(RULES_AT_ONCE) {
        let mut transaction = corrector.store.write().await?;
        for ((rule, withheld), (ids, gaps)) in lot {
            db::corrections::forget_gaps(&mut transaction, ids).await?;
            admit(&mut transaction, rule, gaps, *withheld).await?;
        }
        transaction.commit().await?;
    }
    Ok(())
}

async fn admit(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
    gaps: &[Gap],
    withheld: Option<&String>,
) -> anyhow::Result<()> {
    let mut spans = Vec::new();
    for gap in gaps {
        match gap {
            Gap::Late { times, came_at } => spans.push(CorrectionSpan::of_late_rows(times.clone(), *came_at)),
            Gap::Lost { times } => spans.push(CorrectionSpan::of_lost_rows(times.clone())),
            Gap::Received { feed, since } => {
                spans.extend(
                    db::event_files::times_received_since(connection, feed, *since)
                        .await?
                        .into_iter()
                        .map(CorrectionSpan::of_lost_rows),
                );
                // A revision is timed by its receipt, and of rows that stay at their agency no more is known.
                let has_revisions =
                    db::feeds::contract(connection, feed).await?.is_some_and(|own| own.on_repeat == OnRepeat::Update);
                if has_revisions || withheld.is_some() {
                    spans.push(CorrectionSpan::of_lost_rows(*since..=time::now()));
                }
            }
        }
    }
    if let Some(feed) = withheld {
        let reason = format!("the rows of {feed} stay at their agency, so the rule cannot be run on them again");
        for span in &spans {
            db::versions::mark_incomplete(connection, rule, &span.rows, &reason).await?;
        }
        return Ok(());
    }
    // A row that comes now may bear on results of before an edit. Those are for the version that then stood, unless
    // that took each row by itself.
    for version in db::versions::up_to(connection, rule).await? {
        let Some(outline) = version
            .outline
            .as_ref()
            .filter(|own| version.rule == *rule || (!own.is_stateless && version.ending.is_some()))
        else {
            continue;
        };
        for span in span::coalesce(spans.clone(), outline.dependence, &version.own_times()) {
            db::corrections::ask(connection, &version.rule, &span).await?;
        }
    }
    Ok(())
}
