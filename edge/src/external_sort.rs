//! One pass over what a source has, such as a scan of files or a poll, delivered in order of event time.
//!
//! Exports are rarely sorted, and unsorted most of their rows would be late. The sort spills to disk, so memory does
//! not grow with the pass. Give each row an id: the source's position moves only with the last delivery, and a pass
//! that a crash cuts short is made again from its start.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::{Int64Type, SchemaRef, UInt64Type};
use citypro_model::Contract;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{SessionConfig, SessionContext, ident};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::delivery::{Delivery, Restoring, Tag};
use crate::feed::{Feed, event_times, text_bytes};
use crate::sealed_rows::RowSeal;
use crate::shape::take_rows;

const SORT_MEMORY_BYTES: usize = 96 << 20;
/// The sort needs room for a few of its batches at once, however wide their rows.
const BATCH_BYTES: usize = 2 << 20;
const DELIVERY_ROWS: usize = 4096;
const KEPT_REFUSAL_BYTES: usize = 8 << 20;
const TAGS: [&str; 9] =
    ["_time", "_order", "_input", "_line", "_id", "_load", "_is_deleted", "_committed_at", "_place"];

pub struct ExternalSort {
    feed: Arc<Feed>,
    /// For rows of loads' copies, with the contract that they are in.
    restores: Option<(Restoring, Arc<Contract>)>,
    /// Made by the first rows, if they must not spill as they are.
    seal: Option<RowSeal>,
    /// Started by the first rows, since most polls find none.
    sort: Option<RunningSort>,
    rows_added: u64,
    has_changes: bool,
    /// Gathers the refusals, which go with the last delivery.
    closing: Delivery,
    refusal_bytes: usize,
    abandoned: HashSet<Arc<str>>,
}

struct RunningSort {
    unsorted: mpsc::Sender<RecordBatch>,
    /// Gives the first sorted batch, which comes only when the input has ended, and the rest of them.
    sorting: AbortOnDropHandle<anyhow::Result<(Option<RecordBatch>, SendableRecordBatchStream)>>,
}

impl ExternalSort {
    pub fn new(feed: &Arc<Feed>) -> Self {
        let closing = Delivery::empty(feed.contract());
        Self {
            feed: feed.clone(),
            restores: None,
            seal: None,
            sort: None,
            rows_added: 0,
            has_changes: false,
            closing,
            refusal_bytes: 0,
            abandoned: HashSet::new(),
        }
    }

    /// For rows of which some may be changes. Those follow the rest, in order of commit.
    pub fn with_changes(feed: &Arc<Feed>) -> Self {
        Self { has_changes: true, ..Self::new(feed) }
    }

    pub fn restoring(feed: &Arc<Feed>, how: Restoring) -> Self {
        let contract = feed.running();
        Self { closing: Delivery::empty(&contract), restores: Some((how, contract)), ..Self::new(feed) }
    }

    pub async fn finish_restoring(self) -> anyhow::Result<()> {
        let closing = self.closing.clone();
        self.finish(closing).await
    }

    /// A trial wants a few rows soon, not all of them.
    pub fn has_enough(&self) -> bool {
        self.feed.is_trial() && self.rows_added + self.closing.received() > 0
    }

    pub async fn add(&mut self, part: Delivery) -> anyhow::Result<()> {
        self.closing.columns.merge(part.columns);
        self.closing.loads.extend(part.loads);
        for (input, refusal) in part.refused {
            self.refusal_bytes +=
                refusal.raw.len() + refusal.undecoded.as_ref().map_or(0, |bytes| bytes.len()) + refusal.reason.len();
            match self.refusal_bytes <= KEPT_REFUSAL_BYTES {
                true => self.closing.refused.push((input, refusal)),
                false => self.closing.more_refused += 1,
            }
        }
        self.feed.widest_row.fetch_max(text_bytes(&part.rows).into_iter().max().unwrap_or(0), Ordering::Relaxed);
        let step = (part.tags.len() / (part.rows.get_array_memory_size() / BATCH_BYTES + 1)).max(1);
        for (index, tags) in part.tags.chunks(step).enumerate() {
            // A slice would be charged for the whole of its buffers, so copy.
            let rows = take_rows(&part.rows, &(index * step..index * step + tags.len()).collect::<Vec<_>>())?;
            let tagged = self.tagged(&rows, tags)?;
            let sort = self.sort.take().map_or_else(|| self.start_sort(tagged.schema()), Ok)?;
            if sort.unsorted.send(tagged).await.is_err() {
                return sort.sorting.await?.map(drop).context("the rows cannot be sorted");
            }
            self.sort = Some(sort);
        }
        Ok(())
    }

