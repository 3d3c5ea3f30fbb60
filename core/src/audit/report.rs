//! A period's transparency report. It holds counts and stated purposes: no rows, no queries and no user's name.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;

use chrono::{NaiveDate, NaiveTime};
use citypro_model::time::MICROS_PER_SECOND;
use citypro_store::Store;
use minijinja::value::Serde;
use serde::Serialize;
use sqlx::AnyConnection;

use crate::db;
use crate::db::transparency::{AlertingRule, Deed, FeedLooks, PurposeCount, RuleFigures, StoredRows};

const DAY: i64 = 86_400 * MICROS_PER_SECOND;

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
    alerts: Vec<RuleFigures>,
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

impl TransparencyReport {
    /// Days are UTC's, and both ends are included.
    pub async fn compile(store: &Store, from: NaiveDate, to: NaiveDate) -> sqlx::Result<Self> {
        let midnight = |day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc().timestamp_micros();
        let period = &(midnight(from)..midnight(to) + DAY);
        let mut snapshot = store.snapshot().await?;
        let mut feeds = collected(&mut snapshot, period).await?;
        add_rights_and_erasures(&mut snapshot, period, &mut feeds).await?;
        add_joining_rules(&mut snapshot, period, &mut feeds).await?;
        Ok(Self {
            from,
            to,
            feeds,
            queries: db::transparency::by_purpose(&mut snapshot, period, "query").await?,
            trials: db::transparency::by_purpose(&mut snapshot, period, "try rule").await?,
            reports: db::transparency::by_purpose(&mut snapshot, period, "report").await?,
            views: db::transparency::by_purpose(&mut snapshot, period, "view").await?,
            notifications: db::transparency::by_purpose(&mut snapshot, period, "notify").await?,
            looks: db::transparency::by_feed(&mut snapshot, period).await?,
            not_given: db::transparency::not_given_by_outcome(&mut snapshot, period).await?,
            alerts: db::transparency::by_rule(&mut snapshot, period).await?,
            actions: db::transparency::entries_by_action(&mut snapshot, period).await?,
        })
    }

    /// One page, with no script and nothing to fetch.
    pub fn to_html(&self) -> anyhow::Result<String> {
        // The name's ending is what turns escaping on.
        Ok(minijinja::Environment::new().render_named_str("report.html", include_str!("report.html"), Serde(self))?)
    }
}

async fn collected(connection: &mut AnyConnection, period: &Range<i64>) -> sqlx::Result<Vec<FeedFigures>> {
    let rows = db::transparency::stored_rows(connection, period.start / DAY..period.end / DAY).await?;
    let accounts = db::users::all(connection).await?;
    let figures = |StoredRows { agency, feed, rows }| {
        let readers = accounts.iter().filter(|account| account.can_read(&feed)).count();
        FeedFigures { agency, feed, rows, readers, ..Default::default() }
    };
    Ok(rows.into_iter().map(figures).collect())
}

async fn add_rights_and_erasures(
    connection: &mut AnyConnection,
    period: &Range<i64>,
    feeds: &mut [FeedFigures],
) -> sqlx::Result<()> {
    for Deed { action, subject } in db::transparency::grants_and_erasures(connection, period).await? {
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
    period: &Range<i64>,
    feeds: &mut [FeedFigures],
) -> sqlx::Result<()> {
    for AlertingRule { name: rule, feeds: names } in db::transparency::alerting_rules(connection, period).await? {
        let read = Vec::from_iter(feeds.iter_mut().filter(|figures| names.contains(&figures.feed)));
        if read.iter().any(|figures| figures.agency != read[0].agency) {
            for figures in read.into_iter().filter(|figures| !figures.joined_by.contains(&rule)) {
                figures.joined_by.push(rule.clone());
            }
        }
    }
    Ok(())
}
