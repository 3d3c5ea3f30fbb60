//! Messages on a feed's topic: a run of one edge's rows, and the watermark that follows them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray, UInt8Array, UInt64Array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, TimestampMicrosecondType, UInt8Type, UInt64Type};
use bytes::Bytes;
use citypro_model::RawJson;
use citypro_model::lateness::Timeliness;
use citypro_model::position::Stamp;
use citypro_model::schema::{UTC, timestamp_type};
use citypro_model::time::Watermark;
use serde::{Deserialize, Serialize};

use crate::{MAX_MESSAGE_BYTES, WireError, frame, rows};

const KIND: &[u8; 4] = b"CPRW";

#[derive(Debug, Clone, PartialEq)]
pub struct Envelope {
    pub stamp: Stamp,
    /// The contract's columns. They carry their schema, so a consumer needs no earlier contract to read them.
    pub rows: RecordBatch,
    /// One for each row.
    pub marks: Vec<Mark>,
    /// Takes back rows sent earlier. An envelope that has one has no rows.
    pub retraction: Option<Retraction>,
    /// The edge keeps its rows before this sequence number to itself, so any that have not come are not missing.
    pub withheld_until: u64,
    /// What an edge's cache keeps with the rows. It never leaves the edge.
    pub note: Option<RawJson>,
}

/// The edge's judgement of a row. Nobody judges it again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub timeliness: Timeliness,
    pub change: Change,
    pub received_at: i64,
    /// Names the reading of a file that the row came from, or is 0.
    pub load: u64,
}

/// Takes rows from a load. Retractions take effect in their order, and may be repeated.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retraction {
    pub load: u64,
    /// With none, every row that the load still has is removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transfer>,
}

/// Rows that stay as they are, and belong to another load from now on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub to: u64,
    /// In order.
    pub sequences: Vec<Range<u64>>,
}

impl Retraction {
    pub fn of_all(load: u64) -> Self {
        Self { load, transfer: None }
    }

