//! The city, its base map and the events on it.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::RawJson;

/// How far back the live map reaches: a day, and a margin for a screen whose clock is behind.
pub const LIVE_MAP_REACH: TimeDelta = TimeDelta::minutes(24 * 60 + 10);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Place {
    pub lon: f64,
    pub lat: f64,
}

/// `GET /city`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CityInfo {
    pub name: String,
    /// An IANA name, such as `America/Los_Angeles`.
    pub timezone: String,
    pub simulated: bool,
    pub attribution: Option<String>,
    /// In drawing order. `GET /layers/{name}` gives each one's GeoJSON. There may be none.
    pub layers: Vec<Layer>,
    /// The core's clock.
    pub now: DateTime<Utc>,
    /// The latest stored event time. Long before `now`, the data is history, and a view should open there.
    pub latest_event: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Layer {
    pub name: String,
    pub kind: LayerKind,
    /// The property that labels each feature.
    pub label: Option<String>,
}

/// Decides how a layer is drawn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum LayerKind {
    Districts,
    Water,
    Parks,
    Streets,
    Highways,
    Zones,
}

/// The query of `GET /feeds/{name}/events`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct EventFilter {
    pub from: Option<DateTime<Utc>>,
    /// Not included.
    pub to: Option<DateTime<Utc>>,
    /// 1,000 by default, and at most 10,000.
    pub limit: Option<u32>,
    /// Why the events are needed, for the audit log. An operator needs none when `from` is within the last day.
    pub purpose: Option<String>,
}

/// A feed's rows that have a position, latest first. Rows of one incident are one event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EventPage {
    pub items: Vec<Event>,
    /// Earlier events in the span were left out.
    pub truncated: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Event {
    pub time: DateTime<Utc>,
    pub place: Place,
    /// Rows that share its incident.
    pub rows: u32,
    pub data: RawJson,
}
