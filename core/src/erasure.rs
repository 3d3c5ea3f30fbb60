//! Erases one subject's rows.
//!
//! An erasure is a tombstone. What is stored is rewritten at once; what is still in the broker or an edge's cache
//! meets the tombstone when it arrives, and then expires there. A tombstone holds only a keyed hash of its value.
//! An erasure that could not look into a damaged file stays pending until that file is sound again or gone.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{TimestampMicrosecondType, UInt64Type};
use axum::Json;
use axum::extract::State;
use citypro_model::api::{ErasureReceipt, NewErasure};
use citypro_model::contract::{FieldType, pseudonym_key};
use citypro_model::time::{self, Span, instant};
use citypro_model::{Contract, RawJson, name};
use citypro_store::{Counter, json};
use sqlx::AnyConnection;
use utoipa_axum::routes;

use crate::alerts::scrubbing;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::User;
use crate::registry::feeds;
use crate::repository::{DamagedFile, Rewritten};
use crate::{Core, audit, random_hex, repository, retention};

/// An edge that is in touch drops what it has sent within this long.
const IN_AN_EDGES_CACHE: Duration = Duration::from_secs(25 * 3600);
const REWRITE_ATTEMPTS: usize = 5;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(erase))
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tombstone {
    id: String,
    pub feed: String,
    field: String,
    value_hash: String,
    /// Rows that come later are the subject's new doings, and are kept.
    erased_at: i64,
    key: [u8; 32],
}

fn hash(key: &[u8; 32], value: &str) -> blake3::Hash {
    blake3::keyed_hash(key, value.as_bytes())
}

impl Tombstone {
    /// Whether each stored row is the subject's.
    pub fn covers(&self, rows: &RecordBatch) -> anyhow::Result<BooleanArray> {
        let column = |name| rows.column_by_name(name).with_context(|| format!("stored rows lack `{name}`"));
        let values = column(&self.field)?.as_string_opt::<i32>().context("the erased field is not text")?;
        let received = column("_received_at")?.as_primitive::<TimestampMicrosecondType>().values();
        let is_covered = |(value, received): (Option<&str>, &i64)| {
            *received <= self.erased_at && value.is_some_and(|value| self.is_of(value))
        };
        Ok(values.iter().zip(received).map(|row| Some(is_covered(row))).collect())
    }

    /// Whether a result about a time before the erasure shows the subject's value, under any name.
    pub fn is_shown_by(&self, time: i64, data: &RawJson) -> bool {
        time <= self.erased_at && data.members().iter().any(|(_, value)| self.is_of(&value.display()))
    }

    fn is_of(&self, value: &str) -> bool {
        hash(&self.key, value).to_hex().as_str() == self.value_hash
    }
}

impl Core {
    fn erasure_key(&self) -> [u8; 32] {
        self.key.derive("CityPro erasure 1")
    }

    /// Those of one feed, or of all.
    pub(crate) async fn tombstones(
        &self,
        connection: &mut AnyConnection,
        feed: Option<&str>,
    ) -> sqlx::Result<Vec<Tombstone>> {
        let sql =
            "SELECT id, feed, field, value_hash, erased_at FROM erasures WHERE feed = COALESCE($1, feed) ORDER BY id";
        let (rows, key) = (sqlx::query_as(sql).bind(feed).fetch_all(connection).await?, self.erasure_key());
        Ok(rows
            .into_iter()
            .map(|(id, feed, field, value_hash, erased_at)| Tombstone { id, feed, field, value_hash, erased_at, key })
            .collect())
    }
}

/// Holds off the feed's other writers until the transaction ends, so that no rows slip between a tombstone and its rewrite.
pub async fn lock_feed(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
    sqlx::query("UPDATE feeds SET agency = agency WHERE name = $1").bind(feed).execute(connection).await.map(drop)
}

