//! What every tier needs of its machine: a data folder, threads for blocking work, and retries through an outage.

mod error;
pub mod file_formats;
pub mod folder;
pub mod retry;

pub use crate::error::FolderError;

/// Runs work that waits on a disk, or computes at length, away from the threads that serve sockets.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Only a runtime that is shutting down cancels such work, and it is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
