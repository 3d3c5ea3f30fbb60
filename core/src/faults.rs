//! What has been lost, and what is failing, on the way from a source to an operator.
//!
//! The platform's alerts, the feeds' problems, the metrics and `doctor` all show this one list.

use std::collections::HashMap;
use std::fmt::{self, Debug};

use citypro_broker::Topic;
use citypro_model::api::{PLATFORM_RULES, Severity};
use citypro_model::ranges;
use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_telemetry::Sample;
use serde_json::{Value, json};
use sqlx::AnyConnection;

use crate::db::edges::DuplicateEdge;
use crate::db::event_files::DiscardedFile;
use crate::db::feed_edges::ProgressReport;
use crate::db::lost_results::ResultLoss;
use crate::db::sequences::MissingRange;
use crate::{db, repository};

/// An edge that is in touch has sent again what it can by then. It is measured either way, as the clock may be set back.
const RESEND_GRACE: i64 = 15 * MICROS_PER_SECOND;
const SHORTEST_SOURCE_OUTAGE_SECONDS: u64 = 10;
/// The pauses before this try come to seven seconds.
const FEWEST_FAILED_TRIES: i64 = 4;
const HOUR: i64 = 3_600 * MICROS_PER_SECOND;
const DUPLICATE_SHOWN_FOR: i64 = HOUR / 6;

/// In the order of their names in [`PLATFORM_RULES`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    RowsMissing = 9,
    ResultsLost,
    StorageFailing,
    SourceFailing,
    RouteFailing,
    DuplicateEdge,
}

impl FaultKind {
    const ALL: [Self; 6] = [
        Self::RowsMissing,
        Self::ResultsLost,
        Self::StorageFailing,
        Self::SourceFailing,
        Self::RouteFailing,
        Self::DuplicateEdge,
    ];

    pub fn rule(self) -> &'static str {
        PLATFORM_RULES[self as usize]
    }

    pub fn severity(self) -> Severity {
        match self {
            Self::ResultsLost | Self::DuplicateEdge => Severity::Warning,
            _ => Severity::Critical,
        }
    }
}

pub struct Fault {
    pub kind: FaultKind,
    /// Tells it from others of its kind.
    pub subject: String,
    pub title: String,
    pub advice: &'static str,
    /// Those whose pages show it, and whose grants its alert needs.
    pub feeds: Vec<String>,
    pub facts: Value,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}. {}", self.title, self.advice)
    }
}

/// All but the missing rows that someone has written off, by resolving their alert. Those may never come back.
pub async fn active_faults(connection: &mut AnyConnection) -> sqlx::Result<Vec<Fault>> {
    let mut faults = all_faults(connection).await?;
    if faults.iter().any(|fault| fault.kind == FaultKind::RowsMissing) {
        let written_off = db::platform_alerts::resolved_subjects(connection, FaultKind::RowsMissing.rule()).await?;
        faults.retain(|fault| fault.kind != FaultKind::RowsMissing || !written_off.contains(&fault.subject));
    }
    Ok(faults)
}

pub async fn all_faults(connection: &mut AnyConnection) -> sqlx::Result<Vec<Fault>> {
    let (mut faults, now) = (Vec::new(), time::now());
    faults.extend(missing_rows(connection).await?);
    faults.extend(discarded_files(connection).await?);
    faults.extend(lost_results(connection).await?);
    faults.extend(failing_storage(connection).await?);
    faults.extend(failing_sources(connection).await?);
    faults.extend(failing_routes(connection, now).await?);
    faults.extend(duplicate_edges(connection, now).await?);
    Ok(faults)
}

pub async fn metrics(connection: &mut AnyConnection) -> sqlx::Result<Vec<Sample>> {
    let faults = active_faults(connection).await?;
    let of_kinds = FaultKind::ALL.map(|kind| {
        let count = faults.iter().filter(|fault| fault.kind == kind).count() as u64;
        let sample =
            Sample::new("citypro_core_faults", "Losses and failures that the platform's alerts tell of", count);
        sample.label("kind", kind.rule().trim_start_matches("platform."))
    });
    let lost = db::lost_results::count(connection, RESEND_GRACE).await?;
    let lost = Sample::new("citypro_core_lost_results", "Results that a rule gave and that never came", lost);
    Ok(of_kinds.into_iter().chain([lost]).collect())
}

/// With the verb that agrees.
fn counted(count: u64, noun: &str, of: &str, [one, several]: [&str; 2]) -> String {
    if count == 1 { format!("1 {noun} of {of} {one}") } else { format!("{count} {noun}s of {of} {several}") }
}

/// Each gap is a fault of its own, so that a new loss raises a new alert.
async fn missing_rows(connection: &mut AnyConnection) -> sqlx::Result<Vec<Fault>> {
    let gaps = db::sequences::missing_beyond(connection, RESEND_GRACE).await?.into_iter();
    let faults = gaps.map(|(feed, MissingRange { edge, rows, found_at })| {
        let count = ranges::length(&rows.sequences);
        Fault {
            kind: FaultKind::RowsMissing,
            subject: format!(
                "{feed}, rows {} to {} of {edge}",
                rows.sequences.start,
                rows.sequences.end.saturating_sub(1)
            ),
            title: counted(count, "row", &feed, ["is missing", "are missing"]),
            advice: "Its edge has not sent them again, but their sender can repeat them. Then resolve the alert.",
            facts: json!({ "feed": feed, "edge": edge, "rows": count, "found_at": instant(found_at) }),
            feeds: vec![feed],
        }
    });
    Ok(faults.collect())
}

