//! A record in a segment. Numbers are little-endian.
//!
//! | Bytes | Holds |
//! |---|---|
//! | 4 | A fixed mark, by which a reader finds the next record after damage |
//! | 4 | CRC-32 of the rest |
//! | 8 | The offset |
//! | 8 | The payload's length |
//! | | The payload |

use bytes::{BufMut, Bytes};

const MARK: [u8; 4] = [0xC1, 0x7E, 0x10, 0x9F];
pub const HEADER_BYTES: usize = 24;

pub fn encode(offset: u64, payload: &[u8]) -> Vec<u8> {
    let mut record = Vec::with_capacity(HEADER_BYTES + payload.len());
    record.put_slice(&MARK);
    record.put_u32_le(0);
    record.put_u64_le(offset);
    record.put_u64_le(payload.len() as u64);
    record.put_slice(payload);
    let checksum = crc32fast::hash(&record[8..]);
    record[4..8].copy_from_slice(&checksum.to_le_bytes());
    record
}

#[derive(Debug)]
pub struct Record {
    pub offset: u64,
    pub payload: Bytes,
}

#[derive(Debug, Default)]
pub struct Scan {
    pub records: Vec<Record>,
    /// Bytes after the last intact record.
    pub broken_tail: usize,
}

/// Every intact record in `bytes`, passing over whatever lies between them.
pub fn scan(bytes: &Bytes) -> Scan {
    let mut scan = Scan::default();
    let mut start = 0;
    while start < bytes.len() {
        match parse(&bytes[start..]) {
            Some((offset, payload)) => {
                scan.records.push(Record { offset, payload: bytes.slice_ref(payload) });
                scan.broken_tail = 0;
                start += HEADER_BYTES + payload.len();
            }
            None => {
                scan.broken_tail += 1;
                start += 1;
            }
        }
    }
    scan
}

fn parse(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (checksum, checked) = bytes.strip_prefix(&MARK)?.split_first_chunk()?;
    let (offset, rest) = checked.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let payload = rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    let is_intact = crc32fast::hash(&checked[..16 + payload.len()]) == u32::from_le_bytes(*checksum);
    is_intact.then_some((u64::from_le_bytes(*offset), payload))
}
