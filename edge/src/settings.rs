//! What the agency's own file tells its edge. The core can change none of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use citypro_broker::cipher::Cipher;
use citypro_model::Contract;
use citypro_model::source::{Secret, Sending, Source};

use crate::privacy::PseudonymKeys;

#[derive(Debug, Clone)]
pub struct EdgeSettings {
    pub name: String,
    pub feeds: Vec<FeedSettings>,
    /// SQL by name, of the only rules that may read a feed whose rows stay at the agency.
    pub approved_rules: BTreeMap<String, String>,
    pub cipher: Cipher,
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

impl FeedSettings {
    pub(crate) fn key_fingerprints(&self) -> BTreeMap<String, String> {
        let names = self.contract.fields.iter().filter_map(|field| field.pseudonym.as_ref());
        names.filter_map(|name| Some((name.clone(), self.keys.fingerprint(name)?))).collect()
    }
}

pub fn reveal(secret: &Secret, folder: &Path) -> anyhow::Result<String> {
    match secret {
        Secret::Text(text) => Ok(text.clone()),
        Secret::Variable { env } => std::env::var(env).ok().with_context(|| format!("the variable {env} is not set")),
        Secret::File { file } => Ok(citypro_formats::read_text(&folder.join(file))?.trim().to_owned()),
    }
}
