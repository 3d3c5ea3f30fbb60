//! Where notifications go. Only an administrator says.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::api::{List, NotificationRoute, Resending, RouteSettings, Tagged, UndeliveredMessage};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Conditions};
use super::services::Routes;
use crate::error::Result;
use crate::notifications::{self, Notifier};
use crate::precondition::{Precondition, tagged};
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_routes))
        .routes(routes!(put_route, delete_route))
        .routes(routes!(test_route))
        .routes(routes!(list_undelivered))
        .routes(routes!(resend))
}

/// Where notifications go, and how they have fared
#[utoipa::path(get, path = "/notification-routes", tag = "notifications", security(("token" = ["administrator"])),
    responses((status = OK, body = List<Tagged<NotificationRoute>>)))]
async fn list_routes(State(store): State<Store>, _: User) -> Result<Json<List<Tagged<NotificationRoute>>>> {
    Ok(Json(List { items: notifications::list_routes(&store).await?.into_iter().map(tagged).collect() }))
}

/// Add or change a route. A webhook's secret is in the reply, and lasts until the route is deleted
#[utoipa::path(put, path = "/notification-routes/{name}", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path), Conditions), request_body = RouteSettings, responses((status = OK, body = Tagged<NotificationRoute>)))]
async fn put_route(
    State(notifier): State<Arc<Notifier>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
    Body(settings): Body<RouteSettings>,
) -> Result<Json<Tagged<NotificationRoute>>> {
    notifications::put_route(&notifier, &user, name, settings, &expected).await.map(tagged).map(Json)
}

/// Delete a route, with the messages that wait for it
#[utoipa::path(delete, path = "/notification-routes/{name}", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path), Conditions), responses((status = NO_CONTENT)))]
async fn delete_route(
    State(notifier): State<Arc<Notifier>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    notifications::delete_route(&notifier, &user, name, &expected).await.map(|()| StatusCode::NO_CONTENT)
}

/// Send a message that holds no alert. A 503 says why it did not arrive
#[utoipa::path(post, path = "/notification-routes/{name}/test", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn test_route(State(notifier): State<Arc<Notifier>>, user: User, Path(name): Path<String>) -> Result<StatusCode> {
    notifications::test_route(&notifier, &user, name).await.map(|()| StatusCode::NO_CONTENT)
}

/// The latest 100 messages of the last week that failed, or were withheld
#[utoipa::path(get, path = "/notification-routes/{name}/undelivered", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = OK, body = List<UndeliveredMessage>)))]
async fn list_undelivered(
    State(store): State<Store>,
    _: User,
    Path(name): Path<String>,
) -> Result<Json<List<UndeliveredMessage>>> {
    Ok(Json(List { items: notifications::undelivered(&store, &name).await? }))
}

/// Queue such messages again. Each goes by the route as it now is, with its alert as that now stands
#[utoipa::path(post, path = "/notification-routes/{name}/resend", tag = "notifications", security(("token" = ["administrator"])),
    params(("name" = String, Path)), request_body = Resending, responses((status = NO_CONTENT)))]
async fn resend(
    State(store): State<Store>,
    user: User,
    Path(name): Path<String>,
    Body(which): Body<Option<Resending>>,
) -> Result<StatusCode> {
    notifications::resend(&store, &user, &name, which.unwrap_or_default()).await.map(|()| StatusCode::NO_CONTENT)
}
