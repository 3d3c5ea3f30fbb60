//! Deletes what has been removed, and the fields that contracts have dropped, once their grace period is over.

use std::sync::Arc;

use citypro_model::api::Kind;
use citypro_model::time;

use crate::alerts::{Alerts, scrubbing};
use crate::db::removals::DroppedField;
use crate::repository::{self, Repository, Rewritten};
use crate::{audit, db};

const ACTOR: &str = "the end of a grace period";

/// Each step can be taken twice, and the last notes that all are done.
pub async fn delete_due(repository: &Repository, alerts: &Alerts) -> anyhow::Result<()> {
    let store = &repository.store;
    let removals = db::removals::all(&mut *store.reader().await?).await?;
    for removal in removals.iter().filter(|own| own.seconds_left <= 0 && !own.is_deleted) {
        let (kind, id) = (removal.kind, &removal.id);
        if kind == Kind::Feed {
            delete_rows(repository, alerts, id).await?;
        }
        let mut transaction = store.write().await?;
        if kind == Kind::Feed {
            for own in db::feed_edges::of_feed(&mut transaction, id).await? {
                db::feed_edges::delete(&mut transaction, id, &own.edge).await?;
            }
        }
        db::aliases::forget(&mut transaction, kind, id).await?;
        db::removals::note_deleted(&mut transaction, kind, id).await?;
        audit::record(&mut transaction, ACTOR, &format!("delete {}", kind.word()), id, None).await?;
        transaction.commit().await?;
    }
    let dropped = db::removals::dropped_fields(&mut *store.reader().await?, None).await?;
    for field in dropped.iter().filter(|own| own.is_due) {
        delete_values(repository, field).await?;
    }
    Ok(())
}

async fn delete_rows(repository: &Repository, alerts: &Alerts, feed: &str) -> anyhow::Result<()> {
    let store = &repository.store;
    let files = db::event_files::listed_event_files(&mut *store.reader().await?).await?;
    let paths = Vec::from_iter(files.into_iter().filter(|file| file.feed == feed).map(|file| file.path));
    // First, so that no correction takes the lack of these rows for news.
    db::feeds::note_expired(store, feed, time::now()).await?;
    repository::replace_files(repository, feed, &[], &paths).await?;
    Ok(scrubbing::expire(alerts, feed, i64::MAX).await?)
}

async fn delete_values(repository: &Repository, DroppedField { feed, field, .. }: &DroppedField) -> anyhow::Result<()> {
    let Some(contract) = db::feeds::stored_contract(&repository.store, feed).await? else { return Ok(()) };
    let Rewritten { added, replaced, skipped } =
        repository::rewrite(repository, &contract, i64::MAX, Arc::new(Ok)).await?;
    repository::replace_files(repository, feed, &added, &replaced).await?;
    // A damaged file may come back with the values in it.
    if skipped.is_empty() {
        let mut transaction = repository.store.write().await?;
        db::removals::forget_field(&mut transaction, feed, &field.name).await?;
        audit::record(&mut transaction, ACTOR, "delete field", &format!("{feed}.{}", field.name), None).await?;
        transaction.commit().await?;
    }
    Ok(())
}
