//! The platform's alerts about whatever keeps a rule from giving its results.

use std::collections::{BTreeMap, HashMap};

use citypro_model::api::{PLATFORM_RULES, Severity};
use citypro_model::link::{Awaited, Waiting};
use citypro_model::time::{self, MICROS_PER_SECOND};
use serde_json::json;

use super::troubles::{Report, Trouble, Troubles};
use crate::Core;
use crate::registry::rule_health::{self, RuleCondition};

const RULE_DEGRADED: &str = PLATFORM_RULES[3];
const RULE_WAITING: &str = PLATFORM_RULES[4];
const RULE_FAULTS: &str = PLATFORM_RULES[5];
const LATE_ROWS_UNUSED: &str = PLATFORM_RULES[6];

/// What happens in an instant, such as a fault, stays a trouble for this long after it last did.
const LINGERING: i64 = 3_600 * MICROS_PER_SECOND;
const MOST_RULES_NAMED: usize = 10;

/// `can_blame` is false until the core has watched for long enough to have heard from every host.
pub(super) async fn judge(core: &Core, reports: &[Report], can_blame: bool) -> sqlx::Result<Troubles> {
    let rules = rule_health::conditions(&mut *core.store.pool().acquire().await?, None).await?;
    let (mut counts, mut troubles) = (Counts::load(core).await?, Troubles::new());
    judge_waits(core, &rules, can_blame, &mut troubles);
    for RuleCondition { id, name, version, feeds, health } in &rules {
        let Some(health) = health else { continue };
        // A cause may quote a row, so it stays on the rule's page, where it is not kept.
        let mut add = |kind: &str, title, facts| {
            let severity =
                if kind == RULE_DEGRADED && health.is_stopped { Severity::Critical } else { Severity::Warning };
            let trouble = Trouble { title, severity, feeds: feeds.clone(), facts };
            troubles.insert((kind.into(), name.clone()), Some(trouble));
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
            let trouble = Trouble {
                title: format!("Rows of {feed} came later than its late_horizon, so no rule saw them"),
                severity: Severity::Warning,
                feeds: vec![feed.clone()],
                facts: json!({ "feed": feed, "rows": rows }),
            };
            troubles.insert((LATE_ROWS_UNUSED.into(), feed.clone()), Some(trouble));
        }
    }
    counts.save(core).await?;
    Ok(troubles)
}

/// Rules that read the same feeds and wait for the same thing share one alert.
fn judge_waits(core: &Core, rules: &[RuleCondition], can_blame: bool, troubles: &mut Troubles) {
    let patience = core.city.alerts.waiting_after;
    let long_since = time::instant(time::now().saturating_sub(patience.micros()));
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
        let trouble = Trouble {
            title: format!("{who} waited over {patience} for {awaited}"),
            severity: if *awaited == Awaited::Worker { Severity::Critical } else { Severity::Warning },
            feeds: feeds.clone(),
            facts: json!({ "rules": named, "since": rules.iter().map(|(_, since)| since).min() }),
        };
        let subject = format!("{awaited}, for rules on {}", feeds.join(" and "));
        troubles.insert((RULE_WAITING.into(), subject), Some(trouble).filter(|_| can_blame));
    }
}

/// Counts that should stay as they are. They are stored, so that a rise while no core watched is still seen.
struct Counts {
    known: HashMap<String, (i64, i64)>,
    changed: Vec<(String, i64, i64)>,
    now: i64,
}

impl Counts {
    async fn load(core: &Core) -> sqlx::Result<Self> {
        let query = sqlx::query_as::<_, (String, i64, i64)>("SELECT name, count, rose_at FROM watched_counts");
        let known = query.fetch_all(core.store.pool()).await?.into_iter().map(|(name, count, at)| (name, (count, at)));
        Ok(Self { known: known.collect(), changed: Vec::new(), now: time::now() })
    }

    fn has_risen_lately(&mut self, name: String, count: u64) -> bool {
        let count = count.cast_signed();
        let (known, rose_at) = self.known.get(&name).copied().unwrap_or((0, 0));
        let rose_at = if count > known { self.now } else { rose_at };
        if count != known {
            self.changed.push((name, count, rose_at));
        }
        self.now - rose_at < LINGERING
    }

    async fn save(self, core: &Core) -> sqlx::Result<()> {
        if self.changed.is_empty() {
            return Ok(());
        }
        let sql = "INSERT INTO watched_counts (name, count, rose_at) VALUES {rows}
                   ON CONFLICT (name) DO UPDATE SET count = excluded.count, rose_at = excluded.rose_at";
        let mut transaction = core.store.write().await?;
        citypro_store::bulk::execute(&mut transaction, sql, 3, &self.changed, |row, (name, count, rose_at)| {
            row.bind(name).bind(count).bind(rose_at)
        })
        .await?;
        transaction.commit().await
    }
}
