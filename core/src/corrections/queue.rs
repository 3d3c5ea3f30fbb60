//! The stored gaps and spans.

use std::collections::{BTreeMap, HashMap};

use citypro_model::contract::OnRepeat;
use citypro_model::position::{FeedPosition, Stamp};
use citypro_model::result::{Gap, RuleProgress, RuleVersion};
use citypro_model::time;
use citypro_store::assignments::rule_version;
use citypro_store::{bulk, json};
use sqlx::AnyConnection;

use super::{Span, span};
use crate::registry::feeds;
use crate::registry::versions::{self, Ending, Version};
use crate::replay::{self, Positions};
use crate::{Core, random_hex, repository};

/// Each transaction takes the gaps of this many, so that alerts do not wait behind it.
const RULES_AT_ONCE: usize = 20;

fn new_id() -> sqlx::Result<String> {
    random_hex(12).map_err(|error| sqlx::Error::Io(std::io::Error::other(error)))
}

/// The rules had read as far as `positions`.
pub async fn note_gaps(
    connection: &mut AnyConnection,
    rules: &[RuleVersion],
    gaps: &[Gap],
    positions: &Positions,
) -> sqlx::Result<()> {
    if gaps.is_empty() {
        return Ok(());
    }
    let (id, gaps, positions) = (new_id()?, json::to_text(&gaps)?, json::to_text(positions)?);
    let sql = "INSERT INTO gaps (id, rule, version, gaps, positions) VALUES {rows} ON CONFLICT DO NOTHING";
    bulk::execute(connection, sql, 5, rules, |row, rule| {
        row.bind(format!("{id} {rule}")).bind(&rule.id).bind(i64::from(rule.version)).bind(&gaps).bind(&positions)
    })
    .await
}

/// For rows of a feed that are stored with this transaction, and that rules have not read.
///
/// A version with no state owns the rows that are numbered before its ending, however late they come. `strays` are the
/// first rows of the pieces that came out of order.
pub async fn note_rows_passed_over(
    connection: &mut AnyConnection,
    feed: &str,
    gaps: &[Gap],
    strays: &[Stamp],
) -> sqlx::Result<()> {
    let sql = "SELECT r.id, v.version, v.feeds, v.ending FROM rules r JOIN rule_versions v ON v.rule = r.id
               WHERE r.live_name IS NOT NULL AND (v.version = r.version OR v.ending IS NOT NULL)";
    let owns_a_stray = |end: &FeedPosition| {
        strays.iter().any(|stray| end.has_passed(&stray.edge, stray.generation, stray.first_sequence))
    };
    let mut by_feeds = HashMap::<String, Vec<RuleVersion>>::new();
    for (id, version, feeds, ending) in sqlx::query_as(sql).fetch_all(&mut *connection).await? {
        let is_concerned = match json::from_nullable(ending)? {
            None => true,
            Some(Ending::Rows(ends)) => ends.get(feed).is_some_and(owns_a_stray),
            // The present version's gaps reach these.
            Some(Ending::Time(_)) => false,
        };
        if is_concerned {
            by_feeds.entry(feeds).or_default().push(rule_version(id, version));
        }
    }
    for (feeds, rules) in by_feeds {
        let feeds: Vec<String> = json::from_text(&feeds)?;
        if feeds.iter().any(|own| own == feed) {
            // They name the feeds, and wait for no rows of them.
            let positions = feeds.into_iter().map(|feed| (feed, FeedPosition::default())).collect();
            note_gaps(connection, &rules, gaps, &positions).await?;
        }
    }
    Ok(())
}

/// For results or gaps that never came, and that the host gave between the version's last progress and this one.
pub async fn note_results_lost(
    connection: &mut AnyConnection,
    version: &Version,
    progress: &RuleProgress,
) -> sqlx::Result<()> {
    let received_since = |feed: &String| {
        let position = version.positions.as_ref().and_then(|positions| positions.get(feed));
        let since = position.and_then(|position| position.edges.values().map(|edge| edge.clock.micros()).min());
        Gap::Received { feed: feed.clone(), since: since.unwrap_or(i64::MIN) }
    };
    // A watermark gives results of rows that were received before.
    let passed =
        version.watermark.map(|watermark| Gap::Lost { times: watermark..=watermark.max(progress.watermark.micros()) });
    let gaps = Vec::from_iter(version.feeds.iter().map(received_since).chain(passed));
    note_gaps(connection, std::slice::from_ref(&version.rule), &gaps, &progress.positions).await
}

/// For rows that are stored already.
pub async fn ask(connection: &mut AnyConnection, rule: &RuleVersion, span: &Span) -> sqlx::Result<()> {
    insert(connection, rule, span, Some(time::now())).await
}

async fn insert(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
    span: &Span,
    asked_at: Option<i64>,
) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO corrections (id, rule, version, span, asked_at) VALUES ($1, $2, $3, $4, $5)");
    let insert = insert.bind(new_id()?).bind(&rule.id).bind(i64::from(rule.version));
    insert.bind(json::to_text(span)?).bind(asked_at).execute(connection).await.map(drop)
}

