//! `data_requests`: questions that wait for an agency's approval, or that it has just decided.

use std::fmt::Debug;

use chrono::{DateTime, Utc};
use citypro_model::api::DataRequest;
use citypro_model::time;
use citypro_store::{Store, json};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use sqlx::any::AnyRow;

use super::columns::{Columns, has_changed};

/// One running of a query. When it runs again for an approval, `now()` is what it was, or it would ask something else.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct QueryRun {
    /// A hash of who asks what, and why.
    pub query: String,
    pub now: DateTime<Utc>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredRequest {
    pub request: DataRequest,
    #[serde(rename = "occasion")]
    pub run: QueryRun,
}

/// Oldest first. Those that have lapsed are removed.
pub async fn live(connection: &mut AnyConnection) -> sqlx::Result<Vec<StoredRequest>> {
    let query = sqlx::query("SELECT request FROM data_requests").try_map(|row: AnyRow| row.json("request"));
    let mut all: Vec<StoredRequest> = query.fetch_all(&mut *connection).await?;
    for lapsed in Vec::from_iter(all.extract_if(.., |stored| stored.request.has_lapsed(time::now()))) {
        let delete = sqlx::query("DELETE FROM data_requests WHERE agency = $1 AND id = $2");
        delete.bind(lapsed.request.agency).bind(lapsed.request.id).execute(&mut *connection).await?;
    }
    all.sort_by_key(|stored| stored.request.asked_at);
    Ok(all)
}

/// One that is there already stays as it is.
pub async fn add(store: &Store, stored: &StoredRequest) -> sqlx::Result<()> {
    let sql = "INSERT INTO data_requests (agency, id, request) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    let insert = sqlx::query(sql).bind(&stored.request.agency).bind(&stored.request.id).bind(json::to_text(stored)?);
    insert.execute(&mut *store.writer().await?).await.map(drop)
}

/// False if it is no longer as `before` has it.
pub async fn replace(
    connection: &mut AnyConnection,
    before: &StoredRequest,
    after: &StoredRequest,
) -> sqlx::Result<bool> {
    let update = sqlx::query("UPDATE data_requests SET request = $4 WHERE agency = $1 AND id = $2 AND request = $3");
    let update = update.bind(&before.request.agency).bind(&before.request.id);
    update.bind(json::to_text(before)?).bind(json::to_text(after)?).execute(connection).await.map(has_changed)
}
