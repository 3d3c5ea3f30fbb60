//! Makes every service, and starts the work that goes on by itself.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use citypro_broker::Broker;
use citypro_crypto::keys::SigningKey;
use citypro_model::api::EnrolmentToken;
use citypro_model::time::{self, instant};
use citypro_store::Store;
use citypro_telemetry::Sample;
use object_store::ObjectStore;
use pgwire::tokio::TlsAcceptor;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::alerts::{self, Alerts};
use crate::api::{self, Asset, Services};
use crate::audit::{AccessLog, AuditSigner};
use crate::city::{City, LiveCity};
use crate::corrections::{self, Corrector};
use crate::erasure::Eraser;
use crate::error::{Error, Result};
use crate::federation::Federation;
use crate::identity::{self, Authenticator, OpenIdProvider};
use crate::ingest::{self, Ingest};
use crate::link::{Heartbeats, Link};
use crate::map::EventMap;
use crate::notifications::{self, Channels, Notifier};
use crate::peers::Peers;
use crate::query::Queries;
use crate::registry::{self, Registry, edges};
use crate::repository::{self, Repository};
use crate::restrictions::RestrictionKeeper;
use crate::retention::RetentionEnforcer;
use crate::tombstones::Tombstones;
use crate::topics::{self, Topics};
use crate::{city_file, db, metrics, monitor, postgres};

const FOLLOW_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Trying again will not help until the city file is changed.
    #[error("{0}")]
    CityFile(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(cause) | Error::Conflict(cause) => Self::CityFile(cause),
            Error::Internal(cause) => Self::Failed(cause),
            other => Self::Failed(other.into()),
        }
    }
}

pub struct Core {
    services: Services,
    peers: Arc<Peers>,
    topics: Arc<Topics>,
    audit_signer: Arc<AuditSigner>,
    corrector: Arc<Corrector>,
    ingest: Arc<Ingest>,
    retention: RetentionEnforcer,
    alerts_changed: watch::Sender<Instant>,
    started_at: i64,
}

impl Core {
    /// Brings the registry in line with `city`. Everything that the core starts ends with `stop`.
    pub async fn open(
        store: Store,
        broker: Arc<dyn Broker>,
        files: Arc<dyn ObjectStore>,
        key: SigningKey,
        city: City,
        stop: CancellationToken,
    ) -> Result<Arc<Self>, StartError> {
        let core = Self::assemble(store, broker, files, key, &city, stop).await?;
        core.catch_up(&city).await?;
        Ok(Arc::new(core))
    }

    async fn assemble(
        store: Store,
        broker: Arc<dyn Broker>,
        files: Arc<dyn ObjectStore>,
        key: SigningKey,
        described: &City,
        stop: CancellationToken,
    ) -> Result<Self> {
        let registry_changed = watch::Sender::default();
        let alerts_changed = watch::Sender::new(Instant::now());

        let city = Arc::new(LiveCity::new(store.clone(), described.base_map.clone()));
        let access_log = Arc::new(AccessLog::new(store.clone()));
        let audit_signer = Arc::new(AuditSigner::new(store.clone(), key.clone()));
        let authenticator = Arc::new(Authenticator::new(store.clone(), &key)?);
        let peers = Arc::new(Peers::new(store.clone(), key.public(), stop.clone()));
        let tombstones = Arc::new(Tombstones::new(&key));
        let topics = Arc::new(Topics::new(store.clone(), broker, stop.clone()));

        let repository = Arc::new(Repository::open(store.clone(), files, registry_changed.clone()).await?);
        let registry = Arc::new(Registry::new(store.clone(), topics.clone(), key.public(), registry_changed.clone()));
        let notifier = Arc::new(Notifier::new(store.clone(), key.clone(), city.clone(), access_log.clone()));
        let alerts = Arc::new(Alerts::new(
            store.clone(),
            city.clone(),
            access_log.clone(),
            tombstones.clone(),
            alerts_changed.clone(),
        ));
        let federation = Arc::new(Federation::new(store.clone(), peers.clone()));
        let queries = Arc::new(Queries::new(
            store.clone(),
            city.clone(),
            repository.clone(),
            access_log.clone(),
            federation.clone(),
        ));
        let event_map = Arc::new(EventMap::new(store.clone(), repository.clone(), access_log.clone()));

        let corrector = Arc::new(Corrector::new(
            store.clone(),
            repository.clone(),
            alerts.clone(),
            tombstones.clone(),
            registry_changed.clone(),
        ));
        let eraser = Arc::new(Eraser::new(
            store.clone(),
            registry.clone(),
            repository.clone(),
            alerts.clone(),
            audit_signer.clone(),
            tombstones.clone(),
        ));
        let ingest = Arc::new(Ingest::new(
            topics.clone(),
            repository.clone(),
            tombstones,
            corrector.clone(),
            registry_changed.clone(),
        ));
        let restrictions =
            Arc::new(RestrictionKeeper::new(store.clone(), &key, repository.clone(), registry.clone(), eraser.clone()));
        let retention = RetentionEnforcer::new(
            topics.clone(),
            repository.clone(),
            alerts.clone(),
            eraser.clone(),
            restrictions.clone(),
            registry_changed,
        );

        let heartbeats = Heartbeats::new(store.clone(), topics.clone(), registry.clone(), eraser.clone());
        let link = Arc::new(Link::new(store.clone(), key, topics.clone(), registry.clone(), federation, heartbeats));
        let services = Services {
            store,
            city,
            access_log,
            authenticator,
            registry,
            repository,
            alerts,
            queries,
            event_map,
            notifier,
            eraser,
            link,
            restrictions,
            stop,
        };
        Ok(Self {
            services,
            peers,
            topics,
            audit_signer,
            corrector,
            ingest,
            retention,
            alerts_changed,
            started_at: time::now(),
        })
    }

