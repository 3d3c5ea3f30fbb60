//! The city's side: the registry, the event repository, alerts, and the HTTP API over them.
//!
//! All that must survive is in the store or the repository's files. What is made from a topic commits together with
//! the position in that topic, so a restart neither loses nor doubles anything.

mod alerts;
mod audit;
mod city;
mod city_file;
mod cluster;
mod corrections;
mod erasure;
mod error;
mod faults;
mod federation;
mod http;
mod identity;
mod link;
mod map;
mod notifications;
mod outbound;
mod peers;
mod postgres;
mod query;
mod registry;
mod replay;
mod repository;
mod restrictions;
mod retention;
mod topic_outages;
mod topic_retention;
mod topics;

use std::sync::{Arc, OnceLock};

use citypro_broker::verification::SignatureVerifier;
use citypro_broker::{Broker, Topic};
use citypro_crypto::keys::SigningKey;
use citypro_store::{Store, keys};
use citypro_telemetry::Sample;
use object_store::ObjectStore;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use crate::audit::{
    AuditCheckpoint, AuditFault, TransparencyReport, VerifiedAudit, record_alone as record_in_audit, verify_audit,
};
pub use crate::city::{City, CityFeed, CityOffers, CityTable, MapLayer};
pub use crate::cluster::{ClusterOrder, cluster_status};
pub use crate::error::ApiError;
pub use crate::faults::{Fault, FaultKind, standing_faults};
pub use crate::http::{Asset, router};
pub use crate::identity::OpenIdProvider;
pub use crate::notifications::{Mailer, Outlets};
pub use crate::repository::{DamagedFile, ListedFile, Verdict, Verifier, holds_a_repository, listed_event_files};
pub use crate::restrictions::{RESTORED_BY, RESTRICTIONS_FILE, SealedRestrictions, note_backup_folder};
pub use crate::topics::start_over_on_lost_topics;

pub struct Core {
    store: Store,
    broker: Arc<dyn Broker>,
    /// What the broker carries is read only through this.
    gate: SignatureVerifier,
    /// The core's identity, which edges pin.
    key: SigningKey,
    files: Arc<dyn ObjectStore>,
    /// Starts the name of each file that this installation writes.
    repository_id: String,
    city: City,
    exchange: federation::Exchange,
    atlas: map::Atlas,
    outlets: OnceLock<Outlets>,
    peers: OnceLock<peers::Peers>,
    identity: identity::Identity,
    recent_views: audit::RecentViews,
    queries: query::Limits,
    corrector: corrections::Corrector,
    failed_writes: repository::FailedWrites,
    restrictions: tokio::sync::Mutex<restrictions::Kept>,
    /// These only spare a wait. Another core's changes are found by polling.
    alerts_changed: watch::Sender<()>,
    registry_changed: watch::Sender<()>,
    started_at: i64,
    stop: CancellationToken,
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
    ) -> Result<Arc<Self>, ApiError> {
        let keyring = store.clone();
        let core = Self {
            gate: SignatureVerifier::new(broker.clone(), move |known| keys::changed_since(keyring.clone(), known)),
            identity: identity::Identity::new(&key)?,
            atlas: map::Atlas::new(&city)?,
            outlets: OnceLock::new(),
            peers: OnceLock::new(),
            exchange: federation::Exchange::default(),
            repository_id: store.settle("repository", &random_hex(4)?).await?,
            key,
            started_at: citypro_model::time::now(),
            recent_views: audit::RecentViews::default(),
            queries: query::Limits::default(),
            corrector: corrections::Corrector::default(),
            failed_writes: repository::FailedWrites::default(),
            restrictions: tokio::sync::Mutex::default(),
            alerts_changed: watch::Sender::default(),
            registry_changed: watch::Sender::default(),
            store,
            broker,
            files,
            city,
            stop,
        };
        topics::check_broker(&core.store, core.broker.is_kafka()).await?;
        topics::skip_read_offsets(&core.store, &*core.broker).await?;
        repository::check_files(&core).await?;
        registry::outline_migrated_versions(&core).await?;
        core.follow_restrictions().await?;
        core.apply_city().await?;
        core.entitle_first_user().await?;
        registry::table_owners::give_owners(&core).await?;
        registry::approvals::check_migrated(&core).await?;
        Ok(Arc::new(core))
    }

    /// Stores what the broker carries, until it is stopped.
    pub async fn run(self: Arc<Self>) {
        // Boxed, since an unoptimised build keeps a dozen copies of their state on the stack.
        let storing = async || {
            tokio::join!(
                Box::pin(alerts::keep_storing(&self)),
                Box::pin(alerts::keep_watch(&self)),
                Box::pin(corrections::keep_correcting(&self)),
                Box::pin(repository::keep_checking(&self)),
                Box::pin(repository::keep_storing(&self)),
                Box::pin(retention::keep_enforcing(&self))
            )
        };
        self.in_turn_with_peers(storing).await;
    }

    /// The latest stored event time, of any feed.
    pub async fn latest_event(&self) -> sqlx::Result<Option<chrono::DateTime<chrono::Utc>>> {
        Ok(repository::latest_event(&mut *self.store.pool().acquire().await?).await?.map(citypro_model::time::instant))
    }

    pub async fn is_ready(&self) -> bool {
        !self.failed_writes.has_outage() && self.store.is_reachable().await
    }

    pub async fn metrics(&self) -> Vec<Sample> {
        let mut samples = self.stored_metrics().await.unwrap_or_default();
        samples.extend(self.gate.metrics("core"));
        samples
    }

    async fn stored_metrics(&self) -> sqlx::Result<Vec<Sample>> {
        let open_alerts = alerts::count_open(&self.store).await?;
        let mut connection = self.store.pool().acquire().await?;
        let mut samples = faults::metrics(&mut connection).await?;
        samples.push(Sample::new("citypro_core_open_alerts", "Alerts that nobody has acknowledged", open_alerts));
        let damaged = repository::damaged_files(&mut connection).await?;
        for topic in topics::all(&mut connection).await? {
            let Topic::Feed(feed) = &topic else { continue };
            let stored = repository::extent(&mut connection, feed).await?.rows;
            let topics::Progress { missing_rows, recovered_rows, .. } = topics::load(&mut connection, &topic).await?;
            let of_feed = [
                Sample::new("citypro_core_stored_rows", "Rows in the repository", stored),
                Sample::new(
                    "citypro_core_missing_rows_total",
                    "Rows that an edge accepted and that were lost",
                    missing_rows,
                ),
                Sample::new(
                    "citypro_core_recovered_rows_total",
                    "Missing rows that their edge sent again",
                    recovered_rows,
                ),
            ];
            samples.extend(of_feed.map(|sample| sample.label("feed", feed)));
            samples.extend(DamagedFile::metrics(&damaged, feed));
        }
        Ok(samples)
    }
}

/// Up to 32 random bytes, in hexadecimal.
fn random_hex(bytes: usize) -> anyhow::Result<String> {
    let random = citypro_crypto::random::random_bytes::<32>()?;
    Ok(random[..bytes].iter().map(|byte| format!("{byte:02x}")).collect())
}
