//! Who may read a feed, or a dataset under its name `AGENCY.NAME`. Only its own agency says.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{Grant, List};
use citypro_model::time::{self, instant};
use sqlx::AnyConnection;
use utoipa_axum::routes;

use super::{User, accounts};
use crate::error::{ApiError, ApiResult};
use crate::federation::offers;
use crate::http::{Routes, storable};
use crate::{Core, audit};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_grants)).routes(routes!(grant, revoke))
}

pub async fn give(connection: &mut AnyConnection, actor: &str, feed: &str, username: &str) -> sqlx::Result<()> {
    let sql =
        "INSERT INTO grants (username, feed, granted_by, granted_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    let insert = sqlx::query(sql).bind(username).bind(feed).bind(actor).bind(time::now());
    if insert.execute(&mut *connection).await?.rows_affected() == 1 {
        audit::record(connection, actor, "grant feed", &format!("{feed} to {username}"), None).await?;
    }
    Ok(())
}

async fn require_owner(core: &Core, user: &User, feed: &str) -> ApiResult<()> {
    let query = sqlx::query_scalar::<_, String>("SELECT agency FROM feeds WHERE name = $1").bind(storable(feed));
    let mut connection = core.store.pool().acquire().await?;
    let dataset = offers::dataset(&mut connection, feed).await?.filter(|dataset| dataset.name() == feed);
    let agency = query.fetch_optional(&mut *connection).await?.or(dataset.map(|dataset| dataset.at.agency));
    user.require_agency(&agency.ok_or_else(|| ApiError::NotFound(format!("there is no feed or dataset {feed:?}")))?)
}

/// Who may read a feed of your agency
#[utoipa::path(get, path = "/feeds/{name}/grants", tag = "people", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = OK, body = List<Grant>)))]
async fn list_grants(
    State(core): State<Arc<Core>>,
    user: User,
    Path(feed): Path<String>,
) -> ApiResult<Json<List<Grant>>> {
    require_owner(&core, &user, &feed).await?;
    let sql = "SELECT username, granted_by, granted_at FROM grants WHERE feed = $1 ORDER BY username";
    let rows = sqlx::query_as(sql).bind(feed).fetch_all(core.store.pool()).await?;
    let grant = |(username, granted_by, at)| Grant { username, granted_by, granted_at: instant(at) };
    Ok(Json(List { items: rows.into_iter().map(grant).collect() }))
}

/// Let an operator or an analyst read a feed of your agency, or a dataset as `AGENCY.NAME`
#[utoipa::path(put, path = "/feeds/{name}/grants/{username}", tag = "people", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path), ("username" = String, Path)), responses((status = NO_CONTENT)))]
async fn grant(
    State(core): State<Arc<Core>>,
    user: User,
    Path((feed, username)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    require_owner(&core, &user, &feed).await?;
    let mut transaction = core.store.write().await?;
    if accounts::find(&mut transaction, &username).await?.is_none() {
        return Err(ApiError::NotFound(format!("there is no user {username:?}")));
    }
    give(&mut transaction, &user.name, &feed, &username).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take a feed of your agency away from a user, open streams included
#[utoipa::path(delete, path = "/feeds/{name}/grants/{username}", tag = "people", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path), ("username" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke(
    State(core): State<Arc<Core>>,
    user: User,
    Path((feed, username)): Path<(String, String)>,
) -> ApiResult<StatusCode> {
    require_owner(&core, &user, &feed).await?;
    let mut transaction = core.store.write().await?;
    let delete = sqlx::query("DELETE FROM grants WHERE username = $1 AND feed = $2").bind(storable(&username));
    if delete.bind(&feed).execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(ApiError::NotFound(format!("the feed `{feed}` is not granted to {username:?}")));
    }
    audit::record(&mut transaction, &user.name, "revoke feed", &format!("{feed} from {username}"), None).await?;
    transaction.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
