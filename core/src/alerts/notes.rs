//! Takes an erased value out of what operators have written.

use citypro_crypto::spellings::redact;
use citypro_model::api::Silence;

use super::service::Alerts;
use super::silencing;
use crate::db;
use crate::tombstones::Tombstone;

/// Takes the value out of the comments on the feed's other alerts, and ends the silences that name it.
pub async fn redact_notes(alerts: &Alerts, Tombstone { feed, spellings, .. }: &Tombstone) -> sqlx::Result<()> {
    for mut comment in db::alerts::comments(&alerts.store, feed).await? {
        let places = spellings.in_prose(&comment.text);
        if !places.is_empty() {
            comment.text = redact(&comment.text, &places);
            db::alerts::save_comment(&alerts.store, &comment).await?;
        }
    }
    for Silence { id, terms, .. } in db::silences::of_feed(&alerts.store, feed).await? {
        if terms.key.is_some_and(|key| !spellings.in_text(&key).is_empty())
            || !spellings.in_prose(&terms.reason).is_empty()
        {
            db::silences::end(&mut *alerts.store.writer().await?, &id).await?;
        }
    }
    while silencing::end_expired(alerts).await? {}
    Ok(())
}
