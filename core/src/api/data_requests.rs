//! Questions that wait for an agency's approval.

use axum::Json;
use axum::extract::{Path, State};
use citypro_model::api::{DataRequest, List};
use citypro_store::Store;
use utoipa_axum::routes;

use super::services::Routes;
use crate::error::Result;
use crate::user::User;
use crate::{db, federation};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_requests)).routes(routes!(approve_request)).routes(routes!(decline_request))
}

/// Requests for data that wait for an agency, or that it has just decided: your own, and those to your agency
#[utoipa::path(get, path = "/requests", tag = "query", security(("token" = [])), responses((status = OK, body = List<DataRequest>)))]
async fn list_requests(State(store): State<Store>, user: User) -> Result<Json<List<DataRequest>>> {
    let requests = db::data_requests::live(&mut *store.reader().await?).await?.into_iter().map(|stored| stored.request);
    Ok(Json(List {
        items: requests.filter(|request| request.user == user.name || user.administers(&request.agency)).collect(),
    }))
}

/// Let a request run, for the next hour
#[utoipa::path(post, path = "/requests/{id}/approve", tag = "query", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path)), responses((status = OK, body = DataRequest)))]
async fn approve_request(State(store): State<Store>, user: User, Path(id): Path<String>) -> Result<Json<DataRequest>> {
    federation::decide(&store, &user, &id, true).await.map(Json)
}

/// Refuse a request
#[utoipa::path(post, path = "/requests/{id}/decline", tag = "query", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path)), responses((status = OK, body = DataRequest)))]
async fn decline_request(State(store): State<Store>, user: User, Path(id): Path<String>) -> Result<Json<DataRequest>> {
    federation::decide(&store, &user, &id, false).await.map(Json)
}
