//! One table's stored rows, sorted by event time, with the numbers that their edges gave them.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Context;
use arrow::array::{AsArray, BooleanArray, RecordBatch, Scalar, StringArray};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, TimestampMicrosecondType, UInt64Type};
use chrono_tz::Tz;
use citypro_model::position::split_origin;
use citypro_model::schema::UTC;
use datafusion::common::ScalarValue;
use datafusion::prelude::{Expr, ident, lit};

use super::input::{Input, KeySlice, Replay};
use crate::repository::{Repository, StoredFeed};

/// Rules are given this many rows between two watermarks, which is little against the least state budget.
const ROWS_PER_RUN: usize = 1_024;

/// The platform's columns come first in a run, at these places, and then the feed's.
const TIME: usize = 0;
const ORIGIN: usize = 1;
const SEQUENCE: usize = 2;
const RECEIVED_AT: usize = 3;
const IS_LATE: usize = 4;

/// Some rows in order of time. It is never empty.
pub struct Run(RecordBatch);

pub async fn read(
    repository: &Repository,
    replay: &Replay,
    input: &Input,
    times: &RangeInclusive<i64>,
) -> anyhow::Result<VecDeque<Run>> {
    let stored =
        StoredFeed::new(repository.store.clone(), input.contract.clone(), i64::MIN..=i64::MAX).with_backfill_column();
    let stored = if input.is_revisions() { stored.received_in(times.clone()) } else { stored };
    let time = ident(if input.is_revisions() { "_received_at" } else { input.time_column() });
    let at = |micros: &i64| lit(ScalarValue::TimestampMicrosecond(Some(*micros), Some(UTC.into())));
    let is_first_version = ident("_change").eq(lit("insert"));
    let mut wanted = vec![time.clone().gt_eq(at(times.start())), time.clone().lt_eq(at(times.end()))];
    wanted.push(if input.is_revisions() { !is_first_version } else { is_first_version });
    wanted.extend((!replay.takes_backfill).then(|| !is_backfill(input)));

    let own =
        [time.alias(input.time_column()), ident("_origin"), ident("_sequence"), ident("_received_at"), ident("_late")];
    let fields = input.fields.iter().filter(|field| *field != input.time_column()).map(ident);
    let rows = repository.query_context(Tz::UTC)?.read_table(Arc::new(stored))?;
    let rows = rows.filter(wanted.into_iter().reduce(Expr::and).context("there is no condition")?)?;
    let rows = rows.select(own.into_iter().chain(fields))?;
    let order = [input.time_column(), "_origin", "_sequence"].map(|column| ident(column).sort(true, true));

    let mut runs = VecDeque::new();
    for batch in rows.sort(order.to_vec())?.collect().await? {
        let mut batch = filter_record_batch(&batch, &is_between_positions(&batch, input))?;
        if let Some(keys) = &replay.keys {
            batch = filter_record_batch(&batch, &keys.holds(&batch, &input.table)?)?;
        }
        let starts = (0..batch.num_rows()).step_by(ROWS_PER_RUN);
        runs.extend(starts.map(|start| Run(batch.slice(start, ROWS_PER_RUN.min(batch.num_rows() - start)))));
    }
    Ok(runs)
}

/// Files of format 1 do not tell back-fill from other late rows. Under their defaults, every late row was.
fn is_backfill(input: &Input) -> Expr {
    let was_backfill = ident("_late").and(lit(input.contract.late_horizon.is_none()));
    ident("_backfill").is_true().or(ident("_backfill").is_null().and(was_backfill))
}

fn is_between_positions(batch: &RecordBatch, Input { after, through, .. }: &Input) -> BooleanArray {
    let origins = batch.column(ORIGIN).as_string::<i32>().iter();
    let rows = origins.zip(batch.column(SEQUENCE).as_primitive::<UInt64Type>().values());
    let is_between = |(origin, sequence): (Option<&str>, &u64)| {
        let (edge, generation) = split_origin(origin?)?;
        Some(through.has_passed(edge, generation, *sequence) && !after.has_passed(edge, generation, *sequence))
    };
    rows.map(is_between).collect()
}

impl KeySlice {
    fn holds(&self, batch: &RecordBatch, table: &str) -> anyhow::Result<BooleanArray> {
        let keys =
            self.fields.get(table).and_then(|field| batch.column_by_name(field)).context("a key was not read")?;
        // Keys of two feeds that are equal may be of two types, but read alike.
        let keys = cast(keys, &DataType::Utf8)?;
        let share = |key: Option<&str>| u64::from(crc32fast::hash(key.unwrap_or_default().as_bytes())) % self.count;
        Ok(keys.as_string::<i32>().iter().map(|key| Some(share(key) == self.index)).collect())
    }
}

impl Run {
    pub fn batch(&self) -> &RecordBatch {
        &self.0
    }

    pub fn earliest(&self) -> i64 {
        self.micros(TIME)[0]
    }

    /// The engine takes one origin's rows at a time.
    pub fn by_origin(self) -> Vec<anyhow::Result<Self>> {
        let origins = self.0.column(ORIGIN).as_string::<i32>();
        let of_one = |origin: &str| {
            let is_own = eq(origins, &Scalar::new(StringArray::from(vec![origin])))?;
            Ok(Self(filter_record_batch(&self.0, &is_own)?))
        };
        BTreeSet::from_iter(origins.iter().flatten()).into_iter().map(of_one).collect()
    }

    /// Of its first row, and the edge in that.
    pub fn origin(&self) -> (&str, &str) {
        let origin = self.0.column(ORIGIN).as_string::<i32>().value(0);
        (origin, split_origin(origin).map_or(origin, |(edge, _)| edge))
    }

    pub fn sequences(&self) -> &[u64] {
        self.0.column(SEQUENCE).as_primitive::<UInt64Type>().values()
    }

    /// Each row's sequence number, and when its edge received it.
    pub fn arrivals(&self) -> impl Iterator<Item = (u64, i64)> {
        self.sequences().iter().copied().zip(self.micros(RECEIVED_AT).iter().copied())
    }

    pub fn times_and_lateness(&self) -> impl Iterator<Item = (i64, bool)> {
        self.micros(TIME).iter().copied().zip(self.0.column(IS_LATE).as_boolean().values())
    }

    fn micros(&self, column: usize) -> &[i64] {
        self.0.column(column).as_primitive::<TimestampMicrosecondType>().values()
    }
}