async fn discarded_files(connection: &mut AnyConnection) -> sqlx::Result<Vec<Fault>> {
    let files = db::event_files::discarded(connection).await?;
    let faults = files.into_iter().map(|DiscardedFile { path, feed, rows, earliest, latest }| Fault {
        kind: FaultKind::RowsMissing,
        title: counted(rows, "row", &feed, ["is missing", "are missing"]),
        advice: "They were given up with a damaged file. Resolve the alert to write them off.",
        facts: json!({ "feed": feed, "file": path, "rows": rows, "from": instant(earliest), "to": instant(latest) }),
        feeds: vec![feed],
        subject: path,
    });
    Ok(faults.collect())
}

/// Of the last hour.
pub async fn result_losses(connection: &mut AnyConnection) -> sqlx::Result<Vec<ResultLoss>> {
    db::lost_results::recent(connection, HOUR, RESEND_GRACE).await
}

async fn lost_results(connection: &mut AnyConnection) -> sqlx::Result<Vec<Fault>> {
    let faults = result_losses(connection).await?.into_iter().map(|ResultLoss { rule, feeds, numbers }| {
        let count = ranges::length(&numbers);
        Fault {
            kind: FaultKind::ResultsLost,
            subject: format!("{rule}, results {} to {}", numbers.start, numbers.end.saturating_sub(1)),
            title: counted(count, "result", &format!("the rule {rule}"), ["was", "were"]) + " lost on the way",
            advice: "The rule is run again on the stored rows, and its health says so if that cannot be done.",
            feeds,
            facts: json!({ "rule": rule, "results": count }),
        }
    });
    Ok(faults.collect())
}

async fn failing_storage(connection: &mut AnyConnection) -> sqlx::Result<Vec<Fault>> {
    let mut outages = HashMap::<Topic, i64>::from_iter(db::topics::outages(connection).await?);
    let of_storage = repository::storage_outages(connection).await?;
    outages.extend(of_storage.into_iter().map(|(feed, since)| (Topic::Feed(feed), since)));
    let faults = outages.into_iter().map(|(topic, since)| {
        let feed = if let Topic::Feed(feed) = &topic { Some(feed.clone()) } else { None };
        let what = feed.as_ref().map_or("Alerts".into(), |feed| format!("Rows of {feed}"));
        Fault {
            kind: FaultKind::StorageFailing,
            subject: feed.clone().unwrap_or_else(|| topic.to_string()),
            title: format!("{what} cannot be stored"),
            advice: "They wait in the broker until the core can read and store them. Its log says why it cannot.",
            facts: json!({ "feed": feed, "since": instant(since) }),
            feeds: Vec::from_iter(feed),
        }
    });
    Ok(faults.collect())
}

async fn failing_sources(connection: &mut AnyConnection) -> sqlx::Result<Vec<Fault>> {
    let mut faults = Vec::new();
    for ProgressReport { feed, edge, progress, .. } in db::feed_edges::reports(connection).await? {
        if progress.source_failing_seconds >= Some(SHORTEST_SOURCE_OUTAGE_SECONDS) {
            faults.push(Fault {
                kind: FaultKind::SourceFailing,
                subject: format!("{feed} at {edge}"),
                title: format!("The {edge} edge cannot read the source of {feed}"),
                advice: "The edge's log says why.",
                facts: json!({ "feed": feed, "edge": edge }),
                feeds: vec![feed],
            });
        }
    }
    Ok(faults)
}

/// A route's problem goes with the next message that it delivers.
async fn failing_routes(connection: &mut AnyConnection, now: i64) -> sqlx::Result<Vec<Fault>> {
    let routes = db::notifications::failing_routes(connection, FEWEST_FAILED_TRIES, now - 24 * HOUR).await?;
    let faults = routes.into_iter().map(|route| Fault {
        kind: FaultKind::RouteFailing,
        title: format!("Notifications by the route {route} are failing"),
        advice: "The Notifications page says why.",
        feeds: Vec::new(),
        facts: json!({ "route": route }),
        subject: route,
    });
    Ok(faults.collect())
}

async fn duplicate_edges(connection: &mut AnyConnection, now: i64) -> sqlx::Result<Vec<Fault>> {
    let duplicates = db::edges::duplicated_since(connection, now - DUPLICATE_SHOWN_FOR).await?;
    let faults = duplicates.into_iter().map(|DuplicateEdge { feed, edge, seen_at }| Fault {
        kind: FaultKind::DuplicateEdge,
        subject: format!("{feed} at {edge}"),
        title: format!("Two processes have run at once as the {edge} edge of {feed}"),
        advice: "The rows of both are stored. Stop one, or enrol it under a name of its own.",
        facts: json!({ "feed": feed, "edge": edge, "seen_at": instant(seen_at) }),
        feeds: vec![feed],
    });
    Ok(faults.collect())
}
