//! What the city file says, once its files have been read.

use std::fmt::Debug;
use std::path::PathBuf;

use chrono_tz::Tz;
use citypro_model::Contract;
use citypro_model::api::{RouteSettings, RuleSettings};
use citypro_model::city::{AlertSettings, BaseMap, GrantEntry, GroupEntry, RenamedEntry, UserEntry};
use citypro_model::dataset::Offers;
use citypro_model::table::ColumnTypes;
use citypro_reports::Template;
use serde::{Deserialize, Serialize};

use crate::atlas::MapLayer;

#[derive(Debug, Clone, Default)]
pub struct City {
    pub origin: Option<FileOrigin>,
    pub name: Option<String>,
    pub timezone: Option<Tz>,
    pub simulated: bool,
    pub attribution: Option<String>,
    pub layers: Vec<MapLayer>,
    pub base_map: Option<BaseMap>,
    pub alerts: AlertSettings,
    pub feeds: Vec<CityFeed>,
    /// For each feed that has a source in the file, its name with its edge's, and a hash of that source's settings.
    pub sources: Vec<(String, String)>,
    /// Why each feed that is missing from `feeds` could not be read.
    pub unreadable: Vec<String>,
    /// Of the feeds that no edge takes yet, each after its agency.
    pub contracts: Vec<(String, Contract)>,
    pub offers: Vec<CityOffers>,
    /// Those on stored feeds.
    pub reports: Vec<Template>,
    pub tables: Vec<CityTable>,
    /// `None` when there is no city file, which leaves all that an earlier one made alone.
    pub rules: Option<Vec<(String, RuleSettings)>>,
    pub users: Vec<UserEntry>,
    pub groups: Vec<GroupEntry>,
    pub grants: Vec<GrantEntry>,
    pub routes: Vec<(String, RouteSettings)>,
    pub queries: Vec<CityQuery>,
    pub renamed: Vec<RenamedEntry>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileOrigin {
    /// Absolute.
    pub path: PathBuf,
    /// Changes whenever the file, or one that it names, is written.
    pub fingerprint: String,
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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CityQuery {
    pub name: String,
    pub owner: String,
    pub sql: String,
    pub description: String,
    pub shared: bool,
}
