//! Erases one subject's rows, or one field's plain values.
//!
//! An erasure is a tombstone, which holds only keyed hashes of its value. What is stored is rewritten at once: files,
//! results, rules' state and the audit log's text. What is still in the broker or an edge's cache meets the tombstone
//! when it arrives, and then expires there. An erasure that could not look into a damaged file stays pending until that
//! file is sound again or gone.

mod concealment;
mod cuts;
mod renewal;
mod sieve;
mod tombstone;
mod work;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use citypro_crypto::spellings::Spellings;
use citypro_model::api::{ErasureReceipt, NewErasure};
use citypro_model::contract::{Field, FieldType, pseudonym_key};
use citypro_model::time::{self, Span, instant};
use citypro_model::{Contract, name};
use citypro_store::{Counter, json};
use sqlx::AnyConnection;
use utoipa_axum::routes;

pub use self::concealment::{conceal, unconcealed};
pub use self::cuts::orders_for;
pub use self::sieve::{Sieve, take_edges_word};
pub use self::tombstone::{Scope, Shown, Tombstone, reaches};
use self::work::Erased;
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::User;
use crate::registry::feeds;
use crate::registry::versions::Version;
use crate::repository::{self, DamagedFile};
use crate::topic_retention::BROKER_RETENTION;
use crate::{Core, random_hex, retention};

/// An edge that is in touch drops what it has sent within this long.
const IN_AN_EDGES_CACHE: Duration = Duration::from_secs(25 * 3600);
const MAX_VALUE_BYTES: usize = 4000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(erase))
}

pub async fn finish_pending(core: &Core) -> anyhow::Result<()> {
    work::finish_pending(core).await.and(concealment::finish_pending(core).await)
}

/// Whether the broker may still have rows or values of these feeds that are gone from the repository.
pub async fn has_left_copies(connection: &mut AnyConnection, feeds: &[String]) -> sqlx::Result<bool> {
    let sql =
        "SELECT feed FROM erasures WHERE erased_at > $1 UNION SELECT feed FROM concealments WHERE concealed_at > $1";
    let query = sqlx::query_scalar::<_, String>(sql).bind(time::now() - Span(2 * BROKER_RETENTION).micros());
    Ok(query.fetch_all(connection).await?.iter().any(|feed| feeds.contains(feed)))
}

/// The value as a stored row shows it.
fn as_stored(contract: &Contract, NewErasure { feed, field, value, purpose }: &NewErasure) -> Result<String, String> {
    let names = || contract.fields.iter().map(|field| field.name.as_str());
    let found = contract.fields.iter().find(|found| found.name == *field);
    let found =
        found.ok_or_else(|| format!("`{feed}` has no field {field:?}{}", name::did_you_mean(field, names())))?;
    let typed = value.display();
    if typed.is_empty() || typed.len() > MAX_VALUE_BYTES || purpose.trim().is_empty() {
        return Err(format!("an erasure needs a `value` of up to {MAX_VALUE_BYTES} bytes, and a `purpose`"));
    } else if found.pseudonym.as_deref().is_some_and(|key| pseudonym_key(&typed) != Some(key)) {
        return Err(format!("`{field}` holds pseudonyms, so give the subject's; `citypro edge pseudonyms` makes it"));
    } else if found.kind == FieldType::Text {
        return Ok(typed);
    }
    let plain = Field { scale: found.scale, required: true, ..Field::new("value", found.kind) };
    let one_field = Contract { timezone: contract.timezone, ..Contract::new(feed, vec![plain]) };
    let row = format!("{{\"value\":{},\"other\":0}}\n", value.text().replace('\n', " "));
    let chunks = citypro_formats::read_bytes("value.jsonl", row.as_bytes(), &one_field, None)
        .map_err(|cause| cause.to_string())?;
    let cells = chunks.first().and_then(|chunk| citypro_formats::cell_texts(chunk.rows.column(0)).ok());
    let stored = cells.and_then(|cells| Some(cells.iter().next()??.to_owned()));
    stored.ok_or_else(|| {
        format!("`value` is not of the type of `{field}`, which is {}", format!("{:?}", found.kind).to_lowercase())
    })
}