    /// The load that a row of `load` belongs to afterwards, unless it is removed.
    pub fn load_after(&self, load: u64, sequence: u64) -> Option<u64> {
        if load != self.load {
            return Some(load);
        }
        let Transfer { to, sequences } = self.transfer.as_ref()?;
        let next = sequences.get(sequences.partition_point(|run| run.end <= sequence));
        Some(if next.is_some_and(|run| run.contains(&sequence)) { *to } else { load })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Change {
    Insert = 0,
    /// Other values for a known key.
    Update = 1,
    Delete = 2,
    /// An update that changes the event time too.
    Move = 3,
}

impl Change {
    fn from_code(code: u8) -> Option<Self> {
        [Self::Insert, Self::Update, Self::Delete, Self::Move].get(usize::from(code)).copied()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update | Self::Move => "update",
            Self::Delete => "delete",
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    stamp: Stamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    retraction: Option<Retraction>,
    #[serde(default)]
    withheld_until: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<RawJson>,
}

impl Envelope {
    /// An envelope that only moves time.
    pub fn empty(stamp: Stamp) -> Self {
        Self {
            stamp,
            rows: RecordBatch::new_empty(Arc::new(Schema::empty())),
            marks: Vec::new(),
            retraction: None,
            withheld_until: 0,
            note: None,
        }
    }

    pub fn len(&self) -> usize {
        self.marks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    pub fn end_sequence(&self) -> u64 {
        self.stamp.first_sequence.saturating_add(self.len() as u64)
    }

    /// The envelope without its first `count` rows.
    pub fn skip(&self, count: usize) -> Self {
        self.slice(count, self.len() - count)
    }

    pub fn slice(&self, start: usize, length: usize) -> Self {
        let mut stamp =
            Stamp { first_sequence: self.stamp.first_sequence.saturating_add(start as u64), ..self.stamp.clone() };
        if start + length < self.len() {
            // Time must not pass rows that are still to come.
            stamp.watermark = Watermark::NONE;
            stamp.clock = Watermark::NONE;
        }
        Self {
            stamp,
            rows: self.rows.slice(start, length),
            marks: self.marks[start..start + length].to_vec(),
            retraction: self.retraction.clone(),
            withheld_until: self.withheld_until,
            note: None,
        }
    }

    /// Joins each run of envelopes that follow one another and share a schema, and drops their notes.
    pub fn coalesce(envelopes: &[Self]) -> Result<Vec<Self>, WireError> {
        let mut joined = Vec::new();
        let mut rest = envelopes;
        while let [first, ..] = rest {
            let schema = rest.iter().find(|envelope| !envelope.is_empty()).unwrap_or(first).rows.schema();
            let continues = |pair: &[Self]| {
                pair.iter().all(|envelope| envelope.retraction.is_none())
                    && pair[1].stamp.origin() == first.stamp.origin()
                    && pair[1].stamp.first_sequence == pair[0].end_sequence()
                    && (pair[1].is_empty() || pair[1].rows.schema() == schema)
            };
            let (run, later) = rest.split_at(1 + rest.windows(2).take_while(|pair| continues(pair)).count());
            let batches = run.iter().filter(|envelope| !envelope.is_empty()).map(|envelope| &envelope.rows);
            joined.push(Self {
                stamp: Stamp { first_sequence: first.stamp.first_sequence, ..run[run.len() - 1].stamp.clone() },
                rows: concat_batches(&schema, batches).map_err(WireError::malformed)?,
                marks: run.iter().flat_map(|envelope| &envelope.marks).copied().collect(),
                retraction: first.retraction.clone(),
                withheld_until: first.withheld_until,
                note: None,
            });
            rest = later;
        }
        Ok(joined)
    }

    pub fn encode(&self) -> Result<Bytes, WireError> {
        let body = if self.is_empty() { Vec::new() } else { rows::encode(&self.marked_rows()?)? };
        let (retraction, withheld_until) = (self.retraction.clone(), self.withheld_until);
        let header = Header { stamp: self.stamp.clone(), retraction, withheld_until, note: self.note.clone() };
        frame::encode(KIND, &header, &body)
    }

    /// Messages that each fit the broker, in order.
    pub fn encode_split(&self) -> Result<Vec<Bytes>, WireError> {
        let whole = self.encode()?;
        if whole.len() <= MAX_MESSAGE_BYTES || self.len() <= 1 {
            return Ok(vec![whole]);
        }
        let step = self.len().div_ceil(whole.len() / MAX_MESSAGE_BYTES + 1);
        let pieces = (0..self.len()).step_by(step).map(|start| self.slice(start, step.min(self.len() - start)));
        Ok(pieces.map(|piece| piece.encode_split()).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Reads only the header, for those who pass a message on.
    pub fn stamp_of(message: &[u8]) -> Result<Stamp, WireError> {
        frame::decode::<Header>(KIND, message).map(|(header, _)| header.stamp)
    }

    pub fn decode(message: &[u8]) -> Result<Self, WireError> {
        let (Header { stamp, retraction, withheld_until, note }, body) = frame::decode(KIND, message)?;
        if body.is_empty() {
            return Ok(Self { retraction, withheld_until, note, ..Self::empty(stamp) });
        }
        let marked = rows::decode(body)?;
        let marks = read_marks(marked.columns()).ok_or_else(|| WireError::malformed("its rows lack their marks"))?;
        let fields: Vec<_> = (0..marked.num_columns() - mark_fields().len()).collect();
        let rows = marked.project(&fields).map_err(WireError::malformed)?;
        Ok(Self { stamp, rows, marks, retraction, withheld_until, note })
    }

    /// When the edge received each row.
    pub fn received_at(&self) -> ArrayRef {
        let times = TimestampMicrosecondArray::from_iter_values(self.marks.iter().map(|mark| mark.received_at));
        Arc::new(times.with_timezone(UTC))
    }

    pub fn loads(&self) -> ArrayRef {
        Arc::new(UInt64Array::from_iter_values(self.marks.iter().map(|mark| mark.load)))
    }

    fn marked_rows(&self) -> Result<RecordBatch, WireError> {
        let codes =
            |code: fn(&Mark) -> u8| Arc::new(UInt8Array::from_iter_values(self.marks.iter().map(code))) as ArrayRef;
        let marks =
            [codes(|mark| mark.timeliness as u8), codes(|mark| mark.change as u8), self.received_at(), self.loads()];
        let fields = self.rows.schema_ref().fields().iter().cloned().chain(mark_fields().map(Arc::new));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        RecordBatch::try_new(schema, [self.rows.columns(), &marks].concat()).map_err(WireError::malformed)
    }
}

fn mark_fields() -> [Field; 4] {
    [
        Field::new("_timeliness", DataType::UInt8, false),
        Field::new("_change", DataType::UInt8, false),
        Field::new("_received_at", timestamp_type(), false),
        Field::new("_load", DataType::UInt64, false),
    ]
}

fn read_marks(columns: &[ArrayRef]) -> Option<Vec<Mark>> {
    let [timeliness, change, received_at, load] = columns.last_chunk()?;
    let timeliness = timeliness.as_primitive_opt::<UInt8Type>()?.values();
    let change = change.as_primitive_opt::<UInt8Type>()?.values();
    let received_at = received_at.as_primitive_opt::<TimestampMicrosecondType>()?.values();
    let load = load.as_primitive_opt::<UInt64Type>()?.values();
    let mark = |row: usize| {
        let (timeliness, change) = (Timeliness::from_code(timeliness[row])?, Change::from_code(change[row])?);
        Some(Mark { timeliness, change, received_at: received_at[row], load: load[row] })
    };
    (0..load.len()).map(mark).collect()
}
