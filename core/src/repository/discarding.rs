//! Gives up the rows of a damaged file of which there is no good copy.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use citypro_model::api::{DiscardReceipt, FileToDiscard};
use citypro_model::time;
use sqlx::{AnyConnection, AssertSqlSafe};
use utoipa_axum::routes;

use super::verifying::Verdict;
use super::{files, listing};
use crate::error::{ApiError, ApiResult};
use crate::http::{Body, Routes, storable};
use crate::identity::User;
use crate::{Core, audit};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(discard_file))
}

pub async fn discarded_rows(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<u64> {
    let sql = "SELECT CAST(COALESCE(SUM(row_count), 0) AS BIGINT) FROM discarded_files WHERE feed = $1";
    Ok(sqlx::query_scalar::<_, i64>(sql).bind(feed).fetch_one(connection).await?.cast_unsigned())
}

/// The spans of event time that lack rows, or `by_receipt` of the time at which those were received.
pub async fn discarded_times(
    connection: &mut AnyConnection,
    feed: &str,
    by_receipt: bool,
) -> sqlx::Result<Vec<RangeInclusive<i64>>> {
    let span = if by_receipt { "first_received, last_received" } else { "earliest, latest" };
    let query = sqlx::query_as(AssertSqlSafe(format!("SELECT {span} FROM discarded_files WHERE feed = $1")));
    let spans: Vec<(i64, i64)> = query.bind(feed).fetch_all(connection).await?;
    Ok(spans.into_iter().map(|(first, last)| first..=last).collect())
}

/// Give up the rows of a damaged file for good, so that queries answer without them. They then count as missing
#[utoipa::path(post, path = "/damaged-files/discard", tag = "registry", security(("token" = ["agency_administrator"])),
    request_body = FileToDiscard, responses((status = OK, body = DiscardReceipt)))]
async fn discard_file(
    State(core): State<Arc<Core>>,
    user: User,
    Body(FileToDiscard { file: path, purpose }): Body<FileToDiscard>,
) -> ApiResult<Json<DiscardReceipt>> {
    let unknown = || ApiError::NotFound(format!("there is no stored file {path:?}"));
    let file = listing::find(&mut *core.store.pool().acquire().await?, &storable(&path)).await?.ok_or_else(unknown)?;
    let agency = sqlx::query_scalar::<_, String>("SELECT agency FROM feeds WHERE name = $1").bind(&file.feed);
    user.require_agency(&agency.fetch_one(core.store.pool()).await?)?;
    if purpose.trim().is_empty() {
        return Err(ApiError::invalid("giving rows up needs a `purpose`"));
    }
    // A good copy may have been put back since it was set aside.
    match core.verifier().verify(&file).await? {
        Verdict::Damaged(_) => {}
        Verdict::Sound(_) => return Err(ApiError::Conflict(format!("{path} is not damaged"))),
        Verdict::Retired => return Err(unknown()),
    }

    let mut transaction = core.store.write().await?;
    listing::find(&mut transaction, &file.path).await?.ok_or_else(unknown)?;
    files::commit(&mut transaction, &file.feed, &[], std::slice::from_ref(&file.path)).await?;
    let sql = "INSERT INTO discarded_files (path, feed, row_count, earliest, latest, first_received, last_received)
               SELECT path, feed, row_count, earliest, latest, first_received, COALESCE(last_received, $2)
               FROM event_files WHERE path = $1";
    sqlx::query(sql).bind(&file.path).bind(time::now()).execute(&mut *transaction).await?;
    let subject = format!("{} rows of {}, in {path}", file.rows, file.feed);
    audit::record(&mut transaction, &user.name, "discard file", &subject, Some(&purpose)).await?;
    transaction.commit().await?;
    // An erasure may be waiting for it.
    core.registry_changed.send_replace(());
    Ok(Json(DiscardReceipt { feed: file.feed, rows: file.rows }))
}
