//! From results on the broker to alerts. A result is stored by its id, so one that comes twice changes nothing.

use std::collections::HashMap;
use std::time::Duration;

use citypro_broker::gate::Rejection;
use citypro_broker::retry::keep_trying;
use citypro_broker::{Subscriber, Topic, results};
use citypro_model::api::RuleSettings;
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_model::{RawJson, time};
use citypro_store::{Counter, json};
use sqlx::AnyConnection;

use super::{scrubbing, spelling, title};
use crate::http::storable;
use crate::{Core, topics};

const LINGER: Duration = Duration::from_millis(5);
const RUN_BYTES: usize = 256 << 10;

struct RuleFacts {
    name: String,
    settings: RuleSettings,
    created_at: i64,
    /// As stored.
    feeds: String,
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
        for message in topics::next_run(&mut messages, LINGER, RUN_BYTES).await? {
            results.extend(results::decode(&message.payload)?);
            moved.position.offset = message.offset + 1;
        }
        let mut transaction = core.store.write().await?;
        topics::advance(&mut transaction, &Topic::Alerts, &progress, &moved).await?;
        let last_revision = Counter::Alerts.raise(&mut transaction, results.len() as i64).await?;
        let mut rules = HashMap::new();
        let tombstones = core.tombstones(&mut transaction, None).await?;
        for result in results
            .iter_mut()
            .filter(|result| tombstones.iter().any(|tombstone| tombstone.is_shown_by(result.time, &result.data)))
        {
            (result.data, result.place, result.evidence) = (RawJson::parse(scrubbing::EMPTY.into())?, None, Vec::new());
        }
        for (result, revision) in results.iter().zip(last_revision + 1 - results.len() as i64..) {
            if !rules.contains_key(&result.rule) {
                rules.insert(&result.rule, rule_facts(&mut transaction, &result.rule).await?);
            }
            if !raise(&mut transaction, &rules[&result.rule], result, revision).await? {
                core.gate.count(&Topic::Alerts, Rejection::Replayed);
            }
        }
        transaction.commit().await?;
        progress = moved;
        core.alerts_changed.send_replace(());
    }
}

async fn rule_facts(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<RuleFacts> {
    let sql = "SELECT r.name, r.settings, v.created_at, v.feeds FROM rules r
               JOIN rule_versions v ON v.rule = r.id WHERE r.id = $1 AND v.version = $2";
    let query =
        sqlx::query_as::<_, (String, String, i64, String)>(sql).bind(storable(&rule.id)).bind(i64::from(rule.version));
    let (name, settings, created_at, feeds) = query.fetch_one(connection).await?;
    Ok(RuleFacts { name, settings: json::from_text(&settings)?, created_at, feeds })
}

/// Gives whether the result is new.
async fn raise(
    connection: &mut AnyConnection,
    rule: &RuleFacts,
    result: &RuleResult,
    revision: i64,
) -> sqlx::Result<bool> {
    let id = storable(&result.id);
    if sqlx::query("SELECT 1 FROM results WHERE id = $1").bind(&id).fetch_optional(&mut *connection).await?.is_some() {
        return Ok(false);
    }
    let (row, settings) = (result.data.members(), &rule.settings);
    let gathering = (!settings.key.is_empty()).then(|| {
        let values = row.iter().filter(|(name, _)| settings.key.contains(name)).map(|(_, value)| value.text());
        blake3::hash(format!("{}\n{}", result.rule, values.collect::<Vec<_>>().join("\n")).as_bytes()).to_string()
    });
    let place = result.place.as_ref().map(json::to_text).transpose()?;
    let sql = "INSERT INTO alerts (id, rule_name, gathering, title, severity, status, data, place, time, last_time,
                                   result_count, historic, raised_at, revision, feeds)
               VALUES ($1, $2, $3, $4, $5, 'open', $6, $7, $8, $8, 1, $9, $10, $11, $12)
               ON CONFLICT (gathering) DO UPDATE SET
                   result_count = alerts.result_count + 1,
                   last_time = CASE WHEN alerts.last_time < $8 THEN $8 ELSE alerts.last_time END,
                   historic = alerts.historic * $9,
                   revision = $11
               RETURNING id";
    let alert: String = sqlx::query_scalar(sql)
        .bind(&id)
        .bind(&rule.name)
        .bind(gathering)
        .bind(title::fill(settings.title.as_ref().unwrap_or(&rule.name), &row))
        .bind(spelling(&settings.severity)?)
        .bind(result.data.text())
        .bind(&place)
        .bind(result.time)
        .bind(i64::from(result.time < rule.created_at))
        .bind(time::now())
        .bind(revision)
        .bind(&rule.feeds)
        .fetch_one(&mut *connection)
        .await?;
    let sql = "INSERT INTO results (id, rule_name, alert, time, place, data, evidence, feeds, filled_at)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
    let insert =
        sqlx::query(sql).bind(&id).bind(&rule.name).bind(alert).bind(result.time).bind(&place).bind(result.data.text());
    insert
        .bind(json::to_text(&result.evidence)?)
        .bind(&rule.feeds)
        .bind(time::now())
        .execute(connection)
        .await
        .map(|_| true)
}
