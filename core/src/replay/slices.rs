//! Cuts a span of time into slices whose rows can be sorted in memory.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use citypro_sql::on_server;

use super::input::{Input, Replay};
use crate::db;
use crate::db::event_files::FileExtent;
use crate::repository::Repository;

const ROWS_PER_SLICE: u64 = 500_000;
/// A file's rows are taken to lie evenly over its times, in lots of this many.
const ROWS_PER_LOT: u64 = ROWS_PER_SLICE / 10;

async fn files(repository: &Repository, replay: &Replay) -> sqlx::Result<Vec<FileExtent>> {
    let mut all = Vec::new();
    for input in &replay.inputs {
        let listing =
            db::event_files::extents(&repository.store, &input.contract.feed, input.time_kind(), &replay.times);
        all.extend(on_server(listing).await?);
    }
    Ok(all)
}

/// The times at which these inputs lack rows that were given up with damaged files.
pub async fn discarded_times(repository: &Repository, inputs: &[Input]) -> sqlx::Result<Vec<RangeInclusive<i64>>> {
    let mut all = Vec::new();
    for input in inputs {
        let listing = db::event_files::discarded_times(&repository.store, &input.contract.feed, input.time_kind());
        all.extend(on_server(listing).await?);
    }
    Ok(all)
}

/// At most how many rows it would read.
pub async fn count_rows(repository: &Repository, replay: &Replay) -> sqlx::Result<u64> {
    Ok(files(repository, replay).await?.iter().map(|file| file.rows).sum())
}

/// Together they are the whole of its times.
pub async fn cut(repository: &Repository, replay: &Replay) -> sqlx::Result<VecDeque<RangeInclusive<i64>>> {
    let mut lots = Vec::new();
    for FileExtent { times, rows } in files(repository, replay).await? {
        let count = rows.div_ceil(ROWS_PER_LOT).max(1);
        let step = (times.end().abs_diff(*times.start()) / count).cast_signed();
        lots.extend(
            (0..count).map(|lot| (times.end().saturating_sub(step.saturating_mul(lot.cast_signed())), rows / count)),
        );
    }
    lots.retain(|(time, _)| replay.times.contains(time) && time < replay.times.end());
    lots.sort_unstable();

    let mut slices = VecDeque::new();
    let mut start = *replay.times.start();
    let mut rows = 0;
    for (time, more) in lots {
        rows += more;
        if rows >= ROWS_PER_SLICE && time >= start {
            slices.push_back(start..=time);
            start = time + 1;
            rows = 0;
        }
    }
    slices.push_back(start..=*replay.times.end());
    Ok(slices)
}
