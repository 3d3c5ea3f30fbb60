//! Looks at the edges, the feeds and the rules each second. Any number of cores may do this at once.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use citypro_model::api::{Edge, PLATFORM_RULES, Severity};
use citypro_model::tally::Tally;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_runtime::retry::Backoff;
use serde_json::json;

use super::settling::{PlatformAlerts, settle};
use super::{damaged_files, missing_fields, rules};
use crate::alerts::{Alerts, PlatformAlert};
use crate::db;
use crate::db::feed_edges::ProgressReport;
use crate::faults::{Fault, all_faults};

const EDGE_UNREACHABLE: &str = PLATFORM_RULES[0];
const FEED_QUIET: &str = PLATFORM_RULES[1];
const ROWS_REFUSED: &str = PLATFORM_RULES[2];

/// Refusals are many when, over this long, they reach both a number and a share of the rows.
const REFUSAL_WINDOW: i64 = 5 * 60 * MICROS_PER_SECOND;
const FEWEST_REFUSALS: u64 = 20;
const ONE_REFUSAL_IN: u64 = 10;

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn keep_watch(alerts: &Alerts) {
    let mut backoff = Backoff::new("watching over alerts");
    let mut monitor = Monitor::default();
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(error) = monitor.round(alerts).await {
            backoff.after(error).await;
        }
    }
}

#[derive(Default)]
struct Monitor {
    /// Each feed's tally over the last window, earliest first.
    tallies: BTreeMap<String, VecDeque<(i64, Tally)>>,
    /// Since when this core has looked without a break. It cannot blame an edge for its own absence.
    watching_since: i64,
    last_round: i64,
}

impl Monitor {
    async fn round(&mut self, alerts: &Alerts) -> anyhow::Result<()> {
        let now = time::now();
        // Here and below, the clock may also have been set back.
        if (now - std::mem::replace(&mut self.last_round, now)).abs() > 10 * MICROS_PER_SECOND {
            self.watching_since = now;
        }
        let mut connection = alerts.store.reader().await?;
        let reports = db::feed_edges::reports(&mut connection).await?;
        let known = db::platform_alerts::active(&mut connection).await?;
        let faults = all_faults(&mut connection).await?;
        drop(connection);
        let can_blame = self.has_watched_for(alerts.city.current().alerts.unreachable_after.micros());
        let mut found = rules::judge(alerts, &reports, can_blame).await?;
        for Fault { kind, subject, title, feeds, facts, .. } in faults {
            let problem = PlatformAlert { title, severity: kind.severity(), feeds, facts };
            found.insert((kind.rule().into(), subject), Some(problem));
        }
        damaged_files::judge(&alerts.store, &mut found).await?;
        self.judge_edges(alerts, &db::edges::all(&alerts.store).await?, &reports, &mut found);
        for reports in reports.chunk_by(|a, b| a.feed == b.feed) {
            self.judge_quiet(alerts, reports, &mut found);
            self.judge_refusals(reports, &mut found);
            missing_fields::judge(reports, &mut found);
        }
        let has_begun = found.iter().any(|(name, problem)| problem.is_some() && !known.contains_key(name));
        if has_begun || known.keys().any(|name| !found.contains_key(name)) {
            settle(alerts, found).await?;
        }
        Ok(())
    }

    fn has_watched_for(&self, micros: i64) -> bool {
        self.last_round - self.watching_since >= micros
    }

    fn judge_edges(&self, alerts: &Alerts, edges: &[Edge], reports: &[ProgressReport], found: &mut PlatformAlerts) {
        let timeout = alerts.city.current().alerts.unreachable_after.micros();
        for ProgressReport { edge, at, .. } in reports.iter().filter(|report| !report.progress.has_ended()) {
            let latest = reports.iter().filter(|other| other.edge == *edge).map(|other| other.at).fold(*at, i64::max);
            // One that is revoked is meant to be silent, and its feeds say so.
            let Some(key_since) = edges.iter().find(|own| own.name == *edge).and_then(|own| own.key_since) else {
                continue;
            };
            if (self.last_round - latest).abs() > timeout {
                let has_just_enrolled = (self.last_round - key_since.timestamp_micros()).abs() <= timeout;
                let problem = (self.has_watched_for(timeout) && !has_just_enrolled).then(|| PlatformAlert {
                    title: format!("The {edge} edge is unreachable"),
                    severity: Severity::Critical,
                    feeds: Vec::new(),
                    facts: json!({ "edge": edge, "last_heartbeat": instant(latest) }),
                });
                found.insert((EDGE_UNREACHABLE.into(), edge.clone()), problem);
            }
        }
    }

    fn judge_quiet(&self, alerts: &Alerts, reports: &[ProgressReport], found: &mut PlatformAlerts) {
        let city = alerts.city.current();
        let (feed, settings) = (&reports[0].feed, &city.alerts);
        let timeout = settings.quiet_after_by_feed.get(feed).unwrap_or(&settings.quiet_after);
        let Some(latest) = reports.iter().filter_map(|report| report.progress.last_received).max() else { return };
        // Measured up to the last heartbeat, so that an edge which is cut off is not called quiet as well.
        let heard_at = reports.iter().map(|report| report.at).fold(self.last_round, i64::min);
        if heard_at.saturating_sub(latest) > timeout.micros()
            && !reports.iter().all(|report| report.progress.has_ended())
        {
            let problem = PlatformAlert {
                title: format!("No rows from {feed} for {timeout}"),
                severity: Severity::Warning,
                feeds: vec![feed.clone()],
                facts: json!({ "feed": feed, "last_row": instant(latest) }),
            };
            found.insert((FEED_QUIET.into(), feed.clone()), Some(problem));
        }
    }

    fn judge_refusals(&mut self, reports: &[ProgressReport], found: &mut PlatformAlerts) {
        let (feed, mut tally) = (&reports[0].feed, Tally::default());
        reports.iter().for_each(|report| tally += report.progress.tally);
        let tallies = self.tallies.entry(feed.clone()).or_default();
        tallies.retain(|(at, _)| self.last_round - at <= REFUSAL_WINDOW);
        tallies.push_back((self.last_round, tally));
        let broken = |tally: Tally| tally.refused.saturating_sub(tally.filtered);
        let (_, earlier) = tallies[0];
        let (refused, received) =
            (broken(tally).saturating_sub(broken(earlier)), tally.received.saturating_sub(earlier.received));
        let problem = (refused >= FEWEST_REFUSALS.max(received / ONE_REFUSAL_IN)).then(|| PlatformAlert {
            title: format!("Many rows of {feed} are being refused"),
            severity: Severity::Warning,
            feeds: vec![feed.clone()],
            facts: json!({ "feed": feed, "refused": refused, "received": received }),
        });
        if problem.is_some() || !self.has_watched_for(REFUSAL_WINDOW) {
            found.insert((ROWS_REFUSED.into(), feed.clone()), problem);
        }
    }
}
