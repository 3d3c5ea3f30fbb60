//! A field that is made private after its rows were stored.
//!
//! The core holds no pseudonym key, so it empties plain values; it coarsens the others. It goes through what is stored
//! at once, and again a little later for what was on its way.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use citypro_model::Contract;
use citypro_model::contract::{Field, pseudonym_key};
use citypro_model::time::MICROS_PER_SECOND;
use sqlx::AnyConnection;

use super::renewal::{self, Removed};
use super::service::Eraser;
use crate::alerts::scrubbing;
use crate::db::erasures::Concealment;
use crate::error::Result;
use crate::registry::feeds;
use crate::repository::{self, Edit, Rewritten};
use crate::{audit, db};

const SECOND_PASS_AFTER: i64 = 30 * MICROS_PER_SECOND;
const ACTOR: &str = "the contract";

fn hide(column: &ArrayRef, field: &Field) -> ArrayRef {
    match (&field.pseudonym, field.coarseness()) {
        (Some(key), _) => {
            let texts = column.as_string::<i32>().iter();
            Arc::new(StringArray::from_iter(texts.map(|text| text.filter(|text| pseudonym_key(text) == Some(key)))))
        }
        (None, Some(size)) => citypro_sql::contracts::coarsen(column, size),
        (None, None) => column.clone(),
    }
}

/// Hides what the feed's edges may still send as it was.
pub async fn edit(connection: &mut AnyConnection, contract: &Contract) -> sqlx::Result<Edit> {
    let names = db::erasures::concealed_fields(connection, &contract.feed).await?;
    let fields =
        Vec::from_iter(contract.fields.iter().cloned().enumerate().filter(|(_, field)| names.contains(&field.name)));
    Ok(Arc::new(move |rows: RecordBatch| {
        let (schema, mut columns, _) = rows.into_parts();
        fields.iter().for_each(|(index, field)| columns[*index] = hide(&columns[*index], field));
        Ok(RecordBatch::try_new(schema, columns)?)
    }))
}

pub async fn finish_pending(eraser: &Eraser) -> anyhow::Result<()> {
    let mut outcome = Ok(());
    for concealment in db::erasures::concealments_due(&eraser.store, SECOND_PASS_AFTER).await? {
        outcome = outcome.and(pass(eraser, &concealment).await);
    }
    Ok(outcome?)
}

async fn pass(eraser: &Eraser, concealment: &Concealment) -> Result<()> {
    let Concealment { ref feed, field: ref name, concealed_at, passes } = *concealment;
    let mut connection = eraser.store.reader().await?;
    let contract = feeds::require_contract(&mut connection, feed).await?;
    let hiding = edit(&mut connection, &contract).await?;
    drop(connection);
    let Rewritten { added, replaced, skipped } =
        repository::rewrite(&eraser.repository, &contract, i64::MAX, hiding).await?;
    repository::replace_files(&eraser.repository, feed, &added, &replaced).await?;
    if passes == 0 {
        let mut change = eraser.registry.begin(ACTOR).await?;
        renewal::renew(&mut change, [feed, name], Removed::Field, &BTreeMap::new()).await?;
        change.commit().await?;
    }
    let (field, until) =
        (contract.fields.iter().find(|field| field.name == *name), if passes == 0 { i64::MAX } else { concealed_at });
    let results = match field {
        Some(field) => scrubbing::conceal(&eraser.alerts, feed, field, until).await?,
        None => 0,
    };
    let mut transaction = eraser.store.write().await?;

    let passes = if skipped.is_empty() { passes + 1 } else { 1 };
    db::erasures::set_passes(&mut transaction, concealment, passes).await?;
    if !replaced.is_empty() || results > 0 {
        let subject = format!("{feed}.{name}: {} files rewritten, {results} results emptied", replaced.len());
        audit::record(&mut transaction, ACTOR, "make field private", &subject, None).await?;
    }
    transaction.commit().await?;
    Ok(eraser.store.drop_old_pages().await?)
}
