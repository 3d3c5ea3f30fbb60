//! The files that a feed's edges have read.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{FeedLoads, LoadOrder, NewLoadOrder};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::error::Result;
use crate::loads;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_loads)).routes(routes!(order_load))
}

/// The files that the edges of your agency's feed have read, and the latest orders about them with their outcomes
#[utoipa::path(get, path = "/feeds/{name}/loads", tag = "edges", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), responses((status = OK, body = FeedLoads)))]
async fn list_loads(State(store): State<Store>, user: User, Path(feed): Path<String>) -> Result<Json<FeedLoads>> {
    loads::list(&store, &user, &feed).await.map(Json)
}

/// Have an edge withdraw a load, reload it, or resend its refused rows. It does so after its next heartbeat
#[utoipa::path(post, path = "/feeds/{name}/load-orders", tag = "edges", security(("token" = ["agency_administrator"])),
    params(("name" = String, Path)), request_body = NewLoadOrder, responses((status = ACCEPTED, body = LoadOrder)))]
async fn order_load(
    State(store): State<Store>,
    user: User,
    Path(feed): Path<String>,
    Body(order): Body<NewLoadOrder>,
) -> Result<(StatusCode, Json<LoadOrder>)> {
    Ok((StatusCode::ACCEPTED, Json(loads::order(&store, &user, &feed, order).await?)))
}
