//! A field that is made private after its rows were stored.
//!
//! The core holds no pseudonym key, so it empties plain values; it coarsens the others. It goes through what is stored
//! at once, and again a little later for what was on its way.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use citypro_model::Contract;
use citypro_model::contract::{Field, pseudonym_key};
use citypro_model::time::{self, MICROS_PER_SECOND};
use sqlx::AnyConnection;

use super::renewal;
use crate::alerts::scrubbing;
use crate::error::ApiError;
use crate::registry::{Change, feeds};
use crate::repository::{self, Edit, Rewritten};
use crate::{Core, audit};

const SECOND_PASS_AFTER: i64 = 30 * MICROS_PER_SECOND;
const ACTOR: &str = "the contract";

/// Notes each field that hides more under `new` than it did under `old`.
pub async fn conceal(connection: &mut AnyConnection, old: &Contract, new: &Contract) -> sqlx::Result<()> {
    for field in new.concealed_since(old) {
        let sql = "INSERT INTO concealments (feed, field, concealed_at, passes) VALUES ($1, $2, $3, 0)
                   ON CONFLICT (feed, field) DO UPDATE SET concealed_at = $3, passes = 0";
        sqlx::query(sql).bind(&new.feed).bind(&field.name).bind(time::now()).execute(&mut *connection).await?;
    }
    Ok(())
}

/// The fields whose stored values are still as they were.
pub async fn unconcealed(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT field FROM concealments WHERE feed = $1 AND passes = 0")
        .bind(feed)
        .fetch_all(connection)
        .await
}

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
    let query = sqlx::query_scalar("SELECT field FROM concealments WHERE feed = $1").bind(&contract.feed);
    let names: Vec<String> = query.fetch_all(connection).await?;
    let fields =
        Vec::from_iter(contract.fields.iter().cloned().enumerate().filter(|(_, field)| names.contains(&field.name)));
    Ok(Arc::new(move |rows: RecordBatch| {
        let (schema, mut columns, _) = rows.into_parts();
        fields.iter().for_each(|(index, field)| columns[*index] = hide(&columns[*index], field));
        Ok(RecordBatch::try_new(schema, columns)?)
    }))
}

pub async fn finish_pending(core: &Core) -> anyhow::Result<()> {
    // Either way, since the clock may have been set back. A damaged file must be mended before the last pass.
    let sql = "SELECT feed, field, concealed_at, passes FROM concealments c WHERE passes = 0 OR (passes = 1
                   AND ABS($1 - concealed_at) > $2
                   AND NOT EXISTS (SELECT 1 FROM event_files WHERE feed = c.feed AND damage IS NOT NULL AND retired_at IS NULL))";
    let pending = sqlx::query_as(sql).bind(time::now()).bind(SECOND_PASS_AFTER).fetch_all(core.store.pool()).await?;
    let mut outcome = Ok(());
    for (feed, field, concealed_at, passes) in pending {
        outcome = outcome.and(pass(core, feed, field, concealed_at, passes).await.map_err(ApiError::into_anyhow));
    }
    outcome
}

async fn pass(core: &Core, feed: String, name: String, concealed_at: i64, passes: i64) -> Result<(), ApiError> {
    let mut connection = core.store.pool().acquire().await?;
    let contract = feeds::require_contract(&mut connection, &feed).await?;
    let hiding = edit(&mut connection, &contract).await?;
    drop(connection);
    let Rewritten { added, replaced, skipped } = repository::rewrite(core, &contract, i64::MAX, hiding).await?;
    repository::replace_files(core, &feed, &added, &replaced).await?;
    if passes == 0 {
        let mut change = Change::begin(core, ACTOR).await?;
        renewal::renew(&mut change, [&feed, &name], renewal::Erased::Field, &BTreeMap::new()).await?;
        change.commit().await?;
    }
    let (field, until) =
        (contract.fields.iter().find(|field| field.name == name), if passes == 0 { i64::MAX } else { concealed_at });
    let results = match field {
        Some(field) => scrubbing::conceal(core, &feed, field, until).await?,
        None => 0,
    };
    let mut transaction = core.store.write().await?;
    let update =
        sqlx::query("UPDATE concealments SET passes = $4 WHERE feed = $1 AND field = $2 AND concealed_at = $3");
    let passes = if skipped.is_empty() { passes + 1 } else { 1 };
    update.bind(&feed).bind(&name).bind(concealed_at).bind(passes).execute(&mut *transaction).await?;
    if !replaced.is_empty() || results > 0 {
        let subject = format!("{feed}.{name}: {} files rewritten, {results} results emptied", replaced.len());
        audit::record(&mut transaction, ACTOR, "make field private", &subject, None).await?;
    }
    transaction.commit().await?;
    Ok(core.store.drop_old_pages().await?)
}
