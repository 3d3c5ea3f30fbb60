//! The city, its base map and the events on it.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::Renamed;
use crate::RawJson;

/// How far back the live map reaches: a day, and a margin for a screen whose clock is behind.
pub const LIVE_MAP_REACH: TimeDelta = TimeDelta::minutes(24 * 60 + 10);
/// Of latitude.
pub const METRES_PER_DEGREE: f64 = 111_195.08;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Place {
    pub lon: f64,
    pub lat: f64,
}

/// A box in degrees, spelled `west,south,east,north`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Bounds {
    pub west: f64,
    pub south: f64,
    pub east: f64,
    pub north: f64,
}

impl Place {
    /// Along the ground.
    pub fn metres_to(self, other: Self) -> f64 {
        let half_sine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
        let narrowing = self.lat.to_radians().cos() * other.lat.to_radians().cos();
        let haversine = half_sine(other.lat - self.lat) + narrowing * half_sine(other.lon - self.lon);
        2.0 * haversine.sqrt().min(1.0).asin().to_degrees() * METRES_PER_DEGREE
    }
}

impl Bounds {
    pub const WORLD: Self = Self { west: -180.0, south: -90.0, east: 180.0, north: 90.0 };
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a box; write its west,south,east,north in degrees")]
pub struct InvalidBounds(String);

impl TryFrom<String> for Bounds {
    type Error = InvalidBounds;

    fn try_from(text: String) -> Result<Self, InvalidBounds> {
        let degrees = |part: &str| part.trim().parse().ok().filter(|degrees: &f64| degrees.abs() <= 360.0);
        match text.split(',').map(degrees).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[west, south, east, north]) if west <= east && south <= north => {
                Ok(Self { west, south, east, north })
            }
            _ => Err(InvalidBounds(text)),
        }
    }
}

impl From<Bounds> for String {
    fn from(Bounds { west, south, east, north }: Bounds) -> Self {
        format!("{west},{south},{east},{north}")
    }
}

/// An item of `GET /zones`: a labelled area of a layer of districts or zones.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Zone {
    pub name: String,
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub bbox: Bounds,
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
    /// The URL of a MapLibre style to draw under the layers.
    pub map_style: Option<String>,
    /// Whether `GET /tiles` gives a PMTiles file to draw under the layers.
    pub has_tiles: bool,
    /// The core's clock.
    pub now: DateTime<Utc>,
    /// The latest stored event time. Long before `now`, the data is history, and a view should open there.
    pub latest_event: Option<DateTime<Utc>>,
    /// The present names of what has been renamed.
    #[serde(default)]
    pub names: Vec<Renamed>,
}

/// `GET` and `PUT /city/settings`. What is left out has its default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields, default)]
pub struct CitySettings {
    pub name: Option<String>,
    /// An IANA name, such as `America/Los_Angeles`.
    pub timezone: Option<String>,
    pub attribution: Option<String>,
    /// The URL of a MapLibre style. Without one, a PMTiles file of the city file's stays.
    pub map_style: Option<String>,
    /// The other hosts that the style fetches from, as URLs.
    pub map_hosts: Vec<String>,
}

/// The query of `PUT /layers/{name}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct LayerEdit {
    pub kind: LayerKind,
    /// The property that labels each feature.
    pub label: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Layer {
    pub name: String,
    pub kind: LayerKind,
    /// The property that labels each feature.
    pub label: Option<String>,
    /// Changes with its content.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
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

/// A feed's rows that have a position, latest first, or those that a search has found. Rows of one incident are one event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EventPage {
    pub items: Vec<Event>,
    /// Earlier or farther events were left out.
    pub truncated: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Event {
    pub feed: String,
    pub time: DateTime<Utc>,
    pub place: Option<Place>,
    /// Rows that share its incident.
    pub rows: u32,
    pub data: RawJson,
    /// The ids of the alerts that cite it. Only a search by text gives them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alerts: Vec<String>,
}

/// The query of `GET /feeds/{name}/cells`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct CellFilter {
    pub from: Option<DateTime<Utc>>,
    /// Not included.
    pub to: Option<DateTime<Utc>>,
    /// `west,south,east,north`, in degrees. Its longer side is cut into at most 160 cells.
    #[cfg_attr(feature = "openapi", param(value_type = Option<String>))]
    pub bbox: Option<Bounds>,
    /// Why the events are needed, for the audit log. An operator needs none when `from` is within the last day.
    pub purpose: Option<String>,
}

/// A feed's events, counted on a grid. Its size does not depend on how many there are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CellPage {
    pub total: u64,
    /// For each cell that has events, an array: their mean longitude and latitude, their count, and the latest one's
    /// time in seconds since the Unix epoch.
    pub cells: RawJson,
}

/// The query of `GET /events`, which looks through every granted feed. It needs `text`, or `lon` and `lat`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct EventSearch {
    /// Found in any text field, whatever its case and accents, or equal to an integer field. The latest come first.
    pub text: Option<String>,
    /// With `lat`, a place to look around. The nearest come first.
    pub lon: Option<f64>,
    pub lat: Option<f64>,
    /// 300 by default, and at most 50,000.
    pub metres: Option<u32>,
    pub from: Option<DateTime<Utc>>,
    /// Not included.
    pub to: Option<DateTime<Utc>>,
    /// For each feed: 10 by default, and at most 100.
    pub limit: Option<u32>,
    /// Why the events are needed, for the audit log. An operator needs none when `from` is within the last day.
    pub purpose: Option<String>,
}

/// `GET /alerts/{id}/evidence`: the rows behind its latest results, earliest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EvidencePage {
    pub items: Vec<Event>,
    /// Rows that are cited and not stored: kept at their agency, still on their way, or removed.
    pub missing: u64,
    /// More rows are cited than were looked for.
    pub truncated: bool,
}
