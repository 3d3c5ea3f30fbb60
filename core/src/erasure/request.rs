//! Takes a request for an erasure, and says what came of it.

use std::sync::Arc;
use std::time::Duration;

use citypro_crypto::random::random_hex;
use citypro_crypto::spellings::Spellings;
use citypro_model::api::{ErasureReceipt, NewErasure};
use citypro_model::contract::{Field, FieldType, pseudonym_key};
use citypro_model::time::{self, Span, instant};
use citypro_model::{Contract, name};
use citypro_store::Counter;

use super::cuts;
use super::service::Eraser;
use super::work::{self, ErasureOutcome};
use crate::damage::DamagedFile;
use crate::db::erasures::{ErasureScope, StoredErasure};
use crate::error::{Error, Result};
use crate::registry::feeds;
use crate::tombstones::Tombstone;
use crate::user::User;
use crate::{db, repository, topics};

/// An edge that is in touch drops what it has sent within this long.
const IN_AN_EDGES_CACHE: Duration = Duration::from_secs(25 * 3600);
const MAX_VALUE_BYTES: usize = 4000;

/// The value as a stored row shows it.
fn as_stored(contract: &Contract, NewErasure { feed, field, value, purpose }: &NewErasure) -> Result<String> {
    let names = || contract.fields.iter().map(|field| field.name.as_str());
    let found = contract.fields.iter().find(|found| found.name == *field);
    let found = found.ok_or_else(|| {
        Error::Invalid(format!("`{feed}` has no field {field:?}{}", name::did_you_mean(field, names())))
    })?;
    let typed = value.display();
    if typed.is_empty() || typed.len() > MAX_VALUE_BYTES || purpose.trim().is_empty() {
        return Err(Error::Invalid(format!(
            "an erasure needs a `value` of up to {MAX_VALUE_BYTES} bytes, and a `purpose`"
        )));
    } else if found.pseudonym.as_deref().is_some_and(|key| pseudonym_key(&typed) != Some(key)) {
        return Err(Error::Invalid(format!(
            "`{field}` holds pseudonyms, so give the subject's; `citypro edge pseudonyms` makes it"
        )));
    } else if found.kind == FieldType::Text {
        return Ok(typed);
    }
    let plain = Field { scale: found.scale, required: true, ..Field::new("value", found.kind) };
    let one_field = Contract { timezone: contract.timezone, ..Contract::new(feed, vec![plain]) };
    let row = format!("{{\"value\":{},\"other\":0}}\n", value.text().replace('\n', " "));
    let chunks =
        citypro_formats::read_bytes("value.jsonl", row.as_bytes(), &one_field, None).map_err(Error::invalid)?;
    let cells = chunks.first().and_then(|chunk| citypro_formats::cell_texts(chunk.rows.column(0)).ok());
    let stored = cells.and_then(|cells| Some(cells.iter().next()??.to_owned()));
    stored.ok_or_else(|| {
        Error::Invalid(format!(
            "`value` is not of the type of `{field}`, which is {}",
            format!("{:?}", found.kind).to_lowercase()
        ))
    })
}

async fn lay_tombstone(eraser: &Eraser, user: &User, request: &NewErasure, stored: &str) -> Result<Tombstone> {
    let (id, feed, mut cuts) = (random_hex(8)?, &request.feed, cuts::ask_edges(&eraser.store, &request.feed).await?);
    let spellings = Spellings::new(eraser.tombstones.erasure_key(Some(&id)), stored, &request.value.display());
    let mut transaction = eraser.store.write().await?;
    db::feeds::lock(&mut transaction, feed).await?;
    // Likewise for whoever is storing results.
    Counter::Alerts.raise(&mut transaction, 0).await?;
    cuts::take_in_stored(&mut transaction, feed, &mut cuts).await?;
    let versions = db::versions::reading(&mut transaction, feed).await?.into_iter();
    let versions = versions.map(|version| (version.rule.id, version.rule.version)).collect();
    let scope = ErasureScope { loose: spellings.0.loose, cuts, versions, ..ErasureScope::default() };
    let erasure = StoredErasure {
        id,
        feed: feed.clone(),
        field: request.field.clone(),
        value_hash: spellings.0.exact,
        erased_at: time::now(),
        actor: user.name.clone(),
        purpose: request.purpose.clone(),
        scope: Some(scope),
        round: 0,
        skipped_files: None,
        erased_rows: 0,
    };
    db::erasures::add(&mut transaction, &erasure).await?;
    transaction.commit().await?;
    Ok(eraser.tombstones.of(erasure))
}

pub async fn erase(eraser: Arc<Eraser>, user: User, request: NewErasure) -> Result<ErasureReceipt> {
    let mut connection = eraser.store.reader().await?;
    user.require_agency(&feeds::require_agency_of(&mut connection, &request.feed).await?)?;
    let contract = feeds::require_contract(&mut connection, &request.feed).await?;
    let dropped = db::removals::dropped_fields(&mut connection, Some(&request.feed)).await?;
    let reports = db::feed_edges::of_feed(&mut connection, &request.feed).await?.into_iter();
    let kept_for = reports.filter_map(|report| report.progress?.0.kept_for).max().map_or(Duration::ZERO, |span| span.0);
    drop(connection);

    let stored = as_stored(&contract.with_fields(dropped.into_iter().map(|own| own.field)), &request)?;
    // A task of its own, so that it finishes even if the caller goes away.
    let erasing = tokio::spawn(async move {
        let tombstone = lay_tombstone(&eraser, &user, &request, &stored).await?;
        Ok::<_, Error>((work::carry_out(&eraser, tombstone.clone()).await?, tombstone))
    });
    let (ErasureOutcome { rows, results, skipped }, Tombstone { id, feed, erased_at, .. }) = erasing.await??;
    if !skipped.is_empty() {
        return Err(Error::Unavailable(format!(
            "the erasure is not complete: {rows} rows were erased, but {}. It will then finish by itself",
            DamagedFile::describe(&skipped).join("; ")
        )));
    }
    let in_an_edges_cache = (IN_AN_EDGES_CACHE + kept_for).min(contract.retention.map_or(Duration::MAX, |span| span.0));
    let longest = topics::in_the_broker(&[contract]).max(in_an_edges_cache);
    let last_copy_expires =
        time::now() + Span(longest + longest / 10).micros().max(repository::RETIRED_GRACE + Span::seconds(10).micros());
    let (erased_at, last_copy_expires) = (instant(erased_at), instant(last_copy_expires));
    Ok(ErasureReceipt { id, feed, rows, results, erased_at, last_copy_expires })
}
