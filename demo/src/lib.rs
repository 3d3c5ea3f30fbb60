//! A simulated city, which feeds edges over their sockets as any provider would.
//!
//! The [`Simulation`] is a pure function of its seed and the time. [`Demo`] writes the files that describe the city,
//! and sends its rows as the clock reaches them.

mod city_files;
mod databases;
mod feed;
mod provider;
mod simulation;
mod town;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use chrono::{DateTime, TimeDelta, Utc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use crate::feed::{Feed, Row};
pub use crate::simulation::{Incident, IncidentKind, Simulation};

/// How much of the past the demo opens with.
pub const HISTORY: TimeDelta = TimeDelta::hours(4);

pub struct Demo {
    seed: u64,
    simulation: Simulation,
}

impl Demo {
    pub fn new(seed: u64) -> Self {
        Self { seed, simulation: Simulation::new(seed) }
    }

    pub fn simulation(&self) -> &Simulation {
        &self.simulation
    }

    /// Writes the city file with its contracts, rules, reports, tables and layers, and gives the city file's path.
    pub fn write_city(&self, dir: impl AsRef<Path>) -> Result<PathBuf> {
        city_files::write(self.simulation.town(), dir.as_ref())
    }

    /// Writes the agencies' own databases, beside the city file.
    pub async fn write_databases(&self, dir: impl AsRef<Path>) -> Result<()> {
        databases::write(self.simulation.town(), self.seed, provider::now(), dir.as_ref()).await
    }

    /// Sends each feed's history and then its live rows to its address in `sources`, until `stop` is cancelled.
    /// Nothing at or before `resume_from` is sent.
    pub async fn run(
        self,
        sources: BTreeMap<String, SocketAddr>,
        resume_from: Option<DateTime<Utc>>,
        stop: CancellationToken,
    ) -> Result<()> {
        let now = provider::now();
        let from = resume_from.map_or(now - HISTORY, |stored| (stored + TimeDelta::microseconds(1)).max(now - HISTORY));
        let staged = self.simulation.with_showcase(now);
        let simulation = Arc::new(if resume_from.is_none() { staged.with_every_kind_before(now) } else { staged });
        let client = provider::http_client()?;
        let mut providers = JoinSet::new();
        for feed in Feed::ALL {
            let address = *sources.get(feed.name()).with_context(|| format!("feed {} has no source", feed.name()))?;
            providers.spawn(provider::provide(Arc::clone(&simulation), feed, address, client.clone(), from));
        }
        tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            Some(ended) = providers.join_next() => ended?,
        }
    }
}
