//! Whatever is loaded, withdrawn and reloaded, and wherever the edge is killed, the feed ends with the rows of a fresh
//! load of the files that remain. `CITYPRO_LAW_SEEDS` multiplies the number of stories, for a longer search.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use citypro_edge::{Request, Target};
use citypro_testing::number_or;
use rand::prelude::*;

use super::{DROP, NO_KEY, REFUSE, Row, UPDATE, csv, watching};
use crate::harness::Site;

const FILES: usize = 5;
/// It begins with the whole of the first file.
const GROWN: usize = FILES - 1;
const STEPS: usize = 12;

struct Story {
    contract: &'static str,
    files: Vec<Vec<Row>>,
    /// The files of each scan, in order of name.
    scans: Vec<Vec<usize>>,
    withdrawn: BTreeSet<usize>,
    moved_away: BTreeSet<usize>,
}

fn name(file: usize) -> String {
    format!("{file}.csv")
}

impl Story {
    /// Few keys and few values, so that files agree on some rows, differ on others, and repeat keys within themselves.
    fn new(contract: &'static str, random: &mut StdRng) -> Self {
        let mut row = || (random.random_range(0..8), i64::from(random.random_bool(0.2)), random.random_range(0..2));
        let mut files = Vec::from_iter(
            (0..FILES).map(|file| Vec::from_iter([(100 + file as i64, 0, 0)].into_iter().chain((0..7).map(|_| row())))),
        );
        files[GROWN] = [&files[0], &files[GROWN][..4]].concat();
        Self { contract, files, scans: Vec::new(), withdrawn: BTreeSet::new(), moved_away: BTreeSet::new() }
    }

    fn remaining(&self) -> Vec<Vec<usize>> {
        let standing = |scan: &Vec<usize>| scan.iter().copied().filter(|file| !self.withdrawn.contains(file)).collect();
        self.scans.iter().map(standing).filter(|scan: &Vec<usize>| !scan.is_empty()).collect()
    }

    fn expected(&self) -> Vec<Row> {
        let (mut taken, mut has_first) = (Vec::new(), false);
        for scan in self.remaining() {
            let mut rows = Vec::new();
            for file in scan {
                rows.extend(&self.files[file][if file == GROWN && has_first { self.files[0].len() } else { 0 }..]);
                has_first |= file == 0;
            }
            rows.sort_by_key(|row: &Row| row.1);
            taken.extend(rows);
        }
        if self.contract != UPDATE {
            taken.reverse();
        }
        if self.contract != NO_KEY {
            taken = BTreeMap::from_iter(taken.into_iter().map(|row| (row.0, row))).into_values().collect();
        }
        taken.sort_unstable();
        taken
    }

    /// The edge is down meanwhile, so that one scan finds them all.
    fn start_with(&self, site: &mut Site, scan: &[usize]) {
        scan.iter().for_each(|file| site.put(&name(*file), &csv(&self.files[*file])));
        site.start();
    }
}

async fn kill_by_chance(site: &mut Site, random: &mut StdRng, within_millis: u64) {
    if random.random_bool(0.5) {
        tokio::time::sleep(Duration::from_millis(random.random_range(0..within_millis))).await;
        site.restart();
    }
}

async fn tell(contract: &'static str, seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut story, mut site) = (Story::new(contract, &mut random), watching(contract).started());
    let mut unread = Vec::from_iter(0..FILES);
    unread.shuffle(&mut random);
    for _ in 0..STEPS {
        let arrived = story.scans.concat();
        if arrived.len() < 2 || (!unread.is_empty() && random.random_bool(0.3)) {
            let mut scan = unread.split_off(unread.len().saturating_sub(random.random_range(1..=2)));
            scan.sort_unstable();
            println!("seed {seed}: load {scan:?}");
            site.kill();
            story.start_with(&mut site, &scan);
            kill_by_chance(&mut site, &mut random, 100).await;
            site.has_read(arrived.len() + scan.len()).await;
            story.scans.push(scan);
        } else {
            let place = random.random_range(0..arrived.len());
            let (file, target) = (arrived[place], Target::Number(place as u64 + 1));
            if random.random_bool(0.15) && story.moved_away.insert(file) {
                fs::remove_file(site.path("in").join(name(file))).unwrap();
            }
            let withdraws = !story.withdrawn.contains(&file) && random.random_bool(0.7);
            println!("seed {seed}: {} {file}", if withdraws { "withdraw" } else { "reload" });
            let order = site.post_order(if withdraws { Request::Withdraw(target) } else { Request::Reload(target) });
            // A start takes the order up at once.
            site.restart();
            kill_by_chance(&mut site, &mut random, 150).await;
            let outcome = site.outcome_of(&order).await;
            let is_back = site.states().await[place] == citypro_model::api::LoadState::Loaded;
            assert!(outcome.succeeded || (!withdraws && story.moved_away.contains(&file)), "{outcome:?}");
            assert!(!outcome.succeeded || is_back != withdraws, "{outcome:?}");
            _ = if is_back { story.withdrawn.remove(&file) } else { story.withdrawn.insert(file) };
        }
        site.has_rows(&story.expected()).await;
    }
    site.ends_with(&story.expected()).await;

    let (mut fresh, mut loads) = (watching(contract).started(), 0);
    for scan in story.remaining() {
        fresh.kill();
        story.start_with(&mut fresh, &scan);
        loads += scan.len();
        fresh.has_read(loads).await;
    }
    fresh.ends_with(&story.expected()).await;
}

async fn holds_under(contract: &'static str, first_seed: u64) {
    for seed in first_seed..first_seed + 2 * number_or("CITYPRO_LAW_SEEDS", 1) {
        tell(contract, seed).await;
    }
}

#[tokio::test]
async fn with_no_key() {
    holds_under(NO_KEY, 1000).await;
}

#[tokio::test]
async fn where_other_values_are_refused() {
    holds_under(REFUSE, 2000).await;
}

#[tokio::test]
async fn where_other_values_are_dropped() {
    holds_under(DROP, 3000).await;
}

#[tokio::test]
async fn where_other_values_are_revisions() {
    holds_under(UPDATE, 4000).await;
}
