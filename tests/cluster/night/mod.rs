//! A bad night: every part fails, on a seeded schedule, while rows come out of order and rules are edited. Under default
//! settings, no row may be lost or doubled, and the alerts that stand at the end are those of a sorted replay.
//!
//! `scripts/faults` makes the run long, and adds a full disk and wrong clocks, through the variables read here.

mod disorder;
mod parts;
mod stack;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::time::{Duration, Instant};

use citypro_model::time;
use citypro_testing::{Api, eventually, number_or, settles_at};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::stack::{Means, Size, Stack};
use super::faults::{alerts_of_forms, describe, replayed, write_rules};
use super::{City, POLL, checkpointed_past};

const ZONES: u64 = 1;
const EDITS_PER_FAULT: usize = 3;
/// No row is stamped further ahead than this, with the longest window after it.
const LAST_RESULT_MILLIS: i64 = 12_000;

/// The alerts that are lacking, and those that are too many.
async fn differences(api: &Api, expected: &[String]) -> (Vec<String>, Vec<String>) {
    tokio::time::sleep(POLL).await;
    let (mut lacking, mut extra) = (expected.to_vec(), Vec::new());
    for alert in alerts_of_forms(api).await.iter().filter(|alert| alert["confirmation"] != "withdrawn") {
        match lacking.binary_search(&describe(alert)) {
            Ok(place) if alert["confirmation"] != "unconfirmed" => drop(lacking.remove(place)),
            _ => extra.push(describe(alert)),
        }
    }
    (lacking, extra)
}

async fn pass_the_night(size: Size) {
    let (seed, least_kills) = (number_or("CITYPRO_SEED", 1), number_or("CITYPRO_KILLS", 1) as usize);
    let means = Means {
        small_disk: env::var_os("CITYPRO_SMALL_DISK").map(Into::into),
        clock_library: env::var("CITYPRO_FAKETIME").ok(),
    };
    let city = City::new(&["police"], "key = ['id']");
    let rules = write_rules(&city, ZONES, &[85]);
    disorder::quicken(&city, &rules);
    let (mut stack, started, dawn) = (Stack::start(size, &city, means).await, Instant::now(), CancellationToken::new());
    let providers = [0, 1]
        .map(|feed| tokio::spawn(disorder::provide(stack.sources[feed].clone(), 2 * seed + feed as u64, dawn.clone())));

    let (random, mut suffered, mut kills) = (&mut StdRng::seed_from_u64(seed), BTreeMap::new(), 0);
    let mut edits = 0;
    while kills < least_kills {
        let mut round = stack.faults();
        round.shuffle(random);
        for fault in round {
            tokio::time::sleep(Duration::from_millis(random.random_range(0..2_000))).await;
            kills += stack.suffer(fault, random).await;
            *suffered.entry(fault).or_insert(0) += 1;
            stack.comes_up().await;
            for rule in rules.sample(random, EDITS_PER_FAULT) {
                edits += 1;
                disorder::edit(&stack.api().await, &city, rule, edits).await;
            }
        }
    }
    dawn.cancel();
    eventually("the last rows are taken", async || stack.tend() && providers.iter().all(|task| task.is_finished()))
        .await;
    let last_result = time::now() / 1_000 + LAST_RESULT_MILLIS;
    let (api, mut sent, calm_since) = (stack.api().await, BTreeMap::new(), Instant::now());
    for (feed, provider) in [&city.calls, &city.units].into_iter().zip(providers) {
        let rows = provider.await.unwrap();
        let count = rows.lines().count();
        settles_at(json!([[count, count]]), async || {
            api.query(&format!("SELECT COUNT(*), COUNT(DISTINCT id) FROM {feed}")).await
        })
        .await;
        sent.insert(feed, rows);
    }

    let expected = replayed(&city, &sent, &rules, "--table watched=watched.csv");
    checkpointed_past(&api, last_result).await;
    // Corrections yield to all other work, so a busy machine may take long over them. They must never stand still.
    let mut left = differences(&api, &expected).await;
    while !(left.0.is_empty() && left.1.is_empty()) {
        let (before, waited_for) = (left.clone(), format!("a correction of {left:?}"));
        eventually(&waited_for, async || {
            left = differences(&api, &expected).await;
            left != before
        })
        .await;
    }
    let alerts = alerts_of_forms(&api).await;
    let late = alerts.iter().filter(|alert| alert["late"] == true).count();
    let forms = BTreeSet::from_iter(alerts.iter().map(|alert| alert["rule"].as_str()));
    assert!(late > 0 && forms.len() > rules.len() / 2, "the night has tried too little");
    let rows: usize = sent.values().map(|rows| rows.lines().count()).sum();
    println!(
        "{size:?}, seed {seed}: {kills} kills and {edits} edits in {:.0?}, among {suffered:?}",
        calm_since - started
    );
    println!(
        "{rows} rows are stored once each, and {} alerts are replay's, {:.0?} later; {late} were raised late, and {} withdrawn",
        expected.len(),
        calm_since.elapsed(),
        alerts.len() - expected.len()
    );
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
