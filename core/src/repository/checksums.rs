//! A checksum for each block of a file, so that a query verifies the parts that it reads without reading the rest.
//!
//! They are kept in the database, which leaves the file plain Parquet, and tells it from another file under its name.

use std::ops::Range;

const BLOCK_BYTES: u64 = 64 << 10;

pub fn of(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(BLOCK_BYTES as usize).flat_map(|block| crc32fast::hash(block).to_le_bytes()).collect()
}

/// The runs of whole blocks that hold these ranges, in order and apart.
pub fn blocks_around(ranges: &[Range<u64>], file_bytes: u64) -> Vec<Range<u64>> {
    let widen = |range: &Range<u64>| {
        range.start / BLOCK_BYTES * BLOCK_BYTES..range.end.next_multiple_of(BLOCK_BYTES).min(file_bytes)
    };
    let mut runs = Vec::from_iter(ranges.iter().map(widen));
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|next, run| {
        let is_joined = next.start <= run.end;
        if is_joined {
            run.end = run.end.max(next.end);
        }
        is_joined
    });
    runs
}

/// Whether `blocks`, read from `start` in the file, are as they were written.
pub fn agree(checksums: &[u8], start: u64, blocks: &[u8]) -> bool {
    let first = (start / BLOCK_BYTES) as usize * size_of::<u32>();
    checksums.get(first..).is_some_and(|rest| rest.starts_with(&of(blocks)))
}
