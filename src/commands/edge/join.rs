//! `citypro edge join`

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use citypro_crypto::keys::SigningKey;
use citypro_model::name;
use citypro_model::trust::EnrolmentReply;
use clap::{ArgGroup, Args};

use super::Failure;
use super::enroll::{Enroll, write_new};
use crate::commands::load_contract;

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub struct Join {
    #[command(flatten)]
    pub enroll: Enroll,
    /// The feed to take, which the agency has registered
    #[arg(long, value_name = "NAME")]
    feed: String,
    /// Read the files that come in this folder, or that match this pattern
    #[arg(long, value_name = "PATH", group = "source")]
    files: Option<String>,
    /// Take rows that are posted to this address on loopback
    #[arg(long, value_name = "ADDR", group = "source")]
    http: Option<SocketAddr>,
    /// Where to answer /healthz, /readyz and /metrics [default: a free port]
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", hide_default_value = true)]
    pub listen: SocketAddr,
}

impl Join {
    /// Gives the edge's file. If that is there already, the token has been spent, and nothing is done.
    pub async fn prepare(&self) -> Result<PathBuf, Failure> {
        let feed = &self.feed;
        name::check("a feed", feed).map_err(Failure::wrong)?;
        let (file, contract_file) = (format!("{feed}.edge.toml"), format!("{feed}.toml"));
        if Path::new(&file).exists() {
            eprintln!("Running {file} as it stands.");
            return Ok(file.into());
        }
        let EnrolmentReply { edge, agency, contracts } = self.enroll.enrol(Some(feed)).await?;
        let text = contracts.get(feed).with_context(|| format!("the core gave no contract for `{feed}`"))?;
        write_new(&contract_file, text)?;

        let mut keys = BTreeSet::new();
        for key in load_contract(contract_file.as_ref())?.fields.into_iter().filter_map(|field| field.pseudonym) {
            let path = format!("{key}.key");
            if !Path::new(&path).exists() {
                SigningKey::load_or_generate(path.as_ref()).context(path.clone())?;
                eprintln!("Made the secret {path}. Keep a copy: without it, new pseudonyms would not match the old.");
            }
            keys.insert(format!("keys.{key} = {{ file = \"{path}\" }}\n"));
        }
        let source = match (&self.files, self.http) {
            (_, Some(address)) => format!("type = \"http\", listen = \"{address}\""),
            (path, _) => format!("type = \"file\", path = {}", serde_json::json!(path)),
        };
        let entry = format!(
            "[[feeds]]\nagency = \"{agency}\"\nedge = \"{edge}\"\ncontract = \"{contract_file}\"\nsource = {{ {source} }}\n"
        );
        write_new(&file, &(String::from_iter(keys) + &entry))?;
        eprintln!("From now on, start it with: citypro edge {file}");
        Ok(file.into())
    }
}
