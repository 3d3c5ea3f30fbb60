//! The part of a city file that the core takes.

use std::collections::BTreeSet;

use citypro_core::{City, CityFeed, CityOffers, CityTable, MapLayer};
use citypro_model::api::{Layer, RuleSettings, RuleStart};
use citypro_model::city::{BaseMap, LayerEntry};
use citypro_model::dataset::{DatasetOffer, Offers};
use citypro_model::source::Sending;

use super::{Failure, LoadedCity, read_text, rule_name};

impl LoadedCity {
    pub fn for_the_core(&self) -> Result<City, Failure> {
        let file = &self.file;
        let tables = file.tables.iter().map(|table| {
            let file = self.resolve(&table.file);
            // A file that no types would make readable is found here, before anything has started.
            citypro_formats::read_table(&file).map_err(Failure::wrong)?;
            Ok(CityTable { name: table.name.clone(), file, types: table.types.clone() })
        });
        let rules = file.rules.iter().map(|rule| {
            let (title, description, key) = (rule.title.clone(), rule.description.clone(), rule.key.clone());
            let (sql, severity, start) = (self.rule_sql(rule)?, rule.severity, RuleStart::Earliest);
            let (severity_column, reports) = (rule.severity_column.clone(), rule.reports.clone());
            Ok((
                rule_name(rule),
                RuleSettings {
                    sql,
                    title,
                    description,
                    severity,
                    severity_column,
                    key,
                    start,
                    reports,
                    go_on_after: rule.go_on_after,
                    state_budget_mib: rule.state_budget_mib,
                    engine: rule.engine.clone(),
                },
            ))
        });
        Ok(City {
            name: file.name.clone(),
            timezone: file.timezone.or_else(|| self.contracts.iter().find_map(|contract| contract.timezone)),
            simulated: file.simulated,
            attribution: file.attribution.clone(),
            layers: file.layers.iter().filter_map(|layer| self.map_layer(layer)).collect(),
            base_map: file.base_map.clone().map(|base_map| match base_map {
                BaseMap::Pmtiles(file) => BaseMap::Pmtiles(self.resolve(&file)),
                style => style,
            }),
            alerts: file.alerts.clone(),
            feeds: self.city_feeds()?,
            offers: self.city_offers(),
            reports: self.reports_of(None),
            tables: tables.collect::<Result<_, Failure>>()?,
            rules: Some(rules.collect::<Result<_, Failure>>()?),
        })
    }

    pub fn agency_of(&self, edge: &str) -> &str {
        let of_feeds = self.file.feeds.iter().map(|feed| (feed.edge(), &feed.agency));
        let mut all = of_feeds.chain(self.file.datasets.iter().map(|dataset| (dataset.edge(), &dataset.agency)));
        all.find(|(own, _)| *own == edge).map_or("", |(_, agency)| agency)
    }

    fn city_offers(&self) -> Vec<CityOffers> {
        let edges: BTreeSet<_> = self.file.datasets.iter().map(|dataset| dataset.edge()).collect();
        let of_edge = |edge: &str| {
            let datasets = self.datasets().filter(|(entry, _)| entry.edge() == edge);
            let offers = Offers {
                datasets: datasets
                    .map(|(entry, contract)| DatasetOffer::new(contract, &entry.description, &entry.policy))
                    .collect(),
                reports: self.reports_of(Some(edge)).iter().map(|report| report.summary().clone()).collect(),
            };
            CityOffers { agency: self.agency_of(edge).to_owned(), edge: edge.to_owned(), offers }
        };
        edges.into_iter().map(of_edge).collect()
    }

    fn city_feeds(&self) -> Result<Vec<CityFeed>, Failure> {
        let mut feeds = Vec::new();
        for (feed, contract) in self.feeds() {
            let (agency, edge) = (feed.agency.clone(), feed.edge().to_owned());
            let own = CityFeed { agency, edge, contract: contract.clone(), is_withheld: feed.send != Sending::Rows };
            if let Sending::Summary(file) = &feed.send {
                let contract =
                    citypro_edge::summary_contract(&self.resolve(file), contract).map_err(|cause| self.wrong(cause))?;
                feeds.push(CityFeed { contract, is_withheld: false, ..own.clone() });
            }
            feeds.push(own);
        }
        Ok(feeds)
    }

    /// A map that lacks a layer is no reason to raise no alerts.
    fn map_layer(&self, entry: &LayerEntry) -> Option<MapLayer> {
        let path = self.resolve(&entry.file);
        let geojson = read_text(&path).map_err(|cause| cause.to_string()).and_then(|text| {
            let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&text);
            parsed.map(|_| text).map_err(|cause| format!("{} is not GeoJSON: {cause}", path.display()))
        });
        let geojson =
            geojson.inspect_err(|cause| tracing::warn!("the map goes without layer `{}`: {cause}", entry.name)).ok()?;
        Some(MapLayer {
            layer: Layer { name: entry.name.clone(), kind: entry.kind, label: entry.label.clone() },
            geojson: geojson.into(),
        })
    }
}