/// Takes up those that a crash or an outage cut short, and those that a damaged file no longer holds up.
pub async fn finish_pending(core: &Core) -> anyhow::Result<()> {
    let mut connection = core.store.pool().acquire().await?;
    let query = sqlx::query_as("SELECT id, erased_at, skipped_files FROM erasures WHERE is_done = 0");
    let pending: Vec<(String, i64, Option<String>)> = query.fetch_all(&mut *connection).await?;
    let damaged: HashSet<String> =
        repository::damaged_files(&mut connection).await?.into_iter().map(|file| file.path).collect();
    let tombstones = core.tombstones(&mut connection, None).await?;
    drop(connection);
    let abandoned_before = core.started_at.max(time::now() - Span::seconds(3600).micros());
    let mut outcome = Ok(());
    for (id, erased_at, skipped) in pending {
        let skipped: Option<HashSet<String>> = json::from_nullable(skipped)?;
        let is_due = skipped.map_or(erased_at < abandoned_before, |skipped| !skipped.is_subset(&damaged));
        if let Some(tombstone) = tombstones.iter().find(|tombstone| is_due && tombstone.id == id) {
            outcome = outcome.and(carry_out(core, tombstone.clone()).await.map(drop));
        }
    }
    outcome
}

struct Erased {
    rows: u64,
    results: u64,
    /// Unless there are none, the erasure is not done.
    skipped: Vec<DamagedFile>,
}

async fn carry_out(core: &Core, tombstone: Tombstone) -> anyhow::Result<Erased> {
    let contract = feeds::contract(&mut *core.store.pool().acquire().await?, &tombstone.feed)
        .await?
        .context("its feed is gone")?;
    let erased = Arc::new(Mutex::new(HashSet::new()));
    let (noting, covering) = (erased.clone(), tombstone.clone());
    let is_removed: repository::Removal = Arc::new(move |rows: &RecordBatch| {
        let (covered, column) =
            (covering.covers(rows)?, |name| rows.column_by_name(name).context("stored rows lack their origin"));
        let (origins, sequences) =
            (column("_origin")?.as_string::<i32>(), column("_sequence")?.as_primitive::<UInt64Type>());
        let cited = covered.values().set_indices().map(|row| (origins.value(row).to_owned(), sequences.value(row)));
        noting.lock().unwrap_or_else(PoisonError::into_inner).extend(cited);
        Ok(covered)
    });
    for attempt in 1.. {
        let Rewritten { added, replaced, skipped } =
            repository::rewrite(core, &contract, tombstone.erased_at + 1, std::slice::from_ref(&is_removed)).await?;
        let rows = erased.lock().unwrap_or_else(PoisonError::into_inner).clone();
        // Results go first: once the rows are gone, nothing says which results cited them.
        let results = scrubbing::erase(core, &tombstone, &rows).await?;
        let mut transaction = core.store.write().await?;
        match repository::commit_files(&mut transaction, &contract.feed, &added, &replaced).await {
            // A merge got to one of the files first.
            Err(_) if attempt < REWRITE_ATTEMPTS => continue,
            other => other?,
        }
        note_progress(&mut transaction, &tombstone, rows.len() as i64, &skipped).await?;
        transaction.commit().await?;
        return Ok(Erased { rows: rows.len() as u64, results, skipped });
    }
    unreachable!("the last attempt returns")
}

async fn note_progress(
    connection: &mut AnyConnection,
    tombstone: &Tombstone,
    rows: i64,
    skipped: &[DamagedFile],
) -> sqlx::Result<()> {
    let is_done = skipped.is_empty();
    let paths = json::to_text(&Vec::from_iter(skipped.iter().map(|file| &file.path)))?;
    let query = sqlx::query_as("SELECT actor, purpose, COALESCE(erased_rows, 0) + $2 FROM erasures WHERE id = $1");
    let (actor, purpose, rows): (String, String, i64) =
        query.bind(&tombstone.id).bind(rows).fetch_one(&mut *connection).await?;
    let update = sqlx::query("UPDATE erasures SET is_done = $2, skipped_files = $3, erased_rows = $4 WHERE id = $1");
    let update = update.bind(&tombstone.id).bind(i64::from(is_done));
    update.bind((!is_done).then_some(paths)).bind((!is_done).then_some(rows)).execute(&mut *connection).await?;
    let (action, subject) =
        (if is_done { "erase" } else { "erase in part" }, format!("{rows} rows of {}", tombstone.feed));
    audit::record(connection, &actor, action, &subject, Some(&purpose)).await
}

