//! Has glibc give a large query's memory back to the system.
//!
//! It keeps what a thread frees in that thread's own heap, and each query has new threads. A few large queries in a row
//! would leave gigabytes behind. Blocks that are mapped by themselves do go back, but are too slow to use all the time.

use std::sync::{Mutex, PoisonError};

static LARGE_QUERIES: Mutex<usize> = Mutex::new(0);

pub fn begin_large_query() {
    let mut count = LARGE_QUERIES.lock().unwrap_or_else(PoisonError::into_inner);
    *count += 1;
    map_blocks_from(64 << 10);
}

pub fn end_large_query() {
    let mut count = LARGE_QUERIES.lock().unwrap_or_else(PoisonError::into_inner);
    *count -= 1;
    if *count == 0 {
        // As far as glibc would have raised it by itself.
        map_blocks_from(32 << 20);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the allocator has no safe interface")]
fn map_blocks_from(bytes: i32) {
    // SAFETY: they take only numbers, and lock the heaps that they change.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, bytes);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * bytes);
        libc::malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn map_blocks_from(_: i32) {}
