//! The edges that share the core's process. They follow `citypro apply`, and only one whose settings differ starts again.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use citypro_core::{Core, Error, last_applied_file, restored_edges};
use citypro_edge::{Credentials, Edge, EdgeSettings, LinkError, Transport, Uplink};
use citypro_model::link::LinkRoute;
use citypro_telemetry::Sample;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::backend::Backend;
use super::{Tier, announce_sources, restart};
use crate::city::LoadedCity;
use crate::failure::Failure;

const FOLLOW_EVERY: Duration = Duration::from_millis(500);

/// Within this a working broker takes any backlog that a feed keeps between batches.
const DRAIN_LIMIT: Duration = Duration::from_secs(60);

/// For their metrics.
#[derive(Default)]
pub struct RunningEdges(Mutex<BTreeMap<String, Arc<Edge>>>);

impl RunningEdges {
    fn lock(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, Arc<Edge>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Of each feed that listens.
    pub fn addresses(&self) -> BTreeMap<String, SocketAddr> {
        self.lock().values().flat_map(|edge| edge.addresses()).collect()
    }
}

#[async_trait]
impl Tier for RunningEdges {
    async fn is_ready(&self) -> bool {
        true
    }

    async fn metrics(&self) -> Vec<Sample> {
        self.lock().values().flat_map(|edge| edge.metrics()).collect()
    }
}

struct Hosted {
    file: Arc<LoadedCity>,
    stop: CancellationToken,
    work: JoinHandle<()>,
}

pub struct HostedEdges {
    core: Arc<Core>,
    store: citypro_store::Store,
    broker: Arc<dyn citypro_broker::Broker>,
    data: PathBuf,
    url: String,
    stop: CancellationToken,
    pub running: Arc<RunningEdges>,
    /// The city is new and has only one edge, so there is no point in going on if none of its feeds works.
    pub must_run: bool,
    hosted: BTreeMap<String, Hosted>,
}

impl HostedEdges {
    pub fn new(core: Arc<Core>, backend: &Backend, data: PathBuf, url: String, stop: CancellationToken) -> Self {
        let (store, broker) = (backend.store.clone(), backend.broker.clone());
        Self { core, store, broker, data, url, stop, running: Arc::default(), must_run: false, hosted: BTreeMap::new() }
    }

    /// One edge that cannot start holds up no other. The first such failure is given at the end.
    pub async fn follow(&mut self, city: &Arc<LoadedCity>) -> Result<(), Failure> {
        let wanted = city.edges()?;
        let stays = |name: &String, own: &Hosted| {
            Arc::ptr_eq(&own.file, city)
                || (wanted.iter().any(|edge| edge.name == *name) && own.file.runs_alike(city, name))
        };
        let outdated = Vec::from_iter(self.hosted.extract_if(.., |name, own| !stays(name, own)));
        let mut retired = Vec::new();
        for (name, own) in outdated {
            let (edge, next) = (self.running.lock().get(&name).cloned(), wanted.iter().find(|edge| edge.name == name));
            let goes = |feed: &str| !next.is_some_and(|next| next.feeds.iter().any(|own| own.contract.feed == feed));
            if let Some(edge) = edge
                && let Some(Err(_)) =
                    self.stop.run_until_cancelled(tokio::time::timeout(DRAIN_LIMIT, edge.drain(goes))).await
            {
                tracing::error!("edge `{name}` gives up a feed with rows unsent; they go when the feed is put back");
            }
            own.stop.cancel();
            own.work.await?;
            self.running.lock().remove(&name);
            // With no feeds it tells the core so, which would otherwise wait for it for ever.
            let earlier = own.file.edges().into_iter().flatten().find(|edge| next.is_none() && edge.name == name);
            let (feeds, datasets, reports, unreadable) = Default::default();
            retired.extend(earlier.map(|edge| EdgeSettings { feeds, datasets, reports, unreadable, ..edge }));
        }
        let mut outcome = Ok(());
        for settings in wanted.into_iter().chain(retired) {
            if !self.hosted.contains_key(&settings.name) {
                outcome = outcome.and(self.start(city, settings).await);
            }
        }
        outcome
    }

