//! What a run of a feed's messages comes to. No I/O.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array, UInt64Array};
use arrow::compute::{max, min, take_record_batch};
use arrow::datatypes::TimestampMicrosecondType;
use citypro_broker::envelope::{Change, Retraction};
use citypro_broker::verification::Rejection;
use citypro_broker::{Envelope, Message, WireError, rows};
use citypro_model::lateness::Timeliness;
use citypro_model::time::Watermark;
use citypro_model::{Contract, ranges};

use super::disorder::Disorder;
use super::sequences::Sequences;
use crate::db::topics::TopicProgress;
use crate::error::Result;
use crate::repository::{DAY, Edit, FileWriter, Removal, RetractedLoad, rewriting, stored_schema};

pub struct DecodedRun {
    /// As they are to be stored, but for what `retracted` does to them.
    pub rows: Vec<RecordBatch>,
    pub retracted: Vec<RetractedLoad>,
    pub rejections: Vec<Rejection>,
    pub progress: TopicProgress,
    pub sequences: Sequences,
    pub disorder: Disorder,
}

impl DecodedRun {
    pub fn from_run(
        run: &[Message],
        contract: &Contract,
        mut progress: TopicProgress,
        mut sequences: Sequences,
        expired: &[Removal],
        erasing: &Edit,
    ) -> anyhow::Result<Self> {
        let (mut batches, mut retracted, mut rejections) = (Vec::new(), Vec::new(), Vec::new());
        let mut disorder = Disorder::default();
        for message in run {
            progress.position.offset = message.offset + 1;
            let read = Envelope::decode(&message.payload).and_then(|envelope| {
                Ok((
                    stored_rows(&envelope, contract).map_err(|cause| WireError::Malformed(cause.to_string()))?,
                    envelope,
                ))
            });
            let (rows, envelope) = match read {
                Err(WireError::Malformed(cause)) => {
                    // The next envelope shows the gap, so its rows are counted as missing.
                    tracing::warn!("passed over message {} of `{}`: {cause}", message.offset, contract.feed);
                    rejections.push(Rejection::Malformed);
                    continue;
                }
                other => other?,
            };
            let clock = progress.position.edges.get(&envelope.stamp.edge).map_or(Watermark::NONE, |edge| edge.clock);
            let admitted = sequences.admit(&mut progress, &envelope);
            disorder.note(&envelope, &admitted, clock);
            let new_rows: u64 = admitted.sequences.iter().map(ranges::length).sum();
            rejections.extend((new_rows < envelope.len() as u64).then_some(Rejection::Replayed));
            for new in &admitted.sequences {
                let (first, count) =
                    ((new.start - envelope.stamp.first_sequence) as usize, ranges::length(new) as usize);
                batches.push(rows.slice(first, count));
            }
            if let Some(Retraction { load, transfer }) = envelope.retraction {
                retracted.push(RetractedLoad { edge: envelope.stamp.edge, load, transfer });
            }
        }
        let kept = |rows| erasing(expired.iter().try_fold(rows, |rows, removal| rewriting::remove(&rows, removal))?);
        let mut rows = batches.into_iter().map(kept).collect::<anyhow::Result<Vec<_>>>()?;
        rows.retain(|rows| rows.num_rows() > 0);
        Ok(Self { rows, retracted, rejections, progress, sequences, disorder })
    }
}

/// A file for each day of event time.
#[derive(Default)]
pub struct DayFiles(pub BTreeMap<i64, FileWriter>);

impl DayFiles {
    pub fn of(rows: Vec<RecordBatch>, contract: &Contract, retracting: Option<Edit>) -> anyhow::Result<Self> {
        let mut days = Self::default();
        for rows in rows {
            days.write(&retracting.iter().try_fold(rows, |rows, edit| edit(rows))?, contract)?;
        }
        Ok(days)
    }

    fn write(&mut self, rows: &RecordBatch, contract: &Contract) -> anyhow::Result<()> {
        let times = rows.column(contract.time_index().unwrap_or(0)).as_primitive::<TimestampMicrosecondType>();
        let [first, last] = [min(times), max(times)].map(|time| time.map(|time| time.div_euclid(DAY)));
        if let Some(day) = first.filter(|_| first == last && times.null_count() == 0) {
            return self.writer(day, contract)?.write(rows);
        }
        let mut by_day = BTreeMap::<i64, Vec<u32>>::new();
        for (time, row) in times.iter().zip(0..).filter_map(|(time, row)| Some((time?, row))) {
            by_day.entry(time.div_euclid(DAY)).or_default().push(row);
        }
        for (day, indices) in by_day {
            self.writer(day, contract)?.write(&take_record_batch(rows, &UInt32Array::from(indices))?)?;
        }
        Ok(())
    }

    fn writer(&mut self, day: i64, contract: &Contract) -> anyhow::Result<&mut FileWriter> {
        Ok(match self.0.entry(day) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(FileWriter::new(contract, day, 0)?),
        })
    }
}

fn stored_rows(envelope: &Envelope, contract: &Contract) -> Result<RecordBatch, arrow::error::ArrowError> {
    let marks = || envelope.marks.iter();
    let added: [ArrayRef; 8] = [
        Arc::new(StringArray::from_iter_values(repeat_n(envelope.stamp.origin(), envelope.len()))),
        Arc::new(UInt64Array::from_iter_values(envelope.stamp.first_sequence..envelope.end_sequence())),
        Arc::new(BooleanArray::from_iter(marks().map(|mark| Some(mark.timeliness != Timeliness::OnTime)))),
        Arc::new(StringArray::from_iter_values(marks().map(|mark| mark.change.name()))),
        envelope.received_at(),
        envelope.loads(),
        Arc::new(BooleanArray::from_iter(marks().map(|mark| Some(mark.change == Change::Move)))),
        Arc::new(BooleanArray::from_iter(marks().map(|mark| Some(mark.timeliness == Timeliness::Late)))),
    ];
    RecordBatch::try_new(
        stored_schema(contract),
        [rows::conform(&envelope.rows, &contract.schema())?.columns(), &added].concat(),
    )
}
