//! The system's allocator, with a note after each large block of the account that it was charged to.
//!
//! A block is thus credited to the right account, whichever thread frees it. Small blocks are most of the calls and few
//! of the bytes, so they pass straight through.

#![expect(unsafe_code, reason = "an allocator has no safe interface")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use crate::Account;

const SMALLEST_COUNTED_BYTES: usize = 512;

/// Null, or a strong reference from [`Arc::into_raw`].
type Owner = *const Account;

thread_local! {
    /// It has no destructor, so reading it never allocates, and works while a thread ends.
    static CURRENT: Cell<Owner> = const { Cell::new(ptr::null()) };
}

/// Charges what this thread allocates from now on to `account`. Gives the one that it replaces.
pub fn charge_to(account: Option<Arc<Account>>) -> Option<Arc<Account>> {
    let earlier = CURRENT.replace(account.map_or(ptr::null(), Arc::into_raw));
    // SAFETY: it is an `Owner`, which the thread has just given up.
    (!earlier.is_null()).then(|| unsafe { Arc::from_raw(earlier) })
}

/// `read` must not call [`charge_to`].
pub(crate) fn with_account<T>(read: impl FnOnce(&Account) -> T) -> Option<T> {
    // SAFETY: the thread's own reference keeps it alive until `charge_to` is next called.
    unsafe { CURRENT.get().as_ref() }.map(read)
}

/// For a program's `#[global_allocator]`.
pub struct Metered;

// SAFETY: every block is the system's, under a layout that follows from the caller's alone. The note lies beyond the
// caller's bytes. Nothing here unwinds.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(padded) = padded(layout.size(), layout.align()) else { return ptr::null_mut() };
        // SAFETY: `padded` is no smaller than `layout`, and has room for the note.
        unsafe { charged(System.alloc(padded), layout.size()) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let Some(padded) = padded(layout.size(), layout.align()) else { return ptr::null_mut() };
        // SAFETY: as in `alloc`.
        unsafe { charged(System.alloc_zeroed(padded), layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block was allocated here under this layout, so `padded` succeeded, and it has its note.
        unsafe {
            credit(owner_of(block, layout.size()), layout.size());
            System.dealloc(block, padded(layout.size(), layout.align()).unwrap_unchecked());
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let Some(wanted) = padded(size, layout.align()) else { return ptr::null_mut() };
        // SAFETY: as in `dealloc` for the old block, which stays as it was on failure, and as in `alloc` for the new.
        unsafe {
            let owner = owner_of(block, layout.size());
            let moved = System.realloc(block, padded(layout.size(), layout.align()).unwrap_unchecked(), wanted.size());
            if !moved.is_null() {
                credit(owner, layout.size());
            }
            charged(moved, size)
        }
    }
}

fn padded(size: usize, align: usize) -> Option<Layout> {
    let note = if size < SMALLEST_COUNTED_BYTES { 0 } else { size_of::<Owner>() };
    Layout::from_size_align(size.checked_add(note)?, align).ok()
}

/// # Safety
///
/// `block` is null, or has the [`padded`] size.
unsafe fn charged(block: *mut u8, size: usize) -> *mut u8 {
    if size >= SMALLEST_COUNTED_BYTES && !block.is_null() {
        let owner = CURRENT.get();
        // SAFETY: the thread's reference keeps the account alive while the block takes one of its own.
        unsafe {
            if let Some(account) = owner.as_ref() {
                Arc::increment_strong_count(owner);
                account.add(size);
            }
            block.add(size).cast::<Owner>().write_unaligned(owner);
        }
    }
    block
}

/// # Safety
///
/// `block` has been through [`charged`] with this size.
unsafe fn owner_of(block: *mut u8, size: usize) -> Owner {
    // SAFETY: `charged` wrote the note there.
    if size < SMALLEST_COUNTED_BYTES {
        ptr::null()
    } else {
        unsafe { block.add(size).cast::<Owner>().read_unaligned() }
    }
}

/// # Safety
///
/// `owner` is a block's note, which is not read again.
unsafe fn credit(owner: Owner, size: usize) {
    if !owner.is_null() {
        // SAFETY: this is the reference that the block took.
        unsafe { Arc::from_raw(owner) }.subtract(size);
    }
}