    async fn start(&mut self, city: &Arc<LoadedCity>, settings: EdgeSettings) -> Result<(), Failure> {
        let (name, link) = (settings.name.clone(), Arc::new(SameProcess(self.core.clone())));
        let edge = crate::commands::open_edge(city, settings, &self.data)?;
        let edge =
            Arc::new(if self.must_run { edge.unless_nothing_runs().map_err(|cause| city.wrong(cause))? } else { edge });
        let (edges, stop) = (self.data.join("edges"), self.stop.child_token());
        // Only the first time, so that a revoked edge stays revoked.
        let credentials = match Credentials::load(&edges.join(&name))? {
            Some(credentials) => credentials,
            None => match self.core.invite_edge("the city file", &name, city.agency_of(&name)).await {
                // The core has refused or could not read all that this edge has, and has raised an alert of that.
                Err(Error::Invalid(_) | Error::Conflict(_)) => return Ok(()),
                invitation => Credentials::enrol(&*link, &invitation?.token, None, &edges).await?.0,
            },
        };
        announce_sources(&edge);
        let uplink = Arc::new(Uplink::new(credentials, link, Some(self.broker.clone()))?);
        let asked = restart::when_asked(&edges.join(&name), city.path(), &self.url, self.stop.clone())?;
        let (running, own_stop) = (Edge::run(edge.clone(), uplink.clone(), uplink, stop.clone()), stop.clone());
        let work = tokio::spawn(async move { _ = tokio::join!(running, own_stop.run_until_cancelled(asked)) });
        self.running.lock().insert(name.clone(), edge);
        self.hosted.insert(name, Hosted { file: city.clone(), stop, work });
        Ok(())
    }

    /// Removing an edge ends its key, and one that runs here was never enrolled by hand.
    async fn enrol_restored(&self) -> anyhow::Result<()> {
        for name in restored_edges(&self.store).await? {
            let Some(own) = self.hosted.get(&name) else { continue };
            let invitation = self.core.invite_edge("the city file", &name, own.file.agency_of(&name)).await?;
            Credentials::enrol(&SameProcess(self.core.clone()), &invitation.token, None, &self.data.join("edges"))
                .await?;
        }
        Ok(())
    }

    /// The file that was applied last, if it can be read here and is not the one that `seen` marks.
    pub async fn newly_applied(&self, seen: &mut Option<String>) -> Option<Arc<LoadedCity>> {
        let (path, mark) = last_applied_file(&self.store).await.ok()??;
        if seen.replace(mark) == *seen {
            return None;
        }
        let stays = |cause: &Failure| tracing::warn!("the edges in this process stay as they were: {cause}");
        LoadedCity::load_readable_feeds(&path).inspect_err(stays).ok().map(Arc::new)
    }

    /// Until the process stops. It fails if an edge has crashed.
    pub async fn keep_following(mut self, mut seen: Option<String>) -> anyhow::Result<()> {
        let (mut unfinished, mut reported) = (None, String::new());
        self.must_run = false;
        while self.stop.run_until_cancelled(tokio::time::sleep(FOLLOW_EVERY)).await.is_some() {
            let ended = Vec::from_iter(self.hosted.extract_if(.., |_, own| own.work.is_finished()));
            for (_, own) in ended {
                own.work.await.context("an edge has crashed")?;
            }
            if let Err(cause) = self.enrol_restored().await {
                tracing::debug!("a restored edge will be enrolled at the next try: {cause:#}");
            }
            unfinished = self.newly_applied(&mut seen).await.or(unfinished);
            let Some(city) = &unfinished else { continue };
            match self.follow(city).await.map_err(|cause| cause.to_string()) {
                Ok(()) => (unfinished, reported) = (None, String::new()),
                Err(cause) if cause != reported => {
                    tracing::error!("an edge cannot start, and will be tried again: {cause}");
                    reported = cause;
                }
                Err(_) => {}
            }
        }
        for own in self.hosted.into_values() {
            own.work.await.context("an edge has crashed")?;
        }
        Ok(())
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
