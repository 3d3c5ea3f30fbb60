//! Session windows. A session's bounds are known only when it closes, so its rows wait until then.

use arrow::datatypes::DataType;
use citypro_model::time::Watermark;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::keyed::{KeyState, Keyed, NEVER};
use super::{Context, Emit, Eviction, Holding, Operator, Progress, positions, types};
use crate::data::{Batch, Keys, Row, Value};
use crate::plan::{Node, Sessions};

pub struct SessionWindows {
    keys: Vec<usize>,
    gap: i64,
    types: Vec<DataType>,
    is_watched: bool,
    open: Keyed<Session>,
    /// Sessions that a row has closed. Ordered input comes only ahead of a watermark, which gives them out.
    closed: Vec<Session>,
}

#[derive(Default, Serialize, Deserialize)]
struct Session {
    rows: Vec<Row>,
    end: i64,
    bytes: usize,
}

impl KeyState for Session {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn deadline(&self) -> Option<i64> {
        Some(self.end)
    }

    fn last_active(&self) -> i64 {
        self.rows.last().map_or(i64::MIN, |row| row.time)
    }

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl SessionWindows {
    pub fn new(sessions: &Sessions, node: &Node, is_watched: bool) -> Result<Self> {
        let (keys, types) = (positions(&node.inputs[0].columns, &sessions.keys)?, types(&node.produced()));
        Ok(Self { keys, gap: sessions.gap, types, is_watched, open: Keyed::default(), closed: Vec::new() })
    }
}

impl Operator for SessionWindows {
    fn push(&mut self, _: usize, batch: Batch, _: &mut Context, _: Emit) -> Result<()> {
        let (keys, reader) = (Keys::new(&batch, &self.keys), batch.reader());
        for index in 0..batch.len() {
            let row = reader.row(index);
            self.open.update(keys.of(index), |session| {
                if !session.is_empty() && row.time > session.end {
                    self.closed.push(std::mem::take(session));
                }
                session.end = row.time.saturating_add(self.gap).min(NEVER - 1);
                session.bytes += row.bytes();
                session.rows.push(row);
            });
        }
        Ok(())
    }

    fn advance(&mut self, inputs: &[Progress], context: &mut Context, emit: Emit) -> Result<Progress> {
        let time = inputs[0].time;
        let mut closed = std::mem::take(&mut self.closed);
        self.open.expire(time, |session| closed.push(std::mem::take(session)));
        closed.sort_by(|a, b| {
            a.end.cmp(&b.end).then_with(|| context.sources.compare(a.rows[0].origin.view(), b.rows[0].origin.view()))
        });
        let rows = closed.into_iter().flat_map(|Session { rows, end, .. }| {
            let start = rows[0].time;
            rows.into_iter().map(move |mut row| {
                row.values.extend([Value::Int(start), Value::Int(end)]);
                Row { time: end, ..row }
            })
        });
        let rows: Vec<Row> = rows.collect();
        if !rows.is_empty() {
            emit(context, Batch::from_rows(&self.types, rows));
        }
        let starts = self.open.states().map(|session| Watermark::at(session.rows[0].time));
        Ok(Progress {
            time,
            earliest: if self.is_watched { starts.fold(time, Watermark::min) } else { Watermark::NONE },
        })
    }

    fn state_bytes(&self) -> usize {
        self.open.bytes()
    }

    fn holdings(&self, holdings: &mut Vec<Holding>) {
        self.open.holdings(holdings);
    }

    fn evict(&mut self, eviction: &mut Eviction) {
        self.open.evict(eviction, |session| session.rows[0].time..=session.last_active());
    }

    fn save(&self) -> postcard::Result<Vec<u8>> {
        self.open.save(|session| session)
    }

    fn state_digest(&self) -> postcard::Result<u128> {
        self.open.digest(|session| session)
    }

    fn restore(&mut self, saved: &[u8]) -> postcard::Result<()> {
        self.open.restore(saved, |session| session)
    }
}
