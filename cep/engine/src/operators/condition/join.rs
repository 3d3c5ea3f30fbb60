//! A join of two relations that change. Each change meets the rows that then stand on the other side.

use std::ops::Range;

use arrow::datatypes::DataType;
use citypro_sql::places::{is_shape, read_places};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::View;
use super::change::{Change, Record, merge};
use super::existence::Existence;
use super::rowwise::Selection;
use super::side::{Address, Side};
use crate::data::{Origin, Value, to_array};
use crate::limits::CHUNK_ROWS;
use crate::memory;
use crate::operators::lookup::widened;
use crate::operators::pairs::{LEFT, Pairing, RIGHT};
use crate::operators::{Context, Health};
use crate::plan::{JoinKind, Matching, Node};

pub struct Joining {
    pairing: Pairing,
    conditions: Selection,
    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    sides: [Side; 2],
    existence: Existence,
}

/// Pairs, each with its left row.
#[derive(Default)]
struct Pairs {
    whole: Vec<Change>,
    lefts: Vec<Change>,
}

impl Joining {
    pub fn new(matching: &Matching, node: &Node) -> Result<Self> {
        let both = [&node.inputs[LEFT].columns[..], &node.inputs[RIGHT].columns].concat();
        let conditions = Selection::new(&matching.conditions, &both)?;
        Ok(Self { pairing: Pairing::new(matching, node)?, conditions, state: State::default() })
    }

    /// A row that has none can have no partner.
    fn addresses(&self, side: usize, changes: &[Change]) -> Result<Vec<Option<Address>>> {
        let Pairing { keys, types, near, .. } = &self.pairing;
        let Some((places, metres)) = near else {
            let key = |change: &Change| change.record.pick(&keys[side]);
            return Ok(changes
                .iter()
                .map(key)
                .map(|key| (!key.iter().any(Value::is_null)).then_some(Address::Key(key)))
                .collect());
        };
        let type_of = |side: usize| -> &DataType { &types[side][places[side]] };
        // A shape's box must be the one that grows, to take in the bow of its edges.
        let grown = if is_shape(type_of(LEFT)) { LEFT } else { RIGHT };
        let metres = if side == grown { *metres } else { 0.0 };
        let column = to_array(type_of(side), changes.iter().map(|change| &change.record.values[places[side]]));
        Ok(read_places(&column)?
            .into_iter()
            .map(|place| widened(place?.bounds()?, metres).map(Address::Area))
            .collect())
    }

    fn pairs(&mut self, inputs: &[Vec<Change>], health: &mut Health) -> Result<Pairs> {
        let mut arrivals = Vec::new();
        for (side, changes) in inputs.iter().enumerate() {
            let addressed = changes.iter().zip(self.addresses(side, changes)?);
            arrivals.extend(addressed.filter_map(|(change, address)| Some((side, change, address?))));
        }
        arrivals.sort_by_key(|(_, change, _)| change.time);
        let (mut candidates, mut pairs) = (Pairs::default(), Pairs::default());
        for (side, Change { time, weight, record }, address) in arrivals {
            self.state.sides[1 - side].find(&address, |partner, copies| {
                let (left, right) = if side == LEFT { (record, partner) } else { (partner, record) };
                let values = left.values.iter().chain(right.values.iter()).cloned().collect();
                let origin = Origin::citing(left.origin.view().rows().chain(right.origin.view().rows()));
                candidates.whole.push(Record { values, origin }.at(*time, weight * copies));
                candidates.lefts.push(left.clone().at(*time, weight * copies));
            });
            self.state.sides[side].add(address, record.clone(), *weight);
            if candidates.whole.len() >= CHUNK_ROWS {
                self.sift(std::mem::take(&mut candidates), &mut pairs, health)?;
            }
        }
        self.sift(candidates, &mut pairs, health).map(|()| pairs)
    }

    fn sift(&self, candidates: Pairs, pairs: &mut Pairs, health: &mut Health) -> Result<()> {
        for index in self.conditions.passing(&candidates.whole, health)? {
            pairs.whole.extend(self.pairing.gives_pairs().then(|| candidates.whole[index].clone()));
            pairs.lefts.extend((self.pairing.kind != JoinKind::Inner).then(|| candidates.lefts[index].clone()));
        }
        memory::need(0);
        Ok(())
    }
}

impl View for Joining {
    fn apply(&mut self, inputs: Vec<Vec<Change>>, _: &Range<i64>, context: &mut Context) -> Result<Vec<Change>> {
        // Then all the left rows of a key have the same partners, which need only be counted.
        let do_keys_decide = self.pairing.conditions.is_empty();
        let needs_pairs = self.pairing.gives_pairs() || !do_keys_decide;
        let pairs = if needs_pairs { self.pairs(&inputs, context.health)? } else { Pairs::default() };
        let Pairing { kind, keys, types, .. } = &self.pairing;
        if *kind == JoinKind::Inner {
            return Ok(pairs.whole);
        }
        let key = |record: &Record, side: usize| Record::unsourced(record.pick(&keys[side]));
        let partners = if do_keys_decide {
            let keyed = inputs[RIGHT].iter().map(|right| key(&right.record, RIGHT).at(right.time, right.weight));
            keyed.filter(|key| !key.record.values.iter().any(Value::is_null)).collect()
        } else {
            pairs.lefts
        };
        let key_of = |left: &Record| if do_keys_decide { key(left, LEFT) } else { left.clone() };
        let mut singles = Vec::new();
        self.state.existence.apply(&inputs[LEFT], key_of, &partners, |Change { time, weight, record }, has_partner| {
            let record = match kind {
                JoinKind::Mark(_) => record.extended([Value::Bool(has_partner)]),
                _ if has_partner => return,
                JoinKind::Anti => record,
                JoinKind::Inner | JoinKind::Left => record.extended(types[RIGHT].iter().map(|_| Value::Null)),
            };
            singles.push(record.at(time, weight));
        });
        Ok(merge([pairs.whole, singles]))
    }

    fn state_bytes(&self) -> usize {
        self.state.existence.bytes + self.state.sides.iter().map(|side| side.bytes).sum::<usize>()
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&self.state)
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|state| self.state = state)
    }
}
