//! What the city file says, once its files have been read.

use std::fmt::Debug;
use std::path::PathBuf;

use bytes::Bytes;
use chrono_tz::Tz;
use citypro_model::Contract;
use citypro_model::api::{Layer, RuleSettings};
use citypro_model::city::{AlertSettings, BaseMap};
use citypro_model::dataset::Offers;
use citypro_model::table::ColumnTypes;
use citypro_reports::Template;

#[derive(Debug, Clone, Default)]
pub struct City {
    pub name: Option<String>,
    pub timezone: Option<Tz>,
    pub simulated: bool,
    pub attribution: Option<String>,
    pub layers: Vec<MapLayer>,
    pub base_map: Option<BaseMap>,
    pub alerts: AlertSettings,
    pub feeds: Vec<CityFeed>,
    pub offers: Vec<CityOffers>,
    /// Those on stored feeds.
    pub reports: Vec<Template>,
    pub tables: Vec<CityTable>,
    /// `None` when there is no city file, which leaves the rules of an earlier one alone.
    pub rules: Option<Vec<(String, RuleSettings)>>,
}

#[derive(Debug, Clone)]
pub struct MapLayer {
    pub layer: Layer,
    pub geojson: Bytes,
}

#[derive(Debug, Clone)]
pub struct CityFeed {
    pub agency: String,
    pub edge: String,
    pub contract: Contract,
    pub is_withheld: bool,
}

/// The core reads its file, since only the core knows the types that the table already has.
#[derive(Debug, Clone)]
pub struct CityTable {
    pub name: String,
    pub file: PathBuf,
    pub types: ColumnTypes,
}

/// One edge's datasets and reports.
#[derive(Debug, Clone)]
pub struct CityOffers {
    pub agency: String,
    pub edge: String,
    pub offers: Offers,
}

impl City {
    pub fn zone(&self) -> Tz {
        self.timezone.unwrap_or(Tz::UTC)
    }

    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| "CityPro".into())
    }
}
