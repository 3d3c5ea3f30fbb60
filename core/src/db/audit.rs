//! `audit`, and its index `audit_feeds`.

use std::ops::Range;

use citypro_model::api::{AccessOutcome, AuditFilter, Reading};
use citypro_model::time::instant;
use citypro_store::{Store, json};
use futures::stream::BoxStream;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, FromRow, Row};

use super::columns::{Columns, storable};

#[derive(Default)]
pub struct StoredEntry {
    pub sequence: i64,
    pub at: i64,
    pub actor: String,
    pub action: String,
    pub subject: String,
    pub purpose: Option<String>,
    pub salt: Option<String>,
    /// A JSON array.
    pub feeds: Option<String>,
    pub outcome: Option<String>,
    pub row_count: Option<i64>,
    pub hash: String,
    pub signature: Option<String>,
    pub redaction: Option<String>,
}

impl FromRow<'_, AnyRow> for StoredEntry {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            sequence: row.try_get("sequence")?,
            at: row.try_get("at")?,
            actor: row.try_get("actor")?,
            action: row.try_get("action")?,
            subject: row.try_get("subject")?,
            purpose: row.try_get("purpose")?,
            salt: row.try_get("salt")?,
            feeds: row.try_get("feeds")?,
            outcome: row.try_get("outcome")?,
            row_count: row.try_get("row_count")?,
            hash: row.try_get("hash")?,
            signature: row.try_get("signature")?,
            redaction: row.try_get("redaction")?,
        })
    }
}

/// Those whose subject holds what someone typed. No erasure can blank who was given which right.
const TYPED_ACTIONS: &str = "'query', 'view', 'try rule', 'report', 'save query', 'set rule', 'silence', 'export', 'erase', \
                       'erase in part', 'ask agency', 'ask agency in an emergency', 'agency refused', \
                       'agency answered', 'agency unreachable'";

/// An entry of the first format has its feeds only in the index.
pub async fn feeds_of(connection: &mut AnyConnection, entry: &StoredEntry) -> sqlx::Result<Vec<String>> {
    if entry.salt.is_some() {
        return Ok(json::from_nullable(entry.feeds.clone())?.unwrap_or_default());
    }
    let query = sqlx::query_scalar("SELECT feed FROM audit_feeds WHERE sequence = $1 ORDER BY feed");
    query.bind(entry.sequence).fetch_all(connection).await
}

/// The hash of the last entry before `sequence`.
pub async fn hash_before(connection: &mut AnyConnection, sequence: i64) -> sqlx::Result<String> {
    let latest = sqlx::query_scalar("SELECT hash FROM audit WHERE sequence < $1 ORDER BY sequence DESC LIMIT 1");
    Ok(latest.bind(sequence).fetch_optional(connection).await?.unwrap_or_default())
}

pub async fn insert(connection: &mut AnyConnection, entry: &StoredEntry, feeds: &[String]) -> sqlx::Result<()> {
    let sql = "INSERT INTO audit (sequence, at, actor, action, subject, purpose, salt, feeds, outcome, row_count, hash)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";
    let insert = sqlx::query(sql).bind(entry.sequence).bind(entry.at).bind(&entry.actor).bind(&entry.action);
    let insert = insert.bind(&entry.subject).bind(&entry.purpose).bind(&entry.salt).bind(&entry.feeds);
    insert.bind(&entry.outcome).bind(entry.row_count).bind(&entry.hash).execute(&mut *connection).await?;
    for feed in feeds {
        let index = sqlx::query("INSERT INTO audit_feeds (feed, sequence) VALUES ($1, $2)");
        index.bind(feed).bind(entry.sequence).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Only the columns that the table has in every version.
pub async fn insert_unsalted(connection: &mut AnyConnection, entry: &StoredEntry) -> sqlx::Result<()> {
    let sql = "INSERT INTO audit (sequence, at, actor, action, subject, hash) VALUES ($1, $2, $3, $4, $5, $6)";
    let insert = sqlx::query(sql).bind(entry.sequence).bind(entry.at).bind(&entry.actor).bind(&entry.action);
    insert.bind(&entry.subject).bind(&entry.hash).execute(connection).await.map(drop)
}

pub async fn set_signature(store: &Store, sequence: i64, signature: &str) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE audit SET signature = $2 WHERE sequence = $1");
    update.bind(sequence).bind(signature).execute(&mut *store.writer().await?).await.map(drop)
}

/// Holds off the entry's other writers until the transaction ends.
pub async fn lock(connection: &mut AnyConnection, sequence: i64) -> sqlx::Result<StoredEntry> {
    sqlx::query_as("UPDATE audit SET hash = hash WHERE sequence = $1 RETURNING *")
        .bind(sequence)
        .fetch_one(connection)
        .await
}

pub async fn save_redacted(connection: &mut AnyConnection, entry: &StoredEntry) -> sqlx::Result<()> {
    let update =
        sqlx::query("UPDATE audit SET subject = $2, purpose = $3, salt = $4, redaction = $5 WHERE sequence = $1");
    let update = update.bind(entry.sequence).bind(&entry.subject).bind(&entry.purpose).bind(&entry.salt);
    update.bind(&entry.redaction).execute(connection).await.map(drop)
}

/// In order. With no `sequence`, from the very start, so that an entry cannot hide under a number below 1.
pub fn after(store: &Store, sequence: Option<i64>) -> BoxStream<'_, sqlx::Result<StoredEntry>> {
    let query = sqlx::query_as("SELECT * FROM audit WHERE sequence > $1 ORDER BY sequence");
    query.bind(sequence.unwrap_or(i64::MIN)).fetch(store.pool())
}

