//! Changing the city's settings and its map's layers.

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use citypro_model::api::{CitySettings, Layer, LayerEdit, TableEdit, Tagged};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::{Body, Conditions, Parameters, RawBody};
use super::services::Routes;
use crate::city::{LiveCity, editing};
use crate::error::Result;
use crate::precondition::{Precondition, tagged};
use crate::registry::table_types;
use crate::user::User;

const MAX_LAYER_BYTES: usize = 64 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(put_layer, delete_layer))
        .layer(DefaultBodyLimit::max(MAX_LAYER_BYTES))
        .routes(routes!(get_settings, put_settings))
}

/// The city's name, zone and base map, as they can be changed
#[utoipa::path(get, path = "/city/settings", tag = "map", security(("token" = ["administrator"])),
    responses((status = OK, body = Tagged<CitySettings>)))]
async fn get_settings(State(city): State<Arc<LiveCity>>, _: User) -> Result<Json<Tagged<CitySettings>>> {
    Ok(Json(tagged(editing::editable(&*city.refresh().await?))))
}

/// Change the city's name, zone and base map
#[utoipa::path(put, path = "/city/settings", tag = "map", security(("token" = ["administrator"])),
    params(Conditions), request_body = CitySettings, responses((status = NO_CONTENT)))]
async fn put_settings(
    State(store): State<Store>,
    State(city): State<Arc<LiveCity>>,
    user: User,
    expected: Precondition,
    Body(settings): Body<CitySettings>,
) -> Result<StatusCode> {
    editing::put_settings(&store, &user.name, settings, &expected).await?;
    Ok(city.refresh().await.map(|_| StatusCode::NO_CONTENT)?)
}

/// Add or replace a map layer, from any file with shapes that a reference table can be made from. Everyone who signs in sees it
#[utoipa::path(put, path = "/layers/{name}", tag = "map", security(("token" = ["administrator"])),
    params(("name" = String, Path), Conditions, LayerEdit),
    request_body(content = String, content_type = "application/geo+json"), responses((status = NO_CONTENT)))]
async fn put_layer(
    State(store): State<Store>,
    State(city): State<Arc<LiveCity>>,
    user: User,
    expected: Precondition,
    Path(name): Path<String>,
    Parameters(LayerEdit { kind, label }): Parameters<LayerEdit>,
    RawBody(body): RawBody,
) -> Result<StatusCode> {
    // No table has an empty name, so it is read under no earlier types.
    let rows = table_types::read_body(&store, "", body, &TableEdit::default()).await?;
    editing::put_layer(&store, &user.name, Layer { name, kind, label, version: String::new() }, &rows, &expected)
        .await?;
    Ok(city.refresh().await.map(|_| StatusCode::NO_CONTENT)?)
}

/// Take a layer off the map
#[utoipa::path(delete, path = "/layers/{name}", tag = "map", security(("token" = ["administrator"])),
    params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_layer(
    State(store): State<Store>,
    State(city): State<Arc<LiveCity>>,
    user: User,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    editing::delete_layer(&store, &user.name, &name).await?;
    Ok(city.refresh().await.map(|_| StatusCode::NO_CONTENT)?)
}
