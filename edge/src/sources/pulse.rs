//! Tells when a source that is pushed to has nothing more to give, so that its feed's time may follow the clock.
//!
//! A sender cannot be asked. One whose last rows were of the present has no backlog. One whose last rows were old, or
//! that has not been heard from since the edge started, is given time to send the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::Duration;

use crate::delivery::{Receipt, SenderProgress};
use crate::feed::{BACKLOG_GRACE, Feed};

const BEAT: Duration = Duration::from_secs(1);

pub struct Pulse {
    feed: Arc<Feed>,
    /// In monotonic time.
    quiet_from: AtomicI64,
    senders: AtomicUsize,
    arrivals: AtomicUsize,
}

/// Counts for as long as it is held.
pub struct Presence<'a>(&'a AtomicUsize);

impl<'a> Presence<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        Self(count)
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Pulse {
    pub fn new(feed: &Arc<Feed>) -> Self {
        let quiet_from = AtomicI64::new(feed.monotonic() + BACKLOG_GRACE);
        Self { feed: feed.clone(), quiet_from, senders: AtomicUsize::new(0), arrivals: AtomicUsize::new(0) }
    }

    /// With no sender connected, silence says nothing.
    pub fn connected(&self) -> Presence<'_> {
        Presence::new(&self.senders)
    }

    /// Rows are on their way to the disk.
    pub fn arriving(&self) -> Presence<'_> {
        Presence::new(&self.arrivals)
    }

    pub fn saved(&self, receipt: &Receipt) {
        match receipt.sender {
            SenderProgress::Present => self.quiet_from.store(i64::MIN, Ordering::SeqCst),
            SenderProgress::Backlog => self.expect_more(),
            // Only while it is awaited already, or a sender that keeps repeating an old row would stop the clock.
            SenderProgress::Resending if self.expects_more() => self.expect_more(),
            SenderProgress::Resending | SenderProgress::Unknown => {}
        }
    }

    pub fn expect_more(&self) {
        self.quiet_from.store(self.feed.monotonic() + BACKLOG_GRACE, Ordering::SeqCst);
    }

    fn expects_more(&self) -> bool {
        self.feed.monotonic() < self.quiet_from.load(Ordering::SeqCst)
    }

    pub async fn beat(&self) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(BEAT).await;
            let now = self.feed.now();
            let is_idle = self.senders.load(Ordering::SeqCst) > 0 && self.arrivals.load(Ordering::SeqCst) == 0;
            if is_idle && !self.expects_more() {
                self.feed.caught_up(now).await?;
            }
        }
    }
}
