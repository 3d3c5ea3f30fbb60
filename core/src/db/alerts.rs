//! `alerts` and `alert_history`.

use citypro_model::api::{Alert, AlertEvent, HistoryEntry, Place, Severity};
use citypro_model::time::instant;
use citypro_store::{Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::columns::{Columns, storable};
use super::results::EMPTY;

/// The unit of the columns `x` and `y`.
const STEPS_PER_DEGREE: f64 = 1e7;

pub struct AlertRecord {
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

fn alert(row: &AnyRow) -> sqlx::Result<Alert> {
    Ok(Alert {
        id: row.try_get("id")?,
        rule: row.try_get("rule_name")?,
        title: row.try_get("title")?,
        severity: severity_of_rank(row.try_get("severity")?),
        status: row.word("status")?,
        key: row.try_get("key_values")?,
        data: row.json("data")?,
        time: instant(row.try_get("time")?),
        last_time: instant(row.try_get("last_time")?),
        place: row.nullable_json("place")?,
        zones: row.json("zones")?,
        count: row.unsigned("result_count")?,
        historic: row.flag("historic")?,
        late: row.flag("late")?,
        raised_at: instant(row.try_get("raised_at")?),
        called_at: instant(row.try_get("called_at")?),
        escalated: row.flag("escalated")?,
        silence: row.try_get("silence")?,
        owner: row.try_get("owner")?,
        awaits_acceptance: row.flag("awaits_acceptance")?,
        outcome: row.nullable_word("outcome")?,
        confirmation: row.nullable_word("confirmation")?,
        incident: row.try_get("incident")?,
        version: row.try_get("version")?,
        revision: row.try_get("revision")?,
    })
}

pub fn record(row: AnyRow) -> sqlx::Result<AlertRecord> {
    Ok(AlertRecord {
        alert: alert(&row)?,
        feeds: row.json("feeds")?,
        result: row.try_get("result")?,
        gathering: row.try_get("gathering")?,
        escalates_at: row.try_get("escalates_at")?,
        resolved_at: row.try_get("resolved_at")?,
    })
}

pub async fn load(connection: &mut AnyConnection, id: &str) -> sqlx::Result<AlertRecord> {
    find(connection, id).await?.ok_or(sqlx::Error::RowNotFound)
}

pub async fn find(connection: &mut AnyConnection, id: &str) -> sqlx::Result<Option<AlertRecord>> {
    sqlx::query("SELECT * FROM alerts WHERE id = $1")
        .bind(storable(id))
        .try_map(record)
        .fetch_optional(connection)
        .await
}

pub async fn gathering(connection: &mut AnyConnection, gathering: &str) -> sqlx::Result<Option<AlertRecord>> {
    sqlx::query("SELECT * FROM alerts WHERE gathering = $1")
        .bind(gathering)
        .try_map(record)
        .fetch_optional(connection)
        .await
}

pub async fn held_by(connection: &mut AnyConnection, silence: &str, limit: usize) -> sqlx::Result<Vec<AlertRecord>> {
    let query = sqlx::query("SELECT * FROM alerts WHERE silence = $1 LIMIT $2").bind(silence).bind(limit as i64);
    query.try_map(record).fetch_all(connection).await
}

/// The ids of the open alerts that no silence holds, of one rule or of all.
pub async fn waiting(store: &Store, rule: Option<&str>) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT id FROM alerts WHERE status = 'open' AND silence IS NULL AND rule_name = COALESCE($1, rule_name)";
    sqlx::query_scalar(sql).bind(rule).fetch_all(store.pool()).await
}

pub async fn rules_to_escalate(store: &Store, now: i64) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT DISTINCT rule_name FROM alerts WHERE escalates_at <= $1")
        .bind(now)
        .fetch_all(store.pool())
        .await
}

pub async fn to_escalate(
    connection: &mut AnyConnection,
    rule: &str,
    now: i64,
    limit: usize,
) -> sqlx::Result<Vec<AlertRecord>> {
    let query = sqlx::query("SELECT * FROM alerts WHERE escalates_at <= $1 AND rule_name = $2 LIMIT $3");
    query.bind(now).bind(rule).bind(limit as i64).try_map(record).fetch_all(connection).await
}

pub async fn count_open(store: &Store) -> sqlx::Result<u64> {
    sqlx::query_scalar("SELECT COUNT(*) FROM alerts WHERE status = 'open'")
        .fetch_one(store.pool())
        .await
        .map(i64::cast_unsigned)
}

