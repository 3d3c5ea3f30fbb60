//! The versions of rules, as they are stored.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Context;
use citypro_engine::{Dependence, Descent, Identity, Lineage, Plan};
use citypro_model::api::RuleSettings;
use citypro_model::link::{Definitions, Fill, Incomplete};
use citypro_model::name::changes_feed;
use citypro_model::result::{RuleProgress, RuleVersion};
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_runner::catalog;
use citypro_store::assignments::rule_version;
use citypro_store::{bulk, definitions, json};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::http::storable;
use crate::replay::Positions;

/// A host that is still reporting this long after a version was made has checkpoints of its own.
const FILL_KEPT: i64 = 60 * MICROS_PER_SECOND;

/// What the core needs to know of a plan without making it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outline {
    pub dependence: Dependence,
    pub identity: Identity,
    pub is_stateless: bool,
    pub has_deadline: bool,
    /// Absent for a version that had ended before the core kept these.
    #[serde(default)]
    pub lineage: Option<Lineage>,
}

impl Outline {
    pub fn of(plan: &Plan) -> Self {
        Self {
            dependence: plan.dependence(),
            identity: plan.identity(),
            is_stateless: plan.is_stateless(),
            has_deadline: plan.has_deadline(),
            lineage: Some(plan.lineage()),
        }
    }

    pub fn may_read(&self, feed: &str, field: &str) -> bool {
        self.lineage.as_ref().is_none_or(|lineage| lineage.read.iter().any(|source| is_field(source, feed, field)))
    }
}

fn is_field((table, name): &(String, String), feed: &str, field: &str) -> bool {
    name == field && (table == feed || *table == changes_feed(feed))
}

/// How a result's column comes from a feed's field, if it does.
pub fn descent(lineage: &Lineage, column: &str, feed: &str, field: &str) -> Option<Descent> {
    let sources = lineage.shown.get(column)?.iter();
    sources.filter(|(source, _)| is_field(source, feed, field)).map(|(_, descent)| *descent).max()
}

/// Where the next version took over.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The results from this event time on are not this version's.
    Time(i64),
    /// Nor are those of the rows from these on. A rule with no state ends so.
    Rows(Positions),
}

#[derive(Debug, Clone)]
pub struct Version {
    pub rule: RuleVersion,
    pub name: String,
    /// The rule's present ones.
    pub settings: RuleSettings,
    /// When the rule's first version was made.
    pub created_at: i64,
    pub feeds: Vec<String>,
    pub start: Positions,
    /// Absent for a version that had ended before the core kept these.
    pub outline: Option<Outline>,
    pub gathers_as: RuleVersion,
    pub takes_over_at: Option<i64>,
    pub ending: Option<Ending>,
    /// Its rule has not been deleted.
    pub is_live: bool,
    /// The furthest that any host has come.
    pub watermark: Option<i64>,
    /// These two are as of its last progress.
    pub newest: Option<i64>,
    pub positions: Option<Positions>,
}

const SELECT: &str =
    "SELECT r.id, r.name, r.live_name, r.settings, v.version, v.feeds, v.start, v.outline, v.gathers_as,
        v.takes_over_at, v.ending, v.watermark, v.newest, v.positions,
        (SELECT MIN(created_at) FROM rule_versions WHERE rule = r.id) AS created_at
    FROM rules r JOIN rule_versions v ON v.rule = r.id";

