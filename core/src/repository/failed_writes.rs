//! This core's own view of whether the storage takes writes.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use citypro_model::time::Span;

/// One write that fails, and then works, is no outage.
pub const SHORTEST_OUTAGE: Span = Span::seconds(5);

/// Longer than the pause between two tries. A core that has stopped trying has left the storing to another.
const RETRY_WITHIN: Span = Span::seconds(60);

/// By feed, when this core's writes first and last failed.
#[derive(Default)]
pub struct FailedWrites(Mutex<HashMap<String, (Instant, Instant)>>);

impl FailedWrites {
    pub fn has_outage(&self) -> bool {
        let is_outage =
            |(first, last): &(Instant, Instant)| *last - *first >= SHORTEST_OUTAGE.0 && last.elapsed() < RETRY_WITHIN.0;
        self.by_feed().values().any(is_outage)
    }

    pub fn note_failure(&self, feed: &str) {
        let now = Instant::now();
        self.by_feed().entry(feed.into()).or_insert((now, now)).1 = now;
    }

    pub fn note_success(&self, feed: &str) {
        self.by_feed().remove(feed);
    }

    fn by_feed(&self) -> MutexGuard<'_, HashMap<String, (Instant, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
