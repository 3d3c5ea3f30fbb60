//! Where notifications go. Only an administrator says.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{List, NotificationRoute, RouteSettings};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Body;
use super::services::Routes;
use crate::error::Result;
use crate::notifications::{self, Notifier};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_routes)).routes(routes!(put_route, delete_route)).routes(routes!(test_route))
}

/// Where notifications go, and how they have fared
#[utoipa::path(get, path = "/notification-routes", tag = "notifications", security(("token" = ["administrator"])),
    responses((status = OK, body = List<NotificationRoute>)))]
async fn list_routes(State(store): State<Store>, _: User) -> Result<Json<List<NotificationRoute>>> {
    Ok(Json(List { items: notifications::list_routes(&store).await? }))
}

/// Add or change a route. A webhook's secret is in the reply, and lasts until the route is deleted
#[utoipa::path(put, path = "/notification-routes/{name}", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = RouteSettings, responses((status = OK, body = NotificationRoute)))]
async fn put_route(
    State(notifier): State<Arc<Notifier>>,
    user: User,
    Path(name): Path<String>,
    Body(settings): Body<RouteSettings>,
) -> Result<Json<NotificationRoute>> {
    notifications::put_route(&notifier, &user, name, settings).await.map(Json)
}

/// Delete a route, with the messages that wait for it
#[utoipa::path(delete, path = "/notification-routes/{name}", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_route(
    State(notifier): State<Arc<Notifier>>,
    user: User,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    notifications::delete_route(&notifier, &user, name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Send a message that holds no alert. A 503 says why it did not arrive
#[utoipa::path(post, path = "/notification-routes/{name}/test", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn test_route(State(notifier): State<Arc<Notifier>>, user: User, Path(name): Path<String>) -> Result<StatusCode> {
    notifications::test_route(&notifier, &user, name).await.map(|()| StatusCode::NO_CONTENT)
}