impl Version {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let text = |column| row.try_get::<String, _>(column);
        Ok(Self {
            rule: rule_version(text("id")?, row.try_get("version")?),
            name: text("name")?,
            settings: json::from_text(&text("settings")?)?,
            created_at: row.try_get("created_at")?,
            feeds: json::from_text(&text("feeds")?)?,
            start: json::from_text(&text("start")?)?,
            outline: json::from_nullable(row.try_get("outline")?)?,
            gathers_as: rule_version(text("id")?, row.try_get("gathers_as")?),
            takes_over_at: row.try_get("takes_over_at")?,
            ending: json::from_nullable(row.try_get("ending")?)?,
            is_live: row.try_get::<Option<String>, _>("live_name")?.is_some(),
            watermark: row.try_get("watermark")?,
            newest: row.try_get("newest")?,
            positions: json::from_nullable(row.try_get("positions")?)?,
        })
    }

    pub async fn load(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<Self> {
        let query = sqlx::query(AssertSqlSafe(format!("{SELECT} WHERE r.id = $1 AND v.version = $2")));
        Self::from_row(&query.bind(storable(&rule.id)).bind(i64::from(rule.version)).fetch_one(connection).await?)
    }

    /// It, and the versions of its rule before it.
    pub async fn load_up_to(connection: &mut AnyConnection, rule: &RuleVersion) -> sqlx::Result<Vec<Self>> {
        let query = sqlx::query(AssertSqlSafe(format!("{SELECT} WHERE r.id = $1 AND v.version <= $2")));
        query
            .bind(&rule.id)
            .bind(i64::from(rule.version))
            .try_map(|row| Self::from_row(&row))
            .fetch_all(connection)
            .await
    }

    /// Every version that has read the feed, of deleted rules too.
    pub async fn load_reading(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<Self>> {
        let query = sqlx::query(AssertSqlSafe(format!(
            "{SELECT} WHERE REPLACE(v.feeds, $1, '') <> v.feeds ORDER BY v.version"
        )));
        query.bind(json::to_text(&feed)?).try_map(|row| Self::from_row(&row)).fetch_all(connection).await
    }

    /// The event times of the results that are its to give.
    pub fn own_times(&self) -> RangeInclusive<i64> {
        let last = match self.ending {
            Some(Ending::Time(end)) if end != i64::MAX => end.saturating_sub(1),
            _ => i64::MAX,
        };
        self.takes_over_at.unwrap_or(i64::MIN)..=last
    }

    /// Its own SQL, with the present contracts and tables. Compiling must be done away from the server's threads.
    pub async fn definitions(&self, connection: &mut AnyConnection) -> anyhow::Result<Definitions> {
        let query = sqlx::query_scalar("SELECT definition FROM rule_versions WHERE rule = $1 AND version = $2");
        let text = query.bind(&self.rule.id).bind(i64::from(self.rule.version)).fetch_one(&mut *connection).await?;
        let rules: BTreeMap<String, String> = json::from_nullable(text)?.context("its SQL was not kept")?;
        Ok(definitions::around(connection, rules).await?)
    }

    pub fn compile(&self, definitions: &Definitions) -> anyhow::Result<Plan> {
        let sql = definitions.rules.get(&self.name).context("its SQL was not kept")?;
        Ok(citypro_engine::compile(sql, &catalog::build(definitions)?)?)
    }
}

/// A version that has ended keeps the progress that it had then.
pub async fn record_progress(connection: &mut AnyConnection, progress: &RuleProgress) -> sqlx::Result<()> {
    let positions = json::to_text(&progress.positions)?;
    let (pending, done) = (json::to_text(&Fill::Pending)?, json::to_text(&Fill::Done(None))?);
    let fill_kept_from = time::now().saturating_sub(FILL_KEPT);
    let sql = format!(
        "WITH told (rule, version, watermark, newest, positions) AS (VALUES {{rows}})
         UPDATE rule_versions AS v SET newest = told.newest, positions = told.positions,
             watermark = CASE WHEN v.watermark > told.watermark THEN v.watermark ELSE told.watermark END,
             fill = CASE WHEN v.watermark IS NOT NULL AND v.created_at < {fill_kept_from} AND v.fill <> '{pending}'
                    THEN '{done}' ELSE v.fill END
         FROM told WHERE v.rule = told.rule AND v.version = told.version AND v.ending IS NULL"
    );
    bulk::execute(connection, &sql, 5, &progress.rules, |row, rule| {
        row.bind(storable(&rule.id))
            .bind(i64::from(rule.version))
            .bind(progress.watermark.micros())
            .bind(progress.newest)
            .bind(&positions)
    })
    .await
}

/// The versions that hosts are waiting for.
pub async fn unfilled(connection: &mut AnyConnection) -> sqlx::Result<Vec<RuleVersion>> {
    let sql = "SELECT r.id, r.version FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               WHERE r.live_name IS NOT NULL AND v.fill = $1";
    let rows: Vec<(String, i64)> =
        sqlx::query_as(sql).bind(json::to_text(&Fill::Pending)?).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|(id, version)| rule_version(id, version)).collect())
}

/// Gives whether it was still waiting for this.
pub async fn set_fill(connection: &mut AnyConnection, rule: &RuleVersion, fill: &Fill) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE rule_versions SET fill = $3 WHERE rule = $1 AND version = $2 AND fill = $4");
    let update = update.bind(&rule.id).bind(i64::from(rule.version));
    let update = update.bind(json::to_text(fill)?).bind(json::to_text(&Fill::Pending)?);
    Ok(update.execute(connection).await?.rows_affected() == 1)
}

/// Notes on the rule's present version that it has missed rows of these times for good.
pub async fn mark_incomplete(
    connection: &mut AnyConnection,
    rule: &RuleVersion,
    times: &RangeInclusive<i64>,
    reason: &str,
) -> sqlx::Result<()> {
    const PRESENT: &str = "rule = $1 AND version = (SELECT version FROM rules WHERE id = $1)";
    let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT incomplete FROM rule_versions WHERE {PRESENT}")));
    let earlier: Option<Incomplete> = json::from_nullable(query.bind(&rule.id).fetch_one(&mut *connection).await?)?;
    let known = |micros: i64| (micros != i64::MIN && micros != i64::MAX).then(|| time::instant(micros));
    let (mut from, mut to) = (known(*times.start()), known(*times.end()));
    if let Some(earlier) = earlier {
        from = from.min(earlier.from);
        to = to.zip(earlier.to).map(|(own, earlier)| own.max(earlier));
    }
    let incomplete = Incomplete { from, to, reason: reason.into(), at: time::instant(time::now()) };
    let update = sqlx::query(AssertSqlSafe(format!("UPDATE rule_versions SET incomplete = $2 WHERE {PRESENT}")));
    update.bind(&rule.id).bind(json::to_text(&incomplete)?).execute(connection).await.map(drop)
}
