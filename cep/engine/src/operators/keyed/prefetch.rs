//! Asks for memory before it is needed. State by key outgrows the processor's caches, and each row wants another part.

#[cfg(target_arch = "x86_64")]
#[inline]
pub fn prefetch<T>(value: &T) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    const CACHE_LINE_BYTES: usize = 64;
    for line in 0..size_of::<T>() / CACHE_LINE_BYTES + 1 {
        let offset = line * CACHE_LINE_BYTES;
        // SAFETY: every x86-64 processor has this instruction. It is only a hint, and cannot fault.
        #[expect(unsafe_code, reason = "there is no safe way to prefetch")]
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset));
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn prefetch<T>(_: &T) {}
