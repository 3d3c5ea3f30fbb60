//! Withdraws, reloads and resends for one feed while its edge runs, and keeps the list of its loads current.

mod queue;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use citypro_model::api::{EdgeLoads, FileLoad, OrderOutcome};
use citypro_model::link::ErasureOrder;
use citypro_model::tally::Tally;
use citypro_model::time::{self, MICROS_PER_SECOND};
use citypro_runtime::blocking;
use citypro_runtime::retry::Backoff;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};

pub use self::queue::{Order, OrderQueue, Request};
use crate::feed::loads::{Declined, Erasures, Settled};
use crate::feed::{Feed, Fingerprint, Problem};
use crate::journal::Journal;
use crate::supervision::caught;
use crate::wording;

const POLL: Duration = Duration::from_millis(250);
const LISTING_INTERVAL: Duration = Duration::from_secs(2);
/// Of those that the core is told of.
const MOST_LOADS: usize = 200;
/// A command that was stopped never takes its outcome.
const OUTCOME_LIFE: i64 = 86_400 * MICROS_PER_SECOND;

/// What an order did at once.
pub enum Begun {
    /// With the file's name. The city's rows change when the load is settled.
    Withdrawal(String),
    Reload(String),
    Resent(Tally),
}

pub struct LoadWorker {
    pub feed: Arc<Feed>,
    pub queue: OrderQueue,
    /// What the core is to be told. Absent until the catalog has been read.
    pub report: watch::Sender<Option<EdgeLoads>>,
    pub wake: Notify,
    journal: Journal,
    is_busy: AtomicBool,
    /// The kept refusals as they were when they were last counted.
    counted: Mutex<(Fingerprint, u64)>,
}

fn amount(rows: u64) -> String {
    if rows == 1 { "1 row".into() } else { format!("{rows} rows") }
}

impl Begun {
    /// `settled` is absent if the edge is not running.
    pub fn describe(&self, settled: Option<&Settled>) -> String {
        let counts = settled.map(|Settled { kept, sent, .. }| (*kept, *sent));
        match (self, counts) {
            (Self::Resent(Tally { accepted, late, refused, repeated, .. }), _) => {
                format!("{accepted} accepted ({late} of them late), {refused} still refused, {repeated} repeated")
            }
            (Self::Withdrawal(file), None) => format!("{file} is withdrawn"),
            (Self::Reload(file), None) => format!("{file} has been read again"),
            (Self::Withdrawal(file), Some((0, 0))) => format!("{file} is withdrawn"),
            (Self::Withdrawal(file), Some((kept, 0))) => {
                format!("{file} is withdrawn; other files keep {}", amount(kept))
            }
            (Self::Withdrawal(file), Some((kept, sent))) => {
                format!("{file} is withdrawn; other files keep {} and replace {}", amount(kept), amount(sent))
            }
            (Self::Reload(file), Some((kept, sent))) => {
                format!("{file} has been read again: {} sent, {kept} unchanged", amount(sent))
            }
        }
    }
}

impl LoadWorker {
    pub fn new(feed: &Arc<Feed>, edge_folder: &Path) -> Self {
        Self {
            feed: feed.clone(),
            queue: OrderQueue::of_feed(edge_folder, feed.name()),
            report: watch::Sender::default(),
            wake: Notify::new(),
            journal: Journal::in_folder(edge_folder),
            is_busy: AtomicBool::new(false),
            counted: Mutex::default(),
        }
    }

    /// `heartbeat` has the link send one at once.
    pub async fn run(&self, heartbeat: &Notify) {
        let following = async {
            let mut backoff = Backoff::new(format!("changing the loads of `{}`", self.feed.name()));
            loop {
                match caught(self.follow_orders(heartbeat)).await {
                    Ok(()) => _ = timeout(POLL, self.wake.notified()).await,
                    Err(error) => backoff.after(error).await,
                }
            }
        };
        tokio::join!(following, self.keep_listing());
    }

    /// The edge need not be running.
    pub async fn begin(&self, order: &Order) -> anyhow::Result<Begun> {
        let (feed, mut catalog) = (&self.feed, self.feed.lock_catalog().await?);
        let (action, begun) = match &order.request {
            Request::Withdraw(target) => {
                ("withdraw load", Begun::Withdrawal(feed.withdraw(&mut catalog, target).await?))
            }
            Request::Reload(target) => {
                ("reload load", Begun::Reload(feed.reload(&mut catalog, target, &order.id, order.is_from_core).await?))
            }
            Request::Resend => ("resend refused rows", Begun::Resent(feed.resend_refused(order.is_from_core).await?)),
        };
        catalog.release();
        let through = if order.is_from_core { " through the core" } else { "" };
        let (journal, name) = (self.journal.clone(), feed.name().to_owned());
        let detail = format!("by {:?}{through}: {}", order.by, begun.describe(None));
        blocking(move || journal.record(action, &name, &detail)).await.map(|()| begun)
    }

