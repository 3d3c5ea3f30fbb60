//! A core, with whichever other tiers share its process.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use citypro_core::{Channels, City, Core, StartError, last_applied_file};
use citypro_crypto::keys::SigningKey;
use citypro_runtime::folder::FolderLock;
use citypro_store::Store;
use citypro_telemetry::Sample;
use futures::FutureExt;

use super::backend::{Backend, BackendOptions};
use super::hosted_edges::HostedEdges;
use super::lost_database::open_unless_lost;
use super::{Exposure, Server, Tier, announce};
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
    /// No core has used its database before.
    is_new: bool,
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
        let is_new = !store.is_in_use().await?;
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
        Ok(Self { server, core, backend, is_new, _lock: lock })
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
        city: Option<LoadedCity>,
        data: &Path,
    ) -> Result<BTreeMap<String, SocketAddr>, Failure> {
        let (url, stop) = (self.server.url()?, self.server.stop.clone());
        let (mut edges, mut seen) = (HostedEdges::new(self.core.clone(), &self.backend, data.into(), url, stop), None);
        // That is the given one, unless `citypro apply` has superseded it or none is given.
        let applied = edges.newly_applied(&mut seen).await;
        if let (None, Some(given), Some((path, _))) = (&applied, &city, last_applied_file(&self.backend.store).await?) {
            // Its edges would bring back the contracts that the later file has replaced.
            return Err(given.wrong(format!(
                "{} was applied after it, and cannot be read here; put that back, or apply this one with `citypro apply`",
                path.display()
            )));
        }
        let is_given = |own: &LoadedCity| {
            city.as_ref().is_some_and(|given| std::path::absolute(given.path()).is_ok_and(|path| path == own.path()))
        };
        if let Some(file) = applied.filter(|own| !is_given(own)).or(city.map(Arc::new)) {
            edges.must_run = self.is_new && file.edges()?.len() == 1;
            edges.follow(&file).await?;
        }
        let addresses = edges.running.addresses();
        self.server.watch(edges.running.clone());
        self.server.spawn(edges.keep_following(seen));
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

#[async_trait]
impl Tier for Core {
    async fn is_ready(&self) -> bool {
        Core::is_ready(self).await
    }

    async fn metrics(&self) -> Vec<Sample> {
        Core::metrics(self).await
    }
}
