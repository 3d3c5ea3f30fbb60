//! The edge's key, which never leaves it, and the core that it has pinned.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, anyhow, ensure};
use citypro_broker::signing::{self, BadSignature};
use citypro_crypto::keys::SigningKey;
use citypro_model::link::LinkRoute;
use citypro_model::name;
use citypro_model::trust::{Enrolment, EnrolmentReply, split_enrolment_token};
use citypro_runtime::file_formats;
use citypro_runtime::folder::make_private_folder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::transport::Transport;

const FILE: &str = "credentials.v1.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    /// Where the core was at enrolment. An edge in the core's own process has no such address.
    pub core_url: Option<String>,
    /// PEM, to trust for the core's TLS in place of the system's authorities.
    pub authorities: Option<String>,
    pub(crate) core_key: String,
    pub(crate) key: String,
    /// Saved before the core is told of it, so that a crash cannot leave the core trusting a key that is lost.
    pub(crate) next_key: Option<String>,
    #[serde(skip)]
    path: PathBuf,
}

impl Credentials {
    /// Nothing if the edge has not enrolled.
    pub fn load(edge_folder: &Path) -> anyhow::Result<Option<Self>> {
        file_formats::check(edge_folder)?;
        let path = edge_folder.join(FILE);
        match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            json => {
                // The parser's own message could quote the key.
                let saved = serde_json::from_slice(&json.with_context(|| path.display().to_string())?);
                Ok(Some(Self {
                    path: path.clone(),
                    ..saved.map_err(|_| anyhow!("{} is damaged; enrol the edge again", path.display()))?
                }))
            }
        }
    }

    /// Spends `token` on a new key, and saves that in the edge's own folder under `edges_folder`.
    /// With a `feed` that the agency has not registered, it fails and spends nothing.
    pub async fn enrol(
        core: &dyn Transport,
        token: &str,
        feed: Option<&str>,
        edges_folder: &Path,
    ) -> anyhow::Result<(Self, EnrolmentReply)> {
        let parts = split_enrolment_token(token);
        let (secret, core_key) = parts.context("that is not a whole enrolment token; copy it again")?;
        make_private_folder(edges_folder)?;

        let key = SigningKey::generate()?;
        let enrolment = Enrolment { secret: secret.into(), feed: feed.map(str::to_owned) };
        let welcome: EnrolmentReply = ask(core, LinkRoute::Enroll, &enrolment, &key, core_key).await?;
        for given in welcome.contracts.keys().chain([&welcome.edge, &welcome.agency]) {
            name::check("a file", given)?;
        }
        let folder = edges_folder.join(&welcome.edge);
        make_private_folder(&folder)?;
        let (core_url, authorities) = core.whereabouts().unzip();
        let (authorities, path) = (authorities.flatten(), folder.join(FILE));
        let credentials =
            Self { core_url, authorities, core_key: core_key.into(), key: key.secret(), next_key: None, path };
        credentials.save()?;
        Ok((credentials, welcome))
    }

    /// The edge that the core takes this key for. Asking changes nothing, so it may be done beside the running edge.
    pub async fn identity_at(&self, core: &dyn Transport) -> anyhow::Result<String> {
        ask(core, LinkRoute::Identity, &(), &SigningKey::from_secret(&self.key)?, &self.core_key).await
    }

    /// By feed, the approved contracts that the edge does not run. It may be asked beside the running edge.
    pub async fn approved_contracts(&self, core: &dyn Transport) -> anyhow::Result<BTreeMap<String, String>> {
        // An answer is bound to its request, so an old one cannot be played back.
        let nonce = citypro_crypto::random::random_bytes::<16>()?;
        ask(core, LinkRoute::Approved, &nonce, &SigningKey::from_secret(&self.key)?, &self.core_key).await
    }

    /// Those that are now in their place, if they have another key.
    pub(crate) fn enrolled_since(&self) -> anyhow::Result<Option<Self>> {
        Ok(self.path.parent().map_or(Ok(None), Self::load)?.filter(|saved| saved.key != self.key))
    }

    pub(crate) fn save(&self) -> anyhow::Result<()> {
        citypro_runtime::folder::write_private(&self.path, &serde_json::to_vec_pretty(self)?)
            .with_context(|| self.path.display().to_string())
    }
}

/// Signs a request, and takes only an answer to it that the pinned core has signed.
pub(crate) async fn ask<T: DeserializeOwned>(
    core: &dyn Transport,
    route: LinkRoute,
    request: &(impl Serialize + Sync),
    key: &SigningKey,
    core_key: &str,
) -> anyhow::Result<T> {
    let request = signing::sign(key, &route.to_string(), &serde_json::to_vec(request)?);
    let reply = core.post(&route, request.clone()).await?;
    let reply = signing::open(&signing::reply_to(&request), &reply);
    ensure!(reply != Err(BadSignature::NewerFormat), "the answer was written by a newer CityPro; upgrade this edge");
    let reply = reply.ok().filter(|(signer, _)| signer == core_key);
    let (_, reply) = reply.context("the answer is not signed by the core that this edge's token named")?;
    Ok(serde_json::from_slice(&reply)?)
}
