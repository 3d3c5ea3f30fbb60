//! The city file, which lets a city live in version control. An edge's own file has the same form.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use serde::{Deserialize, Deserializer, Serialize};

use crate::api::{Area, Kind, LayerKind, ReportLink, Role, RuleStart, Severity};
use crate::dataset::{DatasetSource, Policy};
use crate::name;
use crate::settings::{self, SettingsError};
use crate::source::{Secret, Sending, Source};
use crate::table::ColumnTypes;
use crate::time::Span;

/// Paths in it are relative to the file.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CityFile {
    pub name: Option<String>,
    /// The zone in which the dashboard shows times. The default is that of the first contract.
    pub timezone: Option<Tz>,
    pub simulated: bool,
    /// Credit for the data, shown on the map.
    pub attribution: Option<String>,
    /// The secrets of pseudonym keys, by their names, which are city-wide. Only an edge reads them.
    pub keys: BTreeMap<String, Secret>,
    /// Encrypts what an edge keeps on its disk.
    pub cache_key: Option<Secret>,
    pub feeds: Vec<FeedEntry>,
    pub contracts: Vec<ContractEntry>,
    pub datasets: Vec<DatasetEntry>,
    pub reports: Vec<ReportEntry>,
    pub rules: Vec<RuleEntry>,
    pub tables: Vec<TableEntry>,
    /// Drawn in this order, the first at the bottom.
    pub layers: Vec<LayerEntry>,
    pub base_map: Option<BaseMap>,
    pub alerts: AlertSettings,
    pub users: Vec<UserEntry>,
    pub groups: Vec<GroupEntry>,
    pub grants: Vec<GrantEntry>,
    pub routes: Vec<RouteEntry>,
    pub queries: Vec<QueryEntry>,
    pub renamed: Vec<RenamedEntry>,
}

