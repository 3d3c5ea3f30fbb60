//! Loads: the files that a feed has read, each of which can be withdrawn, or read again in its place.
//!
//! The city's rows are to be those that the standing loads would have given, had no other ever come.
//!
//! - Each row that is sent bears the id of one load, and the city removes rows by that id. An id is used for one reading
//!   only, so removing its rows can be repeated.
//! - Under a `key`, a row that several files hold is sent once. So the edge keeps a copy of what each file held, to know
//!   which of them a row passes to, and which values take its place.
//! - A change is first written to the catalog, and then settled. Settling compares the copies with the index of keys, and
//!   sends only the difference, so it is simply done again after a crash.

mod catalog;
mod changing;
mod copies;
mod erasing;
mod ranking;
mod reading;
mod settling;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use citypro_model::api::FileLoad;
use citypro_model::link::ErasureOrder;
use tokio::sync::{Mutex, MutexGuard, watch};

pub use self::catalog::{Catalog, Content, Reading, Version};
pub use self::changing::{Declined, Target};
pub use self::copies::discard_all as discard_copies;
pub use self::reading::{LoadReader, Start, starts_of, version_of};
pub use self::settling::Settled;
use super::Feed;

#[derive(Default)]
pub struct Loads {
    /// Taken out while it is changed, so that after a failure it is read from the index again.
    catalog: Mutex<Option<Catalog>>,
    pub listing: watch::Sender<Listing>,
    pub erasures: watch::Sender<Erasures>,
}

/// The catalog, for those who cannot wait for a scan to end.
#[derive(Clone, Default, PartialEq)]
pub struct Listing {
    /// Oldest first, each with its whole path.
    pub loads: Vec<FileLoad>,
    pub is_unsettled: bool,
    pub awaits_erasures: bool,
}

/// The edge keeps no hash of an erased value, so it asks the core for them before it sends any row again.
#[derive(Default)]
pub enum Erasures {
    #[default]
    Unwanted,
    Wanted,
    Given(Vec<ErasureOrder>),
}

/// Dropping it without `release` forgets every change that has not been delivered.
pub struct LockedCatalog<'a> {
    feed: &'a Feed,
    slot: MutexGuard<'a, Option<Catalog>>,
    catalog: Catalog,
}

impl Feed {
    pub async fn lock_catalog<'a>(self: &'a Arc<Self>) -> anyhow::Result<LockedCatalog<'a>> {
        let mut slot = self.loads.catalog.lock().await;
        let catalog = match slot.take() {
            Some(catalog) => catalog,
            None => Catalog::read(self).await?,
        };
        Ok(LockedCatalog { feed: self, slot, catalog })
    }
}

impl LockedCatalog<'_> {
    pub fn release(mut self) {
        if let Some(listing) = self.catalog.listing_if_changed() {
            self.feed.loads.listing.send_replace(listing);
        }
        *self.slot = Some(self.catalog);
    }
}

impl Deref for LockedCatalog<'_> {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl DerefMut for LockedCatalog<'_> {
    fn deref_mut(&mut self) -> &mut Catalog {
        &mut self.catalog
    }
}