impl Core {
    async fn lay_tombstone(&self, user: &User, request: &NewErasure, stored: &str) -> ApiResult<Tombstone> {
        let (id, feed, mut cuts) = (random_hex(8)?, &request.feed, cuts::ask_edges(self, &request.feed).await?);
        let spellings = Spellings::new(self.erasure_key(Some(&id)), stored, &request.value.display());
        let mut transaction = self.store.write().await?;
        sieve::lock_feed(&mut transaction, feed).await?;
        // Likewise for whoever is storing results.
        Counter::Alerts.raise(&mut transaction, 0).await?;
        cuts::take_in_stored(&mut transaction, feed, &mut cuts).await?;
        let versions = Version::load_reading(&mut transaction, feed).await?.into_iter();
        let versions = versions.map(|version| (version.rule.id, version.rule.version)).collect();
        let (scope, erased_at) =
            (Scope { loose: spellings.0.loose.clone(), cuts, versions, ..Scope::default() }, time::now());
        let sql = "INSERT INTO erasures (id, feed, field, value_hash, erased_at, actor, purpose, scope, is_done)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0)";
        let insert =
            sqlx::query(sql).bind(&id).bind(feed).bind(&request.field).bind(&spellings.0.exact).bind(erased_at);
        let insert = insert.bind(&user.name).bind(storable(&request.purpose)).bind(json::to_text(&scope)?);
        insert.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Tombstone { id, feed: feed.clone(), field: request.field.clone(), spellings, erased_at, scope: Some(scope) })
    }
}

/// Erase the rows of a feed in which a field has a value, and what alerts, rules and the audit log hold of it
#[utoipa::path(post, path = "/erasures", tag = "privacy", security(("token" = ["agency_administrator"])),
    request_body = NewErasure, responses((status = OK, body = ErasureReceipt)))]
async fn erase(
    State(core): State<Arc<Core>>,
    user: User,
    Body(request): Body<NewErasure>,
) -> ApiResult<Json<ErasureReceipt>> {
    let mut connection = core.store.pool().acquire().await?;
    user.require_agency(&feeds::require_agency_of(&mut connection, &request.feed).await?)?;
    let contract = feeds::require_contract(&mut connection, &request.feed).await?;
    let reports = feeds::edge_reports(&mut connection, &request.feed).await?.into_iter();
    let kept_for = reports.filter_map(|report| report.progress?.0.kept_for).max().map_or(Duration::ZERO, |span| span.0);
    drop(connection);
    let stored = as_stored(&contract, &request).map_err(ApiError::Invalid)?;
    // A task of its own, so that it finishes even if the caller goes away.
    let erasing = tokio::spawn(async move {
        let tombstone = core.lay_tombstone(&user, &request, &stored).await?;
        ApiResult::Ok((work::carry_out(&core, tombstone.clone()).await?, tombstone))
    });
    let (Erased { rows, results, skipped }, Tombstone { id, feed, erased_at, .. }) = erasing.await??;
    if !skipped.is_empty() {
        return Err(ApiError::Unavailable(format!(
            "the erasure is not complete: {rows} rows were erased, but {}. It will then finish by itself",
            DamagedFile::describe(&skipped).join("; ")
        )));
    }
    let in_an_edges_cache = (IN_AN_EDGES_CACHE + kept_for).min(contract.retention.map_or(Duration::MAX, |span| span.0));
    let longest = retention::in_the_broker(&[contract]).max(in_an_edges_cache);
    let last_copy_expires =
        time::now() + Span(longest + longest / 10).micros().max(repository::RETIRED_GRACE + Span::seconds(10).micros());
    let (erased_at, last_copy_expires) = (instant(erased_at), instant(last_copy_expires));
    Ok(Json(ErasureReceipt { id, feed, rows, results, erased_at, last_copy_expires }))
}