/// Makes spans of the gaps whose rows have been stored, or never will be.
pub(super) async fn admit_gaps(core: &Core) -> anyhow::Result<()> {
    let mut connection = core.store.pool().acquire().await?;
    let sql = "SELECT id, rule, version, gaps, positions FROM gaps";
    let noted: Vec<(String, String, i64, String, String)> = sqlx::query_as(sql).fetch_all(&mut *connection).await?;
    if noted.is_empty() {
        return Ok(());
    }
    let sql = "SELECT feed, edge, is_withheld FROM feed_edges";
    let edges: Vec<(String, String, i64)> = sqlx::query_as(sql).fetch_all(&mut *connection).await?;
    let stored =
        replay::stored_positions(&mut connection, &Vec::from_iter(edges.iter().map(|(feed, ..)| feed.clone()))).await?;
    drop(connection);

    // By rule, so that a backlog of gaps costs little more than one of each.
    let mut ready = BTreeMap::<_, (Vec<String>, Vec<Gap>)>::new();
    for (id, rule, version, gaps, positions) in noted {
        let read: Positions = json::from_text(&positions)?;
        let mut own_edges = edges.iter().filter(|(feed, ..)| read.contains_key(feed));
        let withheld = own_edges.clone().find(|(.., is_withheld)| *is_withheld != 0).map(|(feed, ..)| feed);
        // An edge that has left its feed will send no more.
        let is_awaited = own_edges.any(|(feed, edge, _)| stored[feed].edges_behind(&read[feed]).any(|own| own == edge));
        if withheld.is_some() || !is_awaited {
            let (ids, own) = ready.entry((rule_version(rule, version), withheld)).or_default();
            ids.push(id);
            own.extend(json::from_text::<Vec<Gap>>(&gaps)?);
        }
    }
    for lot in Vec::from_iter(ready).chunks(RULES_AT_ONCE) {
        let mut transaction = core.store.write().await?;
        for ((rule, withheld), (ids, gaps)) in lot {
            let sql = "DELETE FROM gaps WHERE id IN (VALUES {rows})";
            bulk::execute(&mut transaction, sql, 1, ids, |row, id| row.bind(id)).await?;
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
            Gap::Late { times, came_at } => spans.push(Span::of_late_rows(times.clone(), *came_at)),
            Gap::Lost { times } => spans.push(Span::of_lost_rows(times.clone())),
            Gap::Received { feed, since } => {
                spans.extend(
                    repository::times_received_since(connection, feed, *since)
                        .await?
                        .into_iter()
                        .map(Span::of_lost_rows),
                );
                // A revision is timed by its receipt, and of rows that stay at their agency no more is known.
                let has_revisions =
                    feeds::contract(connection, feed).await?.is_some_and(|own| own.on_repeat == OnRepeat::Update);
                if has_revisions || withheld.is_some() {
                    spans.push(Span::of_lost_rows(*since..=time::now()));
                }
            }
        }
    }
    if let Some(feed) = withheld {
        let reason = format!("the rows of {feed} stay at their agency, so the rule cannot be run on them again");
        for span in &spans {
            versions::mark_incomplete(connection, rule, &span.rows, &reason).await?;
        }
        return Ok(());
    }
    // A row that comes now may bear on results of before an edit. Those are for the version that then stood, unless
    // that took each row by itself.
    for version in Version::load_up_to(connection, rule).await? {
        let Some(outline) = version
            .outline
            .as_ref()
            .filter(|own| version.rule == *rule || (!own.is_stateless && version.ending.is_some()))
        else {
            continue;
        };
        for span in span::coalesce(spans.clone(), outline.dependence, &version.own_times()) {
            ask(connection, &version.rule, &span).await?;
        }
    }
    Ok(())
}

/// A version that has spans.
pub(super) struct Pending {
    pub rule: RuleVersion,
    pub feeds: Vec<String>,
    /// One has yet to be taken up.
    pub has_news: bool,
}

/// An earlier version of a rule comes first, since its successor raises nothing that it has standing.
pub(super) async fn pending(connection: &mut AnyConnection) -> sqlx::Result<Vec<Pending>> {
    let sql = "SELECT c.rule, c.version, v.feeds, COUNT(c.asked_at) FROM corrections c
               JOIN rule_versions v ON v.rule = c.rule AND v.version = c.version
               GROUP BY c.rule, c.version, v.feeds ORDER BY c.rule, c.version";
    let rows: Vec<(String, i64, String, i64)> = sqlx::query_as(sql).fetch_all(connection).await?;
    let pending = |(id, version, feeds, asked): (_, _, String, i64)| {
        Ok(Pending { rule: rule_version(id, version), feeds: json::from_text(&feeds)?, has_news: asked > 0 })
    };
    rows.into_iter().map(pending).collect()
}

/// With their ids.
pub(super) async fn spans(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
) -> sqlx::Result<(Vec<String>, Vec<Span>)> {
    let query =
        sqlx::query_as::<_, (String, String)>("SELECT id, span FROM corrections WHERE rule = $1 AND version = $2");
    let rows = query.bind(&rule.id).bind(i64::from(rule.version)).fetch_all(connection).await?;
    rows.into_iter().map(|(id, span)| Ok((id, json::from_text::<Span>(&span)?))).collect()
}

/// Puts what is left of some spans in their place.
pub(super) async fn replace(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
    ids: &[String],
    left: &[Span],
) -> sqlx::Result<()> {
    bulk::execute(connection, "DELETE FROM corrections WHERE id IN (VALUES {rows})", 1, ids, |row, id| row.bind(id))
        .await?;
    for span in left {
        insert(connection, rule, span, None).await?;
    }
    Ok(())
}

/// By rule's id, when the earliest of its spans that have yet to be taken up was asked for.
pub async fn waiting_since(connection: &mut AnyConnection) -> sqlx::Result<HashMap<String, i64>> {
    let sql = "SELECT rule, MIN(asked_at) FROM corrections WHERE asked_at IS NOT NULL GROUP BY rule";
    Ok(sqlx::query_as(sql).fetch_all(connection).await?.into_iter().collect())
}
