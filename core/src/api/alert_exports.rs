//! Alerts in the formats of other systems: GeoJSON, and the Common Alerting Protocol.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use citypro_model::api::{Alert, AlertFilter, StatedPurpose};
use citypro_store::Store;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::extractors::Parameters;
use super::services::Routes;
use crate::alerts::{self, Alerts, cap, listing};
use crate::city::LiveCity;
use crate::db;
use crate::error::Result;
use crate::registry::Registry;
use crate::user::User;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_as_geojson)).routes(routes!(get_as_cap))
}

#[derive(Serialize)]
#[serde(tag = "type")]
struct FeatureCollection {
    features: Vec<Feature>,
    next: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "type")]
struct Feature {
    id: String,
    geometry: Option<Value>,
    properties: Alert,
}

/// A page of alerts as a GeoJSON FeatureCollection, with `next` beside its features
#[utoipa::path(get, path = "/alerts/geojson", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(AlertFilter), responses((status = OK, body = Object, content_type = "application/geo+json")))]
async fn list_as_geojson(
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Parameters(filter): Parameters<AlertFilter>,
) -> Result<impl IntoResponse> {
    let page = listing::page(&alerts, &user, &filter).await?;
    let features = page.items.into_iter().map(|alert| Feature {
        id: alert.id.clone(),
        geometry: alert.place.map(|place| json!({ "type": "Point", "coordinates": [place.lon, place.lat] })),
        properties: alert,
    });
    Ok((
        [(CONTENT_TYPE, "application/geo+json")],
        Json(FeatureCollection { features: features.collect(), next: page.next }),
    ))
}

/// An alert as a CAP 1.2 message. Once anything has happened to it, the message updates or cancels the first
#[utoipa::path(get, path = "/alerts/{id}/cap", tag = "alerts", security(("token" = ["operator"]), ("token" = ["analyst"])),
    params(("id" = String, Path), StatedPurpose),
    responses((status = OK, body = String, content_type = "application/cap+xml")))]
async fn get_as_cap(
    State(store): State<Store>,
    State(city): State<Arc<LiveCity>>,
    State(registry): State<Arc<Registry>>,
    State(alerts): State<Arc<Alerts>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> Result<impl IntoResponse> {
    let alert = alerts::access_alert(&alerts, &user, &id, stated.purpose.as_deref()).await?.alert;
    let history = db::alerts::history(&mut *store.reader().await?, &alert).await?;
    let message = cap::message(&city, &registry.public_key, &alert, &history)?;
    Ok(([(CONTENT_TYPE, "application/cap+xml; charset=utf-8")], message))
}
