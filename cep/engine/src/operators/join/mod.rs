//! A join of two feeds whose times lie within a bound of each other.
//!
//! A row finds its partners among those held on the other side, and is then held until the other side's watermark
//! rules out any more. So a pair is given at once, by whichever of its rows comes second.

mod cubes;
mod side;

use citypro_model::time::Watermark;
use datafusion::common::Result;

use self::cubes::{Cubes, set_cube};
use self::side::{Handle, Side};
use super::pairs::{LEFT, Pairing, RIGHT};
use super::{Context, Emit, Eviction, Holding, Operator, Progress, shift};
use crate::data::{Batch, Cells, Keys, Origins, Row, to_array};
use crate::limits::CHUNK_ROWS;
use crate::memory;
use crate::plan::{Join, JoinKind, Node};

pub struct IntervalJoin {
    pairing: Pairing,
    /// The least and greatest that the right row's time can be, less the left row's.
    bounds: (i64, i64),
    sides: [Side; 2],
}

/// A batch that has just come, and which of its rows have found a partner.
struct Probe {
    input: usize,
    batch: Batch,
    has_matched: Vec<bool>,
}

/// Gives each row the key that it is held under, and those that its partners may be held under.
struct Addresses {
    keys: Keys,
    places: Option<(Cells, Cubes)>,
    key: Vec<u8>,
}

impl Addresses {
    /// Visits the row's own key last, and gives it.
    fn visit(&mut self, row: usize, mut visit: impl FnMut(&[u8])) -> Option<&[u8]> {
        self.key.clear();
        self.key.extend_from_slice(self.keys.unless_null(row)?);
        let prefix = self.key.len();
        match &self.places {
            None => visit(&self.key),
            Some((places, cubes)) => {
                for cube in cubes.around(places.value(row).as_point()?).into_iter().rev() {
                    set_cube(&mut self.key, prefix, cube);
                    visit(&self.key);
                }
            }
        }
        Some(&self.key)
    }
}

impl IntervalJoin {
    pub fn new(join: &Join, node: &Node) -> Result<Self> {
        Ok(Self { pairing: Pairing::new(&join.matching, node)?, bounds: join.bounds, sides: Default::default() })
    }

    /// Tests candidate pairs by the column, and gives what the matching ones settle.
    fn test(&mut self, probe: &mut Probe, pairs: &[(u32, Handle)], context: &mut Context, emit: Emit) -> Result<()> {
        let (batch, other) = (&probe.batch, 1 - probe.input);
        let partners: Vec<&Row> = pairs.iter().map(|(_, handle)| self.sides[other].row(*handle)).collect();
        let rows = Vec::from_iter(pairs.iter().map(|(row, _)| *row));
        memory::need_copies(&batch.columns, &rows);
        let own = Batch::take_columns(&batch.columns, rows.into())?;
        let column = |(index, data_type)| to_array(data_type, partners.iter().map(|row| &row.values[index]));
        let theirs = self.pairing.types[other].iter().enumerate().map(column).collect();
        let columns = if probe.input == LEFT { [own, theirs] } else { [theirs, own] }.concat();
        let passing = self.pairing.conditions.passing(&columns, pairs.len(), context.health)?;

        if self.pairing.gives_pairs() {
            let (mut times, mut origins) =
                (Vec::with_capacity(passing.len()), Origins::with_capacity(passing.len(), 1));
            for pair in &passing {
                let (row, partner) = (pairs[*pair as usize].0 as usize, partners[*pair as usize]);
                let (own, theirs) = (batch.origins.get(row), partner.origin.view());
                times.push(batch.times[row].max(partner.time));
                if probe.input == LEFT { origins.push_pair(own, theirs) } else { origins.push_pair(theirs, own) }
            }
            emit(context, Batch { columns: Batch::take_columns(&columns, passing.clone().into())?, times, origins });
        }
        let mut settled = Vec::new();
        for (row, handle) in passing.into_iter().map(|pair| pairs[pair as usize]) {
            match self.pairing.kind {
                _ if probe.input == LEFT => probe.has_matched[row as usize] = true,
                JoinKind::Inner => {}
                JoinKind::Left => self.sides[LEFT].set_matched(handle),
                JoinKind::Anti | JoinKind::Mark(_) => {
                    settled.extend(self.sides[LEFT].remove(handle).map(|held| held.row))
                }
            }
        }
        self.give_marked(settled, context, emit);
        Ok(())
    }

