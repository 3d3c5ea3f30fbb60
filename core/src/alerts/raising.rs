//! From results on the broker to alerts. A result is stored by its id, so one that comes twice changes nothing.

use std::collections::HashMap;
use std::time::Duration;

use citypro_broker::gate::Rejection;
use citypro_broker::retry::keep_trying;
use citypro_broker::{Subscriber, Topic, results};
use citypro_model::RawJson;
use citypro_model::api::{Confirmation, RuleSettings, Severity, Step};
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_model::time::instant;
use citypro_store::json;
use sqlx::AnyConnection;

use super::desk::{Desk, Finding};
use super::record::Record;
use super::{scrubbing, title, unconfirmed};
use crate::http::storable;
use crate::{Core, topics};

const RUN_BYTES: usize = 256 << 10;

struct RuleFacts {
    name: String,
    settings: RuleSettings,
    created_at: i64,
    feeds: Vec<String>,
}

pub async fn keep_storing(core: &Core) {
    keep_trying("storing alerts", &core.stop, || store(core)).await;
}

async fn store(core: &Core) -> anyhow::Result<()> {
    let mut progress = topics::load(&mut *core.store.pool().acquire().await?, &Topic::Alerts).await?;
    crate::retention::prepare(core, &Topic::Alerts).await?;
    let mut messages = core.gate.subscribe(&Topic::Alerts, progress.position.offset).await?;
    loop {
        let (mut results, mut moved) = (Vec::new(), progress.clone());
        // No alert waits for company. In a storm, those that came during the last commit share the next.
        for message in topics::next_run(&mut messages, Duration::ZERO, RUN_BYTES).await? {
            results.extend(results::decode(&message.payload)?);
            moved.position.offset = message.offset + 1;
        }
        let mut desk = Desk::open(core).await?;
        topics::advance(desk.connection(), &Topic::Alerts, &progress, &moved).await?;
        let mut rules = HashMap::new();
        let tombstones = core.tombstones(desk.connection(), None).await?;
        for result in results
            .iter_mut()
            .filter(|result| tombstones.iter().any(|tombstone| tombstone.is_shown_by(result.time, &result.data)))
        {
            (result.data, result.place, result.evidence) = (RawJson::parse(scrubbing::EMPTY.into())?, None, Vec::new());
        }
        let news_since = desk.now.saturating_sub(core.city.alerts.history_after.micros());
        for result in &results {
            if !rules.contains_key(&result.rule) {
                rules.insert(&result.rule, rule_facts(desk.connection(), &result.rule).await?);
            }
            if !raise(&mut desk, &rules[&result.rule], result, news_since).await? {
                core.gate.count(&Topic::Alerts, Rejection::Replayed);
            }
        }
        desk.commit().await?;
        progress = moved;
    }
}

async fn rule_facts(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<RuleFacts> {
    let sql = "SELECT r.name, r.settings, v.created_at, v.feeds FROM rules r
               JOIN rule_versions v ON v.rule = r.id WHERE r.id = $1 AND v.version = $2";
    let query =
        sqlx::query_as::<_, (String, String, i64, String)>(sql).bind(storable(&rule.id)).bind(i64::from(rule.version));
    let (name, settings, created_at, feeds) = query.fetch_one(connection).await?;
    Ok(RuleFacts { name, settings: json::from_text(&settings)?, created_at, feeds: json::from_text(&feeds)? })
}

/// Gives whether the result is news.
async fn raise(desk: &mut Desk<'_>, rule: &RuleFacts, result: &RuleResult, news_since: i64) -> sqlx::Result<bool> {
    let finding = finding(rule, result, news_since);
    let id = finding.id.clone();
    let stored = sqlx::query_as::<_, (String, Option<String>)>("SELECT alert, confirmation FROM results WHERE id = $1");
    if let Some((alert, earlier)) = stored.bind(&id).fetch_optional(desk.connection()).await? {
        return unconfirmed::repeat(desk, result, &alert, earlier.map(json::from_word).transpose()?).await;
    }
    let alert = match gathering_alert(desk.connection(), finding.gathering.as_deref()).await? {
        Some(record) => join(desk, record, finding).await?,
        None => desk.raise(finding).await?,
    };
    let sql = "INSERT INTO results (id, rule_name, alert, time, place, data, evidence, feeds, filled_at,
                                    confirmation, rule_version, unconfirmed_until)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)";
    sqlx::query(sql)
        .bind(id)
        .bind(&rule.name)
        .bind(alert.alert.id)
        .bind(result.time)
        .bind(result.place.as_ref().map(json::to_text).transpose()?)
        .bind(result.data.text())
        .bind(json::to_text(&result.evidence)?)
        .bind(json::to_text(&rule.feeds)?)
        .bind(desk.now)
        .bind(result.unconfirmed_until.map(|_| "unconfirmed"))
        .bind(result.unconfirmed_until.map(|_| result.rule.to_string()))
        .bind(result.unconfirmed_until)
        .execute(desk.connection())
        .await
        .map(|_| true)
}

