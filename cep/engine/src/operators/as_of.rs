//! `ASOF JOIN`: each left row with the latest right row of its key.

use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::keyed::{KEY_OVERHEAD_BYTES, KeyMap};
use super::pairs::{LEFT, RIGHT};
use super::sort::Sort;
use super::{Context, Emit, Eviction, Holding, Operator, Progress, positions, types};
use crate::data::{Batch, Keys, Origins, Row, Value, to_array};
use crate::plan::{Column, Node};

pub struct AsOf {
    keys: [Vec<usize>; 2],
    /// A right row of the same time is not yet the latest.
    is_strict: bool,
    right_types: Vec<DataType>,
    waiting: [Sort; 2],
    latest: KeyMap<Row>,
    latest_bytes: usize,
}

impl AsOf {
    pub fn new(keys: &[(Column, Column)], is_strict: bool, node: &Node) -> Result<Self> {
        let (left, right) = (&node.inputs[LEFT].columns, &node.inputs[RIGHT].columns);
        Ok(Self {
            keys: [
                positions(left, keys.iter().map(|keys| &keys.0))?,
                positions(right, keys.iter().map(|keys| &keys.1))?,
            ],
            is_strict,
            right_types: types(right),
            waiting: [Sort::new(&[], left)?, Sort::new(&[], right)?],
            latest: KeyMap::default(),
            latest_bytes: 0,
        })
    }

    fn remember(&mut self, key: Option<&[u8]>, row: Row) {
        let Some(key) = key else { return };
        self.latest_bytes += row.bytes();
        match self.latest.get_mut(key) {
            Some(latest) => self.latest_bytes -= std::mem::replace(latest, row).bytes(),
            None => {
                self.latest_bytes += key.len() + KEY_OVERHEAD_BYTES;
                self.latest.insert(key.into(), row);
            }
        }
    }
}

fn bytes_of(key: &[u8], latest: &Row) -> usize {
    KEY_OVERHEAD_BYTES + key.len() + latest.bytes()
}

impl Operator for AsOf {
    fn push(&mut self, input: usize, batch: Batch, _: &mut Context, _: Emit) -> Result<()> {
        self.waiting[input].hold(batch)
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let watermark = inputs[LEFT].time.min(inputs[RIGHT].time);
        let right = self.waiting[RIGHT].release(watermark, context.sources)?;
        let right = right.unwrap_or_else(|| Batch::from_rows(&self.right_types, Vec::new()));
        let (right_keys, reader) = (Keys::new(&right, &self.keys[RIGHT]), right.reader());
        let mut unread = (0..right.len()).peekable();

        if let Some(mut left) = self.waiting[LEFT].release(watermark, context.sources)? {
            let left_keys = Keys::new(&left, &self.keys[LEFT]);
            let mut columns = vec![Vec::with_capacity(left.len()); self.right_types.len()];
            let mut origins = Origins::with_capacity(left.len(), 1);
            for (row, time) in left.times.iter().enumerate() {
                let last = time.saturating_sub(self.is_strict.into());
                while let Some(row) = unread.next_if(|row| right.times[*row] <= last) {
                    self.remember(right_keys.unless_null(row), reader.row(row));
                }
                let latest = left_keys.unless_null(row).and_then(|key| self.latest.get(key));
                for (index, column) in columns.iter_mut().enumerate() {
                    column.push(latest.map_or(Value::Null, |latest| latest.values[index].clone()));
                }
                match latest {
                    Some(latest) => origins.push_pair(left.origins.get(row), latest.origin.view()),
                    None => origins.push(left.origins.get(row)),
                }
            }
            left.origins = origins;
            left.columns.extend(
                self.right_types.iter().zip(&columns).map(|(data_type, values)| to_array(data_type, values.iter())),
            );
            emit(context, left);
        }
        unread.for_each(|row| self.remember(right_keys.unless_null(row), reader.row(row)));
        if watermark.has_ended() {
            (self.latest, self.latest_bytes) = Default::default();
        }
        Ok(Progress::at(watermark))
    }

    fn state_bytes(&self) -> usize {
        self.latest_bytes + self.waiting.iter().map(Sort::state_bytes).sum::<usize>()
    }

    fn holdings(&self, holdings: &mut Vec<Holding>) {
        holdings.extend(self.latest.iter().map(|(key, row)| Holding::new(row.time, bytes_of(key, row))));
        self.waiting.iter().for_each(|rows| rows.holdings(holdings));
    }

    fn evict(&mut self, eviction: &mut Eviction) {
        self.latest.retain(|key, row| !eviction.takes(Holding::new(row.time, bytes_of(key, row)), row.time..=row.time));
        self.latest_bytes = self.latest.iter().map(|(key, row)| bytes_of(key, row)).sum();
        self.waiting.iter_mut().for_each(|rows| rows.evict(eviction));
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&(self.waiting[LEFT].save()?, self.waiting[RIGHT].save()?, &self.latest, self.latest_bytes))
    }

    fn state_digest(&self) -> postcard::Result<u128> {
        let waiting = self.waiting[LEFT].state_digest()?.wrapping_add(self.waiting[RIGHT].state_digest()?);
        Ok(waiting.wrapping_add(super::digest_of_parts(self.latest.iter())?))
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        let (left, right): (Vec<u8>, Vec<u8>);
        (left, right, self.latest, self.latest_bytes) = postcard::from_bytes(saved)?;
        self.waiting[LEFT].restore(&left)?;
        self.waiting[RIGHT].restore(&right)
    }
}