    fn give_marked(&self, matched: Vec<Row>, context: &mut Context, emit: Emit) {
        if matches!(self.pairing.kind, JoinKind::Mark(_)) && !matched.is_empty() {
            let marks = vec![true; matched.len()];
            emit(context, self.pairing.marked(Batch::from_rows(&self.pairing.types[LEFT], matched), marks));
        }
    }
}

impl Operator for IntervalJoin {
    fn push(&mut self, input: usize, batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        let places =
            self.pairing.near.map(|(columns, metres)| (batch.cells(columns[input]), Cubes::for_distance(metres)));
        let mut addresses = Addresses { keys: Keys::new(&batch, &self.pairing.keys[input]), places, key: Vec::new() };
        let (least, greatest) = self.bounds;
        let (before, after) =
            if input == LEFT { (least, greatest) } else { (greatest.saturating_neg(), least.saturating_neg()) };

        let rows = batch.len();
        let mut probe = Probe { input, batch, has_matched: vec![false; rows] };
        let mut pairs = Vec::new();
        for row in 0..rows {
            let time = probe.batch.times[row];
            let times = time.saturating_add(before)..=time.saturating_add(after);
            addresses
                .visit(row, |key| self.sides[1 - input].find(key, &times, |handle| pairs.push((row as u32, handle))));
            if pairs.len() >= CHUNK_ROWS || (row + 1 == rows && !pairs.is_empty()) {
                self.test(&mut probe, &pairs, context, emit)?;
                pairs.clear();
            }
        }

        let (reader, mut settled) = (probe.batch.reader(), Vec::new());
        let reports_unmatched = input == LEFT && self.pairing.kind != JoinKind::Inner;
        for (row, has_matched) in probe.has_matched.iter().enumerate() {
            let key = addresses.visit(row, |_| {});
            if *has_matched && !self.pairing.gives_pairs() {
                settled.push(reader.row(row));
            } else if key.is_some() || reports_unmatched {
                self.sides[input].insert(reader.row(row), key, *has_matched);
            }
        }
        self.give_marked(settled, context, emit);
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let (least, greatest) = self.bounds;
        let left = inputs[LEFT].time;
        let right = inputs[RIGHT].time;
        let (mut unmatched, is_mark) = (Vec::new(), matches!(self.pairing.kind, JoinKind::Mark(_)));
        // An absence happens at its deadline. A mark is a property of the left row, and keeps that row's time.
        let delay = if is_mark { 0 } else { greatest.max(0) };
        self.sides[LEFT].expire(right.shifted(greatest.saturating_neg()).micros(), |held| {
            if !held.has_matched && self.pairing.kind != JoinKind::Inner {
                unmatched.push(Row { time: shift(held.row.time, delay), ..held.row });
            }
        });
        self.sides[RIGHT].expire(left.shifted(least).micros(), drop);
        if !unmatched.is_empty() {
            emit(context, self.pairing.unmatched(Batch::from_rows(&self.pairing.types[LEFT], unmatched)));
        }
        Ok(Progress::at(match self.pairing.kind {
            JoinKind::Inner | JoinKind::Left => left.min(right),
            _ => self.sides[LEFT].earliest().map_or(left, |(held, _)| Watermark::at(held).min(left)).shifted(delay),
        }))
    }

    fn state_bytes(&self) -> usize {
        self.sides.iter().map(Side::bytes).sum()
    }

    fn holdings(&self, holdings: &mut Vec<Holding>) {
        holdings.extend(self.sides.iter().flat_map(Side::holdings).map(|(_, holding)| holding));
    }

    fn evict(&mut self, eviction: &mut Eviction) {
        self.sides.iter_mut().for_each(|side| side.evict(eviction));
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&self.sides)
    }

    fn state_digest(&self) -> postcard::Result<u128> {
        Ok(self.sides[LEFT].digest()?.wrapping_add(self.sides[RIGHT].digest()?.rotate_left(1)))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(saved).map(|sides| self.sides = sides)
    }
}