fn finding(rule: &RuleFacts, result: &RuleResult, news_since: i64) -> Finding {
    let (row, settings) = (result.data.members(), &rule.settings);
    let column = |wanted: &String| row.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
    let key = (!settings.key.is_empty()).then(|| Vec::from_iter(settings.key.iter().filter_map(column)));
    let gathering = key.as_ref().map(|values| {
        let values = Vec::from_iter(values.iter().map(|value| value.text())).join("\n");
        blake3::hash(format!("{}\n{values}", result.rule).as_bytes()).to_string()
    });
    let named = settings.severity_column.as_ref().and_then(column).map(RawJson::display).unwrap_or_default();
    let severity = Severity::ALL.into_iter().find(|severity| named.eq_ignore_ascii_case(severity.name()));
    Finding {
        id: storable(&result.id),
        rule: rule.name.clone(),
        feeds: rule.feeds.clone(),
        key: key.map(|values| title::one_line(&Vec::from_iter(values.into_iter().map(RawJson::display)).join(", "))),
        gathering,
        title: title::fill(settings.title.as_ref().unwrap_or(&rule.name), &row),
        severity: severity.unwrap_or(settings.severity),
        data: result.data.clone(),
        time: result.time,
        place: result.place,
        confirmation: result.unconfirmed_until.map(|_| Confirmation::Unconfirmed),
        is_historic: result.time < rule.created_at.max(news_since),
    }
}

async fn gathering_alert(connection: &mut AnyConnection, gathering: Option<&str>) -> sqlx::Result<Option<Record>> {
    let Some(gathering) = gathering else { return Ok(None) };
    let query = sqlx::query("SELECT * FROM alerts WHERE gathering = $1").bind(gathering);
    query.fetch_optional(connection).await?.as_ref().map(Record::from_row).transpose()
}

/// A repeat only counts, unless it is worse than the alert, or is the first news in it.
async fn join(desk: &mut Desk<'_>, mut record: Record, repeat: Finding) -> sqlx::Result<Record> {
    if repeat.confirmation.is_none() && record.alert.confirmation == Some(Confirmation::Unconfirmed) {
        desk.take(&mut record, Step::Confirmed, None, None).await?;
    }
    let alert = &mut record.alert;
    alert.count += 1;
    alert.last_time = alert.last_time.max(instant(repeat.time));
    let step = match (alert.historic, repeat.is_historic) {
        (true, false) => Some(Step::Recurred),
        (false, false) if repeat.severity > alert.severity => Some(Step::Worsened { severity: repeat.severity }),
        _ => None,
    };
    if alert.historic {
        alert.severity = alert.severity.max(repeat.severity);
    }
    match step {
        Some(step) => desk.take(&mut record, step, None, None).await?,
        None => desk.save(&mut record).await?,
    }
    Ok(record)
}
