//! A join with reference tables. Each row sees them as they stood when it arrived, or else at its own event time.

use std::collections::VecDeque;

use arrow::array::{ArrayRef, RecordBatch};
use citypro_sql::places::{EARTH_RADIUS_METRES, read_places};
use datafusion::common::Result;
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, RTree};

use super::keyed::KeyMap;
use super::pairs::{LEFT, Pairing, RIGHT};
use super::tables::is_same_version;
use super::{Context, Emit, Event, Operator, OperatorTree, Tables};
use crate::data::{Batch, Keys};
use crate::limits::CHUNK_ROWS;
use crate::memory;
use crate::plan::{JoinKind, Matching, Node, Step};

/// Rows straddle a replacement only briefly, so few versions need an index at once.
const INDEXES_KEPT: usize = 3;

pub struct Lookup {
    pairing: Pairing,
    /// The plan that makes the right side from the tables.
    right: Node,
    table_names: Vec<String>,
    indexes: VecDeque<Index>,
}

struct Index {
    /// The tables' rows that it was made from.
    version: Vec<RecordBatch>,
    columns: Vec<ArrayRef>,
    finder: Finder,
}

enum Finder {
    ByKey(KeyMap<Vec<u32>>),
    ByPlace(RTree<GeomWithData<Rectangle<[f64; 2]>, u32>>),
}

impl Lookup {
    pub fn new(matching: &Matching, node: &Node) -> Result<Self> {
        let right = node.inputs[RIGHT].clone();
        OperatorTree::new(&right)?;
        let table_name =
            |node: &Node| if let Step::Table { name, .. } = &node.step { Some(name.clone()) } else { None };
        let table_names = right.walk().into_iter().filter_map(table_name).collect();
        Ok(Self { pairing: Pairing::new(matching, node)?, right, table_names, indexes: VecDeque::new() })
    }

    /// The time of the latest replacement up to `time`.
    fn version_start(&self, tables: &Tables, time: i64) -> Option<i64> {
        let replacements = self.table_names.iter().filter_map(|name| tables.replacements.get(name));
        replacements.filter_map(|versions| versions.range(..=time).next_back()).map(|(start, _)| *start).max()
    }

    /// Brings the index of the tables as they stood at `time` to the front.
    fn prepare(&mut self, time: i64, context: &mut Context) -> Result<()> {
        let version: Vec<_> = self.table_names.iter().filter_map(|name| context.tables.at(name, time)).collect();
        let is_same = |(a, b): (&RecordBatch, &&RecordBatch)| is_same_version(a, b);
        let known = self.indexes.iter().position(|index| index.version.iter().zip(&version).all(is_same));
        let index = match known.and_then(|position| self.indexes.remove(position)) {
            Some(index) => index,
            None => self.index(version.into_iter().cloned().collect(), time, context)?,
        };
        self.indexes.push_front(index);
        self.indexes.truncate(INDEXES_KEPT);
        Ok(())
    }

    fn index(&self, version: Vec<RecordBatch>, time: i64, context: &mut Context) -> Result<Index> {
        let Context { watermarks, sources, tables, .. } = *context;
        let context =
            &mut Context { event: Event::Tables { time }, watermarks, sources, tables, health: context.health };
        let mut batches = vec![Batch::from_rows(&self.pairing.types[RIGHT], Vec::new())];
        let mut stage = OperatorTree::new(&self.right)?;
        stage.read(context, &mut |_, batch| batches.push(batch));
        stage.advance(context, &mut |_, batch| batches.push(batch));
        let rows = Batch::concat(batches)?;

        let finder = if let Some((places, metres)) = self.pairing.near {
            let places = read_places(&rows.columns[places[RIGHT]])?.into_iter().zip(0..);
            let boxes = places
                .filter_map(|(place, row)| Some(GeomWithData::new(widened(place?.bounds()?, metres)?.into(), row)));
            Finder::ByPlace(RTree::bulk_load(boxes.collect()))
        } else {
            let (keys, mut by_key) = (Keys::new(&rows, &self.pairing.keys[RIGHT]), KeyMap::<Vec<u32>>::default());
            for row in 0..rows.len() {
                keys.unless_null(row)
                    .into_iter()
                    .for_each(|key| by_key.entry(key.into()).or_default().push(row as u32));
            }
            Finder::ByKey(by_key)
        };
        Ok(Index { version, columns: rows.columns, finder })
    }