    async fn follow_orders(&self, heartbeat: &Notify) -> anyhow::Result<()> {
        let queue = self.queue.clone();
        for mut order in blocking(move || queue.list()).await? {
            if order.outcome.is_some() {
                if !order.is_from_core && time::now().saturating_sub(order.at) > OUTCOME_LIFE {
                    self.queue.remove(&order.id)?;
                }
                continue;
            }
            self.is_busy.store(true, Ordering::SeqCst);
            order.outcome = Some(match self.begin(&order).await {
                Ok(begun) => {
                    let settled = self.settle(heartbeat).await;
                    match settled.lost.first() {
                        Some(file) => failed(format!("{file} went before its reload was done, so it is withdrawn")),
                        None => OrderOutcome { succeeded: true, message: begun.describe(Some(&settled)) },
                    }
                }
                Err(error) => self.failure(&order, &error),
            });
            self.is_busy.store(false, Ordering::SeqCst);
            // First, so that whoever sees the outcome sees the list that goes with it.
            self.list().await.ok();
            let queue = self.queue.clone();
            blocking(move || queue.put(&order)).await?;
            heartbeat.notify_one();
        }
        self.settle(heartbeat).await;
        Ok(())
    }

    fn failure(&self, order: &Order, error: &anyhow::Error) -> OrderOutcome {
        tracing::warn!("an order about the loads of `{}` was not carried out: {error:#}", self.feed.name());
        failed(match error.downcast_ref::<Declined>() {
            _ if !order.is_from_core => format!("{error:#}"),
            Some(declined) => declined.to_string(),
            None => wording::with_plain_cause("the edge could not do it", error),
        })
    }

    /// Tries until it is done, since the change has been made at the edge and cannot be called off.
    async fn settle(&self, heartbeat: &Notify) -> Settled {
        let mut backoff = Backoff::new(format!("changing the loads of `{}`", self.feed.name()));
        loop {
            match caught(self.try_to_settle(heartbeat)).await {
                Ok(settled) => {
                    self.feed.set_problem(Problem::NotSettled, None);
                    return settled;
                }
                Err(error) => {
                    let problem = wording::with_plain_cause("A change to its loads is held up", &error);
                    self.feed.set_problem(Problem::NotSettled, Some(problem));
                    backoff.after(error).await;
                }
            }
        }
    }

    async fn try_to_settle(&self, heartbeat: &Notify) -> anyhow::Result<Settled> {
        if !self.feed.loads.listing.borrow().is_unsettled {
            return Ok(Settled::default());
        }
        let awaits_erasures = self.feed.loads.listing.borrow().awaits_erasures;
        let erasures = if awaits_erasures { self.ask_for_erasures(heartbeat).await } else { Vec::new() };
        let mut catalog = self.feed.lock_catalog().await?;
        // A scan may have changed it meanwhile, and the next round then asks.
        let may_settle = awaits_erasures || !catalog.counters.awaits_erasures;
        let settled = if may_settle { self.feed.settle(&mut catalog, &erasures).await? } else { Settled::default() };
        catalog.release();
        Ok(settled)
    }

    async fn ask_for_erasures(&self, heartbeat: &Notify) -> Vec<ErasureOrder> {
        let erasures = &self.feed.loads.erasures;
        erasures.send_replace(Erasures::Wanted);
        heartbeat.notify_one();
        erasures.subscribe().wait_for(|own| matches!(own, Erasures::Given(_))).await.ok();
        if let Erasures::Given(orders) = erasures.send_replace(Erasures::Unwanted) { orders } else { Vec::new() }
    }

    async fn keep_listing(&self) {
        let mut backoff = Backoff::new(format!("listing the loads of `{}`", self.feed.name()));
        while let Err(error) = self.feed.lock_catalog().await.map(|catalog| catalog.release()) {
            backoff.after(error).await;
        }
        let (mut listing, mut tidied_at) = (self.feed.loads.listing.subscribe(), Instant::now());
        loop {
            let mut outcome = self.list().await;
            if tidied_at.elapsed() >= LISTING_INTERVAL {
                let are_in_use = self.is_busy.load(Ordering::SeqCst) || listing.borrow().is_unsettled;
                (outcome, tidied_at) = (outcome.and(self.feed.tidy_copies(are_in_use).await), Instant::now());
            }
            if let Err(error) = outcome {
                backoff.after(error).await;
            }
            timeout(LISTING_INTERVAL, listing.changed()).await.ok();
            sleep(POLL).await;
        }
    }

    /// Makes the report for the core, and the list that commands read.
    async fn list(&self) -> anyhow::Result<()> {
        // Held throughout, so that an earlier list cannot be written over a later one.
        let mut counted = self.counted.lock().await;
        let (loads, store, before) =
            (self.feed.loads.listing.borrow().loads.clone(), self.feed.refused_rows(), counted.clone());
        let count = move || match store.fingerprint() {
            same if same == before.0 => Ok(before),
            other => store.count().map(|rows| (other, rows)),
        };
        *counted = blocking(count).await?;
        let by_name = |load: &FileLoad| FileLoad {
            file: load.file.rsplit('/').next().unwrap_or_default().into(),
            ..load.clone()
        };
        self.report.send_replace(Some(EdgeLoads {
            edge: String::new(),
            loads: loads.iter().rev().take(MOST_LOADS).map(by_name).collect(),
            earlier_loads: loads.len().saturating_sub(MOST_LOADS) as u64,
            refused_rows: counted.1,
        }));
        let queue = self.queue.clone();
        blocking(move || queue.write_loads(&loads)).await
    }
}

fn failed(message: String) -> OrderOutcome {
    OrderOutcome { succeeded: false, message }
}
