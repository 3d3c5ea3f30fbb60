//! What the agency's own file tells its edge. The core can change none of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use citypro_crypto::cipher::Cipher;
use citypro_model::Contract;
use citypro_model::dataset::{DatasetOffer, DatasetSource, Offers, Policy};
use citypro_model::source::{Secret, Sending, Source};
use citypro_model::time::Span;
use citypro_reports::Template;

use crate::privacy::PseudonymKeys;

#[derive(Debug, Clone)]
pub struct EdgeSettings {
    pub name: String,
    pub feeds: Vec<FeedSettings>,
    pub datasets: Vec<DatasetSettings>,
    pub reports: Vec<Template>,
    /// SQL by name, of the only rules that may read a feed whose rows stay at the agency.
    pub approved_rules: BTreeMap<String, String>,
    pub cipher: Cipher,
    /// Why each contract that its file names, and that is not among `feeds`, cannot be read.
    pub unreadable: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct FeedSettings {
    pub contract: Contract,
    pub source: Source,
    /// What the paths in `source` and `send` are relative to.
    pub folder: PathBuf,
    pub batch_interval: Duration,
    pub send: Sending,
    pub cache_bytes: u64,
    pub keys: PseudonymKeys,
}

#[derive(Debug, Clone)]
pub struct DatasetSettings {
    pub contract: Contract,
    pub description: String,
    pub source: DatasetSource,
    pub policy: Policy,
    /// What the paths in `source` are relative to.
    pub folder: PathBuf,
    pub keys: PseudonymKeys,
}

impl DatasetSettings {
    pub fn offer(&self) -> DatasetOffer {
        DatasetOffer::new(&self.contract, &self.description, &self.policy)
    }

    /// A database's own time limit. The edge's comes first, so that its message is the one given.
    pub(crate) fn backstop(&self) -> Duration {
        self.policy.time_limit.0.saturating_add(Duration::from_secs(5))
    }
}

impl EdgeSettings {
    pub(crate) fn offers(&self) -> Offers {
        let reports = self.reports.iter().map(|report| report.summary().clone());
        Offers { datasets: self.datasets.iter().map(DatasetSettings::offer).collect(), reports: reports.collect() }
    }

    /// How long a dataset has the cache keep a feed's rows.
    pub(crate) fn kept_for(&self, feed: &str) -> Option<Span> {
        let keep = |dataset: &DatasetSettings| match dataset.source {
            DatasetSource::Feed { keep } if dataset.contract.feed == feed => Some(keep),
            _ => None,
        };
        self.datasets.iter().filter_map(keep).max()
    }

    pub(crate) fn dataset_keys(&self) -> BTreeMap<String, String> {
        self.datasets.iter().flat_map(|dataset| fingerprints(&dataset.contract, &dataset.keys)).collect()
    }
}

pub(crate) fn fingerprints(contract: &Contract, keys: &PseudonymKeys) -> impl Iterator<Item = (String, String)> {
    let names = contract.fields.iter().filter_map(|field| field.pseudonym.as_ref());
    names.filter_map(|name| Some((name.clone(), keys.fingerprint(name)?)))
}

pub fn reveal(secret: &Secret, folder: &Path) -> anyhow::Result<String> {
    match secret {
        Secret::Text(text) => Ok(text.clone()),
        Secret::Variable { env } => std::env::var(env).ok().with_context(|| format!("the variable {env} is not set")),
        Secret::File { file } => Ok(citypro_formats::read_text(&folder.join(file))?.trim().to_owned()),
    }
}
