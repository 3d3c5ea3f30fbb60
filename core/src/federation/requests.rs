//! Questions that wait for an agency's approval. The core only carries a verdict: the edge decides whether it counts.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use chrono::{DateTime, Utc};
use citypro_broker::answers::request_id;
use citypro_model::api::{DataRequest, List, Verdict};
use citypro_model::dataset::Approver;
use citypro_model::question::Question;
use citypro_model::time::{self, instant};
use citypro_store::{Store, json};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use utoipa_axum::routes;

use crate::error::{ApiError, ApiResult};
use crate::http::Routes;
use crate::identity::User;
use crate::query::Inquiry;
use crate::{Core, audit};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_requests)).routes(routes!(approve_request)).routes(routes!(decline_request))
}

/// One running of a query. When it runs again for an approval, `now()` is what it was, or it would ask something else.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Occasion {
    query: String,
    pub now: DateTime<Utc>,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    request: DataRequest,
    occasion: Occasion,
}

impl Occasion {
    pub async fn of(inquiry: &Inquiry, sql: &str) -> ApiResult<Self> {
        let query = blake3::hash(&serde_json::to_vec(&(&inquiry.asker.user, &inquiry.asker.purpose, sql))?).to_string();
        let waiting = live(&mut *inquiry.core.store.pool().acquire().await?).await?;
        let earlier = waiting
            .into_iter()
            .map(|kept| kept.occasion)
            .find(|occasion| occasion.query == query && !inquiry.asker.emergency);
        Ok(earlier.unwrap_or(Self { query, now: instant(time::now()) }))
    }
}

/// Oldest first. Those that have lapsed are removed.
async fn live(connection: &mut AnyConnection) -> sqlx::Result<Vec<Kept>> {
    let texts: Vec<String> =
        sqlx::query_scalar("SELECT request FROM data_requests").fetch_all(&mut *connection).await?;
    let mut all = texts.iter().map(|text| json::from_text::<Kept>(text)).collect::<Result<Vec<_>, _>>()?;
    for lapsed in Vec::from_iter(all.extract_if(.., |kept| kept.request.has_lapsed(time::now()))) {
        let delete = sqlx::query("DELETE FROM data_requests WHERE agency = $1 AND id = $2");
        delete.bind(lapsed.request.agency).bind(lapsed.request.id).execute(&mut *connection).await?;
    }
    all.sort_by_key(|kept| kept.request.asked_at);
    Ok(all)
}

pub async fn verdict_on(store: &Store, agency: &str, question: &Question) -> sqlx::Result<Option<Verdict>> {
    let (id, all) = (request_id(question), live(&mut *store.pool().acquire().await?).await?);
    Ok(all
        .into_iter()
        .find(|kept| kept.request.id == id && kept.request.agency == agency)
        .and_then(|kept| kept.request.verdict))
}

pub async fn leave_waiting(
    store: &Store,
    agency: &str,
    question: &Question,
    approver: Approver,
    occasion: &Occasion,
) -> sqlx::Result<()> {
    let kept =
        Kept { request: DataRequest::of(question, request_id(question), agency, approver), occasion: occasion.clone() };
    let insert =
        sqlx::query("INSERT INTO data_requests (agency, id, request) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    insert
        .bind(agency)
        .bind(&kept.request.id)
        .bind(json::to_text(&kept)?)
        .execute(&mut *store.writer().await?)
        .await
        .map(drop)
}

async fn decide(core: &Core, user: &User, id: &str, approved: bool) -> ApiResult<Json<DataRequest>> {
    let mut transaction = core.store.write().await?;
    let found = live(&mut transaction)
        .await?
        .into_iter()
        .find(|kept| kept.request.id == id && user.administers(&kept.request.agency));
    let mut kept = found.ok_or_else(|| ApiError::NotFound(format!("no request {id:?} waits for your agency")))?;
    let DataRequest { agency, user: asker, decided_at_edge, .. } = &kept.request;
    if *decided_at_edge {
        return Err(ApiError::Conflict("this agency decides at its edge, with `citypro edge requests`".into()));
    } else if approved && *asker == user.name {
        return Err(ApiError::Forbidden(
            "another of the agency's administrators must approve a request of your own".into(),
        ));
    }
    let (subject, agency, before) =
        (format!("{agency}, request {id} of {asker}"), agency.clone(), json::to_text(&kept)?);
    let is_undecided =
        kept.request.verdict.replace(Verdict { approved, by: user.name.clone(), at: instant(time::now()) }).is_none();
    let update = sqlx::query("UPDATE data_requests SET request = $4 WHERE agency = $1 AND id = $2 AND request = $3");
    let update = update.bind(agency).bind(id).bind(before).bind(json::to_text(&kept)?);
    if !is_undecided || update.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(ApiError::Conflict("it has already been decided".into()));
    }
    audit::record(
        &mut transaction,
        &user.name,
        if approved { "approve request" } else { "decline request" },
        &subject,
        None,
    )
    .await?;
    transaction.commit().await?;
    Ok(Json(kept.request))
}

/// Requests for data that wait for an agency, or that it has just decided: your own, and those to your agency
#[utoipa::path(get, path = "/requests", tag = "query", security(("token" = [])), responses((status = OK, body = List<DataRequest>)))]
async fn list_requests(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<DataRequest>>> {
    let requests = live(&mut *core.store.pool().acquire().await?).await?.into_iter().map(|kept| kept.request);
    Ok(Json(List {
        items: requests.filter(|request| request.user == user.name || user.administers(&request.agency)).collect(),
    }))
}

/// Let a request run, for the next hour
#[utoipa::path(post, path = "/requests/{id}/approve", tag = "query", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path)), responses((status = OK, body = DataRequest)))]
async fn approve_request(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
) -> ApiResult<Json<DataRequest>> {
    decide(&core, &user, &id, true).await
}

/// Refuse a request
#[utoipa::path(post, path = "/requests/{id}/decline", tag = "query", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path)), responses((status = OK, body = DataRequest)))]
async fn decline_request(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
) -> ApiResult<Json<DataRequest>> {
    decide(&core, &user, &id, false).await
}
