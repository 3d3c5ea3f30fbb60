//! A bad night: every part fails, on a seeded schedule and under steady load, and nothing may be lost or doubled.
//!
//! `scripts/faults` makes the run long, and adds a full disk and wrong clocks, through the variables read here.

mod parts;
mod stack;

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use citypro_testing::{eventually, number_or, settles_at, web_client};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::stack::{Means, Size, Stack};
use super::faults::{START, replayed, stored_alerts, write_rules};
use super::{City, checkpointed_past};

const ZONES: u64 = 2;
const ROWS_PER_POST: i64 = 5;
const POST_EVERY: Duration = Duration::from_millis(250);

/// Posts each body until it is acknowledged, and gives them all. The last row closes every window.
async fn provide(address: String, seed: u64, dawn: CancellationToken) -> String {
    let (client, random) =
        (web_client().timeout(Duration::from_secs(30)).build().unwrap(), &mut StdRng::seed_from_u64(seed));
    let mut sent = String::new();
    for first in (0..).step_by(ROWS_PER_POST as usize) {
        let mut row = |id: i64| {
            let (zone, level) = (random.random_range(0..4 * ZONES), random.random_range(0..100));
            format!("{}\n", json!({ "id": id, "at": START + id * 3_000, "zone": zone, "level": level }))
        };
        let is_last = dawn.is_cancelled();
        let body = match is_last {
            true => format!("{}\n", json!({ "id": -1, "at": end_of_time(), "zone": -1, "level": 0 })),
            false => (first..first + ROWS_PER_POST).map(&mut row).collect(),
        };
        loop {
            let reply = client.post(format!("http://{address}/")).body(body.clone()).send().await;
            tokio::time::sleep(POST_EVERY).await;
            if reply.is_ok_and(|reply| reply.status() == 200) {
                break;
            }
        }
        sent += &body;
        if is_last {
            break;
        }
    }
    sent
}

fn end_of_time() -> i64 {
    START + 100 * 86_400_000
}

async fn pass_the_night(size: Size) {
    let (seed, least_kills) = (number_or("CITYPRO_SEED", 1), number_or("CITYPRO_KILLS", 1) as usize);
    let means = Means {
        small_disk: env::var_os("CITYPRO_SMALL_DISK").map(Into::into),
        clock_library: env::var("CITYPRO_FAKETIME").ok(),
    };
    let city = City::new(&["police"], "key = ['id']\nlateness = '0s'");
    let rules = write_rules(&city, ZONES, &[85]);
    let (mut stack, started, dawn) = (Stack::start(size, &city, means).await, Instant::now(), CancellationToken::new());
    let providers =
        [0, 1].map(|feed| tokio::spawn(provide(stack.sources[feed].clone(), 2 * seed + feed as u64, dawn.clone())));

    let (random, mut suffered, mut kills) = (&mut StdRng::seed_from_u64(seed), BTreeMap::new(), 0);
    while kills < least_kills {
        let mut round = stack.faults();
        round.shuffle(random);
        for fault in round {
            tokio::time::sleep(Duration::from_millis(random.random_range(0..2_000))).await;
            kills += stack.suffer(fault, random).await;
            *suffered.entry(fault).or_insert(0) += 1;
            stack.comes_up().await;
        }
    }
    dawn.cancel();
    eventually("the last rows are taken", async || stack.tend() && providers.iter().all(|task| task.is_finished()))
        .await;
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
    checkpointed_past(&api, end_of_time()).await;
    eventually("the core has stored the alerts", async || stored_alerts(&api).await.len() >= expected.len()).await;
    let stored = stored_alerts(&api).await;
    let difference = stored.iter().zip(&expected).find(|(stored, expected)| stored != expected);
    assert_eq!((stored.len(), difference), (expected.len(), None));
    assert!(!stored.is_empty());
    let rows: usize = sent.values().map(|rows| rows.lines().count()).sum();
    println!("{size:?}, seed {seed}: {kills} kills in {:.0?}, among {suffered:?}", calm_since - started);
    println!(
        "{rows} rows are stored once each, and {} alerts are replay's, {:.0?} later",
        stored.len(),
        calm_since.elapsed()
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
