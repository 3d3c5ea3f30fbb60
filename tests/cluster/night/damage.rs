//! What the night does to the repository's files.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use citypro_store::Store;
use citypro_testing::eventually;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rustix::fs::{CWD, RenameFlags, renameat_with};

/// A file up to this size has one checksum, so a query of any column finds a flipped bit.
const SMALL_FILE_BYTES: i64 = 64 << 10;

pub struct Damage {
    store: Store,
    events: PathBuf,
    /// By file, as a backup would hold them.
    good_copies: BTreeMap<String, Bytes>,
    /// By file, the ids of its rows.
    destroyed: BTreeMap<String, Vec<i64>>,
}

impl Damage {
    pub fn new(store: Store, events: PathBuf) -> Self {
        Self { store, events, good_copies: BTreeMap::new(), destroyed: BTreeMap::new() }
    }

    /// Has every read and write fail, even root's, or work again.
    pub fn toggle_storage(&self) {
        let stand_in = self.events.with_file_name("events aside");
        if !stand_in.exists() {
            fs::write(&stand_in, "").unwrap();
        }
        renameat_with(CWD, &self.events, CWD, stand_in, RenameFlags::EXCHANGE).unwrap();
    }

    pub async fn spoil(&mut self, feed: &str, random: &mut StdRng) {
        let (file, bytes) = self.damage_one(feed, random).await;
        self.good_copies.insert(file, bytes);
    }

    pub fn mend(&mut self) {
        for (file, bytes) in std::mem::take(&mut self.good_copies) {
            fs::write(self.events.join(file), bytes).unwrap();
        }
    }

    /// No copy of it is kept.
    pub async fn destroy(&mut self, feed: &str, random: &mut StdRng) {
        let (file, bytes) = self.damage_one(feed, random).await;
        let batches = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap().build().unwrap();
        let ids = batches.flat_map(|batch| batch.unwrap()["id"].as_primitive::<Int64Type>().values().to_vec());
        self.destroyed.insert(file, ids.collect());
    }

    /// By file, the ids of the rows that are gone. One that was being merged as it was destroyed has lost nothing.
    pub async fn losses(&self, feed: &str) -> BTreeMap<&String, &Vec<i64>> {
        let listed = self.small_files(feed).await;
        self.destroyed.iter().filter(|(file, _)| listed.contains(file)).collect()
    }

    /// Flips a bit of it, cuts it or removes it. Gives its name, and what it held.
    async fn damage_one(&self, feed: &str, random: &mut StdRng) -> (String, Bytes) {
        let mut sound = Vec::new();
        eventually("the feed has a sound file", async || {
            sound = self.small_files(feed).await;
            sound.retain(|file| !self.good_copies.contains_key(file) && !self.destroyed.contains_key(file));
            !sound.is_empty()
        })
        .await;
        let file = sound.choose(random).unwrap().clone();
        let path = self.events.join(&file);
        let good = fs::read(&path).unwrap();
        let (mut bad, place) = (good.clone(), random.random_range(0..good.len()));
        match random.random_range(0..3) {
            0 => bad[place] ^= 1 << random.random_range(0..8),
            1 => bad.truncate(place),
            _ => bad.clear(),
        }
        if bad.is_empty() { fs::remove_file(path) } else { fs::write(path, bad) }.unwrap();
        (file, good.into())
    }

    async fn small_files(&self, feed: &str) -> Vec<String> {
        let sql =
            "SELECT path FROM event_files WHERE feed = $1 AND retired_at IS NULL AND byte_count <= $2 ORDER BY path";
        let mut files = None;
        eventually("the database answers", async || {
            files = sqlx::query_scalar(sql).bind(feed).bind(SMALL_FILE_BYTES).fetch_all(self.store.pool()).await.ok();
            files.is_some()
        })
        .await;
        files.unwrap()
    }
}
