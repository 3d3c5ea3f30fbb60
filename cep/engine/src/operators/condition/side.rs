//! The rows that stand on one side of a join, found by their key or by their place.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, RTree};
use serde::{Deserialize, Serialize};

use super::change::{Bag, ENTRY_BYTES, Record, Values, Weighed};

/// Where a row is held, and where its partners are looked for.
pub enum Address {
    Key(Values),
    Area(AABB<[f64; 2]>),
}

type Placed = GeomWithData<Rectangle<[f64; 2]>, Record>;

#[derive(Default, Serialize, Deserialize)]
pub struct Side {
    by_key: HashMap<Values, Bag<Record>>,
    placed: Bag<Record>,
    #[serde(with = "corners")]
    by_place: RTree<Placed>,
    pub bytes: usize,
}

impl Side {
    pub fn add(&mut self, address: Address, record: Record, weight: i64) {
        match address {
            Address::Key(key) => {
                let key_bytes = key.bytes() + ENTRY_BYTES;
                match self.by_key.entry(key) {
                    Entry::Vacant(entry) => {
                        self.bytes += key_bytes;
                        entry.insert(Bag::default()).add(record, weight, &mut self.bytes);
                    }
                    Entry::Occupied(mut entry) => {
                        entry.get_mut().add(record, weight, &mut self.bytes);
                        if entry.get().is_empty() {
                            self.bytes -= key_bytes;
                            entry.remove();
                        }
                    }
                }
            }
            Address::Area(area) => match self.placed.add(record.clone(), weight, &mut self.bytes) {
                0 => self.by_place.insert(Placed::new(area.into(), record)),
                before if before == -weight => drop(self.by_place.remove(&Placed::new(area.into(), record))),
                _ => {}
            },
        }
    }

    /// Each row that may be a partner, with how many copies of it there are.
    pub fn find(&self, address: &Address, mut visit: impl FnMut(&Record, i64)) {
        match address {
            Address::Key(key) => {
                self.by_key.get(key).into_iter().flat_map(Bag::iter).for_each(|(record, copies)| visit(record, copies));
            }
            Address::Area(area) => {
                let found = self.by_place.locate_in_envelope_intersecting(*area).map(|placed| &placed.data);
                let mut found = Vec::from_iter(found);
                // A restored tree has another shape, which must not show in the results' evidence.
                found.sort_unstable();
                found.into_iter().for_each(|record| visit(record, self.placed.copies(record)));
            }
        }
    }
}

/// A tree is saved as its boxes.
mod corners {
    use rstar::RTree;
    use rstar::primitives::Rectangle;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Placed, Record};

    pub fn serialize<S: Serializer>(tree: &RTree<Placed>, serializer: S) -> Result<S::Ok, S::Error> {
        Vec::from_iter(tree.iter().map(|own| (own.geom().lower(), own.geom().upper(), &own.data))).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RTree<Placed>, D::Error> {
        let boxes = Vec::<([f64; 2], [f64; 2], Record)>::deserialize(deserializer)?.into_iter();
        let placed = boxes.map(|(lower, upper, record)| Placed::new(Rectangle::from_corners(lower, upper), record));
        Ok(RTree::bulk_load(placed.collect()))
    }
}
