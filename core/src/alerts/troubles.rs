//! The platform's own alerts. A trouble raises one alert when it begins, and resolves it when it ends.

use std::collections::{BTreeMap, VecDeque};

use citypro_model::RawJson;
use citypro_model::api::{AlertEvent, AlertStatus, Outcome, PLATFORM_RULES, Severity};
use citypro_model::link::FeedProgress;
use citypro_model::tally::Tally;
use citypro_model::time::{self, MICROS_PER_SECOND, Watermark, instant};
use citypro_store::json;
use serde_json::{Value, json};
use sqlx::AnyConnection;

use super::desk::{Desk, Finding};
use super::record::Record;
use crate::faults::{Fault, all_faults};
use crate::{Core, random_hex};

const EDGE_UNREACHABLE: &str = PLATFORM_RULES[0];
const FEED_QUIET: &str = PLATFORM_RULES[1];
const ROWS_REFUSED: &str = PLATFORM_RULES[2];

/// Refusals are many when, over this long, they reach both a number and a share of the rows.
const REFUSAL_WINDOW: i64 = 5 * 60 * MICROS_PER_SECOND;
const FEWEST_REFUSALS: u64 = 20;
const ONE_REFUSAL_IN: u64 = 10;

/// What one look found, by rule and subject. A trouble that is `None` cannot be judged now, and stays as it is.
pub(super) type Troubles = BTreeMap<(String, String), Option<Trouble>>;

pub(super) struct Trouble {
    pub title: String,
    pub severity: Severity,
    /// Its alert is for those who are granted these.
    pub feeds: Vec<String>,
    pub facts: Value,
}

#[derive(Default)]
pub struct Lookout {
    /// Each feed's tally over the last window, earliest first.
    tallies: BTreeMap<String, VecDeque<(i64, Tally)>>,
    /// Since when this core has looked without a break. It cannot blame an edge for its own absence.
    watching_since: i64,
    last_look: i64,
}

pub(super) struct Report {
    pub feed: String,
    pub edge: String,
    pub progress: FeedProgress,
    pub at: i64,
}

impl Lookout {
    pub async fn look(&mut self, core: &Core) -> anyhow::Result<()> {
        let now = time::now();
        // Here and below, the clock may also have been set back.
        if (now - std::mem::replace(&mut self.last_look, now)).abs() > 10 * MICROS_PER_SECOND {
            self.watching_since = now;
        }
        let mut connection = core.store.pool().acquire().await?;
        let (reports, known) = (reports(&mut connection).await?, known(&mut connection).await?);
        let faults = all_faults(&mut connection).await?;
        drop(connection);
        let can_blame = self.has_watched_for(core.city.alerts.unreachable_after.micros());
        let mut troubles = super::rule_troubles::judge(core, &reports, can_blame).await?;
        for Fault { kind, subject, title, feeds, facts, .. } in faults {
            let trouble = Trouble { title, severity: kind.severity(), feeds, facts };
            troubles.insert((kind.rule().into(), subject), Some(trouble));
        }
        super::damaged_files::judge(core, &mut troubles).await?;
        self.judge_edges(core, &reports, &mut troubles);
        for reports in reports.chunk_by(|a, b| a.feed == b.feed) {
            self.judge_quiet(core, reports, &mut troubles);
            self.judge_refusals(reports, &mut troubles);
            super::missing_fields::judge(reports, &mut troubles);
        }
        let has_begun = troubles.iter().any(|(name, trouble)| trouble.is_some() && !known.contains_key(name));
        if has_begun || known.keys().any(|name| !troubles.contains_key(name)) {
            settle(core, troubles).await?;
        }
        Ok(())
    }

    fn has_watched_for(&self, micros: i64) -> bool {
        self.last_look - self.watching_since >= micros
    }

    fn judge_edges(&self, core: &Core, reports: &[Report], troubles: &mut Troubles) {
        let patience = core.city.alerts.unreachable_after.micros();
        for Report { edge, at, .. } in reports.iter().filter(|report| !report.has_ended()) {
            let latest = reports.iter().filter(|other| other.edge == *edge).map(|other| other.at).fold(*at, i64::max);
            if (self.last_look - latest).abs() > patience {
                let trouble = self.has_watched_for(patience).then(|| Trouble {
                    title: format!("The {edge} edge is unreachable"),
                    severity: Severity::Critical,
                    feeds: Vec::new(),
                    facts: json!({ "edge": edge, "last_heartbeat": instant(latest) }),
                });
                troubles.insert((EDGE_UNREACHABLE.into(), edge.clone()), trouble);
            }
        }
    }

