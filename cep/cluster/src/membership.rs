//! A worker's own lease.

use std::time::Duration;

use anyhow::anyhow;
use citypro_runtime::retry::Backoff;
use citypro_store::cluster::workers::Identity;
use citypro_store::{Store, keys};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Timing;

pub struct Membership {
    pub identity: Identity,
    store: Store,
    timing: Timing,
    /// The first and the last renewal of the present unbroken run of them.
    run: watch::Sender<(Instant, Instant)>,
}

impl Membership {
    pub fn new(store: Store, identity: Identity, timing: Timing) -> Self {
        Self { identity, store, timing, run: watch::Sender::new((Instant::now(), Instant::now())) }
    }

    /// A worker's results are signed like an edge's. It is trusted because it can write its key to the database.
    pub async fn join(&self) -> sqlx::Result<()> {
        let mut transaction = self.store.write_briefly().await?;
        keys::register(&mut transaction, &self.identity.incarnation, None).await?;
        self.identity.join(&mut transaction, self.timing.lease).await?;
        transaction.commit().await
    }

    pub async fn keep_renewing(&self) -> anyhow::Error {
        let mut backoff = Backoff::new("renewing this worker's lease");
        loop {
            match self.renew_for(self.timing.lease).await {
                Ok(true) => {
                    let (now, lease) = (Instant::now(), self.timing.lease);
                    self.run.send_modify(|(first, last)| {
                        (*first, *last) = (if now - *last < lease { *first } else { now }, now)
                    });
                    sleep(self.timing.renewal_interval()).await;
                }
                Ok(false) => {
                    let name = &self.identity.name;
                    return anyhow!("another worker has joined as `{name}`; give each its own --name and --data");
                }
                Err(error) => backoff.after(error).await,
            }
        }
    }

    /// When the database has been away, or all have just started, every lease has lapsed. The first worker back must
    /// give the others time, and not take them for dead.
    pub fn can_judge_others(&self) -> bool {
        let (first, last) = *self.run.borrow();
        first.elapsed() > self.timing.lease && last.elapsed() < self.timing.lease
    }

    pub async fn leave(&self) -> sqlx::Result<()> {
        self.renew_for(Duration::ZERO).await.map(drop)
    }

    async fn renew_for(&self, span: Duration) -> sqlx::Result<bool> {
        self.identity.renew(&mut *self.store.writer().await?, span).await
    }
}
