//! An entry as it is stored, and adding one to the log.

use citypro_model::api::{AccessOutcome, AuditEntry};
use citypro_model::time::{self, instant};
use citypro_store::{Counter, Store, json};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, FromRow, Row};

use crate::http::storable;
use crate::random_hex;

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

/// What an entry holds if it is a look at data.
pub struct Disclosure {
    pub feeds: Vec<String>,
    pub outcome: AccessOutcome,
    pub rows: usize,
}

impl StoredEntry {
    async fn next(connection: &mut AnyConnection, actor: &str, action: &str, subject: &str) -> sqlx::Result<Self> {
        Ok(Self {
            sequence: Counter::Audit.raise(connection, 1).await?,
            at: time::now(),
            actor: storable(actor),
            action: action.to_owned(),
            subject: storable(subject),
            ..Self::default()
        })
    }

    /// An entry of the first format has its feeds only in the index.
    pub async fn read_feeds(&self, connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
        if self.salt.is_some() {
            return Ok(json::from_nullable(self.feeds.clone())?.unwrap_or_default());
        }
        let query = sqlx::query_scalar("SELECT feed FROM audit_feeds WHERE sequence = $1 ORDER BY feed");
        query.bind(self.sequence).fetch_all(connection).await
    }

    pub async fn describe(self, connection: &mut AnyConnection) -> sqlx::Result<AuditEntry> {
        Ok(AuditEntry {
            feeds: self.read_feeds(connection).await?,
            sequence: self.sequence,
            at: instant(self.at),
            actor: self.actor,
            action: self.action,
            subject: self.subject,
            purpose: self.purpose,
            outcome: self.outcome.map(json::from_word).transpose()?,
            rows: self.row_count.map(i64::cast_unsigned),
            redacted: self.redaction.is_some(),
        })
    }
}

pub fn new_salt() -> sqlx::Result<String> {
    random_hex(16).map_err(|cause| sqlx::Error::Encode(cause.into()))
}

/// The hash of the last entry before `sequence`.
pub async fn hash_before(connection: &mut AnyConnection, sequence: i64) -> sqlx::Result<String> {
    let latest = sqlx::query_scalar("SELECT hash FROM audit WHERE sequence < $1 ORDER BY sequence DESC LIMIT 1");
    Ok(latest.bind(sequence).fetch_optional(connection).await?.unwrap_or_default())
}

/// `connection` must be in a transaction, which holds off other writers of the log until it ends.
pub async fn record(
    connection: &mut AnyConnection,
    actor: &str,
    action: &str,
    subject: &str,
    purpose: Option<&str>,
) -> sqlx::Result<()> {
    append(connection, actor, action, subject, purpose, None).await
}

/// For a deed that changes nothing else in the store, and whose subject holds no value of a feed.
///
/// It needs no salt, and so fits the tables of any version: a backup is logged before they are brought up to date.
pub async fn record_alone(store: &Store, actor: &str, action: &str, subject: &str) -> sqlx::Result<()> {
    let mut transaction = store.write().await?;
    let entry = StoredEntry::next(&mut transaction, actor, action, subject).await?;
    let hash = entry.computed_hash(&hash_before(&mut transaction, i64::MAX).await?);
    let sql = "INSERT INTO audit (sequence, at, actor, action, subject, hash) VALUES ($1, $2, $3, $4, $5, $6)";
    let insert = sqlx::query(sql).bind(entry.sequence).bind(entry.at).bind(entry.actor).bind(entry.action);
    insert.bind(entry.subject).bind(hash).execute(&mut *transaction).await?;
    transaction.commit().await
}

pub(super) async fn append(
    connection: &mut AnyConnection,
    actor: &str,
    action: &str,
    subject: &str,
    purpose: Option<&str>,
    disclosure: Option<&Disclosure>,
) -> sqlx::Result<()> {
    let entry = StoredEntry {
        purpose: purpose.map(storable),
        salt: Some(new_salt()?),
        feeds: disclosure.map(|own| json::to_text(&own.feeds)).transpose()?,
        outcome: disclosure.map(|own| own.outcome.name().to_owned()),
        row_count: disclosure.map(|own| own.rows as i64),
        ..StoredEntry::next(connection, actor, action, subject).await?
    };
    let hash = entry.computed_hash(&hash_before(connection, i64::MAX).await?);
    let sql = "INSERT INTO audit (sequence, at, actor, action, subject, purpose, salt, feeds, outcome, row_count, hash)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";
    let insert = sqlx::query(sql).bind(entry.sequence).bind(entry.at).bind(entry.actor).bind(entry.action);
    let insert = insert.bind(entry.subject).bind(entry.purpose).bind(entry.salt).bind(entry.feeds);
    insert.bind(entry.outcome).bind(entry.row_count).bind(hash).execute(&mut *connection).await?;
    for feed in disclosure.iter().flat_map(|own| &own.feeds) {
        let index = sqlx::query("INSERT INTO audit_feeds (feed, sequence) VALUES ($1, $2)");
        index.bind(feed).bind(entry.sequence).execute(&mut *connection).await?;
    }
    Ok(())
}
