//! A period's transparency report. It holds counts and stated purposes: no rows, no queries and no user's name.

use std::collections::BTreeMap;

use chrono::{NaiveDate, NaiveTime};
use citypro_model::time::MICROS_PER_SECOND;
use citypro_store::{Store, json};
use minijinja::value::Serde;
use serde::Serialize;
use sqlx::AnyConnection;

use crate::identity;

const DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// The first microsecond of the period, and the first after it.
type Span = (i64, i64);

#[derive(Debug, Serialize)]
pub struct TransparencyReport {
    from: NaiveDate,
    to: NaiveDate,
    feeds: Vec<FeedFigures>,
    queries: Vec<PurposeCount>,
    trials: Vec<PurposeCount>,
    reports: Vec<PurposeCount>,
    views: Vec<PurposeCount>,
    notifications: Vec<PurposeCount>,
    looks: Vec<FeedLooks>,
    /// Looks of any kind that gave nothing, by their outcome. They are counted nowhere above.
    not_given: BTreeMap<String, i64>,
    alerts: Vec<RuleOutcomes>,
    /// Every entry of the period, by its action.
    actions: BTreeMap<String, i64>,
}

#[derive(Debug, Default, Serialize)]
struct FeedFigures {
    agency: String,
    feed: String,
    /// Those still stored whose event time is in the period.
    rows: i64,
    /// Those who can read it today.
    readers: usize,
    grants: u64,
    revocations: u64,
    /// Rules that joined it with another agency's feed, and raised alerts in the period.
    joined_by: Vec<String>,
    erasures: u64,
    erased_rows: u64,
}

#[derive(Debug, Serialize)]
struct PurposeCount {
    purpose: String,
    count: i64,
    people: i64,
}

#[derive(Debug, Serialize)]
struct FeedLooks {
    feed: String,
    given: i64,
    people: i64,
    refused: i64,
}

#[derive(Debug, Serialize)]
struct RuleOutcomes {
    rule: String,
    raised: i64,
    open: i64,
    acknowledged: i64,
    resolved: i64,
}

impl TransparencyReport {
    /// Days are UTC's, and both ends are included.
    pub async fn compile(store: &Store, from: NaiveDate, to: NaiveDate) -> sqlx::Result<Self> {
        let midnight = |day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc().timestamp_micros();
        let span = (midnight(from), midnight(to) + DAY);
        let mut snapshot = store.snapshot().await?;
        let mut feeds = collected(&mut snapshot, span).await?;
        add_rights_and_erasures(&mut snapshot, span, &mut feeds).await?;
        add_joining_rules(&mut snapshot, span, &mut feeds).await?;
        let sql = "SELECT action, COUNT(*) FROM audit WHERE at >= $1 AND at < $2 GROUP BY action";
        let actions = sqlx::query_as(sql).bind(span.0).bind(span.1).fetch_all(&mut *snapshot).await?;
        let sql =
            "SELECT outcome, COUNT(*) FROM audit WHERE at >= $1 AND at < $2 AND outcome <> 'given' GROUP BY outcome";
        let not_given = sqlx::query_as(sql).bind(span.0).bind(span.1).fetch_all(&mut *snapshot).await?;
        Ok(Self {
            from,
            to,
            feeds,
            queries: by_purpose(&mut snapshot, span, "query").await?,
            trials: by_purpose(&mut snapshot, span, "try rule").await?,
            reports: by_purpose(&mut snapshot, span, "report").await?,
            views: by_purpose(&mut snapshot, span, "view").await?,
            notifications: by_purpose(&mut snapshot, span, "notify").await?,
            looks: by_feed(&mut snapshot, span).await?,
            not_given: not_given.into_iter().collect(),
            alerts: outcomes(&mut snapshot, span).await?,
            actions: actions.into_iter().collect(),
        })
    }

    /// One page, with no script and nothing to fetch.
    pub fn to_html(&self) -> anyhow::Result<String> {
        // The name's ending is what turns escaping on.
        Ok(minijinja::Environment::new().render_named_str("report.html", include_str!("report.html"), Serde(self))?)
    }
}

async fn collected(connection: &mut AnyConnection, (start, end): Span) -> sqlx::Result<Vec<FeedFigures>> {
    let sql = "SELECT agency, name,
                   (SELECT CAST(COALESCE(SUM(row_count), 0) AS BIGINT) FROM event_files
                    WHERE feed = feeds.name AND retired_at IS NULL AND day >= $1 AND day < $2)
               FROM feeds ORDER BY agency, name";
    let rows = sqlx::query_as(sql).bind(start / DAY).bind(end / DAY).fetch_all(&mut *connection).await?;
    let accounts = identity::all_accounts(connection).await?;
    let figures = |(agency, feed, rows): (_, String, _)| {
        let readers = accounts.iter().filter(|account| account.can_read(&feed)).count();
        FeedFigures { agency, feed, rows, readers, ..Default::default() }
    };
    Ok(rows.into_iter().map(figures).collect())
}

