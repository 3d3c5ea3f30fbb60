//! `citypro edge join`

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use citypro_crypto::keys::SigningKey;
use citypro_edge::{Credentials, HttpTransport, LinkError};
use citypro_model::name;
use citypro_model::trust::EnrolmentReply;
use clap::{ArgGroup, Args};

use super::choosing::choose_edge;
use super::enroll::{Enroll, write_new};
use super::{Failure, edge_folder};
use crate::city::LoadedCity;
use crate::commands::load_contract;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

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
    /// Gives the edge's file, unless the edge is running. If that file is there already, it is kept as it is.
    pub async fn prepare(&self) -> Result<Option<PathBuf>, Failure> {
        let feed = &self.feed;
        name::check("a feed", feed).map_err(Failure::wrong)?;
        let (file, contract_file) = (format!("{feed}.edge.toml"), format!("{feed}.toml"));
        if Path::new(&file).exists() {
            if self.needs_a_key(file.as_ref()).await? {
                let welcome = self.enroll.enrol(Some(feed)).await?;
                if self.enroll.is_taken_up_by_running_edge(&welcome) {
                    return Ok(None);
                }
            }
            eprintln!("Running {file} as it stands.");
            return Ok(Some(file.into()));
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
        Ok(Some(file.into()))
    }

    /// The command may be given again with its spent token, to start the edge, or with a new one after a revocation.
    async fn needs_a_key(&self, file: &Path) -> Result<bool, Failure> {
        let edge = choose_edge(&LoadedCity::load_sound_feeds(file)?, None, Some(&self.feed))?;
        let Some(credentials) = Credentials::load(&edge_folder(&self.enroll.data, &edge))? else { return Ok(true) };
        let core = HttpTransport::new(&self.enroll.url, credentials.authorities.clone()).map_err(Failure::wrong)?;
        // An edge starts while its core is down.
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, credentials.identity_at(&core)).await;
        Ok(matches!(answer, Ok(Err(error)) if matches!(error.downcast_ref(), Some(LinkError::NotTrusted(_)))))
    }
}
