//! A host's readers: which goes next, and when two become one.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use citypro_broker::Subscriber;

use crate::checkpoint::Cursor;
use crate::input_batch::{Source, Sources};
use crate::reader::Reader;

/// No reader waits for its rules' slower feeds for longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A reader that lags in any case waits for one that is up to this many messages behind it. Otherwise the two would
/// not merge while their host is overloaded, which is when reading twice hurts most.
const CLOSE_BEHIND: u64 = 64;

/// The older reader has the lower one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId(u64);

#[derive(Default)]
pub struct Readers {
    entries: BTreeMap<ReaderId, Entry>,
    last_id: ReaderId,
}

struct Entry {
    reader: Reader,
    /// It is one rule's own, and never passes that rule's other feeds in event time.
    is_held: bool,
    /// The other readers of its feed.
    siblings: Vec<ReaderId>,
    /// The readers of its rules' other feeds.
    partners: BTreeSet<ReaderId>,
}

impl Entry {
    fn offset(&self) -> u64 {
        self.reader.cursor.position.offset
    }
}

impl Readers {
    /// The reader that stands at `cursor`, which is opened if there is none.
    pub fn at(&mut self, log: &Arc<dyn Subscriber>, source: &Arc<Source>, cursor: &Cursor) -> ReaderId {
        let is_there = |entry: &Entry| {
            !entry.is_held && entry.reader.feed() == source.contract.feed && entry.reader.cursor == *cursor
        };
        let found = self.entries.iter().find(|(_, entry)| is_there(entry)).map(|(id, _)| *id);
        found.unwrap_or_else(|| self.add(Reader::open(log.clone(), source.clone(), cursor.clone()), false))
    }

    /// Has each reader follow its feed's present contract and edges.
    pub fn follow(&mut self, sources: &Sources) {
        for reader in self.iter_mut() {
            reader.source = sources.get(reader.feed()).unwrap_or(&reader.source).clone();
        }
    }

    /// A held reader at this one's position.
    pub fn hold(&mut self, log: &Arc<dyn Subscriber>, id: ReaderId) -> ReaderId {
        if self.entries[&id].is_held {
            return id;
        }
        self.add(Reader::open(log.clone(), self[id].source.clone(), self[id].cursor.clone()), true)
    }

    pub fn release(&mut self, id: ReaderId) {
        self.entries.entry(id).and_modify(|entry| entry.is_held = false);
    }

    fn add(&mut self, reader: Reader, is_held: bool) -> ReaderId {
        self.last_id.0 += 1;
        self.entries.insert(self.last_id, Entry { reader, is_held, siblings: Vec::new(), partners: BTreeSet::new() });
        self.last_id
    }

    /// Is given each rule's readers, and closes the rest.
    pub fn keep_for(&mut self, rules: impl Iterator<Item = Vec<ReaderId>>) {
        let mut partners = BTreeMap::<ReaderId, BTreeSet<ReaderId>>::new();
        for own in BTreeSet::from_iter(rules) {
            own.iter().for_each(|id| partners.entry(*id).or_default().extend(own.iter().filter(|other| *other != id)));
        }
        self.entries.retain(|id, _| partners.contains_key(id));
        let mut by_feed = BTreeMap::<String, Vec<ReaderId>>::new();
        self.entries.iter().for_each(|(id, entry)| by_feed.entry(entry.reader.feed().into()).or_default().push(*id));
        for ((id, entry), partners) in self.entries.iter_mut().zip(partners.into_values()) {
            entry.siblings = by_feed[entry.reader.feed()].iter().copied().filter(|other| other != id).collect();
            entry.partners = partners;
        }
    }

    /// Another reader that could serve this one's rules.
    pub fn level_with(&self, id: ReaderId) -> Option<ReaderId> {
        let entry = Some(&self.entries[&id]).filter(|entry| !entry.is_held)?;
        let is_level = |other: &ReaderId| !self.entries[other].is_held && self[*other].cursor == entry.reader.cursor;
        entry.siblings.iter().copied().find(is_level)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Reader> {
        self.entries.values().map(|entry| &entry.reader)
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Reader> {
        self.entries.values_mut().map(|entry| &mut entry.reader)
    }

    /// Has each reader see whether a message is waiting for it, which is what tells its lag.
    pub async fn catch_arrivals(&mut self) {
        poll_fn(|context| {
            self.iter_mut().for_each(|reader| reader.poll(context));
            Poll::Ready(())
        })
        .await;
    }

    /// Waits for a reader that has a message and whose turn it is. Nothing is lost if it is dropped.
    pub async fn next(&mut self) -> ReaderId {
        poll_fn(|context| {
            self.iter_mut().for_each(|reader| reader.poll(context));
            let ready = self.entries.iter().filter(|(_, entry)| self.is_ready(entry));
            let first = ready.min_by_key(|(_, entry)| {
                (self.waits_to_merge(entry), self.gives_way(entry), entry.reader.ready_since())
            });
            first.map_or(Poll::Pending, |(id, _)| Poll::Ready(*id))
        })
        .await
    }

    fn is_ready(&self, entry: &Entry) -> bool {
        entry.reader.ready_since().is_some() && !(entry.is_held && self.slower_partners(entry).next().is_some())
    }

    /// The slowest input goes first. That leaves a backlog in the broker, where it costs nothing, instead of in a
    /// join's state. But rules at the head of a feed do not wait for those that are catching up.
    fn gives_way(&self, entry: &Entry) -> bool {
        let is_trailing = |entry: &Entry| self.siblings(entry).any(|sibling| sibling.offset() > entry.offset());
        let mut slower = self.slower_partners(entry).filter(|partner| is_trailing(entry) || !is_trailing(partner));
        entry.reader.ready_since().is_some_and(|since| since.elapsed() < LONGEST_WAIT)
            && slower.any(|other| self.is_ready(other))
    }

    fn waits_to_merge(&self, entry: &Entry) -> bool {
        let is_close_behind =
            |sibling: &Entry| (1..=CLOSE_BEHIND).contains(&entry.offset().saturating_sub(sibling.offset()));
        self.siblings(entry).any(|sibling| is_close_behind(sibling) && self.is_ready(sibling))
            && entry.reader.lag_seconds() > LONGEST_WAIT.as_secs_f64()
    }

    fn siblings<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        entry.siblings.iter().map(|id| &self.entries[id])
    }

    fn slower_partners<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let partners = entry.partners.iter().map(|id| &self.entries[id]);
        partners.filter(|partner| partner.reader.cursor.watermark < entry.reader.cursor.watermark)
    }
}

impl Index<ReaderId> for Readers {
    type Output = Reader;

    fn index(&self, id: ReaderId) -> &Reader {
        &self.entries[&id].reader
    }
}

impl IndexMut<ReaderId> for Readers {
    fn index_mut(&mut self, id: ReaderId) -> &mut Reader {
        &mut self.entries.get_mut(&id).expect("a reader is closed only once no rule has it").reader
    }
}
