//! Counts the memory that each query and each rule holds.
//!
//! A thread charges what it allocates to an [`Account`], if the program's allocator is [`Metered`]. An allocator can
//! refuse only by aborting the process, so this one never does. Work calls [`claim`] instead, before each step that
//! could make much, and ends in good order if that fails.

mod allocator;
mod system_heap;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub use crate::allocator::{Metered, charge_to};

const LARGE_QUERY_BYTES: usize = 64 << 20;

pub struct Account {
    held: AtomicUsize,
    limit: AtomicUsize,
    /// Counts what this account and its peers hold together.
    group: Option<Arc<Account>>,
    /// Only a member of a group can be, and those are queries.
    is_large: AtomicBool,
}

/// Dropping it says that a member's work is over, and what it took can go back to the system.
pub struct Membership(pub Arc<Account>);

impl Drop for Membership {
    fn drop(&mut self) {
        if self.0.is_large.load(Relaxed) {
            system_heap::end_large_query();
        }
    }
}

/// Why a [`claim`] failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    OwnLimit,
    /// It would fit, but for what its peers hold.
    GroupLimit,
}

impl Account {
    /// With no limit.
    pub fn new() -> Arc<Self> {
        Self::with_group(None)
    }

    /// The members of a group may together hold half as much again as one of them may.
    pub fn new_member(self: &Arc<Self>) -> Arc<Self> {
        Self::with_group(Some(self.clone()))
    }

    fn with_group(group: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            held: AtomicUsize::new(0),
            limit: AtomicUsize::new(usize::MAX),
            group,
            is_large: AtomicBool::new(false),
        })
    }

    /// Lets it hold this much more than it does now.
    pub fn allow(&self, bytes: usize) {
        self.limit.store(self.held.load(Relaxed).saturating_add(bytes), Relaxed);
    }

    /// Charges it with what `work` allocates on this thread.
    pub fn charge<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Account>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                charge_to(self.0.take());
            }
        }

        let _outer = Restore(charge_to(Some(self.clone())));
        work()
    }

    fn add(&self, bytes: usize) {
        self.held.fetch_add(bytes, Relaxed);
        self.group.iter().for_each(|group| group.add(bytes));
    }

    fn subtract(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
        self.group.iter().for_each(|group| group.subtract(bytes));
    }

    fn claim(&self, bytes: usize) -> Result<(), Shortage> {
        let limit = self.limit.load(Relaxed);
        let after = |account: &Self| account.held.load(Relaxed).saturating_add(bytes);
        if self.group.is_some() && after(self) > LARGE_QUERY_BYTES && !self.is_large.swap(true, Relaxed) {
            system_heap::begin_large_query();
        }
        // A small member is never failed for the sake of large ones.
        let crowds = |group: &Self| after(self) > limit / 8 && after(group) > limit.saturating_add(limit / 2);
        if after(self) > limit {
            Err(Shortage::OwnLimit)
        } else if self.group.as_deref().is_some_and(crowds) {
            Err(Shortage::GroupLimit)
        } else {
            Ok(())
        }
    }
}

/// Whether this thread's account has room for `bytes` more. It reserves nothing, and a thread with none always has room.
pub fn claim(bytes: usize) -> Result<(), Shortage> {
    allocator::with_account(|account| account.claim(bytes)).unwrap_or(Ok(()))
}

/// Sets the most that this thread's account may hold.
pub fn set_limit(bytes: usize) {
    allocator::with_account(|account| account.limit.store(bytes, Relaxed));
}
