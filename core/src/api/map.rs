//! The city, its base map, and the events on it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use citypro_model::api::{
    CellFilter, CellPage, CityInfo, Event, EventFilter, EventPage, EventSearch, EvidencePage, List, StatedPurpose, Zone,
};
use citypro_model::city::BaseMap;
use citypro_model::schema::UTC;
use citypro_model::time::{self, instant};
use citypro_store::Store;
use utoipa_axum::routes;

use super::extractors::Parameters;
use super::services::Routes;
use crate::alerts::{self, Alerts};
use crate::city::LiveCity;
use crate::db;
use crate::db::alerts::AlertRecord;
use crate::error::{Error, Result};
use crate::map::{self, EventMap};
use crate::registry::names;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_city))
        .routes(routes!(get_layer))
        .routes(routes!(list_zones))
        .routes(routes!(count_cells))
        .routes(routes!(list_events))
        .routes(routes!(find_events))
        .routes(routes!(get_evidence))
        .routes(routes!(list_nearby))
}

/// The city's name, zone and map layers
#[utoipa::path(get, path = "/city", tag = "map", security(("token" = [])),
    responses((status = OK, body = CityInfo)))]
async fn get_city(State(store): State<Store>, State(city): State<Arc<LiveCity>>, user: User) -> Result<Json<CityInfo>> {
    let (name, city) = city.refresh().await.map(|current| (city.name(), current))?;
    let mut connection = store.reader().await?;
    Ok(Json(CityInfo {
        name,
        names: names::renamed(&mut connection, &user).await?,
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
        latest_event: db::event_files::latest_event(&mut connection).await?.map(instant),
    }))
}

/// A map layer
#[utoipa::path(get, path = "/layers/{name}", tag = "map", security(("token" = [])),
    params(("name" = String, Path)),
    responses((status = OK, body = Object, content_type = "application/geo+json")))]
async fn get_layer(State(city): State<Arc<LiveCity>>, _: User, Path(name): Path<String>) -> Result<impl IntoResponse> {
    let city = city.refresh().await?;
    let found = city.layers.iter().find(|drawn| drawn.layer.name == name);
    let drawn = found.ok_or_else(|| Error::NotFound(format!("there is no layer {name:?}")))?;
    Ok(([(CONTENT_TYPE, "application/geo+json")], drawn.geojson.clone()))
}

/// The named areas of the layers of districts and zones
#[utoipa::path(get, path = "/zones", tag = "map", security(("token" = [])), responses((status = OK, body = List<Zone>)))]
async fn list_zones(State(city): State<Arc<LiveCity>>, _: User) -> Result<Json<List<Zone>>> {
    Ok(Json(List { items: city.refresh().await?.atlas.zones() }))
}

/// A feed's events, counted on a grid. Rows of one incident in one cell are one event
#[utoipa::path(get, path = "/feeds/{name}/cells", tag = "map", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), CellFilter), responses((status = OK, body = CellPage)))]
async fn count_cells(
    State(event_map): State<Arc<EventMap>>,
    user: User,
    Path(name): Path<String>,
    Parameters(filter): Parameters<CellFilter>,
) -> Result<Json<CellPage>> {
    map::count_cells(&event_map, &user, name, filter).await.map(Json)
}

/// A feed's rows that have a position, latest first. Rows of one incident are one event
#[utoipa::path(get, path = "/feeds/{name}/events", tag = "map", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("name" = String, Path), EventFilter),
    responses((status = OK, body = EventPage)))]
async fn list_events(
    State(event_map): State<Arc<EventMap>>,
    user: User,
    Path(name): Path<String>,
    Parameters(filter): Parameters<EventFilter>,
) -> Result<Json<EventPage>> {
    map::list_events(&event_map, &user, name, filter).await.map(Json)
}

/// Events of every feed that is granted to you, by a text in them or by a place near them
#[utoipa::path(get, path = "/events", tag = "map", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(EventSearch), responses((status = OK, body = EventPage)))]
async fn find_events(
    State(event_map): State<Arc<EventMap>>,
    user: User,
    Parameters(wanted): Parameters<EventSearch>,
) -> Result<Json<EventPage>> {
    map::find_events(&event_map, &user, wanted).await.map(Json)
}

/// The rows that made an alert's latest results
#[utoipa::path(get, path = "/alerts/{id}/evidence", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = EvidencePage)))]
async fn get_evidence(
    State(alerts): State<Arc<Alerts>>,
    State(event_map): State<Arc<EventMap>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> Result<Json<EvidencePage>> {
    let (access, AlertRecord { alert, feeds, .. }) =
        alerts::access_behind(&alerts, &user, &id, "evidence", stated.purpose.as_deref()).await?;
    access.at(feeds).disclose(map::evidence(&event_map, &user, &alert)).await.map(Json)
}

/// The nearest events of each granted feed, within 300 m and half an hour of an alert
#[utoipa::path(get, path = "/alerts/{id}/nearby", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose), responses((status = OK, body = List<Event>)))]
async fn list_nearby(
    State(alerts): State<Arc<Alerts>>,
    State(event_map): State<Arc<EventMap>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> Result<Json<List<Event>>> {
    let (access, AlertRecord { alert, .. }) =
        alerts::access_behind(&alerts, &user, &id, "surroundings", stated.purpose.as_deref()).await?;
    Ok(Json(List { items: map::nearby(&event_map, &user, &alert, access).await? }))
}