pub async fn save(connection: &mut AnyConnection, record: &AlertRecord) -> sqlx::Result<()> {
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
    let alert = &record.alert;
    let (x, y) = alert.place.map(to_grid).unzip();
    sqlx::query(sql)
        .bind(&alert.id)
        .bind(&alert.rule)
        .bind(json::to_text(&record.feeds)?)
        .bind(&alert.key)
        .bind(alert.place.as_ref().map(json::to_text).transpose()?)
        .bind(x)
        .bind(y)
        .bind(json::to_text(&alert.zones)?)
        .bind(alert.time.timestamp_micros())
        .bind(alert.raised_at.timestamp_micros())
        .bind(alert.data.text())
        .bind(&record.gathering)
        .bind(&alert.title)
        .bind(alert.severity as i64)
        .bind(json::to_word(&alert.status)?)
        .bind(alert.last_time.timestamp_micros())
        .bind(alert.count.cast_signed())
        .bind(i64::from(alert.historic))
        .bind(alert.called_at.timestamp_micros())
        .bind(record.escalates_at)
        .bind(i64::from(alert.escalated))
        .bind(&alert.silence)
        .bind(&alert.owner)
        .bind(alert.outcome.as_ref().map(json::to_word).transpose()?)
        .bind(record.resolved_at)
        .bind(alert.incident)
        .bind(alert.version)
        .bind(alert.revision)
        .bind(alert.confirmation.as_ref().map(json::to_word).transpose()?)
        .bind(&record.result)
        .bind(i64::from(alert.awaits_acceptance))
        .bind(i64::from(alert.late))
        .execute(connection)
        .await
        .map(drop)
}

/// The alert of a result that has passed its retention loses its values if it shows that result. Its key and comments
/// go with that one or with its first, whose id it has.
pub async fn expire_with_result(connection: &mut AnyConnection, result: &str, revision: i64) -> sqlx::Result<()> {
    let sql = "UPDATE alerts SET data = $2, title = rule_name, place = NULL, x = NULL, y = NULL, zones = '[]'
               WHERE id = (SELECT alert FROM results WHERE id = $1) AND result = $1";
    sqlx::query(sql).bind(result).bind(EMPTY).execute(&mut *connection).await?;
    let sql = "UPDATE alerts SET gathering = NULL, key_values = NULL, revision = $2
               WHERE id = (SELECT alert FROM results WHERE id = $1) AND $1 IN (id, result) RETURNING id";
    match sqlx::query_scalar::<_, String>(sql).bind(result).bind(revision).fetch_optional(&mut *connection).await? {
        Some(alert) => clear_comments(connection, &alert).await,
        None => Ok(()),
    }
}

pub struct Comment {
    pub alert: String,
    pub position: i64,
    pub text: String,
}

/// On the alerts of rules that read the feed.
pub async fn comments(store: &Store, feed: &str) -> sqlx::Result<Vec<Comment>> {
    let sql = "SELECT h.alert, h.position, h.comment FROM alert_history h JOIN alerts a ON a.id = h.alert
               WHERE h.comment IS NOT NULL AND REPLACE(a.feeds, $1, '') <> a.feeds";
    let comment = |row: AnyRow| {
        Ok(Comment { alert: row.try_get("alert")?, position: row.try_get("position")?, text: row.try_get("comment")? })
    };
    sqlx::query(sql).bind(json::to_text(&feed)?).try_map(comment).fetch_all(store.pool()).await
}

pub async fn save_comment(store: &Store, comment: &Comment) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE alert_history SET comment = $3 WHERE alert = $1 AND position = $2");
    let update = update.bind(&comment.alert).bind(comment.position).bind(&comment.text);
    update.execute(&mut *store.writer().await?).await.map(drop)
}

pub async fn clear_comments(connection: &mut AnyConnection, alert: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE alert_history SET comment = NULL WHERE alert = $1")
        .bind(alert)
        .execute(connection)
        .await
        .map(drop)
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
    let entry = |row: AnyRow| {
        Ok(HistoryEntry {
            at: instant(row.try_get("at")?),
            by: row.try_get("actor")?,
            step: row.json("step")?,
            comment: row.try_get("comment")?,
        })
    };
    let later = sqlx::query(sql).bind(&alert.id).try_map(entry).fetch_all(connection).await?;
    let raised = HistoryEntry { at: alert.raised_at, by: None, step: AlertEvent::Raised, comment: None };
    Ok(std::iter::once(raised).chain(later).collect())
}
