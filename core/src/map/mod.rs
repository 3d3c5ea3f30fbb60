//! The city, its base map, and the events on it.

mod atlas;
mod cells;
mod events;
mod search;
mod tiles;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use citypro_model::api::{CityInfo, List, Zone};
use citypro_model::city::BaseMap;
use citypro_model::schema::UTC;
use citypro_model::time::{self, instant};
use utoipa_axum::routes;

pub use self::atlas::{Atlas, is_in};
pub use self::events::cited_rows;
pub use self::search::search;
use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::Routes;
use crate::identity::User;

pub fn routes() -> Routes {
    let own = Routes::new().routes(routes!(get_city)).routes(routes!(get_layer)).routes(routes!(list_zones));
    [cells::routes(), events::routes(), search::routes(), tiles::routes()].into_iter().fold(own, Routes::merge)
}

/// The city's name, zone and map layers
#[utoipa::path(get, path = "/city", tag = "map", security(("token" = [])),
    responses((status = OK, body = CityInfo)))]
async fn get_city(State(core): State<Arc<Core>>, _: User) -> ApiResult<Json<CityInfo>> {
    let city = &core.city;
    Ok(Json(CityInfo {
        name: city.name(),
        timezone: city.timezone.map_or(UTC, |zone| zone.name()).to_owned(),
        simulated: city.simulated,
        attribution: city.attribution.clone(),
        layers: city.layers.iter().map(|drawn| drawn.layer.clone()).collect(),
        map_style: match &city.base_map {
            Some(BaseMap::Style { url, .. }) => Some(url.clone()),
            _ => None,
        },
        has_tiles: matches!(city.base_map, Some(BaseMap::Pmtiles(_))),
        now: instant(time::now()),
        latest_event: core.latest_event().await?,
    }))
}

/// A map layer
#[utoipa::path(get, path = "/layers/{name}", tag = "map", security(("token" = [])),
    params(("name" = String, Path)),
    responses((status = OK, body = Object, content_type = "application/geo+json")))]
async fn get_layer(State(core): State<Arc<Core>>, _: User, Path(name): Path<String>) -> ApiResult<impl IntoResponse> {
    let found = core.city.layers.iter().find(|drawn| drawn.layer.name == name);
    let drawn = found.ok_or_else(|| ApiError::NotFound(format!("there is no layer {name:?}")))?;
    Ok(([(CONTENT_TYPE, "application/geo+json")], drawn.geojson.clone()))
}

/// The named areas of the layers of districts and zones
#[utoipa::path(get, path = "/zones", tag = "map", security(("token" = [])), responses((status = OK, body = List<Zone>)))]
async fn list_zones(State(core): State<Arc<Core>>, _: User) -> Json<List<Zone>> {
    Json(List { items: core.atlas.zones() })
}
