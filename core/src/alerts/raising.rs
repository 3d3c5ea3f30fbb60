//! From results to alerts. A result is stored by its id, so one that comes twice changes nothing.

use std::collections::HashMap;

use citypro_model::RawJson;
use citypro_model::api::{Confirmation, RuleSettings, Severity};
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_store::json;
use sqlx::AnyConnection;

use super::desk::{Desk, Finding};
use super::{gathering, scrubbing, title, unconfirmed};
use crate::Core;
use crate::erasure::Tombstone;
use crate::http::storable;

struct RuleFacts {
    name: String,
    settings: RuleSettings,
    created_at: i64,
    feeds: Vec<String>,
}

/// Takes results in the order in which their rules gave them.
pub(super) struct Raiser {
    rules: HashMap<RuleVersion, RuleFacts>,
    tombstones: Vec<Tombstone>,
    news_since: i64,
}

impl Raiser {
    /// It serves only this desk's transaction.
    pub async fn new(core: &Core, desk: &mut Desk<'_>) -> sqlx::Result<Self> {
        let tombstones = core.tombstones(desk.connection(), None).await?;
        let news_since = desk.now.saturating_sub(core.city.alerts.history_after.micros());
        Ok(Self { rules: HashMap::new(), tombstones, news_since })
    }

    /// Gives whether the result is news.
    pub async fn take(&mut self, desk: &mut Desk<'_>, mut result: RuleResult) -> anyhow::Result<bool> {
        if self.tombstones.iter().any(|tombstone| tombstone.is_shown_by(result.time, &result.data)) {
            (result.data, result.place, result.evidence) = (RawJson::parse(scrubbing::EMPTY.into())?, None, Vec::new());
        }
        if !self.rules.contains_key(&result.rule) {
            self.rules.insert(result.rule.clone(), rule_facts(desk.connection(), &result.rule).await?);
        }
        Ok(raise(desk, &self.rules[&result.rule], &result, self.news_since).await?)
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
    let alert = gathering::raise_or_join(desk, finding).await?;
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
