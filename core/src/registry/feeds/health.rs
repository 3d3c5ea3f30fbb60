//! How each feed is doing, by its edges' reports and by what the core has stored.

use std::collections::BTreeMap;

use citypro_broker::Topic;
use citypro_model::Contract;
use citypro_model::api::{Feed, FeedField, FeedState};
use citypro_model::link::{FeedProgress, HEARTBEAT_SECONDS};
use citypro_model::tally::Tally;
use citypro_model::time::{self, MICROS_PER_SECOND, Watermark, instant};
use citypro_store::{Store, json};
use sqlx::AnyConnection;

use super::adoption;
use crate::faults::{Fault, FaultKind, standing_faults};
use crate::{erasure, repository, topics};

const UNREACHABLE_AFTER: i64 = 5 * HEARTBEAT_SECONDS as i64 * MICROS_PER_SECOND;
const QUIET_AFTER: i64 = 60 * MICROS_PER_SECOND;

pub struct EdgeReport {
    pub edge: String,
    pub is_withheld: bool,
    /// And when it came.
    pub progress: Option<(FeedProgress, i64)>,
}

pub async fn describe(store: &Store) -> anyhow::Result<Vec<Feed>> {
    let mut snapshot = store.snapshot().await?;
    let sql = "SELECT name, agency, contract, contract_version, rules_need_approval FROM feeds ORDER BY name";
    let rows: Vec<(String, String, String, i64, i64)> = sqlx::query_as(sql).fetch_all(&mut *snapshot).await?;
    let damaged = repository::damaged_files(&mut snapshot).await?;
    let (mut feeds, now) = (Vec::new(), time::now());
    let faults = standing_faults(&mut snapshot).await?;
    for (name, agency, contract, version, rules_need_approval) in rows {
        let faults = Vec::from_iter(faults.iter().filter(|fault| fault.feeds.contains(&name)));
        let read = topics::load(&mut snapshot, &Topic::Feed(name.clone())).await?;
        let edges = edge_reports(&mut snapshot, &name).await?;
        let reports = || edges.iter().filter_map(|edge| edge.progress.as_ref());
        let mut tally = Tally::default();
        reports().for_each(|(progress, _)| tally += progress.tally);
        let extent = repository::extent(&mut snapshot, &name).await?;
        let contract = Contract::parse_feed(&contract)?;
        let lateness = reports().filter_map(|(progress, _)| progress.lateness).max().unwrap_or(contract.lateness());
        let mut refusals = BTreeMap::<String, u64>::new();
        for (reason, rows) in reports().flat_map(|(progress, _)| &progress.refusals) {
            let sum = refusals.entry(reason.clone()).or_default();
            *sum = sum.saturating_add(*rows);
        }
        let damage = repository::DamagedFile::describe(damaged.iter().filter(|file| file.feed == name));
        let discarded = repository::discarded_rows(&mut snapshot, &name).await?;
        let in_touch = reports().filter(|(_, at)| is_in_touch(*at, now));
        // An edge tells of its own source, and a rule's name is not for all who may see the feed.
        let told =
            faults.iter().filter(|fault| !matches!(fault.kind, FaultKind::SourceFailing | FaultKind::ResultsLost));
        let mismatches = adoption::mismatches(&mut snapshot, &name).await?;
        let concealing = erasure::unconcealed(&mut snapshot, &name).await?.into_iter();
        let told = (told.map(ToString::to_string).chain(Vec::from_iter(mismatches.iter().map(adoption::describe))))
            .chain(
                concealing.map(|field| {
                    format!("`{field}` has been made private, and its stored values are being rewritten.")
                }),
            );
        feeds.push(Feed {
            rows_last_minute: in_touch.map(|(progress, _)| progress.rows_last_minute).fold(0, u64::saturating_add),
            refusals,
            contract_version: version as u32,
            back_fill: tally.back_fill(),
            lateness_seconds: lateness.0.as_secs_f64(),
            lateness_is_learned: contract.lateness.is_none(),
            fields: contract.fields.into_iter().map(|field| FeedField { name: field.name, kind: field.kind }).collect(),
            edges: edges.iter().map(|edge| edge.edge.clone()).collect(),
            state: state(&edges, &faults, now),
            withheld: edges.iter().any(|edge| edge.is_withheld),
            rules_need_approval: rules_need_approval != 0 || edges.iter().any(|edge| edge.is_withheld),
            mismatches,
            readable: false,
            backlog: reports().map(|(progress, _)| progress.backlog).fold(0, u64::saturating_add),
            retained_bytes: reports().filter_map(|(progress, _)| progress.retained_bytes).reduce(u64::saturating_add),
            stored: extent.rows,
            missing: read.missing_rows.saturating_sub(read.recovered_rows).saturating_add(discarded),
            earliest_event: extent.earliest.map(instant),
            latest_event: extent.latest.map(instant),
            last_heartbeat: reports().map(|(_, at)| instant(*at)).min(),
            problems: reports().flat_map(|(progress, _)| progress.problems.clone()).chain(told).chain(damage).collect(),
            tally,
            name,
            agency,
        });
    }
    Ok(feeds)
}

pub async fn edge_reports(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<EdgeReport>> {
    let sql = "SELECT edge, is_withheld, progress, reported_at FROM feed_edges WHERE feed = $1 ORDER BY edge";
    let rows: Vec<(String, i64, Option<String>, Option<i64>)> =
        sqlx::query_as(sql).bind(feed).fetch_all(connection).await?;
    let report = |(edge, is_withheld, progress, at)| {
        Ok(EdgeReport { edge, is_withheld: is_withheld != 0, progress: json::from_nullable(progress)?.zip(at) })
    };
    rows.into_iter().map(report).collect()
}

/// Either way, since the clock may have been set back after the last heartbeat.
pub fn is_in_touch(heard_at: i64, now: i64) -> bool {
    (now - heard_at).abs() <= UNREACHABLE_AFTER
}

fn state(edges: &[EdgeReport], faults: &[&Fault], now: i64) -> FeedState {
    let reports: Vec<_> = edges.iter().filter_map(|edge| edge.progress.as_ref()).collect();
    let has_ended = |progress: &FeedProgress| progress.watermark == Some(Watermark::END) && progress.backlog == 0;
    let has = |kind| faults.iter().any(|fault| fault.kind == kind);
    if has(FaultKind::StorageFailing) {
        FeedState::Failing
    } else if reports.is_empty() {
        FeedState::Waiting
    } else if reports.len() == edges.len() && reports.iter().all(|(progress, _)| has_ended(progress)) {
        FeedState::Complete
    } else if reports.len() < edges.len() || reports.iter().any(|(_, at)| !is_in_touch(*at, now)) {
        FeedState::Unreachable
    } else if has(FaultKind::SourceFailing) {
        FeedState::Failing
    } else if reports
        .iter()
        .any(|(progress, _)| progress.last_received.is_some_and(|at| now.saturating_sub(at) < QUIET_AFTER))
    {
        FeedState::Live
    } else {
        FeedState::Quiet
    }
}
