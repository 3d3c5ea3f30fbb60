//! What agencies send through the night: rows from senders with wrong clocks, delays and quiet spells.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use citypro_model::time;
use citypro_testing::web_client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use reqwest::Client;
use serde_json::Value;
use tokio::sync::RwLock;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{AGENCIES, BUSY_FEEDS};
use crate::cluster::City;

const TURN: Duration = Duration::from_millis(250);
const MOST_ROWS_PER_POST: usize = 5_000;
/// How far each sender's clock is ahead, in milliseconds.
const SKEWS: [i64; 3] = [0, 4_000, -9_000];
const QUIET_SPELL_MILLIS: i64 = 8_000;

/// The addresses that take a feed's rows. It has two while a copy of its edge runs.
pub type Inlet = Arc<RwLock<Vec<String>>>;

fn now_millis() -> i64 {
    time::now() / 1_000
}

/// They have the quiet feeds' fields.
pub fn add_busy_feeds(city: &City) {
    let contract = fs::read_to_string(city.path().join(format!("{}.toml", city.calls))).unwrap();
    for (agency, feed) in AGENCIES.iter().zip(BUSY_FEEDS) {
        city.write(&format!("{feed}.toml"), &contract.replace(&city.calls, feed));
        city.append(&format!(
            "[[feeds]]\nagency = '{agency}'\ncontract = '{feed}.toml'\nsource = {{ type = 'http', listen = '127.0.0.1:0' }}"
        ));
    }
}

pub struct Provider {
    rows_per_second: i64,
    /// Rules watch the first.
    zones: i64,
    has_quiet_spells: bool,
}

impl Provider {
    pub const QUIET: Self = Self { rows_per_second: 20, zones: 2, has_quiet_spells: true };

    /// Two of them offer a tenth more than `least_rate`, which leaves time to send what is still waiting at dawn.
    pub fn busy(least_rate: u64) -> Self {
        let rows_per_second = (least_rate.cast_signed() * 11 / 20).max(50);
        Self { rows_per_second, zones: rows_per_second, has_quiet_spells: false }
    }

    /// Posts rows until dawn, and gives them all in the order in which they were taken. Rows happen by the clock, and
    /// wait while their edge is down.
    pub async fn provide(self, inlet: Inlet, seed: u64, dawn: CancellationToken) -> String {
        let client = web_client().timeout(Duration::from_secs(30)).build().unwrap();
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut sent, mut on_their_way) = (String::new(), BTreeMap::new());
        let (mut dusk, mut id) = (now_millis(), 0);
        loop {
            let is_last_turn = dawn.is_cancelled();
            let now = now_millis();
            while let Some(happened) = Some(dusk + id * 1_000 / self.rows_per_second).filter(|time| *time <= now) {
                let (due, row) = self.row(id, happened, random);
                on_their_way.insert((due, id), row);
                id += 1;
                if self.has_quiet_spells && random.random_ratio(1, 300) {
                    dusk += QUIET_SPELL_MILLIS;
                }
            }
            let later = on_their_way.split_off(&(if is_last_turn { i64::MAX } else { now_millis() }, 0));
            let mut due = Vec::from_iter(std::mem::replace(&mut on_their_way, later).into_values());
            // From there on only the clock moves time.
            due.extend(is_last_turn.then(|| line(-1, now_millis(), -1, 0)));
            for rows in due.chunks(MOST_ROWS_PER_POST) {
                let addresses = inlet.read().await;
                sent += &post(&client, &addresses[rows.len() % addresses.len()], rows.concat()).await;
            }
            if is_last_turn {
                return sent;
            }
            sleep(TURN).await;
        }
    }

    /// With the time at which it is to be sent.
    fn row(&self, id: i64, happened: i64, random: &mut StdRng) -> (i64, String) {
        let (age, delay) = match random.random_range(0..100) {
            0..2 => (random.random_range(60_000..7_200_000), 0),
            2..10 => (0, random.random_range(0..25_000)),
            _ => (0, 0),
        };
        let at = happened + SKEWS.choose(random).unwrap() - age;
        (happened + delay, line(id, at, random.random_range(0..self.zones), random.random_range(0..100)))
    }
}

fn line(id: i64, at: i64, zone: i64, level: i64) -> String {
    format!("{{\"id\":{id},\"at\":{at},\"zone\":{zone},\"level\":{level}}}\n")
}

/// Sends the rows until all are taken. An edge whose clock is behind refuses those that seem to be from the future.
async fn post(client: &Client, address: &str, body: String) -> String {
    loop {
        if let Ok(reply) = client.post(format!("http://{address}/")).body(body.clone()).send().await
            && reply.status() == 200
            && reply.json::<Value>().await.is_ok_and(|account| account["refused"] == 0)
        {
            return body;
        }
        sleep(TURN).await;
    }
}
