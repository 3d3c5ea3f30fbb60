//! What the edge asks of the machine that it runs on, so that a test can answer instead.

use std::path::Path;

use citypro_model::wall_clock;

pub trait Machine: Send + Sync {
    /// Microseconds since the Unix epoch, by the system's clock, which may be set at any moment.
    fn now(&self) -> i64;

    /// Microseconds since some fixed moment. Setting the clock does not move it.
    fn monotonic(&self) -> i64;

    /// On the disk that holds `folder`.
    fn free_bytes(&self, folder: &Path) -> u64;
}

pub struct ThisMachine;

impl Machine for ThisMachine {
    fn now(&self) -> i64 {
        wall_clock::system_time()
    }

    fn monotonic(&self) -> i64 {
        wall_clock::monotonic_time()
    }

    fn free_bytes(&self, folder: &Path) -> u64 {
        // A disk that will not say is left to fail the write itself.
        rustix::fs::statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
