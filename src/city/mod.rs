//! Reads a city file, and the files that it names.

#[cfg(feature = "city")]
mod exporting;
#[cfg(feature = "city")]
mod for_the_core;
mod offers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Context;
use citypro_crypto::cipher::Cipher;
use citypro_edge::{EdgeSettings, FeedSettings, PseudonymKeys, check_secret, reveal};
use citypro_formats::read_text;
use citypro_model::Contract;
use citypro_model::city::{CityFile, FeedEntry, RuleEntry};
use citypro_reports::Template;

#[cfg(feature = "city")]
pub use self::exporting::write_export;
use crate::commands::load_contract;
use crate::failure::Failure;

pub struct LoadedCity {
    path: PathBuf,
    folder: PathBuf,
    file: CityFile,
    /// One for each of the file's feeds.
    contracts: Vec<Contract>,
    /// And one for each of its datasets, and of its reports.
    dataset_contracts: Vec<Contract>,
    reports: Vec<Template>,
    /// Why each feed that has been left out could not be read.
    unreadable: Vec<String>,
    /// The edge of each of those, if it has its source here.
    edges_lacking: Vec<Option<String>>,
}

impl LoadedCity {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let city = Self::load_readable_feeds(path)?;
        city.unreadable.first().cloned().map_or(Ok(city), |cause| Err(Failure::Wrong(cause)))
    }

    /// As [`Self::load_readable_feeds`], unless that would leave no feed.
    pub fn load_sound_feeds(path: &Path) -> Result<Self, Failure> {
        let city = Self::load_readable_feeds(path)?;
        let cause = city.unreadable.first().filter(|_| city.contracts.is_empty()).cloned();
        cause.map_or(Ok(city), |cause| Err(Failure::Wrong(cause)))
    }

    /// For a server: a feed whose contract cannot be read is left out, so that it stops no other.
    pub fn load_readable_feeds(path: &Path) -> Result<Self, Failure> {
        let text = read_text(path).map_err(Failure::wrong)?;
        let file = CityFile::parse(&text).map_err(|cause| Failure::wrong(format!("{}: {cause}", path.display())))?;
        let mut city = Self {
            path: path.into(),
            folder: path.parent().unwrap_or(path).into(),
            file,
            contracts: Vec::new(),
            dataset_contracts: Vec::new(),
            reports: Vec::new(),
            unreadable: Vec::new(),
            edges_lacking: Vec::new(),
        };
        for feed in std::mem::take(&mut city.file.feeds) {
            let contract = match city.feed_contract(&feed.contract) {
                Ok(contract) => contract,
                Err(cause) => {
                    city.unreadable.push(cause.to_string());
                    city.edges_lacking.push(feed.source.is_some().then(|| feed.edge().to_owned()));
                    continue;
                }
            };
            if city.feeds().any(|(other, known)| known.feed == contract.feed && other.edge() == feed.edge()) {
                let cause = format!(
                    "edge `{}` has feed `{}` twice; give one of them an `edge` of its own",
                    feed.edge(),
                    contract.feed
                );
                return Err(city.wrong(cause));
            }
            city.contracts.push(contract);
            city.file.feeds.push(feed);
        }
        let mut names = BTreeSet::new();
        for name in city.file.rules.iter().map(rule_name) {
            if !names.insert(name.clone()) {
                return Err(city.wrong(format!("two rules' files are named `{name}`")));
            }
        }
        city.load_offers()?;
        Ok(city)
    }

    fn feed_contract(&self, file: &Path) -> Result<Contract, Failure> {
        let path = self.resolve(file);
        let contract = load_contract(&path)?;
        contract.check_runs().map_err(|cause| Failure::wrong(format!("{}: {cause}", path.display())))?;
        Ok(contract)
    }

    pub fn wrong(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::wrong(format!("{}: {cause:#}", self.path.display()))
    }

    /// The edges that have a source in this file.
    pub fn edges(&self) -> Result<Vec<EdgeSettings>, Failure> {
        let approved_rules = self.file.rules.iter().map(|rule| Ok((rule_name(rule), self.sql(&rule.file)?)));
        let approved_rules = approved_rules.collect::<Result<BTreeMap<_, _>, Failure>>()?;
        let mut edges = BTreeMap::<&str, Vec<FeedSettings>>::new();
        for (feed, contract) in self.feeds() {
            let Some(source) = feed.source.clone() else { continue };
            edges.entry(feed.edge()).or_default().push(FeedSettings {
                contract: contract.clone(),
                source,
                folder: self.folder.clone(),
                batch_interval: feed.batch_interval().0,
                send: feed.send.clone(),
                cache_bytes: feed.cache_bytes(),
                keys: self.keys_of(contract).map_err(|cause| self.wrong(cause))?,
            });
        }
        let cipher = self.cipher().map_err(|cause| self.wrong(format!("`cache_key`: {cause:#}")))?;
        for dataset in &self.file.datasets {
            edges.entry(dataset.edge()).or_default();
        }
        for edge in self.edges_lacking.iter().flatten() {
            edges.entry(edge).or_default();
        }
        let settings = |(name, feeds): (&str, _)| {
            let (datasets, reports) = (self.datasets_of(name)?, self.reports_of(Some(name)));
            Ok(EdgeSettings {
                name: name.into(),
                feeds,
                datasets,
                reports,
                approved_rules: approved_rules.clone(),
                cipher,
                unreadable: self.unreadable_at(name),
            })
        };
        edges.into_iter().map(settings).collect()
    }

    /// Those that the contract does not name may be other agencies', and are taken only if they are at hand.
    fn keys_of(&self, contract: &Contract) -> anyhow::Result<PseudonymKeys> {
        let mut keys = PseudonymKeys::default();
        for (name, secret) in &self.file.keys {
            let secret = reveal(secret, &self.folder).with_context(|| format!("key `{name}`"));
            let added = secret.and_then(|secret| keys.add(name, &secret).map_err(anyhow::Error::from));
            if contract.fields.iter().any(|field| field.pseudonym.as_ref() == Some(name)) {
                added?;
            }
        }
        Ok(keys)
    }

    fn unreadable_at(&self, edge: &str) -> Vec<String> {
        self.edges_lacking
            .iter()
            .zip(&self.unreadable)
            .filter(|(own, _)| own.as_deref() == Some(edge))
            .map(|(_, cause)| cause.clone())
            .collect()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the contract of an edge's feed is.
    pub fn contract_path(&self, edge: &str, feed: &str) -> Option<PathBuf> {
        let (entry, _) = self.feeds().find(|(entry, contract)| entry.edge() == edge && contract.feed == feed)?;
        Some(self.resolve(&entry.contract))
    }

    fn cipher(&self) -> anyhow::Result<Cipher> {
        let secret = self.file.cache_key.as_ref().map(|secret| reveal(secret, &self.folder)).transpose()?;
        secret.as_deref().map_or(Ok(()), check_secret)?;
        Ok(Cipher::new(secret.as_deref()))
    }

    fn feeds(&self) -> impl Iterator<Item = (&FeedEntry, &Contract)> {
        self.file.feeds.iter().zip(&self.contracts)
    }

    fn sql(&self, file: &Path) -> Result<String, Failure> {
        // It must read the same in a checkout on Windows.
        Ok(read_text(&self.resolve(file)).map_err(Failure::wrong)?.replace("\r\n", "\n"))
    }

    /// A path that was typed on Windows works too.
    fn resolve(&self, path: &Path) -> PathBuf {
        self.folder.join(path.to_string_lossy().replace('\\', "/"))
    }
}

fn rule_name(rule: &RuleEntry) -> String {
    stem(&rule.file)
}

fn stem(file: &Path) -> String {
    Path::new(&file.to_string_lossy().replace('\\', "/")).file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