/// What is drawn under the layers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum BaseMap {
    Pmtiles(PathBuf),
    /// Browsers may then fetch from the host of `url`, and from `hosts`.
    Style {
        url: String,
        #[serde(default)]
        hosts: Vec<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AlertSettings {
    /// How long an alert of each severity may wait to be acknowledged. One that is not named may wait for ever.
    pub escalate_after: BTreeMap<Severity, Span>,
    /// A result about a time longer ago than this is history.
    pub history_after: Span,
    /// How long an edge may send no heartbeat.
    pub unreachable_after: Span,
    /// How long a feed may have no rows.
    pub quiet_after: Span,
    pub quiet_after_by_feed: BTreeMap<String, Span>,
    /// How long a rule may wait for what it needs.
    pub waiting_after: Span,
}

impl Default for AlertSettings {
    fn default() -> Self {
        Self {
            escalate_after: [(Severity::Critical, Span::seconds(5 * 60))].into(),
            history_after: Span::seconds(86_400),
            unreachable_after: Span::seconds(30),
            quiet_after: Span::seconds(3600),
            quiet_after_by_feed: BTreeMap::new(),
            waiting_after: Span::seconds(5 * 60),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FeedEntry {
    pub agency: String,
    /// The edge that takes the feed. The default is the one named after the agency.
    pub edge: Option<String>,
    pub contract: PathBuf,
    /// Absent when the feed's edge runs elsewhere, from a file of its own.
    pub source: Option<Source>,
    /// How often rows leave the edge. Alerts do not wait for it.
    pub batch_interval: Option<Span>,
    #[serde(default)]
    pub send: Sending,
    /// The most that the feed's cache may hold, in mebibytes.
    pub cache_mib: Option<NonZeroU32>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatasetEntry {
    pub agency: String,
    /// The default is the one named after the agency.
    pub edge: Option<String>,
    /// Its `feed` names the dataset.
    pub contract: PathBuf,
    #[serde(default)]
    pub description: String,
    pub source: DatasetSource,
    #[serde(default)]
    pub policy: Policy,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReportEntry {
    /// The report is named by this file's stem.
    pub file: PathBuf,
    /// Whose edge fills it. With none, the core fills it from stored feeds.
    pub agency: Option<String>,
    pub edge: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleEntry {
    /// The rule is named by this file's stem.
    pub file: PathBuf,
    /// `{column}` stands for that column of the result.
    pub title: Option<String>,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub severity: Severity,
    /// A column of the result that names its severity.
    pub severity_column: Option<String>,
    /// Results that agree in these columns join one alert.
    #[serde(default)]
    pub key: Vec<String>,
    /// How long to wait for an unreachable agency before raising unconfirmed alerts. The default is for good.
    pub go_on_after: Option<Span>,
    pub state_budget_mib: Option<u32>,
    /// Pins it to the workers that have this engine.
    pub engine: Option<String>,
    #[serde(default)]
    pub reports: Vec<ReportLink>,
    /// The default is `earliest`.
    pub start: Option<RuleStart>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableEntry {
    pub name: String,
    pub file: PathBuf,
    /// A column that is left out keeps the type that it has, or is given the one that its cells suggest.
    #[serde(default)]
    pub types: ColumnTypes,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayerEntry {
    pub name: String,
    /// GeoJSON.
    pub file: PathBuf,
    pub kind: LayerKind,
    /// The property that labels each feature.
    pub label: Option<String>,
}

/// A feed that no edge takes yet.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ContractEntry {
    pub agency: String,
    pub file: PathBuf,
}

/// Passwords are never in the file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserEntry {
    pub name: String,
    #[serde(default)]
    pub roles: BTreeSet<Role>,
    /// Those that the user administers.
    #[serde(default)]
    pub agencies: BTreeSet<String>,
    pub openid: Option<String>,
    #[serde(default)]
    pub disabled: bool,
    #[serde(default)]
    pub require_second_factor: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupEntry {
    pub name: String,
    #[serde(default)]
    pub members: BTreeSet<String>,
    pub openid_group: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantEntry {
    /// Or a dataset as `AGENCY.NAME`, or a table as `public.NAME`.
    pub feed: String,
    #[serde(default)]
    pub users: BTreeSet<String>,
    #[serde(default)]
    pub groups: BTreeSet<String>,
    #[serde(default, deserialize_with = "quoted_or_bare_time")]
    pub until: Option<DateTime<Utc>>,
}

/// It has a `webhook` or an `email`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteEntry {
    pub name: String,
    /// A secret, since a webhook's path often is its password.
    pub webhook: Option<Secret>,
    pub email: Option<Vec<String>>,
    pub reader: String,
    #[serde(default)]
    pub rules: BTreeSet<String>,
    pub severity: Option<Severity>,
    pub area: Option<Area>,
    #[serde(default)]
    pub escalations_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueryEntry {
    /// The query is named by this file's stem.
    pub file: PathBuf,
    /// The default is `admin`.
    pub owner: Option<String>,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub shared: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RenamedEntry {
    pub kind: Kind,
    /// Its first name.
    pub id: String,
    pub name: String,
    /// The names between, which SQL may still use.
    #[serde(default)]
    pub earlier: BTreeSet<String>,
}

fn quoted_or_bare_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    let Some(value) = Option::<toml::Value>::deserialize(deserializer)? else { return Ok(None) };
    let text = value.as_datetime().map_or_else(|| value.as_str().unwrap_or_default().to_owned(), ToString::to_string);
    let advice = |_| serde::de::Error::custom("write a time with its offset, such as 2027-03-01T00:00:00Z");
    text.parse().map(Some).map_err(advice)
}

impl FeedEntry {
    pub fn edge(&self) -> &str {
        self.edge.as_deref().unwrap_or(&self.agency)
    }

    pub fn batch_interval(&self) -> Span {
        self.batch_interval.unwrap_or(Span::seconds(1))
    }

    pub fn cache_bytes(&self) -> u64 {
        u64::from(self.cache_mib.map_or(1024, NonZeroU32::get)) << 20
    }
}

impl DatasetEntry {
    pub fn edge(&self) -> &str {
        self.edge.as_deref().unwrap_or(&self.agency)
    }
}

impl ReportEntry {
    pub fn edge(&self) -> Option<&str> {
        self.edge.as_deref().or(self.agency.as_deref())
    }
}

impl CityFile {
    pub fn parse(text: &str) -> Result<Self, SettingsError> {
        let city: Self = settings::from_toml(text)?;
        for feed in &city.feeds {
            name::check("an agency", &feed.agency)?;
            name::check("an edge", feed.edge())?;
        }
        for dataset in &city.datasets {
            name::check("an agency", &dataset.agency)?;
            name::check("an edge", dataset.edge())?;
        }
        city.tables.iter().try_for_each(|table| name::check("a table", &table.name))?;
        city.layers.iter().try_for_each(|layer| name::check("a layer", &layer.name))?;
        Ok(city)
    }
}
