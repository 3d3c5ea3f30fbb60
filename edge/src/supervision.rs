//! Turns a panic into a failure, for work that runs apart from the edge's own task.
//!
//! A panic anywhere else ends the process, which is then seen to be down.

use std::panic::AssertUnwindSafe;

use anyhow::anyhow;
use futures::FutureExt;

/// `work` must be as safe to drop as to crash.
pub async fn caught<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(anyhow!("it met a bug in CityPro, and panicked")))
}
