//! Takes what an edge says of itself, and tells it what it is to do.

use std::collections::BTreeMap;
use std::sync::Arc;

use citypro_model::api::Kind;
use citypro_model::link::{ErasureOrder, FeedProgress, FeedReport, Heartbeat, HeartbeatReply};
use citypro_model::{Contract, name, time};
use citypro_store::{Store, assignments};

use crate::db::edges::AgencyEdge;
use crate::db::feed_edges::{FeedEdge, FeedOffer};
use crate::erasure::{self, Eraser};
use crate::error::{Error, Result};
use crate::registry::{Registry, awaited, duplicates, feeds, offers, removals, tables};
use crate::topics::Topics;
use crate::{alerts, db, ingest, loads, trends};

pub struct Heartbeats {
    store: Store,
    topics: Arc<Topics>,
    registry: Arc<Registry>,
    eraser: Arc<Eraser>,
    /// A claim to an edge's name from before this may have come back with a backup.
    started_at: i64,
}

impl Heartbeats {
    pub fn new(store: Store, topics: Arc<Topics>, registry: Arc<Registry>, eraser: Arc<Eraser>) -> Self {
        Self { store, topics, registry, eraser, started_at: time::now() }
    }

    pub async fn answer(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        if heartbeat.uses_kafka && !self.topics.broker.is_kafka() {
            return Err(Error::invalid(
                "the core does not read Kafka; start the edge without --broker, or the core with it",
            ));
        }
        let edge = &heartbeat.edge;
        let mut known = db::feed_edges::of_edge(&mut *self.store.reader().await?, edge).await?;
        let (mut taken, mut refused_feeds) = (Vec::new(), BTreeMap::new());
        for report in &heartbeat.feeds {
            let contract = Contract::parse_feed(&report.contract)
                .map_err(|cause| Error::invalid(format!("a contract: {cause}")))?;
            let earlier = known.extract_if(.., |own| own.feed == contract.feed).next();
            let is_unchanged = earlier.is_some_and(|own| {
                own.contract == contract.to_toml()
                    && own.adopted == report.adopted
                    && own.is_withheld == report.is_withheld
            });
            let offering = async {
                removals::require_present(&mut *self.store.reader().await?, Kind::Feed, &contract.feed).await?;
                self.check_keys(&report.keys).await?;
                if is_unchanged { Ok(()) } else { self.offer_feed(edge, &contract, report).await }
            };
            match offering.await {
                Ok(()) => taken.push((contract.feed, report)),
                Err(Error::Invalid(reason) | Error::Conflict(reason)) => {
                    _ = refused_feeds.insert(contract.feed, reason)
                }
                Err(other) => return Err(other),
            }
        }
        let failed = Vec::from_iter(known.extract_if(.., |own| heartbeat.failed_feeds.contains_key(&own.feed)));
        for FeedEdge { feed, .. } in known.iter().filter(|own| own.progress.is_some()) {
            let mut change = self.registry.begin(edge).await?;
            feeds::withdraw(&mut change, edge, feed).await?;
            change.commit().await?;
        }

        let refused_offers = match self.take_offers(&heartbeat).await {
            Err(Error::Invalid(reason) | Error::Conflict(reason)) => Some(reason),
            other => other.map(|()| None)?,
        };

        if let Some(clock) = taken.iter().filter_map(|(_, report)| report.progress.clock).min() {
            tables::follow_clock(&self.registry, edge, clock).await?;
        }
        let untimed =
            taken.iter().filter(|(_, report)| report.progress.watermark.is_none()).map(|(feed, _)| feed.clone());
        let awaited_feeds = awaited::awaited_feeds(&mut *self.store.reader().await?, &Vec::from_iter(untimed)).await?;

        let (mut connection, mut acknowledgements) = (self.store.reader().await?, BTreeMap::new());
        for (feed, report) in taken.iter().filter(|(_, report)| !report.is_withheld) {
            acknowledgements.insert(feed.clone(), ingest::acknowledge(&mut connection, feed, edge, report.sent).await?);
        }
        let lost_results = alerts::lost_from(&mut connection, edge).await?;
        let approved_contracts = db::feed_edges::approved_contracts(&mut connection, edge, true).await?;
        drop(connection);
        let mut erasures = Vec::new();
        for (feed, report) in &taken {
            let orders = erasure::orders_for(&self.eraser, feed, edge, report.progress.accepted).await?;
            let is_done =
                |order: &ErasureOrder| heartbeat.erasures_done.get(feed).is_some_and(|done| done.contains(&order.id));
            erasures.extend(orders.into_iter().filter(|order| !is_done(order)));
        }
        if let Some(found) = heartbeat.erased_rows.as_ref().filter(|found| !found.rows.is_empty()) {
            erasure::take_rows_erased_at_edge(&self.eraser, edge, found).await?;
        }

        let mut transaction = self.store.write().await?;
        for (feed, FeedReport { progress, .. }) in &taken {
            db::feed_edges::set_progress(&mut transaction, feed, edge, progress).await?;
            // Two processes under one name have a tally each, and the difference between those means nothing.
            if !heartbeat.process.as_ref().is_some_and(|process| process.has_duplicate) {
                trends::record(&mut transaction, feed, edge, progress).await?;
            }
        }
        for FeedEdge { feed, progress, .. } in failed {
            match removals::require_present(&mut transaction, Kind::Feed, &feed).await {
                Err(Error::Conflict(_)) => continue,
                present => present?,
            }
            let last = progress.map(|(progress, _)| progress).unwrap_or_default();
            let progress = failing(last, &heartbeat.failed_feeds[&feed]);
            db::feed_edges::set_progress(&mut transaction, &feed, edge, &progress).await?;
        }
        let taken = Vec::from_iter(taken.into_iter().map(|(feed, _)| feed));
        let load_orders = loads::take_report(&mut transaction, &heartbeat, &taken).await?;
        assignments::record_health(&mut transaction, Some(edge), &heartbeat.rules).await?;
        let has_duplicate = match &heartbeat.process {
            Some(process) => duplicates::check_in(&mut transaction, edge, process, self.started_at).await?,
            None => false,
        };
        transaction.commit().await?;
        Ok(HeartbeatReply {
            assignment: assignments::changed_since(&self.store, Some(edge), heartbeat.revision).await?,
            refused_feeds,
            refused_offers,
            awaited_feeds,
            acknowledgements,
            lost_results,
            has_duplicate,
            approved_contracts,
            erasures,
            load_orders,
        })
    }

