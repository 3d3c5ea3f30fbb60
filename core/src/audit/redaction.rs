//! Takes an erased value out of the log's text.
//!
//! The entry keeps its hash, so the chain and every checkpoint still hold. The core signs what is left of it.

use citypro_crypto::spellings::{Spellings, redact};
use citypro_runtime::blocking;

use super::entry;
use super::signer::AuditSigner;
use crate::db;

const PAGE: i64 = 2000;

pub struct Redaction<'a> {
    pub feed: &'a str,
    pub field: &'a str,
    pub spellings: &'a Spellings,
    /// Only such a value is taken out of purposes, and of entries that name no feed, or an erasure could blank any.
    pub was_stored: bool,
}

impl AuditSigner {
    pub async fn redact(&self, redaction: &Redaction<'_>) -> anyhow::Result<()> {
        let mut after = 0;
        loop {
            let mut page = db::audit::typed_after(&self.store, after, PAGE).await?;
            let spellings = redaction.spellings.clone();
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
        let mut entry = db::audit::lock(&mut transaction, sequence).await?;
        let feeds = db::audit::feeds_of(&mut transaction, &entry).await?;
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
        let previous = db::audit::hash_before(&mut transaction, sequence).await?;
        // Signing an entry that has been tampered with would hide that.
        let was_sound = entry.is_sound(&previous, &self.key.public());
        (entry.subject, entry.purpose) = (subject, purpose);
        entry.salt = entry.salt.map(|_| entry::new_salt()).transpose()?;
        let (context, message) = entry.redaction_statement(&previous);
        entry.redaction = was_sound.then(|| self.key.signature(&context, message.as_bytes()));
        db::audit::save_redacted(&mut transaction, &entry).await?;
        Ok(transaction.commit().await?)
    }
}