    fn judge_quiet(&self, core: &Core, reports: &[Report], troubles: &mut Troubles) {
        let (feed, settings) = (&reports[0].feed, &core.city.alerts);
        let patience = settings.quiet_after_by_feed.get(feed).unwrap_or(&settings.quiet_after);
        let Some(latest) = reports.iter().filter_map(|report| report.progress.last_received).max() else { return };
        // Measured up to the last heartbeat, so that an edge which is cut off is not called quiet as well.
        let heard_at = reports.iter().map(|report| report.at).fold(self.last_look, i64::min);
        if heard_at.saturating_sub(latest) > patience.micros() && !reports.iter().all(Report::has_ended) {
            let trouble = Trouble {
                title: format!("No rows from {feed} for {patience}"),
                severity: Severity::Warning,
                feeds: vec![feed.clone()],
                facts: json!({ "feed": feed, "last_row": instant(latest) }),
            };
            troubles.insert((FEED_QUIET.into(), feed.clone()), Some(trouble));
        }
    }

    fn judge_refusals(&mut self, reports: &[Report], troubles: &mut Troubles) {
        let (feed, mut tally) = (&reports[0].feed, Tally::default());
        reports.iter().for_each(|report| tally += report.progress.tally);
        let tallies = self.tallies.entry(feed.clone()).or_default();
        tallies.retain(|(at, _)| self.last_look - at <= REFUSAL_WINDOW);
        tallies.push_back((self.last_look, tally));
        let broken = |tally: Tally| tally.refused.saturating_sub(tally.filtered);
        let (_, earlier) = tallies[0];
        let (refused, received) =
            (broken(tally).saturating_sub(broken(earlier)), tally.received.saturating_sub(earlier.received));
        let trouble = (refused >= FEWEST_REFUSALS.max(received / ONE_REFUSAL_IN)).then(|| Trouble {
            title: format!("Many rows of {feed} are being refused"),
            severity: Severity::Warning,
            feeds: vec![feed.clone()],
            facts: json!({ "feed": feed, "refused": refused, "received": received }),
        });
        if trouble.is_some() || !self.has_watched_for(REFUSAL_WINDOW) {
            troubles.insert((ROWS_REFUSED.into(), feed.clone()), trouble);
        }
    }
}

impl Report {
    fn has_ended(&self) -> bool {
        self.progress.watermark == Some(Watermark::END) && self.progress.backlog == 0
    }
}

/// In order of feed. An edge that has never reported is still being set up.
async fn reports(connection: &mut AnyConnection) -> sqlx::Result<Vec<Report>> {
    let sql = "SELECT feed, edge, progress, reported_at FROM feed_edges WHERE progress IS NOT NULL ORDER BY feed";
    let rows: Vec<(String, String, String, i64)> = sqlx::query_as(sql).fetch_all(connection).await?;
    let report = |(feed, edge, progress, at): (_, _, String, _)| {
        Ok(Report { feed, edge, progress: json::from_text(&progress)?, at })
    };
    rows.into_iter().map(report).collect()
}

/// The alert of each trouble that has one.
async fn known(connection: &mut AnyConnection) -> sqlx::Result<BTreeMap<(String, String), String>> {
    let rows = sqlx::query_as("SELECT rule_name, subject, alert FROM troubles").fetch_all(connection).await?;
    Ok(rows.into_iter().map(|(rule, subject, alert)| ((rule, subject), alert)).collect())
}

async fn settle(core: &Core, mut troubles: Troubles) -> anyhow::Result<()> {
    let mut desk = Desk::open(core).await?;
    for (name, alert) in known(desk.connection()).await? {
        if troubles.remove(&name).is_none() {
            sqlx::query("DELETE FROM troubles WHERE alert = $1").bind(&alert).execute(desk.connection()).await?;
            let mut record = Record::load(desk.connection(), &alert).await?;
            if record.alert.status != AlertStatus::Resolved {
                desk.take(&mut record, AlertEvent::Resolved { outcome: Outcome::Real }, None, Some("It has cleared."))
                    .await?;
            }
        }
    }
    for ((rule, subject), trouble) in troubles {
        let Some(Trouble { title, severity, feeds, facts }) = trouble else { continue };
        let finding = Finding {
            id: random_hex(16)?,
            rule: rule.clone(),
            feeds,
            key: Some(subject.clone()),
            gathering: None,
            title,
            severity,
            data: RawJson::parse(facts.to_string())?,
            time: desk.now,
            place: None,
            is_historic: false,
            is_late: false,
            confirmation: None,
        };
        let alert = desk.raise(finding).await?.alert.id;
        let insert = sqlx::query("INSERT INTO troubles (rule_name, subject, alert) VALUES ($1, $2, $3)");
        insert.bind(rule).bind(subject).bind(alert).execute(desk.connection()).await?;
    }
    Ok(desk.commit().await?)
}
