//! Takes an erased value out of the log's text.
//!
//! The entry keeps its hash, so the chain and every checkpoint still hold. The core signs what is left of it.

use citypro_crypto::spellings::{Spellings, redact};
use citypro_runtime::blocking;

use super::entry::{self, StoredEntry};
use crate::Core;

const PAGE: i64 = 2000;
/// Those whose subject holds what someone typed. No erasure can blank who was given which right.
const ACTIONS: &str = "'query', 'view', 'try rule', 'report', 'save query', 'set rule', 'silence', 'export', 'erase', \
                       'erase in part', 'ask agency', 'ask agency in an emergency', 'agency refused', \
                       'agency answered', 'agency unreachable'";

pub struct Redaction<'a> {
    pub feed: &'a str,
    pub field: &'a str,
    pub spellings: &'a Spellings,
    /// Only such a value is taken out of purposes, and of entries that name no feed, or an erasure could blank any.
    pub was_stored: bool,
}

impl Core {
    pub(crate) async fn redact_audit(&self, redaction: &Redaction<'_>) -> anyhow::Result<()> {
        let sql =
            format!("SELECT * FROM audit WHERE sequence > $1 AND action IN ({ACTIONS}) ORDER BY sequence LIMIT $2");
        let mut after = 0;
        loop {
            let query = sqlx::query_as::<_, StoredEntry>(sqlx::AssertSqlSafe(sql.clone())).bind(after).bind(PAGE);
            let (mut page, spellings) = (query.fetch_all(self.store.pool()).await?, redaction.spellings.clone());
            let Some(last) = page.last() else { return Ok(()) };
            after = last.sequence;
            let suspects = blocking(move || {
                let has_it = |text: &String| !spellings.in_text(text).is_empty();
                page.retain(|entry| has_it(&entry.subject) || entry.purpose.as_ref().is_some_and(has_it));
                page
            });
            for entry in suspects.await {
                self.redact_entry(entry.sequence, redaction).await?;
            }
        }
    }

    async fn redact_entry(&self, sequence: i64, redaction: &Redaction<'_>) -> anyhow::Result<()> {
        let Redaction { feed, field, spellings, was_stored } = redaction;
        let mut transaction = self.store.write().await?;
        // Another erasure may be at the same entry.
        let lock = sqlx::query_as("UPDATE audit SET hash = hash WHERE sequence = $1 RETURNING *").bind(sequence);
        let mut entry: StoredEntry = lock.fetch_one(&mut *transaction).await?;
        let feeds = entry.read_feeds(&mut transaction).await?;
        let is_about_the_field = feeds.iter().any(|read| read.rsplit('.').next() == Some(feed));
        // A look at other feeds alone is their agencies' to erase.
        let is_ours = is_about_the_field || (feeds.is_empty() && *was_stored);
        if !is_ours {
            return Ok(());
        }
        let subject =
            redact(&entry.subject, &spellings.in_question(&entry.subject, is_about_the_field.then_some(*field)));
        let purpose = entry.purpose.as_ref().map(|purpose| match was_stored {
            true => redact(purpose, &spellings.in_prose(purpose)),
            false => purpose.clone(),
        });
        if (&subject, &purpose) == (&entry.subject, &entry.purpose) {
            return Ok(());
        }
        let previous = entry::hash_before(&mut transaction, sequence).await?;
        // Signing an entry that has been tampered with would hide that.
        let was_sound = entry.is_sound(&previous, &self.key.public());
        (entry.subject, entry.purpose) = (subject, purpose);
        entry.salt = entry.salt.map(|_| entry::new_salt()).transpose()?;
        let (context, message) = entry.redaction_statement(&previous);
        let signature = was_sound.then(|| self.key.signature(&context, message.as_bytes()));
        let update =
            sqlx::query("UPDATE audit SET subject = $2, purpose = $3, salt = $4, redaction = $5 WHERE sequence = $1");
        let update = update.bind(sequence).bind(entry.subject).bind(entry.purpose).bind(entry.salt).bind(signature);
        update.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}
