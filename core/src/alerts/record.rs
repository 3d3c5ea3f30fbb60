//! An alert and its history, as they are stored.

use std::collections::BTreeSet;

use citypro_model::api::{Alert, AlertEvent, Confirmation, HistoryEntry, Place, Severity};
use citypro_model::time::instant;
use citypro_store::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::http::storable;

/// The unit of the columns `x` and `y`.
const STEPS_PER_DEGREE: f64 = 1e7;

pub struct Record {
    pub alert: Alert,
    pub feeds: Vec<String>,
    /// The id of the result that the alert shows.
    pub result: String,
    /// Names the rule's version and the key's values while the alert can still gather results.
    pub gathering: Option<String>,
    pub escalates_at: Option<i64>,
    pub resolved_at: Option<i64>,
}

/// A place as the columns `x` and `y`. Neither is negative, so dividing them gives an even grid.
pub fn to_grid(Place { lon, lat }: Place) -> (i64, i64) {
    let steps = |degrees: f64, most: f64| ((degrees.clamp(-most, most) + most) * STEPS_PER_DEGREE) as i64;
    (steps(lon, 180.0), steps(lat, 90.0))
}

pub fn from_grid(x: i64, y: i64) -> Place {
    Place { lon: x as f64 / STEPS_PER_DEGREE - 180.0, lat: y as f64 / STEPS_PER_DEGREE - 90.0 }
}

pub fn severity_of_rank(rank: i64) -> Severity {
    Severity::ALL[rank.clamp(0, 2) as usize]
}

/// Of an alert or of a result.
pub fn confirmation(row: &AnyRow) -> sqlx::Result<Option<Confirmation>> {
    row.try_get::<Option<String>, _>("confirmation")?.map(json::from_word).transpose()
}

/// Of these alerts or results.
pub fn feeds_of<'a>(rows: impl IntoIterator<Item = &'a AnyRow>) -> sqlx::Result<Vec<String>> {
    let lists = rows.into_iter().map(|row| row.try_get("feeds")).collect::<sqlx::Result<BTreeSet<String>>>()?;
    Ok(lists.iter().map(|list| json::from_text(list)).collect::<sqlx::Result<Vec<Vec<String>>>>()?.concat())
}

pub fn from_row(row: &AnyRow) -> sqlx::Result<Alert> {
    let flag = |column| row.try_get::<i64, _>(column).map(|flag| flag != 0);
    Ok(Alert {
        id: row.try_get("id")?,
        rule: row.try_get("rule_name")?,
        title: row.try_get("title")?,
        severity: severity_of_rank(row.try_get("severity")?),
        status: json::from_word(row.try_get("status")?)?,
        key: row.try_get("key_values")?,
        data: json::from_text(&row.try_get::<String, _>("data")?)?,
        time: instant(row.try_get("time")?),
        last_time: instant(row.try_get("last_time")?),
        place: json::from_nullable(row.try_get("place")?)?,
        zones: json::from_text(&row.try_get::<String, _>("zones")?)?,
        count: row.try_get::<i64, _>("result_count")?.cast_unsigned(),
        historic: flag("historic")?,
        late: flag("late")?,
        raised_at: instant(row.try_get("raised_at")?),
        called_at: instant(row.try_get("called_at")?),
        escalated: flag("escalated")?,
        silence: row.try_get("silence")?,
        owner: row.try_get("owner")?,
        awaits_acceptance: flag("awaits_acceptance")?,
        outcome: row.try_get::<Option<String>, _>("outcome")?.map(json::from_word).transpose()?,
        confirmation: confirmation(row)?,
        incident: row.try_get("incident")?,
        version: row.try_get("version")?,
        revision: row.try_get("revision")?,
    })
}

