//! Bounds the memory that a source's request bodies take together, so that no sender can keep it from the others.
//!
//! A body is charged for what has come of it, and never for what it says is coming. Its first bytes are free, so an
//! ordinary request waits for nobody. A sender that falls behind is cut off as soon as another needs what it holds.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};

use super::listener::{GREETING_TIMEOUT, MAX_CONNECTIONS};

pub const MAX_BODY_BYTES: usize = 32 << 20;
const FREE_BYTES: usize = 128 << 10;
const SHARED_BYTES: usize = 2 * MAX_BODY_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(300);
/// A sender is slow once it is this far behind the pace.
const GRACE: Duration = Duration::from_secs(2);
const PACE_BYTES_PER_SECOND: f64 = (1 << 20) as f64;

pub struct BodyBudget {
    shared: Semaphore,
    /// Room for one whole body, so that bodies which are each half read cannot all be waiting for one another.
    reserve: Semaphore,
    waiting: watch::Sender<usize>,
    reading: watch::Sender<usize>,
}

/// It holds its share until it is dropped.
pub struct Body<'a> {
    pub bytes: Vec<u8>,
    shared: Option<SemaphorePermit<'a>>,
    reserve: Option<SemaphorePermit<'a>>,
}

pub enum Unread {
    TooLarge,
    TimedOut,
    /// It was slow, and others needed its memory or its connection.
    Displaced,
    Broken(hyper::Error),
}

impl BodyBudget {
    pub fn new() -> Self {
        let (waiting, reading) = Default::default();
        Self { shared: Semaphore::new(SHARED_BYTES), reserve: Semaphore::new(1), waiting, reading }
    }

    /// `until_slow` is dropped when the sender first falls behind.
    pub async fn read(&self, mut incoming: Incoming, until_slow: impl Send) -> Result<Body<'_>, Unread> {
        let (_reading, deadline) = (Counted::new(&self.reading), Instant::now() + BODY_TIMEOUT);
        let (mut until_slow, mut credit) = (Some(until_slow), GRACE);
        let mut body = Body { bytes: Vec::new(), shared: None, reserve: None };
        loop {
            let (slow_from, has_share) = (Instant::now() + credit, body.bytes.len() > FREE_BYTES);
            let displaced = async {
                sleep_until(slow_from).await;
                until_slow.take();
                self.until_needed(has_share).await;
            };
            let frame = tokio::select! {
                biased;
                frame = incoming.frame() => frame,
                () = displaced => return Err(Unread::Displaced),
                () = sleep_until(deadline.min(Instant::now() + GREETING_TIMEOUT)) => return Err(Unread::TimedOut),
            };
            let Some(frame) = frame else { return Ok(body) };
            let Ok(piece) = frame.map_err(Unread::Broken)?.into_data() else { continue };
            let earned = Duration::from_secs_f64(piece.len() as f64 / PACE_BYTES_PER_SECOND);
            credit = GRACE.min(slow_from.saturating_duration_since(Instant::now()) + earned);
            match body.bytes.len() + piece.len() {
                length if length > MAX_BODY_BYTES => return Err(Unread::TooLarge),
                length if length > FREE_BYTES && body.reserve.is_none() => self.charge(&mut body, piece.len()).await,
                _ => {}
            }
            body.bytes.extend_from_slice(&piece);
        }
    }

    async fn charge<'a>(&'a self, body: &mut Body<'a>, bytes: usize) {
        let share = match self.shared.try_acquire_many(bytes as u32) {
            Ok(share) => share,
            Err(_) => {
                let _waiting = Counted::new(&self.waiting);
                tokio::select! {
                    Ok(share) = self.shared.acquire_many(bytes as u32) => share,
                    reserve = self.reserve.acquire() => {
                        body.reserve = reserve.ok();
                        return;
                    }
                }
            }
        };
        match &mut body.shared {
            Some(held) => held.merge(share),
            None => body.shared = Some(share),
        }
    }

    /// Ends when others need what a body holds: its connection, or with `has_share` its memory.
    async fn until_needed(&self, has_share: bool) {
        let (mut waiting, mut reading) = (self.waiting.subscribe(), self.reading.subscribe());
        tokio::select! {
            _ = waiting.wait_for(|count| *count > 0), if has_share => {}
            _ = reading.wait_for(|count| *count > MAX_CONNECTIONS / 2) => {}
        }
    }
}

/// Counts for as long as it is held.
struct Counted<'a>(&'a watch::Sender<usize>);

impl<'a> Counted<'a> {
    fn new(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