/// The next entries whose subject holds what someone typed.
pub async fn typed_after(store: &Store, sequence: i64, limit: i64) -> sqlx::Result<Vec<StoredEntry>> {
    let sql =
        format!("SELECT * FROM audit WHERE sequence > $1 AND action IN ({TYPED_ACTIONS}) ORDER BY sequence LIMIT $2");
    sqlx::query_as(AssertSqlSafe(sql)).bind(sequence).bind(limit).fetch_all(store.pool()).await
}

/// Latest first.
pub async fn search(
    connection: &mut AnyConnection,
    filter: &AuditFilter,
    limit: usize,
) -> sqlx::Result<Vec<StoredEntry>> {
    // REPLACE finds a text in both databases, and gives no character in it a meaning.
    let sql = "SELECT * FROM audit
               WHERE sequence < $1 AND at >= $2 AND at < $3 AND actor = COALESCE($4, actor) AND action = COALESCE($5, action)
                   AND ($6 = '' OR outcome = $6)
                   AND ($7 = '' OR EXISTS (SELECT 1 FROM audit_feeds f WHERE f.feed = $7 AND f.sequence = audit.sequence)
                                OR ((action LIKE '% feed%' OR action = 'set contract')
                                    AND SUBSTR(subject || ' ', 1, LENGTH($7) + 1) IN ($7 || ' ', $7 || ':'))
                                OR (action LIKE 'erase%' AND REPLACE(subject || '.', ' of ' || $7 || '.', '') <> subject || '.'))
                   AND ($8 = '' OR REPLACE(LOWER(subject), LOWER($8), '') <> LOWER(subject)
                                OR REPLACE(LOWER(purpose), LOWER($8), '') <> LOWER(purpose))
               ORDER BY sequence DESC LIMIT $9";
    let [actor, action, feed, text] =
        [&filter.actor, &filter.action, &filter.feed, &filter.text].map(|text| text.as_deref().map(storable));
    let query = sqlx::query_as(sql).bind(filter.before.unwrap_or(i64::MAX));
    let query = query.bind(filter.from.map_or(i64::MIN, |from| from.timestamp_micros()));
    let query = query.bind(filter.to.map_or(i64::MAX, |to| to.timestamp_micros())).bind(actor).bind(action);
    let query = query.bind(filter.outcome.map_or("", AccessOutcome::name)).bind(feed.unwrap_or_default());
    query.bind(text.unwrap_or_default()).bind(limit as i64).fetch_all(connection).await
}

/// Earliest first.
pub async fn setters_of_table(connection: &mut AnyConnection, table: &str) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT actor FROM audit WHERE action = 'set table' AND subject = $1 ORDER BY sequence";
    sqlx::query_scalar(sql).bind(table).fetch_all(connection).await
}

/// The subjects of the entries that approve edits of the rule.
pub async fn approvals_of_rule(connection: &mut AnyConnection, rule: &str) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT subject FROM audit WHERE action = 'approve' AND SUBSTR(subject, 1, LENGTH($1)) = $1";
    sqlx::query_scalar(sql).bind(format!("rule `{rule}` ")).fetch_all(connection).await
}

/// Someone who has set or deleted a rule or a contract since then.
pub async fn editor_since(
    connection: &mut AnyConnection,
    kind: &str,
    name: &str,
    since: i64,
) -> sqlx::Result<Option<String>> {
    let sql = "SELECT actor FROM audit WHERE action IN ('set ' || $1, 'delete ' || $1) AND at >= $3
               AND (subject = $2 OR SUBSTR(subject, 1, LENGTH($2) + 1) = $2 || ':')";
    sqlx::query_scalar(sql).bind(kind).bind(name).bind(since).fetch_optional(connection).await
}

/// Of one agency's feeds and datasets, or with `None` of everything. Latest first.
pub async fn readings(
    store: &Store,
    agency: Option<&str>,
    feed: Option<&str>,
    times: Range<i64>,
) -> sqlx::Result<Vec<Reading>> {
    // An entry with no outcome was linked to its feeds only once the access had been allowed.
    let sql = "SELECT actor, feed, action, COALESCE(purpose, '') AS stated, COALESCE(outcome, 'given') AS result,
                   COUNT(*) AS times, CAST(SUM(row_count) AS BIGINT) AS row_total, MAX(at) AS last_at
               FROM audit_feeds JOIN audit USING (sequence)
               WHERE at >= $2 AND at < $3 AND feed = COALESCE($4, feed) AND ($1 = ''
                   OR feed IN (SELECT name FROM feeds WHERE agency = $1) OR SUBSTR(feed, 1, LENGTH($1) + 1) = $1 || '.')
               GROUP BY 1, 2, 3, 4, 5 ORDER BY 8 DESC, 2";
    let reading = |row: AnyRow| {
        Ok(Reading {
            user: row.try_get("actor")?,
            feed: row.try_get("feed")?,
            action: row.try_get("action")?,
            purpose: row.try_get("stated")?,
            outcome: row.word("result")?,
            times: row.unsigned("times")?,
            rows: row.try_get::<Option<i64>, _>("row_total")?.map(i64::cast_unsigned),
            last: instant(row.try_get("last_at")?),
        })
    };
    let query = sqlx::query(sql).bind(storable(agency.unwrap_or_default())).bind(times.start).bind(times.end);
    query.bind(feed.map(storable)).try_map(reading).fetch_all(store.pool()).await
}
