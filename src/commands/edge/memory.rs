//! Keeps an edge small.

/// glibc gives each thread a heap of its own, and every one of those stays as large as the largest piece of work that its
/// thread has done. With one heap for all, an edge needs a quarter of the memory. It must have no other thread yet.
pub fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two numbers, and no other thread is in the allocator.
    #[expect(unsafe_code, reason = "the allocator has no safe interface")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
