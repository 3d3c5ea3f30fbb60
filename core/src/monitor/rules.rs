//! The platform's alerts about whatever keeps a rule from giving its results.

use std::collections::{BTreeMap, HashMap};

use citypro_model::api::{PLATFORM_RULES, Severity};
use citypro_model::link::{Awaited, Waiting};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_store::Store;
use serde_json::json;

use super::settling::PlatformAlerts;
use crate::alerts::{Alerts, PlatformAlert};
use crate::db;
use crate::db::feed_edges::ProgressReport;
use crate::db::platform_alerts::WatchedCount;
use crate::registry::{RuleCondition, rule_health};

const RULE_DEGRADED: &str = PLATFORM_RULES[3];
const RULE_WAITING: &str = PLATFORM_RULES[4];
const RULE_FAULTS: &str = PLATFORM_RULES[5];
const LATE_ROWS_UNUSED: &str = PLATFORM_RULES[6];

/// What happens in an instant, such as a fault, stays an alert for this long after it last did.
const LINGERING: i64 = 3_600 * MICROS_PER_SECOND;
const MOST_RULES_NAMED: usize = 10;

/// `can_blame` is false until the core has watched for long enough to have heard from every host.
pub async fn judge(alerts: &Alerts, reports: &[ProgressReport], can_blame: bool) -> sqlx::Result<PlatformAlerts> {
    let rules = rule_health::conditions(&mut *alerts.store.reader().await?, None).await?;
    let (mut counts, mut found) = (Counts::load(&alerts.store).await?, PlatformAlerts::new());
    judge_waits(alerts, &rules, can_blame, &mut found);
    for RuleCondition { id, name, version, feeds, health } in &rules {
        let Some(health) = health else { continue };
        // A cause may quote a row, so it stays on the rule's page, where it is not kept.
        let mut add = |kind: &str, title, facts| {
            let severity =
                if kind == RULE_DEGRADED && health.is_stopped { Severity::Critical } else { Severity::Warning };
            let problem = PlatformAlert { title, severity, feeds: feeds.clone(), facts };
            found.insert((kind.into(), name.clone()), Some(problem));
        };
        if health.is_stopped {
            add(RULE_DEGRADED, format!("The rule {name} has stopped, and gives no results"), json!({ "rule": name }));
        } else if health.degraded.is_some() {
            add(RULE_DEGRADED, format!("The rule {name} may be missing results"), json!({ "rule": name }));
        }
        if counts.has_risen_lately(format!("faults of {id}-{version}"), health.faults) {
            let title = format!("The SQL of the rule {name} fails on some rows");
            add(RULE_FAULTS, title, json!({ "rule": name, "faults": health.faults }));
        }
        if let Some(span) =
            health.incomplete.as_ref().filter(|span| counts.now - span.at.timestamp_micros() < LINGERING)
        {
            let title = format!("The rule {name} could not use some rows, and may be missing results");
            add(
                LATE_ROWS_UNUSED,
                title,
                json!({ "rule": name, "from": span.from, "to": span.to, "reason": span.reason }),
            );
        }
    }
    for reports in reports.chunk_by(|a, b| a.feed == b.feed) {
        let feed = &reports[0].feed;
        let tallies = reports.iter().map(|report| report.progress.tally);
        let rows = tallies.map(|tally| tally.late.saturating_sub(tally.within_horizon)).sum();
        if counts.has_risen_lately(format!("back-fill of {feed}"), rows)
            && rules.iter().any(|rule| rule.feeds.contains(feed))
        {
            let problem = PlatformAlert {
                title: format!("Rows of {feed} came later than its late_horizon, so no rule saw them"),
                severity: Severity::Warning,
                feeds: vec![feed.clone()],
                facts: json!({ "feed": feed, "rows": rows }),
            };
            found.insert((LATE_ROWS_UNUSED.into(), feed.clone()), Some(problem));
        }
    }
    counts.save(&alerts.store).await?;
    Ok(found)
}

/// Rules that read the same feeds and wait for the same thing share one alert.
fn judge_waits(alerts: &Alerts, rules: &[RuleCondition], can_blame: bool, found: &mut PlatformAlerts) {
    let timeout = alerts.city.current().alerts.waiting_after;
    let long_since = time::instant(time::now().saturating_sub(timeout.micros()));
    let mut waits = BTreeMap::<(&Awaited, &Vec<String>), Vec<_>>::new();
    for RuleCondition { name, feeds, health, .. } in rules {
        let waiting = health.as_ref().and_then(|health| health.waiting.as_ref());
        if let Some(Waiting { awaited, since }) = waiting.filter(|waiting| waiting.since <= long_since) {
            waits.entry((awaited, feeds)).or_default().push((name, since));
        }
    }
    for ((awaited, feeds), rules) in waits {
        let who = match rules[..] {
            [(name, _)] => format!("The rule {name} has"),
            _ => format!("{} rules have", rules.len()),
        };
        let named = Vec::from_iter(rules.iter().take(MOST_RULES_NAMED).map(|(name, _)| name.as_str())).join(", ");
        let problem = PlatformAlert {
            title: format!("{who} waited over {timeout} for {awaited}"),
            severity: if *awaited == Awaited::Worker { Severity::Critical } else { Severity::Warning },
            feeds: feeds.clone(),
            facts: json!({ "rules": named, "since": rules.iter().map(|(_, since)| since).min() }),
        };
        let subject = format!("{awaited}, for rules on {}", feeds.join(" and "));
        found.insert((RULE_WAITING.into(), subject), Some(problem).filter(|_| can_blame));
    }
}

/// Counts that should stay as they are. They are stored, so that a rise while no core watched is still seen.
struct Counts {
    known: HashMap<String, WatchedCount>,
    changed: Vec<(String, WatchedCount)>,
    now: i64,
}

impl Counts {
    async fn load(store: &Store) -> sqlx::Result<Self> {
        Ok(Self { known: db::platform_alerts::watched_counts(store).await?, changed: Vec::new(), now: time::now() })
    }

    fn has_risen_lately(&mut self, name: String, count: u64) -> bool {
        let count = count.cast_signed();
        let WatchedCount { count: known, rose_at } = self.known.get(&name).copied().unwrap_or_default();
        let rose_at = if count > known { self.now } else { rose_at };
        if count != known {
            self.changed.push((name, WatchedCount { count, rose_at }));
        }
        self.now - rose_at < LINGERING
    }

    async fn save(self, store: &Store) -> sqlx::Result<()> {
        if self.changed.is_empty() {
            return Ok(());
        }
        db::platform_alerts::save_watched_counts(store, &self.changed).await
    }
}