    /// With the broker, the storage, an upgrade, a restore and the city file, in that order.
    async fn catch_up(&self, described: &City) -> Result<()> {
        let Services { store, city, repository, alerts, restrictions, .. } = &self.services;
        topics::check_broker(store, self.topics.broker.is_kafka()).await?;
        topics::skip_read_offsets(store, &*self.topics.broker).await?;
        repository.check().await?;
        registry::outline_migrated_versions(store).await?;
        restrictions.follow_at_start().await?;
        city_file::apply(store, described, city_file::Mode::Start).await?;
        city.refresh().await?;
        city_file::raise_alerts(alerts).await?;
        Ok(registry::check_migrated(store).await?)
    }

    /// Stores what the broker carries, until it is stopped.
    pub async fn run(self: Arc<Self>) {
        let Services { alerts, repository, .. } = &self.services;
        // Boxed, since an unoptimised build keeps a dozen copies of their state on the stack.
        let storing = async || {
            tokio::join!(
                Box::pin(alerts::keep_storing(alerts, &self.topics)),
                Box::pin(alerts::keep_timers(alerts)),
                Box::pin(monitor::keep_watch(alerts)),
                Box::pin(corrections::keep_correcting(&self.corrector)),
                Box::pin(repository::keep_checking(repository, self.started_at)),
                Box::pin(ingest::keep_storing(&self.ingest)),
                Box::pin(self.retention.keep_enforcing())
            )
        };
        tokio::join!(self.peers.while_leading(storing), self.services.stop.run_until_cancelled(self.keep_following()));
    }

    /// Takes up what `citypro apply`, or another core, has changed.
    async fn keep_following(&self) {
        let Services { store, city, registry, alerts, .. } = &self.services;
        let mut followed = None;
        loop {
            let following = async {
                city.refresh().await?;
                let applied = city_file::last_applied_file(store).await?;
                if applied != followed {
                    city_file::raise_alerts(alerts).await?;
                    registry.announce_change();
                    followed = applied;
                }
                anyhow::Ok(())
            };
            // Whatever else uses the database reports its outage.
            if let Err(error) = following.await {
                tracing::debug!("the city stays as it was for now: {error:#}");
            }
            tokio::time::sleep(FOLLOW_EVERY).await;
        }
    }

    /// Sends what the outbox holds, until the core is stopped. Only the first call's `channels` count.
    pub fn keep_notifying(self: Arc<Self>, channels: Channels) -> impl Future<Output = ()> {
        self.services.notifier.use_channels(channels);
        async move {
            notifications::keep_notifying(&self.services.notifier, &self.alerts_changed, &self.services.stop).await
        }
    }

    /// Keeps the audit log's latest checkpoint in `file`, until the core is stopped.
    pub async fn keep_signing_audit(self: Arc<Self>, file: PathBuf) {
        self.audit_signer.keep_signing(&file, &self.services.stop).await;
    }

    /// Signs the entries that have come since the checkpoint in `file`, and puts the new one there.
    pub async fn sign_audit(&self, file: &Path) -> anyhow::Result<()> {
        self.audit_signer.sign(file).await
    }

    /// Has this core work beside others, which reach it at `url`. It must come before [`Self::run`].
    pub async fn join_peers(&self, url: &Url) -> anyhow::Result<()> {
        self.peers.join(url).await
    }

    pub fn router(&self, assets: &'static [Asset]) -> Router {
        api::router(self.services.clone(), assets)
    }

    /// With `tls`, a client that does not use it is refused before it sends a password.
    pub async fn serve_postgres(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let Services { authenticator, queries, stop, .. } = self.services.clone();
        postgres::serve(authenticator, queries, listener, tls, stop).await;
    }

    /// For an edge in this process.
    pub async fn answer_edge(&self, route: &str, request: Bytes) -> Result<Bytes> {
        self.services.link.answer(route, request).await
    }

    /// Adds the edge if it is new. Any earlier token of its stops working.
    pub async fn invite_edge(&self, actor: &str, edge: &str, agency: &str) -> Result<EnrolmentToken> {
        edges::invite_edge(&self.services.registry, actor, edge, agency).await
    }

    /// Only the first call counts.
    pub fn offer_openid(&self, provider: OpenIdProvider) {
        self.services.authenticator.offer_openid(provider);
    }

    /// Gives `admin` a password if it has none. Returns the password if it had to invent one.
    pub async fn create_first_user(&self, password: Option<String>) -> anyhow::Result<Option<String>> {
        identity::create_first_user(&self.services.store, password).await
    }

    /// Gives `admin` every role again, and this password or else an invented one.
    pub async fn reset_first_user(&self, password: Option<String>) -> anyhow::Result<String> {
        identity::reset_first_user(&self.services.authenticator, password).await
    }

    /// The latest stored event time, of any feed.
    pub async fn latest_event(&self) -> sqlx::Result<Option<DateTime<Utc>>> {
        Ok(db::event_files::latest_event(&mut *self.services.store.reader().await?).await?.map(instant))
    }

    pub async fn is_ready(&self) -> bool {
        !self.services.repository.failed_writes.has_outage() && self.services.store.is_reachable().await
    }

    pub async fn metrics(&self) -> Vec<Sample> {
        let mut samples = metrics::stored(&self.services.store).await.unwrap_or_default();
        samples.extend(self.topics.verifier.metrics("core"));
        samples
    }
}