async fn add_rights_and_erasures(
    connection: &mut AnyConnection,
    (start, end): Span,
    feeds: &mut [FeedFigures],
) -> sqlx::Result<()> {
    let sql = "SELECT action, subject FROM audit WHERE action IN ('grant feed', 'revoke feed', 'erase', 'erase on arrival') AND at >= $1 AND at < $2";
    let entries: Vec<(String, String)> = sqlx::query_as(sql).bind(start).bind(end).fetch_all(connection).await?;
    for (action, subject) in &entries {
        let words = Vec::from_iter(subject.split([' ', ',', ':']));
        for figures in feeds.iter_mut() {
            match (action.as_str(), &words[..]) {
                ("grant feed", [feed, ..]) if *feed == figures.feed => figures.grants += 1,
                ("revoke feed", [feed, ..]) if *feed == figures.feed => figures.revocations += 1,
                ("erase" | "erase on arrival", [rows, _, "of", feed, ..]) if *feed == figures.feed => {
                    figures.erasures += u64::from(action == "erase");
                    figures.erased_rows += rows.parse().unwrap_or(0);
                }
                _ => {}
            }
        }
    }
    Ok(())
}

async fn add_joining_rules(
    connection: &mut AnyConnection,
    (start, end): Span,
    feeds: &mut [FeedFigures],
) -> sqlx::Result<()> {
    let sql =
        "SELECT DISTINCT rule_name, feeds FROM alerts WHERE raised_at >= $1 AND raised_at < $2 ORDER BY rule_name";
    let rules: Vec<(String, String)> = sqlx::query_as(sql).bind(start).bind(end).fetch_all(connection).await?;
    for (rule, names) in rules {
        let names: Vec<String> = json::from_text(&names)?;
        let read = Vec::from_iter(feeds.iter_mut().filter(|figures| names.contains(&figures.feed)));
        if read.iter().any(|figures| figures.agency != read[0].agency) {
            for figures in read.into_iter().filter(|figures| !figures.joined_by.contains(&rule)) {
                figures.joined_by.push(rule.clone());
            }
        }
    }
    Ok(())
}

async fn by_purpose(
    connection: &mut AnyConnection,
    (start, end): Span,
    action: &str,
) -> sqlx::Result<Vec<PurposeCount>> {
    let sql = "SELECT COALESCE(purpose, ''), COUNT(*), COUNT(DISTINCT actor) FROM audit
               WHERE action = $1 AND at >= $2 AND at < $3 AND COALESCE(outcome, 'given') = 'given'
               GROUP BY purpose ORDER BY 2 DESC, 1";
    let rows = sqlx::query_as(sql).bind(action).bind(start).bind(end).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|(purpose, count, people)| PurposeCount { purpose, count, people }).collect())
}

async fn by_feed(connection: &mut AnyConnection, (start, end): Span) -> sqlx::Result<Vec<FeedLooks>> {
    let sql = "SELECT feed, COUNT(*) FILTER (WHERE outcome = 'given'), COUNT(DISTINCT actor) FILTER (WHERE outcome = 'given'),
                   COUNT(*) FILTER (WHERE outcome = 'refused')
               FROM (SELECT feed, actor, COALESCE(outcome, 'given') AS outcome FROM audit_feeds JOIN audit USING (sequence)
                     WHERE at >= $1 AND at < $2 AND feed NOT LIKE 'public.%') AS looks
               GROUP BY feed ORDER BY feed";
    let rows = sqlx::query_as(sql).bind(start).bind(end).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|(feed, given, people, refused)| FeedLooks { feed, given, people, refused }).collect())
}

async fn outcomes(connection: &mut AnyConnection, (start, end): Span) -> sqlx::Result<Vec<RuleOutcomes>> {
    let sql = "SELECT rule_name, COUNT(*), COUNT(*) FILTER (WHERE status = 'open'),
                   COUNT(*) FILTER (WHERE status IN ('acknowledged', 'assigned')), COUNT(*) FILTER (WHERE status = 'resolved')
               FROM alerts WHERE raised_at >= $1 AND raised_at < $2 GROUP BY rule_name ORDER BY rule_name";
    let rows = sqlx::query_as(sql).bind(start).bind(end).fetch_all(connection).await?;
    let outcomes =
        |(rule, raised, open, acknowledged, resolved)| RuleOutcomes { rule, raised, open, acknowledged, resolved };
    Ok(rows.into_iter().map(outcomes).collect())
}
