//! Whether each left row of a join has any partner.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::change::{Bag, Change, ENTRY_BYTES, Record, Weighed, instants};

#[derive(Default, Serialize, Deserialize)]
pub struct Existence {
    by_key: HashMap<Record, Keyed>,
    pub bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Keyed {
    partners: i64,
    rows: Bag<Record>,
}

impl Existence {
    /// The record of each of `partners` is the key that it has. `give` takes a left row's change, and whether that
    /// row has a partner.
    pub fn apply(
        &mut self,
        rows: &[Change],
        key_of: impl Fn(&Record) -> Record,
        partners: &[Change],
        mut give: impl FnMut(Change, bool),
    ) {
        let (mut rows, mut instants) = (rows.iter().peekable(), instants(partners));
        loop {
            let partners = instants.next();
            while let Some(row) = rows.next_if(|row| partners.is_none_or(|partners| row.time < partners[0].time)) {
                self.update(&key_of(&row.record), |keyed, bytes| {
                    keyed.rows.add(row.record.clone(), row.weight, bytes);
                    give(row.clone(), keyed.partners > 0);
                });
            }
            match partners {
                Some(partners) => self.count(partners, &mut give),
                None => return,
            }
        }
    }

    /// The changes of one instant are netted first, so a partner that only moves disturbs no row.
    fn count(&mut self, partners: &[Change], give: &mut impl FnMut(Change, bool)) {
        let (time, mut net) = (partners[0].time, IndexMap::<&Record, i64, RandomState>::default());
        partners.iter().for_each(|partner| *net.entry(&partner.record).or_default() += partner.weight);
        for (key, weight) in net.into_iter().filter(|(_, weight)| *weight != 0) {
            self.update(key, |keyed, _| {
                let had_any = keyed.partners > 0;
                keyed.partners += weight;
                if had_any != (keyed.partners > 0) {
                    for (record, copies) in keyed.rows.iter() {
                        give(record.clone().at(time, -copies), had_any);
                        give(record.clone().at(time, copies), !had_any);
                    }
                }
            });
        }
    }

    fn update(&mut self, key: &Record, change: impl FnOnce(&mut Keyed, &mut usize)) {
        let key_bytes = || key.bytes() + size_of::<Keyed>() + ENTRY_BYTES;
        let keyed = self.by_key.entry(key.clone()).or_insert_with(|| {
            self.bytes += key_bytes();
            Keyed::default()
        });
        change(keyed, &mut self.bytes);
        if keyed.partners == 0 && keyed.rows.is_empty() {
            self.bytes -= key_bytes();
            self.by_key.remove(key);
        }
    }
}