    /// Leaves out all that `input` has given, as when a file turns out to be broken half way.
    pub fn abandon(&mut self, input: &str) {
        self.closing.refused.retain(|(from, _)| &**from != input);
        self.abandoned.insert(input.into());
    }

    /// Delivers the rows, and then `closing`, which holds the source's new position.
    pub async fn finish(self, closing: Delivery) -> anyhow::Result<()> {
        let contract = self.restores.as_ref().map_or(self.feed.contract(), |(_, contract)| contract);
        let restores = self.restores.as_ref().map(|(how, _)| *how);
        let (mut held, mut rows, mut bytes) = (Vec::new(), 0, 0);
        if let Some(RunningSort { unsorted, sorting }) = self.sort {
            drop(unsorted);
            let (mut next, mut rest) = sorting.await?.context("the rows cannot be sorted")?;
            while let Some(tagged) = next {
                if rows >= DELIVERY_ROWS || bytes >= BATCH_BYTES {
                    let part = Delivery::join(contract, std::mem::take(&mut held))?;
                    let (columns, loads) = (self.closing.columns.clone(), self.closing.loads.clone());
                    self.feed.deliver(Delivery { columns, loads, restores, ..part }).await;
                    (rows, bytes) = (0, 0);
                }
                let part = untagged(&tagged, self.seal.as_ref(), &self.abandoned, Delivery::empty(contract))?;
                (rows, bytes) = (rows + part.tags.len(), bytes + text_bytes(&part.rows).iter().sum::<usize>());
                held.push(part);
                next = rest.next().await.transpose().context("the rows cannot be sorted")?;
            }
        }
        let is_last = closing.is_last;
        let last = Delivery {
            is_last,
            restores,
            ..Delivery::join(contract, held.into_iter().chain([self.closing, closing]).collect())?
        };
        if last.received() > 0 || !last.positions.is_empty() || is_last {
            self.feed.deliver(last).await;
        }
        Ok(())
    }

    fn tagged(&mut self, rows: &RecordBatch, tags: &[Tag]) -> anyhow::Result<RecordBatch> {
        if self.rows_added == 0 && self.feed.must_seal() {
            self.seal = Some(RowSeal::new(rows.schema_ref())?);
        }
        let order = self.rows_added..self.rows_added + tags.len() as u64;
        self.rows_added = order.end;
        let times = match &self.restores {
            Some((_, contract)) => event_times(rows, contract).clone(),
            None => self.feed.event_times(rows)?,
        };
        let columns: [ArrayRef; TAGS.len()] = [
            Arc::new(times.reinterpret_cast::<Int64Type>()),
            Arc::new(UInt64Array::from_iter_values(order.clone())),
            Arc::new(StringArray::from_iter_values(tags.iter().map(|tag| &*tag.input))),
            Arc::new(UInt64Array::from_iter_values(tags.iter().map(|tag| tag.line))),
            Arc::new(BinaryArray::from_iter(tags.iter().map(|tag| tag.id))),
            Arc::new(UInt64Array::from_iter_values(tags.iter().map(|tag| tag.load))),
            Arc::new(BooleanArray::from_iter(tags.iter().map(|tag| Some(tag.is_deleted)))),
            Arc::new(Int64Array::from_iter(tags.iter().map(|tag| tag.committed_at))),
            Arc::new(UInt64Array::from_iter_values(
                tags.iter().zip(order).map(|(tag, order)| if tag.keeps_its_place { order + 1 } else { 0 }),
            )),
        ];
        let values = match &self.seal {
            Some(seal) => vec![seal.seal(rows.columns())?],
            None => rows.columns().to_vec(),
        };
        let names = (0..values.len()).map(|index| format!("value{index}")).chain(TAGS.map(String::from));
        let named = names.zip(values.into_iter().chain(columns)).map(|(name, column)| (name, column, true));
        Ok(RecordBatch::try_from_iter_with_nullable(named)?)
    }

