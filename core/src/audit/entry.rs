//! Adds entries to the log, and reads them back.

use citypro_crypto::random::random_hex;
use citypro_model::api::{AccessOutcome, AuditEntry, AuditFilter};
use citypro_model::time::{self, instant};
use citypro_store::{Counter, Store, json};
use sqlx::AnyConnection;

use crate::db::audit::StoredEntry;
use crate::db::{self, storable};

/// What an entry holds if it is a look at data.
pub struct Disclosure {
    pub feeds: Vec<String>,
    pub outcome: AccessOutcome,
    pub rows: usize,
}

async fn next_entry(
    connection: &mut AnyConnection,
    actor: &str,
    action: &str,
    subject: &str,
) -> sqlx::Result<StoredEntry> {
    Ok(StoredEntry {
        sequence: Counter::Audit.raise(connection, 1).await?,
        at: time::now(),
        actor: storable(actor),
        action: action.to_owned(),
        subject: storable(subject),
        ..StoredEntry::default()
    })
}

/// Latest first.
pub async fn search(store: &Store, filter: &AuditFilter, limit: usize) -> sqlx::Result<Vec<AuditEntry>> {
    let mut connection = store.reader().await?;
    let mut entries = Vec::new();
    for entry in db::audit::search(&mut connection, filter, limit).await? {
        entries.push(describe(&mut connection, entry).await?);
    }
    Ok(entries)
}

async fn describe(connection: &mut AnyConnection, entry: StoredEntry) -> sqlx::Result<AuditEntry> {
    Ok(AuditEntry {
        feeds: db::audit::feeds_of(connection, &entry).await?,
        sequence: entry.sequence,
        at: instant(entry.at),
        actor: entry.actor,
        action: entry.action,
        subject: entry.subject,
        purpose: entry.purpose,
        outcome: entry.outcome.map(json::from_word).transpose()?,
        rows: entry.row_count.map(i64::cast_unsigned),
        redacted: entry.redaction.is_some(),
    })
}

pub fn new_salt() -> sqlx::Result<String> {
    Ok(random_hex(16)?)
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

/// In a transaction of its own.
pub async fn record_with_purpose(
    store: &Store,
    actor: &str,
    action: &str,
    subject: &str,
    purpose: &str,
) -> sqlx::Result<()> {
    let mut transaction = store.write().await?;
    record(&mut transaction, actor, action, subject, Some(purpose)).await?;
    transaction.commit().await
}

/// For a deed that changes nothing else in the store, and whose subject holds no value of a feed.
///
/// It needs no salt, and so fits the tables of any version: a backup is logged before they are brought up to date.
pub async fn record_alone(store: &Store, actor: &str, action: &str, subject: &str) -> sqlx::Result<()> {
    let mut transaction = store.write().await?;
    let mut entry = next_entry(&mut transaction, actor, action, subject).await?;
    entry.hash = entry.computed_hash(&db::audit::hash_before(&mut transaction, i64::MAX).await?);
    db::audit::insert_unsalted(&mut transaction, &entry).await?;
    transaction.commit().await
}

pub async fn append(
    connection: &mut AnyConnection,
    actor: &str,
    action: &str,
    subject: &str,
    purpose: Option<&str>,
    disclosure: Option<&Disclosure>,
) -> sqlx::Result<()> {
    let mut entry = StoredEntry {
        purpose: purpose.map(storable),
        salt: Some(new_salt()?),
        feeds: disclosure.map(|own| json::to_text(&own.feeds)).transpose()?,
        outcome: disclosure.map(|own| own.outcome.name().to_owned()),
        row_count: disclosure.map(|own| own.rows as i64),
        ..next_entry(connection, actor, action, subject).await?
    };
    entry.hash = entry.computed_hash(&db::audit::hash_before(connection, i64::MAX).await?);
    db::audit::insert(connection, &entry, disclosure.map_or(&[], |own| &own.feeds)).await
}
