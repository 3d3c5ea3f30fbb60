//! A core, with whichever other tiers share its process.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use citypro_core::{Channels, City, Core, Error, StartError};
use citypro_crypto::keys::SigningKey;
use citypro_edge::{Credentials, Edge, LinkError, Transport, Uplink};
use citypro_model::link::LinkRoute;
use citypro_runtime::folder::FolderLock;
use citypro_store::Store;
use citypro_telemetry::Sample;
use futures::FutureExt;

use super::backend::{Backend, BackendOptions};
use super::lost_database::open_unless_lost;
use super::{Exposure, Server, Tier, announce, announce_sources};
use crate::city::LoadedCity;
use crate::failure::Failure;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:7400";
pub const PASSWORD_VARIABLE: &str = "CITYPRO_ADMIN_PASSWORD";
pub const KEY_FILE: &str = "identity.v1.key";
pub const AUDIT_CHECKPOINT_FILE: &str = "audit-checkpoint.json";

pub struct Platform {
    pub server: Server,
    pub core: Arc<Core>,
    pub backend: Backend,
    _lock: FolderLock,
}

pub fn given_password() -> Option<String> {
    std::env::var(PASSWORD_VARIABLE).ok().filter(|password| !password.is_empty())
}

/// A new key on an old database would cut off every edge, and undo erasures and webhooks' secrets, without a word.
pub async fn identity(file: &Path, store: &Store) -> anyhow::Result<SigningKey> {
    anyhow::ensure!(
        file.exists() || !store.is_in_use().await?,
        "{0} is missing, and a core has already used this database. Copy it from a backup or from another core. If it is \
         lost for good, make a new one with `openssl rand -hex 32 > {0}`, and then enrol every edge, repeat every erasure \
         and give every webhook its new secret",
        file.display()
    );
    SigningKey::load_or_generate(file)
        .context("the core's key cannot be read; copy it from a backup or from another core")
}

impl Platform {
    pub async fn open(
        listen: SocketAddr,
        exposure: &Exposure,
        data: &Path,
        options: &BackendOptions,
        city: Option<&LoadedCity>,
        peer_url: Option<&reqwest::Url>,
    ) -> Result<Self, Failure> {
        let described = city.map_or(Ok(City::default()), LoadedCity::for_the_core)?;
        let folder = data.join("core");
        let lock = FolderLock::take(&folder)?;
        let mut server = Server::bind(listen, exposure).await?;
        let store = open_unless_lost(data, &options.database, Some(&options.storage)).await?;
        let backend = Backend::on(store, options, &folder).await?;
        let (store, broker) = (backend.store.clone(), backend.broker.clone());
        let events = options.storage.event_files(&folder).await?;
        let key = identity(&folder.join(KEY_FILE), &store).await?;
        // On a worker's stack, since planning rules needs more than this thread may have.
        let opening = tokio::spawn(Core::open(store, broker, events, key, described, server.stop.clone()));
        let core = opening.await?.map_err(|error| match (error, city) {
            (StartError::CityFile(cause), Some(city)) => city.wrong(cause),
            (StartError::Failed(error), _) => error.into(),
            (error, _) => anyhow::Error::from(error).into(),
        })?;
        if let Some(url) = peer_url {
            citypro_crypto::tls::choose_provider();
            core.join_peers(url).await?;
        }
        server.host(core.clone(), core.clone().run());
        server.spawn(core.clone().keep_signing_audit(folder.join(AUDIT_CHECKPOINT_FILE)).map(Ok));
        Ok(Self { server, core, backend, _lock: lock })
    }

    pub async fn serve_postgres(&mut self, address: SocketAddr, exposure: &Exposure) -> Result<(), Failure> {
        let tls = exposure.acceptor(address)?;
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.map_err(|cause| {
            anyhow::anyhow!("cannot listen on {address}: {cause}; choose another with --postgres-listen")
        })?;
        announce(format_args!("PostgreSQL protocol: {}", listener.local_addr()?));
        self.server.spawn(self.core.clone().serve_postgres(listener, tls).map(Ok));
        Ok(())
    }

    pub fn start_notifying(&mut self, channels: Channels) {
        citypro_crypto::tls::choose_provider();
        self.server.spawn(self.core.clone().keep_notifying(channels).map(Ok));
    }

    /// Gives the address of each feed that listens.
    pub async fn host_edges(
        &mut self,
        city: &LoadedCity,
        data: &Path,
    ) -> Result<BTreeMap<String, SocketAddr>, Failure> {
        let mut addresses = BTreeMap::new();
        for settings in city.edges()? {
            let edge = Arc::new(crate::commands::open_edge(city, settings, data)?);
            announce_sources(&edge);
            addresses.extend(edge.addresses());
            let core = Arc::new(SameProcess(self.core.clone()));
            // Only the first time, so that a revoked edge stays revoked.
            let credentials = match Credentials::load(&data.join("edges").join(edge.name()))? {
                Some(credentials) => credentials,
                None => {
                    let invitation =
                        self.core.invite_edge("the city file", edge.name(), city.agency_of(edge.name())).await;
                    let token = invitation?.token;
                    Credentials::enrol(&*core, &token, None, &data.join("edges")).await?.0
                }
            };
            let uplink = Arc::new(Uplink::new(credentials, core, Some(self.backend.broker.clone()))?);
            let work = Edge::run(edge.clone(), uplink.clone(), uplink, self.server.stop.clone());
            self.server.host(edge, work);
        }
        Ok(addresses)
    }

    /// `admin` keeps the password that it has, unless `resets`. Gives the password if one had to be invented.
    pub async fn admit_admin(&self, resets: bool) -> anyhow::Result<Option<String>> {
        if !resets {
            return self.core.create_first_user(given_password()).await;
        }
        Ok(Some(self.core.reset_first_user(given_password()).await?).filter(|_| given_password().is_none()))
    }

    /// `sign_in` is printed after the address.
    pub async fn serve(self, sign_in: Option<String>) -> Result<(), Failure> {
        announce(format_args!("Dashboard: {}", self.server.url()?));
        sign_in.inspect(|sign_in| announce(sign_in));
        self.server.serve(self.core.router(citypro_dashboard::FILES)).await
    }
}

struct SameProcess(Arc<Core>);

#[async_trait]
impl Transport for SameProcess {
    async fn post(&self, route: &LinkRoute, body: Bytes) -> Result<Bytes, LinkError> {
        self.0.answer_edge(&route.to_string(), body).await.map_err(|error| match error {
            Error::NotSignedIn(cause) => LinkError::NotTrusted(cause.into()),

            other => LinkError::Failed(other.to_string()),
        })
    }
}

#[async_trait]
impl Tier for Core {
    async fn is_ready(&self) -> bool {
        Core::is_ready(self).await
    }

    async fn metrics(&self) -> Vec<Sample> {
        Core::metrics(self).await
    }
}
