//! What the city file says, once its files have been read.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use bytes::Bytes;
use chrono_tz::Tz;
use citypro_model::Contract;
use citypro_model::api::{Layer, RuleSettings};
use citypro_model::city::{AlertSettings, BaseMap};
use citypro_model::dataset::Offers;
use citypro_reports::Template;

use crate::Core;
use crate::error::ApiResult;
use crate::federation::offers::{self, Whereabouts};
use crate::registry::{Change, agencies, feeds, rules, tables};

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
    pub tables: Vec<(String, RecordBatch)>,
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

/// One edge's datasets and reports.
#[derive(Debug, Clone)]
pub struct CityOffers {
    pub agency: String,
    pub edge: String,
    pub offers: Offers,
}

impl City {
    pub(crate) fn zone(&self) -> Tz {
        self.timezone.unwrap_or(Tz::UTC)
    }

    pub(crate) fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| "CityPro".into())
    }
}

impl Core {
    /// All of the file applies, or none of it. What has not changed keeps its version and its state.
    pub(crate) async fn apply_city(&self) -> ApiResult<()> {
        let mut change = Change::begin(self, "the city file").await?;
        if let Some(named) = &self.city.rules {
            let named = HashSet::<&String>::from_iter(named.iter().map(|(name, _)| name));
            for name in rules::from_file(&mut change).await? {
                if !named.contains(&name) {
                    rules::delete(&mut change, &name).await?;
                }
            }
        }
        for feed in &self.city.feeds {
            agencies::add_agency(&mut change, &feed.agency).await?;
            agencies::add_edge(&mut change, &feed.edge, &feed.agency).await?;
            feeds::offer(&mut change, &feed.agency, &feed.edge, &feed.contract, feed.is_withheld).await?;
        }
        for CityOffers { agency, edge, offers } in &self.city.offers {
            agencies::add_agency(&mut change, agency).await?;
            agencies::add_edge(&mut change, edge, agency).await?;
            let at = Whereabouts { agency: agency.clone(), edge: edge.clone() };
            offers::put(change.connection(), "the city file", &at, offers).await?;
        }
        for (name, rows) in &self.city.tables {
            tables::put(&mut change, name, rows).await?;
        }
        for (name, settings) in self.city.rules.iter().flatten() {
            rules::put(&mut change, name, settings, true).await?;
        }
        change.commit().await
    }
}
