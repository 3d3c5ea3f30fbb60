//! A bad night: every part fails, on a seeded schedule, while rows come out of order and rules are edited. Under default
//! settings, no row may be lost or doubled, and the alerts that stand at the end are those of a sorted replay. Where the
//! only copy of some rows is destroyed, the platform's alerts must count them exactly.
//!
//! `scripts/faults` makes the run long and heavy, and adds a full disk and wrong clocks, through the variables read here.

mod damage;
mod disorder;
mod edits;
mod morning;
mod parts;
mod stack;
mod suffering;

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use citypro_testing::{eventually, number_or};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tokio_util::sync::CancellationToken;

use self::disorder::Provider;
use self::stack::{Means, Size, Stack};
use super::{City, POLL};

const EDITS_PER_FAULT: usize = 2;
/// Each has an edge of its own.
const AGENCIES: [&str; 2] = ["police", "fire"];
/// Beside the city's two quiet feeds, each agency has one of these, which carry the load.
const BUSY_FEEDS: [&str; 2] = ["plates", "meters"];

/// The police's and the fire service's in turn, in the order of the city file.
fn feeds(city: &City) -> [String; 4] {
    [&city.calls, &city.units, BUSY_FEEDS[0], BUSY_FEEDS[1]].map(String::from)
}

/// Waits until nothing is amiss. A busy machine may take long over a backlog, but it must never stand still.
async fn approaches<T: PartialEq + std::fmt::Debug>(mut amiss: impl AsyncFnMut() -> Vec<T>) {
    let mut left = amiss().await;
    while !left.is_empty() {
        let waited_for = format!("a change in {left:?}");
        let before = std::mem::take(&mut left);
        eventually(&waited_for, async || {
            tokio::time::sleep(4 * POLL).await;
            left = amiss().await;
            left != before
        })
        .await;
    }
}

async fn pass_the_night(size: Size) {
    let (seed, least_kills) = (number_or("CITYPRO_SEED", 1), number_or("CITYPRO_KILLS", 1) as usize);
    let least_rate = number_or("CITYPRO_ROWS_PER_SECOND", 0);
    let means = Means {
        small_disk: env::var_os("CITYPRO_SMALL_DISK").map(Into::into),
        clock_library: env::var("CITYPRO_FAKETIME").ok(),
    };
    let mut city = City::new(&["police"], "key = ['id']");
    city.folder.disable_cleanup(true);
    println!("{size:?}, seed {seed}: if it fails, its logs stay in {}", city.path().display());
    disorder::add_busy_feeds(&city);
    let rules = edits::write_rules(&city);
    let mut stack = Stack::start(size, &city, means).await;
    let (started, dawn) = (Instant::now(), CancellationToken::new());
    let providers = [0, 1, 2, 3].map(|feed| {
        let provider = if feed < AGENCIES.len() { Provider::QUIET } else { Provider::busy(least_rate) };
        tokio::spawn(provider.provide(stack.inlets[feed].clone(), 4 * seed + feed as u64, dawn.clone()))
    });

    let (random, mut suffered, mut edit_count) = (&mut StdRng::seed_from_u64(seed), BTreeMap::new(), 0);
    while stack.kills < least_kills {
        let mut round = stack.faults();
        round.shuffle(random);
        for fault in round {
            tokio::time::sleep(Duration::from_millis(random.random_range(0..1_000))).await;
            stack.suffer(fault, random).await;
            *suffered.entry(fault.kind()).or_insert(0) += 1;
            stack.comes_up().await;
            for rule in rules.sample(random, EDITS_PER_FAULT) {
                edit_count += 1;
                edits::edit(&stack.api().await, &city, rule, edit_count).await;
            }
        }
        stack.damage.mend();
    }
    dawn.cancel();
    eventually("the last rows are taken", async || stack.tend() && providers.iter().all(|task| task.is_finished()))
        .await;
    let (night, feeds, mut sent) = (started.elapsed(), feeds(&city), BTreeMap::new());
    for (feed, provider) in feeds.iter().zip(providers) {
        sent.insert(feed, provider.await.unwrap());
    }
    let rows: usize = sent.values().map(|rows| rows.lines().count()).sum();
    let rate = (rows as f64 / night.as_secs_f64()) as u64;
    println!("  {} kills and {edit_count} edits in {night:.0?}, among {suffered:?}", stack.kills);
    println!("  {rows} rows were acknowledged, at {rate} a second");

    let api = stack.api().await;
    morning::check(&api, &city, &sent, &rules, &stack.damage).await;
    assert!(rate >= least_rate, "the load was under {least_rate} rows a second");
    drop(stack);
    city.folder.disable_cleanup(false);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_machine_stores_each_row_once_and_gives_replays_alerts() {
    pass_the_night(Size::OneMachine).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_city_stores_each_row_once_and_gives_replays_alerts() {
    pass_the_night(Size::City).await;
}