impl Record {
    pub fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            alert: from_row(row)?,
            feeds: json::from_text(&row.try_get::<String, _>("feeds")?)?,
            result: row.try_get("result")?,
            gathering: row.try_get("gathering")?,
            escalates_at: row.try_get("escalates_at")?,
            resolved_at: row.try_get("resolved_at")?,
        })
    }

    pub async fn load(connection: &mut AnyConnection, id: &str) -> sqlx::Result<Self> {
        Self::from_row(&sqlx::query("SELECT * FROM alerts WHERE id = $1").bind(id).fetch_one(connection).await?)
    }

    pub(super) async fn save(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        let sql = "INSERT INTO alerts (id, rule_name, feeds, key_values, place, x, y, zones, time, raised_at, data,
                       gathering, title, severity, status, last_time, result_count, historic, called_at, escalates_at,
                       escalated, silence, owner, outcome, resolved_at, incident, version, revision, confirmation,
                       result, awaits_acceptance, late)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20,
                       $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32)
                   ON CONFLICT (id) DO UPDATE SET key_values = $4, place = $5, x = $6, y = $7, zones = $8, time = $9, data = $11,
                       gathering = $12, title = $13, severity = $14, status = $15,
                       last_time = $16, result_count = $17, historic = $18, called_at = $19, escalates_at = $20,
                       escalated = $21, silence = $22, owner = $23, outcome = $24, resolved_at = $25, incident = $26,
                       version = $27, revision = $28, confirmation = $29, result = $30, awaits_acceptance = $31";
        let (alert, (x, y)) = (&self.alert, self.alert.place.map(to_grid).unzip());
        sqlx::query(sql)
            .bind(&alert.id)
            .bind(&alert.rule)
            .bind(json::to_text(&self.feeds)?)
            .bind(&alert.key)
            .bind(alert.place.as_ref().map(json::to_text).transpose()?)
            .bind(x)
            .bind(y)
            .bind(json::to_text(&alert.zones)?)
            .bind(alert.time.timestamp_micros())
            .bind(alert.raised_at.timestamp_micros())
            .bind(alert.data.text())
            .bind(&self.gathering)
            .bind(&alert.title)
            .bind(alert.severity as i64)
            .bind(json::to_word(&alert.status)?)
            .bind(alert.last_time.timestamp_micros())
            .bind(alert.count.cast_signed())
            .bind(i64::from(alert.historic))
            .bind(alert.called_at.timestamp_micros())
            .bind(self.escalates_at)
            .bind(i64::from(alert.escalated))
            .bind(&alert.silence)
            .bind(&alert.owner)
            .bind(alert.outcome.as_ref().map(json::to_word).transpose()?)
            .bind(self.resolved_at)
            .bind(alert.incident)
            .bind(alert.version)
            .bind(alert.revision)
            .bind(alert.confirmation.as_ref().map(json::to_word).transpose()?)
            .bind(&self.result)
            .bind(i64::from(alert.awaits_acceptance))
            .bind(i64::from(alert.late))
            .execute(connection)
            .await
            .map(drop)
    }
}

pub async fn add_to_history(connection: &mut AnyConnection, alert: &str, entry: &HistoryEntry) -> sqlx::Result<()> {
    let sql = "INSERT INTO alert_history (alert, position, at, actor, step, comment)
               VALUES ($1, (SELECT COALESCE(MAX(position), 0) + 1 FROM alert_history WHERE alert = $1), $2, $3, $4, $5)";
    let insert = sqlx::query(sql).bind(alert).bind(entry.at.timestamp_micros()).bind(&entry.by);
    let insert = insert.bind(json::to_text(&entry.step)?).bind(entry.comment.as_deref().map(storable));
    insert.execute(connection).await.map(drop)
}

/// Earliest first.
pub async fn history(connection: &mut AnyConnection, alert: &Alert) -> sqlx::Result<Vec<HistoryEntry>> {
    let sql = "SELECT at, actor, step, comment FROM alert_history WHERE alert = $1 ORDER BY position";
    let rows: Vec<(i64, _, String, _)> = sqlx::query_as(sql).bind(&alert.id).fetch_all(connection).await?;
    let raised = HistoryEntry { at: alert.raised_at, by: None, step: AlertEvent::Raised, comment: None };
    let later = rows.into_iter().map(|(at, by, step, comment)| {
        Ok(HistoryEntry { at: instant(at), by, step: json::from_text(&step)?, comment })
    });
    std::iter::once(Ok(raised)).chain(later).collect()
}
