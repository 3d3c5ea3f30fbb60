//! Times a round's changes, so that sorting them never swaps two of one partition. No I/O.

use std::collections::HashMap;

use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use crate::delivery::Tag;

/// What a message says of when its row changed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Timing {
    Unstated,
    /// It was read from the table at this time.
    Snapshot(Option<i64>),
    Commit(Option<i64>),
    Tombstone,
}

#[derive(Default)]
pub struct CommitOrder {
    partitions: HashMap<i32, Latest>,
    /// A snapshot's rows share a time, and so are sorted by event time, as a table's are.
    snapshot_at: Option<i64>,
}

#[derive(Clone, Copy)]
struct Latest {
    time: i64,
    is_change: bool,
    is_delete: bool,
}

impl CommitOrder {
    pub fn place(&mut self, message: &OwnedMessage, timing: Timing, tags: &mut [Tag]) {
        let latest = self.partitions.get(&message.partition()).copied();
        let sent_at = message.timestamp().to_millis().map_or(i64::MIN, |millis| millis.saturating_mul(1000));
        let (time, is_change) = match (timing, latest) {
            _ if tags.is_empty() => return,
            (Timing::Unstated, None) => return,
            // It only repeats the delete, and was sent well after that was committed.
            (Timing::Tombstone, Some(latest)) if latest.is_delete => (latest.time, true),
            (Timing::Unstated | Timing::Tombstone, _) => (sent_at, true),
            (Timing::Commit(time), _) => (time.unwrap_or(sent_at), true),
            (Timing::Snapshot(time), _) => (*self.snapshot_at.get_or_insert(time.unwrap_or(sent_at)), false),
        };
        // Among rows of one time, a snapshot's come first.
        let floor = latest.map(|latest| latest.time.saturating_add((latest.is_change && !is_change).into()));
        let time = floor.map_or(time, |floor| floor.max(time));
        let is_delete = timing != Timing::Tombstone && tags.iter().all(|tag| tag.is_deleted);
        self.partitions.insert(message.partition(), Latest { time, is_change, is_delete });
        tags.iter_mut().for_each(|tag| (tag.committed_at, tag.keeps_its_place) = (Some(time), is_change));
    }
}
