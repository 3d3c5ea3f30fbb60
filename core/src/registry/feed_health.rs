//! How each feed is doing, by its edges' reports and by what the core has stored.

use std::collections::BTreeMap;

use citypro_broker::Topic;
use citypro_model::Contract;
use citypro_model::api::{Feed, FeedField, FeedState};
use citypro_model::link::HEARTBEAT_SECONDS;
use citypro_model::tally::Tally;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_store::Store;

use super::adoption;
use crate::damage::{self, DamagedFile};
use crate::db;
use crate::db::feed_edges::FeedEdge;
use crate::db::feeds::FeedRecord;
use crate::faults::{Fault, FaultKind, active_faults};

const UNREACHABLE_AFTER: i64 = 5 * HEARTBEAT_SECONDS as i64 * MICROS_PER_SECOND;
const QUIET_AFTER: i64 = 60 * MICROS_PER_SECOND;

pub async fn describe(store: &Store) -> anyhow::Result<Vec<Feed>> {
    let keyless = Vec::from_iter(db::edges::all(store).await?.into_iter().filter(|edge| edge.key.is_none()));
    let mut snapshot = store.snapshot().await?;
    let records = db::feeds::all(&mut snapshot).await?;
    let damaged = damage::damaged_files(&mut snapshot).await?;
    let (mut feeds, now) = (Vec::new(), time::now());
    let faults = active_faults(&mut snapshot).await?;
    for FeedRecord { name, agency, contract, contract_version, rules_need_approval } in records {
        let faults = Vec::from_iter(faults.iter().filter(|fault| fault.feeds.contains(&name)));
        let read = db::topics::progress(&mut snapshot, &Topic::Feed(name.clone())).await?;
        let edges = db::feed_edges::of_feed(&mut snapshot, &name).await?;
        let reports = || edges.iter().filter_map(|edge| edge.progress.as_ref());
        let mut tally = Tally::default();
        reports().for_each(|(progress, _)| tally += progress.tally);
        let extent = db::event_files::extent(&mut snapshot, &name).await?;
        let contract = Contract::parse_feed(&contract)?;
        let lateness = reports().filter_map(|(progress, _)| progress.lateness).max().unwrap_or(contract.lateness());
        let mut refusals = BTreeMap::<String, u64>::new();
        for (reason, rows) in reports().flat_map(|(progress, _)| &progress.refusals) {
            let sum = refusals.entry(reason.clone()).or_default();
            *sum = sum.saturating_add(*rows);
        }
        let damage = DamagedFile::describe(damaged.iter().filter(|file| file.feed == name));
        let discarded = db::event_files::discarded_rows(&mut snapshot, &name).await?;
        let in_touch = reports().filter(|(_, at)| is_in_touch(*at, now));
        // An edge tells of its own source, and a rule's name is not for all who may see the feed.
        let told =
            faults.iter().filter(|fault| !matches!(fault.kind, FaultKind::SourceFailing | FaultKind::ResultsLost));
        let mismatches = adoption::mismatches(&mut snapshot, &name).await?;
        let concealing = db::erasures::unconcealed(&mut snapshot, &name).await?.into_iter();
        let told = (told.map(ToString::to_string).chain(Vec::from_iter(mismatches.iter().map(adoption::describe))))
            .chain(
                concealing.map(|field| {
                    format!("`{field}` has been made private, and its stored values are being rewritten.")
                }),
            );
        let is_revoked = |own: &&FeedEdge| {
            keyless.iter().any(|edge| edge.name == own.edge)
                && own.progress.as_ref().is_some_and(|(progress, _)| !progress.has_ended())
        };
        let revoked = Vec::from_iter(edges.iter().filter(is_revoked).map(|own| {
            format!("Its edge `{}` has been revoked, and can send nothing until it enrols again.", own.edge)
        }));
        feeds.push(Feed {
            rows_last_minute: in_touch.map(|(progress, _)| progress.rows_last_minute).fold(0, u64::saturating_add),
            refusals,
            contract_version,
            back_fill: tally.back_fill(),
            lateness_seconds: lateness.0.as_secs_f64(),
            lateness_is_learned: contract.lateness.is_none(),
            fields: contract.fields.into_iter().map(|field| FeedField { name: field.name, kind: field.kind }).collect(),
            edges: edges.iter().map(|edge| edge.edge.clone()).collect(),
            state: if revoked.is_empty() { state(&edges, &faults, now) } else { FeedState::Failing },
            withheld: edges.iter().any(|edge| edge.is_withheld),
            rules_need_approval: rules_need_approval || edges.iter().any(|edge| edge.is_withheld),
            mismatches,
            readable: false,
            backlog: reports().map(|(progress, _)| progress.backlog).fold(0, u64::saturating_add),
            retained_bytes: reports().filter_map(|(progress, _)| progress.retained_bytes).reduce(u64::saturating_add),
            stored: extent.rows,
            missing: read.missing_rows.saturating_sub(read.recovered_rows).saturating_add(discarded),
            earliest_event: extent.earliest.map(instant),
            latest_event: extent.latest.map(instant),
            last_heartbeat: reports().map(|(_, at)| instant(*at)).min(),
            problems: reports()
                .flat_map(|(progress, _)| progress.problems.clone())
                .chain(revoked)
                .chain(told)
                .chain(damage)
                .collect(),
            tally,
            name,
            agency,
        });
    }
    Ok(feeds)
}

/// Either way, since the clock may have been set back after the last heartbeat.
pub fn is_in_touch(heard_at: i64, now: i64) -> bool {
    (now - heard_at).abs() <= UNREACHABLE_AFTER
}

fn state(edges: &[FeedEdge], faults: &[&Fault], now: i64) -> FeedState {
    let reports: Vec<_> = edges.iter().filter_map(|edge| edge.progress.as_ref()).collect();

    let has = |kind| faults.iter().any(|fault| fault.kind == kind);
    if has(FaultKind::StorageFailing) {
        FeedState::Failing
    } else if reports.is_empty() {
        FeedState::Waiting
    } else if reports.len() == edges.len() && reports.iter().all(|(progress, _)| progress.has_ended()) {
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
