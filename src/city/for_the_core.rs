//! The part of a city file that the core takes.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs;

use citypro_core::{City, CityFeed, CityOffers, CityQuery, CityTable, FileOrigin, MapLayer};
use citypro_model::api::{Destination, Layer, RouteSettings, RuleSettings, RuleStart};
use citypro_model::city::{BaseMap, FeedEntry, LayerEntry, RouteEntry};
use citypro_model::dataset::{DatasetOffer, Offers};
use citypro_model::source::Sending;

use super::{Failure, LoadedCity, read_text, reveal, rule_name, stem};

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
            let (sql, severity, start) =
                (self.sql(&rule.file)?, rule.severity, rule.start.unwrap_or(RuleStart::Earliest));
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
        let queries = file.queries.iter().map(|query| {
            let (name, owner) =
                (stem(&query.file).to_lowercase(), query.owner.clone().unwrap_or_else(|| "admin".into()));
            Ok(CityQuery {
                name,
                owner,
                sql: self.sql(&query.file)?,
                description: query.description.clone(),
                shared: query.shared,
            })
        });
        let (mut unreadable, mut contracts) = (self.unreadable.clone(), Vec::new());
        for own in &file.contracts {
            match self.feed_contract(&own.file) {
                Ok(contract) => contracts.push((own.agency.clone(), contract)),
                Err(cause) => unreadable.push(cause.to_string()),
            }
        }
        // With whole paths, so that an export's sources are the same ones.
        let anchored = self.edges_own_parts()?["feeds"].as_array().cloned().unwrap_or_default();
        let sources = self.feeds().filter(|(own, _)| own.source.is_some()).map(|(own, contract)| {
            let mut entries =
                anchored.iter().filter_map(|entry| serde_json::from_value::<FeedEntry>(entry.clone()).ok());
            let entry = entries.find(|entry| entry.contract == own.contract && entry.edge() == own.edge());
            let settings = format!("{:?}", (&entry.as_ref().unwrap_or(own).source, own.batch_interval, own.cache_mib));
            (format!("{} at {}", contract.feed, own.edge()), citypro_crypto::short_hash(settings.as_bytes()))
        });
        let feeds = self.city_feeds(&mut unreadable);
        Ok(City {
            origin: Some(self.origin()?),
            unreadable,
            contracts,
            sources: sources.collect(),
            users: file.users.clone(),
            groups: file.groups.clone(),
            grants: file.grants.clone(),
            routes: file.routes.iter().map(|route| self.route(route)).collect::<Result<_, _>>()?,
            queries: queries.collect::<Result<_, Failure>>()?,
            renamed: file.renamed.clone(),
            name: file.name.clone(),
            timezone: file.timezone.or_else(|| self.contracts.iter().find_map(|contract| contract.timezone)),
            simulated: file.simulated,
            attribution: file.attribution.clone(),
            layers: file.layers.iter().filter_map(|layer| self.map_layer(layer)).collect(),
            base_map: file.base_map.clone().map(|base_map| match base_map {
                BaseMap::Pmtiles(file) => BaseMap::Pmtiles(std::path::absolute(self.resolve(&file)).unwrap_or(file)),
                style => style,
            }),
            alerts: file.alerts.clone(),
            feeds,
            offers: self.city_offers(),
            reports: self.reports_of(None),
            tables: tables.collect::<Result<_, Failure>>()?,
            rules: Some(rules.collect::<Result<_, Failure>>()?),
        })
    }

    /// It takes the files' times too, so that going back to an earlier text counts as a change.
    fn origin(&self) -> Result<FileOrigin, Failure> {
        let file = &self.file;
        let named = (file.feeds.iter().map(|own| &own.contract))
            .chain(file.datasets.iter().map(|own| &own.contract))
            .chain(file.contracts.iter().map(|own| &own.file))
            .chain(file.reports.iter().map(|own| &own.file))
            .chain(file.rules.iter().map(|own| &own.file))
            .chain(file.tables.iter().map(|own| &own.file))
            .chain(file.layers.iter().map(|own| &own.file))
            .chain(file.queries.iter().map(|own| &own.file));
        let mut hasher = blake3::Hasher::new();
        for path in named.map(|own| self.resolve(own)).chain([self.path.clone()]) {
            let written = fs::metadata(&path).and_then(|own| own.modified()).ok();
            hasher.update(format!("{written:?}").as_bytes()).update(&fs::read(path).unwrap_or_default());
        }
        Ok(FileOrigin { path: std::path::absolute(&self.path)?, fingerprint: hasher.finalize().to_string() })
    }

    fn route(&self, entry: &RouteEntry) -> Result<(String, RouteSettings), Failure> {
        let RouteEntry { name, webhook, email, reader, rules, severity, area, escalations_only } = entry.clone();
        let wrong = |cause: &dyn Display| self.wrong(format!("route `{name}`: {cause:#}"));
        let to = match (webhook, email) {
            (Some(url), None) => Destination::Webhook(reveal(&url, &self.folder).map_err(|cause| wrong(&cause))?),
            (None, Some(addresses)) => Destination::Email(addresses),
            _ => return Err(wrong(&"give it either `webhook` or `email`")),
        };
        Ok((name, RouteSettings { to, reader, rules, severity, area, escalations_only }))
    }

    /// Whether an edge would run just the same under either file.
    pub fn runs_alike(&self, other: &Self, edge: &str) -> bool {
        let of_edge = |city: &Self| {
            let feeds = Vec::from_iter(
                city.feeds()
                    .filter(|(own, _)| own.edge() == edge)
                    .map(|(own, contract)| (own.clone(), contract.clone())),
            );
            let datasets = Vec::from_iter(
                city.datasets()
                    .filter(|(own, _)| own.edge() == edge)
                    .map(|(own, contract)| (own.clone(), contract.clone())),
            );
            let reports =
                Vec::from_iter(city.reports_of(Some(edge)).iter().map(|own| (own.summary().clone(), own.parts())));
            let secrets =
                (city.file.keys.clone(), city.file.cache_key.clone(), std::path::absolute(city.folder.join(".")).ok());
            (feeds, datasets, reports, secrets, city.unreadable_at(edge))
        };
        // Such an edge also reads its file's rules and summaries, whose earlier text is not kept.
        let withholds = self.feeds().any(|(own, _)| own.edge() == edge && own.send != Sending::Rows);
        !withholds && of_edge(self) == of_edge(other)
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

    fn city_feeds(&self, unreadable: &mut Vec<String>) -> Vec<CityFeed> {
        let mut feeds = Vec::new();
        for (feed, contract) in self.feeds() {
            let (agency, edge) = (feed.agency.clone(), feed.edge().to_owned());
            let own = CityFeed { agency, edge, contract: contract.clone(), is_withheld: feed.send != Sending::Rows };
            if let Sending::Summary(file) = &feed.send {
                match citypro_edge::summary_contract(&self.resolve(file), contract) {
                    Ok(contract) => feeds.push(CityFeed { contract, is_withheld: false, ..own.clone() }),
                    Err(cause) => unreadable.push(self.wrong(cause).to_string()),
                }
            }
            feeds.push(own);
        }
        feeds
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
            layer: Layer {
                name: entry.name.clone(),
                kind: entry.kind,
                label: entry.label.clone(),
                version: String::new(),
            },
            geojson: geojson.into(),
        })
    }
}