fn check(contract: &Contract, NewErasure { feed, field, value, purpose }: &NewErasure) -> Result<(), String> {
    let texts = || contract.fields.iter().filter(|field| field.kind == FieldType::Text);
    let Some(found) = texts().find(|found| found.name == *field) else {
        return Err(format!(
            "`{feed}` has no text field {field:?}{}",
            name::did_you_mean(field, texts().map(|field| field.name.as_str()))
        ));
    };
    if found.pseudonym.as_deref().is_some_and(|key| pseudonym_key(value) != Some(key)) {
        return Err(format!("`{field}` holds pseudonyms, so give the subject's; `citypro edge pseudonyms` makes it"));
    }
    if value.is_empty() || purpose.trim().is_empty() {
        Err("an erasure needs a `value` and a `purpose`".into())
    } else {
        Ok(())
    }
}

/// Erase the rows of a feed in which a text field has a value, and what alerts show of them
#[utoipa::path(post, path = "/erasures", tag = "privacy", security(("token" = ["agency_administrator"])),
    request_body = NewErasure, responses((status = OK, body = ErasureReceipt)))]
async fn erase(
    State(core): State<Arc<Core>>,
    user: User,
    Body(request): Body<NewErasure>,
) -> ApiResult<Json<ErasureReceipt>> {
    let query = sqlx::query_as::<_, (String, String)>("SELECT agency, contract FROM feeds WHERE name = $1")
        .bind(storable(&request.feed));
    let found = query.fetch_optional(core.store.pool()).await?;
    let (agency, contract) = found.ok_or_else(|| ApiError::NotFound(format!("there is no feed {:?}", request.feed)))?;
    user.require_agency(&agency)?;
    check(&Contract::parse_feed(&contract)?, &request).map_err(ApiError::Invalid)?;

    let (NewErasure { feed, field, value, purpose }, key) = (request, core.erasure_key());
    let tombstone = Tombstone {
        id: random_hex(8)?,
        value_hash: hash(&key, &value).to_string(),
        erased_at: time::now(),
        feed,
        field,
        key,
    };
    let mut transaction = core.store.write().await?;
    lock_feed(&mut transaction, &tombstone.feed).await?;
    // Likewise for whoever is storing results.
    Counter::Alerts.raise(&mut transaction, 0).await?;
    let sql = "INSERT INTO erasures (id, feed, field, value_hash, erased_at, actor, purpose, is_done) VALUES ($1, $2, $3, $4, $5, $6, $7, 0)";
    let insert =
        sqlx::query(sql).bind(&tombstone.id).bind(&tombstone.feed).bind(&tombstone.field).bind(&tombstone.value_hash);
    insert.bind(tombstone.erased_at).bind(&user.name).bind(storable(&purpose)).execute(&mut *transaction).await?;
    transaction.commit().await?;

    // A task of its own, so that it finishes even if the caller goes away.
    let (carrying, carried) = (core.clone(), tombstone.clone());
    let Erased { rows, results, skipped } = tokio::spawn(async move { carry_out(&carrying, carried).await }).await??;
    if !skipped.is_empty() {
        return Err(ApiError::Unavailable(format!(
            "the erasure is not complete: {rows} rows were erased, but {}. It will then finish by itself",
            DamagedFile::describe(&skipped).join("; ")
        )));
    }
    let own: Vec<_> =
        retention::contracts(&core).await?.into_iter().filter(|contract| contract.feed == tombstone.feed).collect();
    let in_the_broker = retention::in_the_broker(&own);
    let longest = in_the_broker
        .max(IN_AN_EDGES_CACHE.min(own.iter().find_map(|own| own.retention).map_or(Duration::MAX, |span| span.0)));
    let last_copy_expires =
        time::now() + Span(longest + longest / 10).micros().max(repository::RETIRED_GRACE + Span::seconds(10).micros());
    let (erased_at, last_copy_expires) = (instant(tombstone.erased_at), instant(last_copy_expires));
    Ok(Json(ErasureReceipt { id: tombstone.id, feed: tombstone.feed, rows, results, erased_at, last_copy_expires }))
}