    /// Pseudonyms under one key's name are compared, so every holder must have the same secret.
    async fn check_keys(&self, keys: &BTreeMap<String, String>) -> Result<()> {
        for (key, fingerprint) in keys {
            name::check("a key", key).and(name::check("a fingerprint", fingerprint)).map_err(Error::invalid)?;
            if self.store.settle(&format!("fingerprint of key {key}"), fingerprint).await? != *fingerprint {
                return Err(Error::Conflict(format!(
                    "the city already has a key `{key}`, with another secret; share that one, or rename this"
                )));
            }
        }
        Ok(())
    }

    async fn agency_of(&self, edge: &str) -> sqlx::Result<String> {
        db::edges::agency_of(&mut *self.store.reader().await?, edge).await?.ok_or(sqlx::Error::RowNotFound)
    }

    async fn take_offers(&self, Heartbeat { edge, offers, dataset_keys, .. }: &Heartbeat) -> Result<()> {
        self.check_keys(dataset_keys).await?;
        if offers::is_current(&mut *self.store.reader().await?, edge, offers).await? {
            return Ok(());
        }
        let at = AgencyEdge { agency: self.agency_of(edge).await?, edge: edge.clone() };
        let mut change = self.registry.begin(edge).await?;
        offers::put(change.connection(), edge, &at, offers).await?;
        change.commit().await
    }

    async fn offer_feed(&self, edge: &str, contract: &Contract, report: &FeedReport) -> Result<()> {
        let agency = self.agency_of(edge).await?;
        let adopted = report.adopted.as_deref().map(Contract::parse_feed).transpose().map_err(Error::invalid)?;
        let adopted = adopted.as_ref().filter(|adopted| adopted.feed == contract.feed);
        let mut change = self.registry.begin(edge).await?;
        feeds::offer(
            &mut change,
            &agency,
            edge,
            FeedOffer { in_file: contract, adopted, is_withheld: report.is_withheld },
        )
        .await?;
        change.commit().await
    }
}

/// A feed that its edge cannot run keeps its last counts. It will not mend by itself, so it is failing at once.
fn failing(last: FeedProgress, cause: &str) -> FeedProgress {
    FeedProgress {
        rows_last_minute: 0,
        watermark: last.watermark.filter(|watermark| !watermark.has_ended()),
        clock: None,
        source_failing_seconds: Some(u32::MAX.into()),
        problems: vec![format!("Its edge cannot run it: {cause}.")],
        ..last
    }
}
