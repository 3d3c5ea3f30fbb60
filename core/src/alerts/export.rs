//! Alerts in the formats of other systems: GeoJSON, and the Common Alerting Protocol 1.2.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use chrono::{DateTime, Utc};
use citypro_model::api::{
    Alert, AlertFilter, AlertStatus, Confirmation, HistoryEntry, Outcome, Severity, StatedPurpose,
};
use minijinja::value::Serde;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::listing::list_alerts;
use super::{look_at, record};
use crate::Core;
use crate::error::ApiResult;
use crate::http::{Parameters, Routes};
use crate::identity::User;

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
    core: State<Arc<Core>>,
    user: User,
    filter: Parameters<AlertFilter>,
) -> ApiResult<impl IntoResponse> {
    let Json(page) = list_alerts(core, user, filter).await?;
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
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Parameters(stated): Parameters<StatedPurpose>,
) -> ApiResult<impl IntoResponse> {
    let alert = look_at(&core, &user, &id, stated.purpose.as_deref()).await?.alert;
    let history = record::history(&mut *core.store.pool().acquire().await?, &alert).await?;
    let values = cap_values(&core, &alert, &history);
    // The name's ending is what turns escaping on.
    let xml = minijinja::Environment::new().render_named_str("cap.xml", include_str!("cap.xml"), Serde(&values))?;
    Ok(([(CONTENT_TYPE, "application/cap+xml; charset=utf-8")], xml.replace(is_not_xml, "\u{fffd}")))
}

/// XML 1.0 has no way at all to write these.
fn is_not_xml(character: char) -> bool {
    matches!(character, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}')
}

fn cap_values(core: &Core, alert: &Alert, history: &[HistoryEntry]) -> Value {
    // CAP forbids `Z` and fractions of a second, and spells UTC with a minus.
    let time = |time: DateTime<Utc>| time.format("%Y-%m-%dT%H:%M:%S-00:00").to_string();
    let sender = format!("citypro-{:.16}", core.key.public());
    let identifier = |step: usize| format!("{}.{step}", alert.id);
    let is_first = history.len() == 1;
    let (urgency, severity) = match alert.severity {
        Severity::Info => ("Unknown", "Minor"),
        Severity::Warning => ("Expected", "Moderate"),
        Severity::Critical => ("Immediate", "Severe"),
    };
    json!({
        "identifier": identifier(history.len()),
        "sender": sender,
        "sent": time(history.last().map_or(alert.raised_at, |entry| entry.at)),
        "status": if core.city.simulated { "Exercise" } else { "Actual" },
        "kind": if is_first { "Alert" } else if alert.status == AlertStatus::Resolved { "Cancel" } else { "Update" },
        "references": (!is_first).then(|| format!("{sender},{},{}", identifier(1), time(alert.raised_at))),
        "incident": alert.incident,
        "rule": alert.rule,
        "urgency": if alert.historic || alert.status == AlertStatus::Resolved { "Past" } else { urgency },
        "severity": severity,
        "certainty": match (alert.outcome, alert.confirmation) {
            (Some(Outcome::Real), _) => "Observed",
            (Some(Outcome::False), _) | (_, Some(Confirmation::Withdrawn)) => "Unlikely",
            (_, Some(Confirmation::Unconfirmed)) => "Possible",
            _ => "Likely",
        },
        "onset": time(alert.time),
        "city": core.city.name(),
        "title": alert.title,
        "fields": Vec::from_iter(alert.data.members().into_iter().map(|(name, value)| (name, value.display()))),
        "area": if alert.zones.is_empty() { core.city.name() } else { alert.zones.join(", ") },
        "circle": alert.place.map(|place| format!("{},{} 0", place.lat, place.lon)),
    })
}