    fn start_sort(&self, schema: SchemaRef) -> anyhow::Result<RunningSort> {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(SORT_MEMORY_BYTES, 1.0);
        let runtime = runtime.with_temp_file_path(self.feed.scratch_folder()).with_max_temp_directory_size(u64::MAX);
        let batch_rows = (BATCH_BYTES / (self.feed.widest_row.load(Ordering::Relaxed) + 1)).clamp(1, DELIVERY_ROWS);
        let config = SessionConfig::new().with_target_partitions(1).with_batch_size(batch_rows);
        let (unsorted, receiver) = mpsc::channel(1);
        let input = Arc::new(Unsorted { schema: schema.clone(), receiver: Mutex::new(Some(receiver)) });
        let table = Arc::new(StreamingTable::try_new(schema, vec![input])?);
        let rows = SessionContext::new_with_config_rt(config, runtime.build_arc()?).read_table(table)?;
        let by_commit = ["_committed_at", "_place"].into_iter().filter(|_| self.has_changes);
        let sorted =
            rows.sort(by_commit.chain(["_time", "_order"]).map(|key| ident(key).sort(true, true)).collect())?;
        let sorting = tokio::spawn(async move {
            let mut batches = sorted.execute_stream().await?;
            Ok((batches.next().await.transpose()?, batches))
        });
        Ok(RunningSort { unsorted, sorting: AbortOnDropHandle::new(sorting) })
    }
}

fn untagged(
    tagged: &RecordBatch,
    seal: Option<&RowSeal>,
    abandoned: &HashSet<Arc<str>>,
    empty: Delivery,
) -> anyhow::Result<Delivery> {
    let split = tagged.columns().split_last_chunk::<{ TAGS.len() }>();
    let (columns, [_, _, inputs, lines, ids, loads, deleted, commits, _]) =
        split.context("the sort dropped a column")?;
    let (lines, loads) = (lines.as_primitive::<UInt64Type>(), loads.as_primitive::<UInt64Type>());
    let commits = Vec::from_iter(commits.as_primitive::<Int64Type>());
    let (mut kept, mut tags) = (Vec::new(), Vec::new());
    for (row, (input, id)) in inputs.as_string::<i32>().iter().flatten().zip(ids.as_binary::<i32>()).enumerate() {
        if !abandoned.contains(input) {
            let id = id.and_then(|id| id.try_into().ok());
            kept.push(row);
            tags.push(Tag {
                input: input.into(),
                line: lines.value(row),
                id,
                load: loads.value(row),
                is_deleted: deleted.as_boolean().value(row),
                committed_at: commits[row],
                keeps_its_place: false,
            });
        }
    }
    let columns = seal.map_or_else(|| Ok(columns.to_vec()), |seal| seal.open(&columns[0]))?;
    let rows = take_rows(&RecordBatch::try_new(empty.rows.schema(), columns)?, &kept)?;
    Ok(Delivery { rows, tags, ..empty })
}

#[derive(Debug)]
struct Unsorted {
    schema: SchemaRef,
    receiver: Mutex<Option<mpsc::Receiver<RecordBatch>>>,
}

impl PartitionStream for Unsorted {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let receiver = self.receiver.lock().unwrap_or_else(PoisonError::into_inner).take();
        let batches =
            stream::iter(receiver).flat_map(|mut receiver| stream::poll_fn(move |context| receiver.poll_recv(context)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map(Ok)))
    }
}
