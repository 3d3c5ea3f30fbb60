//! What agencies and analysts do through the night: senders with wrong clocks, delays and quiet spells, and edits.

use std::collections::BTreeMap;
use std::time::Duration;

use citypro_model::time;
use citypro_testing::{Api, eventually, web_client};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::ZONES;
use crate::cluster::City;

const ROWS_PER_TURN: i64 = 5;
const TURN: Duration = Duration::from_millis(250);
/// How far each sender's clock is ahead, in milliseconds.
const SKEWS: [i64; 3] = [0, 4_000, -9_000];
const QUIET_SPELL: Duration = Duration::from_secs(8);

fn now_millis() -> i64 {
    time::now() / 1_000
}

/// The rules' windows are of minutes, and the night's of seconds, so that it is short.
pub fn quicken(city: &City, rules: &[String]) {
    for file in rules.iter().map(|rule| format!("{rule}.sql")) {
        let sql = std::fs::read_to_string(city.path().join(&file)).unwrap();
        let sql = sql.replace("'30' SECOND", "'1' SECOND").replace("'40' SECOND", "'1' SECOND");
        city.write(&file, &sql.replace("' MINUTE", "' SECOND").replace("n > 5", "n > 2"));
    }
}

/// Posts rows until dawn, and gives them all in the order in which they were taken.
pub async fn provide(address: String, seed: u64, dawn: CancellationToken) -> String {
    let random = &mut StdRng::seed_from_u64(seed);
    let (mut sent, mut on_their_way) = (String::new(), BTreeMap::new());
    for first in (0..).step_by(ROWS_PER_TURN as usize).take_while(|_| !dawn.is_cancelled()) {
        for id in first..first + ROWS_PER_TURN {
            let (age, delay) = match random.random_range(0..100) {
                0..2 => (random.random_range(60_000..7_200_000), 0),
                2..10 => (0, random.random_range(0..25_000)),
                _ => (0, 0),
            };
            let at = now_millis() + SKEWS.choose(random).unwrap() - age;
            let row = json!({ "id": id, "at": at, "zone": random.random_range(0..2 * ZONES), "level": random.random_range(0..100) });
            on_their_way.insert((now_millis() + delay, id), format!("{row}\n"));
        }
        let later = on_their_way.split_off(&(now_millis() + 1, 0));
        sent += &post(&address, std::mem::replace(&mut on_their_way, later).into_values().collect()).await;
        sleep(if random.random_ratio(1, 60) { QUIET_SPELL } else { TURN }).await;
    }
    sent += &post(&address, on_their_way.into_values().collect()).await;
    // From here on only the clock moves time.
    sent + &post(&address, format!("{}\n", json!({ "id": -1, "at": now_millis(), "zone": -1, "level": 0 }))).await
}

/// Sends the rows until all are taken. An edge whose clock is behind refuses those that seem to be from the future.
async fn post(address: &str, body: String) -> String {
    let client = web_client().timeout(Duration::from_secs(30)).build().unwrap();
    while !body.is_empty() {
        if let Ok(reply) = client.post(format!("http://{address}/")).body(body.clone()).send().await
            && reply.status() == 200
            && reply.json::<Value>().await.is_ok_and(|account| account["refused"] == 0)
        {
            break;
        }
        sleep(TURN).await;
    }
    body
}

/// Gives a rule another plan with the same results, and so a new version.
pub async fn edit(api: &Api, city: &City, rule: &str, number: usize) {
    let sql = std::fs::read_to_string(city.path().join(format!("{rule}.sql"))).unwrap();
    let edited = (0..ZONES)
        .fold(sql, |sql, zone| sql.replace(&format!("zone = {zone}"), &format!("zone + {number} = {zone} + {number}")));
    let request =
        || api.request("PUT", &format!("rules/{rule}")).json(&json!({ "sql": edited, "start": "earliest" })).send();
    eventually("the edit is taken", async || request().await.is_ok_and(|reply| reply.status() == 200)).await;
}