    /// Joins rows that all see the tables as they stood at `time`.
    fn join(&mut self, batch: Batch, time: i64, context: &mut Context, emit: Emit) -> Result<()> {
        self.prepare(time, context)?;
        let (Self { pairing, .. }, index) = (&*self, &self.indexes[0]);
        let keys = Keys::new(&batch, &pairing.keys[LEFT]);
        let places =
            pairing.near.map(|(places, _)| read_places(&batch.columns[places[LEFT]])).transpose()?.unwrap_or_default();
        let any_will_do = !pairing.gives_pairs() && pairing.conditions.is_empty();
        let mut has_matched = vec![false; batch.len()];
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        for row in 0..batch.len() {
            match &index.finder {
                Finder::ByKey(by_key) => {
                    let found = keys.unless_null(row).and_then(|key| by_key.get(key)).into_iter().flatten();
                    rights.extend(found.take(if any_will_do { 1 } else { usize::MAX }));
                }
                Finder::ByPlace(tree) => {
                    let bounds = places.get(row).and_then(|place| widened(place.as_ref()?.bounds()?, 0.0));
                    let found = bounds.into_iter().flat_map(|bounds| tree.locate_in_envelope_intersecting(bounds));
                    rights.extend(found.map(|entry| entry.data));
                }
            }
            lefts.resize(rights.len(), row as u32);
            if lefts.len() >= CHUNK_ROWS || (row + 1 == batch.len() && !lefts.is_empty()) {
                let (lefts, rights) = (std::mem::take(&mut lefts), std::mem::take(&mut rights));
                memory::need_copies(&batch.columns, &lefts);
                memory::need_copies(&index.columns, &rights);
                let mut pairs = batch.take(&lefts)?;
                pairs.columns.extend(Batch::take_columns(&index.columns, rights.clone().into())?);
                let passing = pairing.conditions.passing(&pairs.columns, pairs.len(), context.health)?;
                passing.iter().for_each(|pair| has_matched[lefts[*pair as usize] as usize] = true);
                if pairing.gives_pairs() {
                    pairs.origins.fork(rights.into_iter().map(u64::from));
                    emit(context, pairs.retain(&passing)?);
                }
            }
        }
        match pairing.kind {
            JoinKind::Inner => {}
            JoinKind::Mark(_) => emit(context, pairing.marked(batch, has_matched)),
            JoinKind::Left | JoinKind::Anti => {
                let unmatched: Vec<u32> = (0..batch.len() as u32).filter(|row| !has_matched[*row as usize]).collect();
                emit(context, pairing.unmatched(batch.retain(&unmatched)?));
            }
        }
        Ok(())
    }
}

impl Operator for Lookup {
    fn push(&mut self, _: usize, batch: Batch, context: &mut Context, emit: Emit) -> Result<()> {
        if !self.table_names.iter().any(|name| context.tables.replacements.contains_key(name)) {
            return self.join(batch, i64::MIN, context, emit);
        }
        let mut by_version = std::collections::BTreeMap::<_, Vec<u32>>::new();
        for (row, event_time) in batch.times.iter().copied().enumerate() {
            let time = match (context.tables.noted_time(batch.origins.get(row), context.sources), context.event) {
                (None, _) => event_time,
                // A long window cites only its first rows, and must not keep to the tables of their day.
                (Some(noted), Event::Progress) => noted.max(event_time),
                (Some(noted), _) => noted,
            };
            by_version.entry(self.version_start(context.tables, time)).or_default().push(row as u32);
        }
        by_version
            .iter()
            .try_for_each(|(start, rows)| self.join(batch.take(rows)?, start.unwrap_or(i64::MIN), context, emit))
    }
}

/// A box in degrees that holds everything within `metres` of `bounds`.
pub fn widened(bounds: geo::Rect, metres: f64) -> Option<AABB<[f64; 2]>> {
    /// Covers rounding, and the bow of a long edge away from the straight line between its ends.
    const MARGIN: f64 = 1.01;
    let (low, high) = (bounds.min(), bounds.max());
    let bow = if metres > 0.0 { bounds.width().to_radians().powi(2).to_degrees() / 8.0 } else { 0.0 };
    let lats = MARGIN * (metres.max(0.0) / EARTH_RADIUS_METRES).to_degrees() + bow;
    let lons = lats / (low.y.abs().max(high.y.abs()) + lats).min(90.0).to_radians().cos();
    let wraps = metres > 0.0 && (low.x - lons < -180.0 || high.x + lons > 180.0);
    let (west, east) = if wraps { (-360.0, 360.0) } else { (low.x - lons, high.x + lons) };
    let corners = [[west, low.y - lats], [east, high.y + lats]];
    corners.as_flattened().iter().all(|axis| axis.is_finite()).then(|| AABB::from_corners(corners[0], corners[1]))
}
