//! A thousand rules through every fault that a worker can have, against `citypro replay`.

use std::collections::BTreeMap;

use citypro_model::api::WorkerState;
use citypro_testing::{Api, eventually, settles_at};
use serde_json::{Value, json};

use super::{Backend, City, POLL, checkpointed_past, status};
use crate::process::{Server, citypro, outcome, start_named_edge};

/// Each is made for every `{zone}`, and for three values of `{level}`.
const FORMS: [(&str, &str); 14] = [
    ("filter", "SELECT id FROM {calls} WHERE zone = {zone} AND level > {level}"),
    ("lookup", "SELECT id FROM {calls} WHERE zone = {zone} AND level + {level} IN (SELECT level FROM watched)"),
    ("tumble", "SELECT window_end, COUNT(*) AS n FROM TUMBLE({calls}, at, INTERVAL '4' MINUTE) WHERE zone = {zone}
                GROUP BY window_start, window_end HAVING MAX(level) > {level}"),
    ("hop", "SELECT window_end, SUM(level) AS total FROM HOP({calls}, at, INTERVAL '2' MINUTE, INTERVAL '4' MINUTE)
             WHERE zone = {zone} GROUP BY window_start, window_end HAVING MAX(level) > {level}"),
    ("session", "SELECT window_start, COUNT(*) AS n FROM SESSION({calls} PARTITION BY zone, at, INTERVAL '40' SECOND)
                 WHERE zone = {zone} GROUP BY zone, window_start, window_end HAVING MAX(level) > {level}"),
    ("top", "SELECT window_end, id FROM TUMBLE({calls}, at, INTERVAL '6' MINUTE) WHERE zone = {zone} AND level < {level}
             QUALIFY ROW_NUMBER() OVER (PARTITION BY window_end ORDER BY level DESC, id) = 1"),
    ("sliding", "SELECT id, SUM(level) OVER (ORDER BY at RANGE BETWEEN INTERVAL '3' MINUTE PRECEDING AND CURRENT ROW) AS total
                 FROM {calls} WHERE zone = {zone} QUALIFY level > {level}"),
    ("lag", "SELECT id, LAG(id, 3) OVER (PARTITION BY zone ORDER BY at) AS earlier FROM {calls} WHERE zone = {zone}
             QUALIFY level > {level}"),
    ("join", "SELECT c.id, u.id AS unit FROM {calls} AS c JOIN {units} AS u
              ON u.zone = c.zone AND u.at BETWEEN c.at AND c.at + INTERVAL '1' MINUTE WHERE c.zone = {zone} AND c.level > {level}"),
    ("left", "SELECT c.id, u.id AS unit FROM {calls} AS c LEFT JOIN {units} AS u
              ON u.zone = c.zone AND u.at BETWEEN c.at AND c.at + INTERVAL '30' SECOND WHERE c.zone = {zone} AND c.level > {level}"),
    ("absence", "SELECT id FROM {calls} AS c WHERE zone = {zone} AND level > {level} AND NOT EXISTS (SELECT 1 FROM {units} AS u
                 WHERE u.zone = c.zone AND u.level > 70 AND u.at BETWEEN c.at AND c.at + INTERVAL '2' MINUTE)"),
    ("latest", "SELECT c.id, u.id AS unit FROM {calls} AS c ASOF JOIN {units} AS u MATCH_CONDITION (c.at >= u.at)
                ON u.zone = c.zone WHERE c.zone = {zone} AND c.level > {level}"),
    ("pattern", "CREATE VIEW here AS SELECT * FROM {calls} WHERE zone = {zone};
                 SELECT * FROM here MATCH_RECOGNIZE (ORDER BY at MEASURES A.id AS low, C.id AS high PATTERN (A B*? C)
                 WITHIN INTERVAL '4' MINUTE DEFINE A AS level < 20, C AS level > {level})"),
    ("chained", "SELECT window_end, n FROM tumble_{zone}_{level} WHERE n > 5"),
];
const ZONES: u64 = 24;
const LEVELS: [u32; 3] = [92, 94, 96];
pub const START: i64 = 1_740_823_200_000;
const ROWS_PER_ROUND: u64 = 96;
const ROW_MILLIS: i64 = 1_000;

/// Plays the agencies, and keeps all that they have sent.
pub struct Agencies<'a> {
    city: &'a City,
    /// The police's two, and the fire service's.
    edges: [Server; 3],
    pub sent: BTreeMap<&'a String, String>,
    next_id: u64,
}

impl<'a> Agencies<'a> {
    pub fn new(city: &'a City, edges: [Server; 3]) -> Self {
        Self { city, edges, sent: BTreeMap::new(), next_id: 0 }
    }

    /// Sends rows in a zone that no rule watches, to close every window as the end of a file does.
    pub async fn end_at(&mut self, end: i64) {
        self.send([0, 1, 2].map(|id| format!("{}\n", json!({ "id": -id, "at": end + id, "zone": -1, "level": 0 }))))
            .await;
    }

    /// Gives an event time that every edge has passed.
    pub async fn send_round(&mut self) -> i64 {
        let ids = self.next_id..self.next_id + ROWS_PER_ROUND;
        self.next_id = ids.end;
        let row = |id: u64, salt: u64| {
            let noise =
                (id * 2 + salt).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
                    >> 32;
            let at = START + id.cast_signed() * ROW_MILLIS;
            format!("{}\n", json!({ "id": id, "at": at, "zone": noise % ZONES, "level": noise / ZONES % 100 }))
        };
        let half = |odd| ids.clone().filter(|id| id % 2 == odd).map(|id| row(id, 0)).collect();
        self.send([half(0), half(1), ids.clone().map(|id| row(id, 1)).collect()]).await;
        START + (ids.end.cast_signed() - 2) * ROW_MILLIS
    }

    async fn send(&mut self, bodies: [String; 3]) {
        let feeds = [&self.city.calls, &self.city.calls, &self.city.units];
        for ((edge, feed), body) in self.edges.iter().zip(feeds).zip(bodies) {
            self.sent.entry(feed).or_default().push_str(&body);
            edge.post_rows(feed, body).await;
        }
    }
}

/// Gives the rules' names.
pub fn write_rules(city: &City, zones: u64, levels: &[u32]) -> Vec<String> {
    city.write("watched.csv", "level\n100\n120\n140\n160\n");
    city.append("[[tables]]\nname = 'watched'\nfile = 'watched.csv'");
    let mut names = Vec::new();
    for (form, sql) in FORMS {
        for (zone, level) in (0..zones).flat_map(|zone| levels.iter().map(move |level| (zone, level))) {
            let name = format!("{form}_{zone}_{level}");
            city.add_rule(&name, &sql.replace("{zone}", &zone.to_string()).replace("{level}", &level.to_string()), "");
            names.push(name);
        }
    }
    names
}

/// A running worker that has rules, and is the coordinator or is not.
async fn choose(api: &Api, is_coordinator: bool) -> String {
    let mut chosen = None;
    eventually("there is such a worker", async || {
        let mut running = status(api).await.workers.into_iter().filter(|worker| worker.state == WorkerState::Running);
        chosen = running.find(|worker| worker.is_coordinator == is_coordinator && worker.rules > 0);
        chosen.is_some()
    })
    .await;
    chosen.unwrap().name
}

async fn reaches_state(api: &Api, name: &str, state: WorkerState) {
    eventually(&format!("`{name}` is {state}"), async || {
        tokio::time::sleep(POLL).await;
        let is_there = |rules| state != WorkerState::Gone || rules == 0;
        status(api)
            .await
            .workers
            .iter()
            .any(|worker| worker.name == name && worker.state == state && is_there(worker.rules))
    })
    .await;
}

/// Rules of every form.
async fn force_moves(api: &Api, rules: &[String], first: usize, to: &str) {
    for rule in rules.iter().skip(first).step_by(rules.len() / FORMS.len()) {
        // On a loaded machine its lease may have lapsed for a moment.
        let order = json!({ "rule": rule, "to": to });
        settles_at(204, async || api.call("POST", "cluster/moves", order.clone()).await.0).await;
    }
}

/// Each as [`describe`] gives it, in order.
pub async fn stored_alerts(api: &Api) -> Vec<String> {
    let mut alerts = Vec::from_iter(alerts_of_forms(api).await.iter().map(describe));
    alerts.sort();
    alerts
}

/// Its rule's name and its row.
pub fn describe(alert: &Value) -> String {
    format!("{} {}", alert["rule"], alert["data"])
}

pub async fn alerts_of_forms(api: &Api) -> Vec<Value> {
    let (mut alerts, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("alerts?limit=1000{cursor}")).await;
        alerts.extend(page["items"].as_array().unwrap().iter().filter(|alert| is_of_a_form(&alert["rule"])).cloned());
        match page["next"].as_str() {
            Some(next) => cursor = format!("&cursor={next}"),
            None => return alerts,
        }
    }
}

/// The platform raises alerts of its own too.
fn is_of_a_form(rule: &Value) -> bool {
    FORMS.iter().any(|(form, _)| rule.as_str().unwrap().starts_with(&format!("{form}_")))
}

pub fn replayed(city: &City, sent: &BTreeMap<&String, String>, rules: &[String], flags: &str) -> Vec<String> {
    let mut replay = citypro(city.path(), &format!("replay --output jsonl {flags}"));
    for (feed, rows) in sent {
        city.write(&format!("{feed}.jsonl"), rows);
        replay.args(["--input", &format!("{feed}={feed}.jsonl"), "--contract", &format!("{feed}.toml")]);
    }
    let (code, printed, message) = outcome(replay.args(rules.iter().map(|rule| format!("{rule}.sql"))));
    assert_eq!(code, 0, "{message}");
    let mut results = Vec::from_iter(printed.lines().map(|line| {
        let mut row: Value = serde_json::from_str(line).unwrap();
        format!("{} {row}", row.as_object_mut().unwrap().shift_remove("_rule").unwrap())
    }));
    results.sort();
    results
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_thousand_rules_give_replays_alerts_through_moves_kills_a_pause_and_a_new_coordinator() {
    let (city, backend) = (City::new(&["north", "south"], "lateness = '0s'"), Backend::new().await);
    let rules = write_rules(&city, ZONES, &LEVELS);
    let mut workers = BTreeMap::from(["a", "b", "c"].map(|name| (name.to_owned(), backend.start_worker(&city, name))));
    let core = backend.start_core(&city);
    let api = core.api().await;
    let edge = async |name, agency| start_named_edge(city.path(), &api, name, agency, &backend.broker).await;
    let edges = [edge("north", "police").await, edge("south", "police").await, edge("fire", "fire").await];
    let mut agencies = Agencies::new(&city, edges);
    checkpointed_past(&api, agencies.send_round().await).await;
    assert!(status(&api).await.rule_count >= 1000);

    agencies.send_round().await;
    for (first, worker) in workers.keys().enumerate() {
        force_moves(&api, &rules, first, worker).await;
    }

    let killed = choose(&api, false).await;
    agencies.send_round().await;
    workers.remove(&killed);
    let time = agencies.send_round().await;
    reaches_state(&api, &killed, WorkerState::Gone).await;
    checkpointed_past(&api, time).await;

    let paused = choose(&api, false).await;
    workers.insert(killed.clone(), backend.start_worker(&city, &killed));
    agencies.send_round().await;
    workers[&paused].signal("STOP");
    let time = agencies.send_round().await;
    reaches_state(&api, &paused, WorkerState::Gone).await;
    checkpointed_past(&api, time).await;
    workers[&paused].signal("CONT");
    agencies.send_round().await;
    reaches_state(&api, &paused, WorkerState::Running).await;

    let coordinator = choose(&api, true).await;
    agencies.send_round().await;
    workers.remove(&coordinator);
    agencies.send_round().await;
    reaches_state(&api, &coordinator, WorkerState::Gone).await;

    let end = START + 3_600_000;
    agencies.end_at(end).await;
    let expected = replayed(&city, &agencies.sent, &rules, "--table watched=watched.csv");
    for (form, _) in FORMS {
        assert!(
            expected.iter().any(|result| result.starts_with(&format!("\"{form}_"))),
            "no `{form}` rule has a result"
        );
    }
    checkpointed_past(&api, end).await;
    for worker in workers.values() {
        let (_, metrics) = worker.page("/metrics").await;
        let wanted = ["rules ", "checkpoint_milliseconds", "fenced"].map(|name| format!("citypro_cep_{name}"));
        println!(
            "{:?}",
            Vec::from_iter(metrics.lines().filter(|line| wanted.iter().any(|name| line.starts_with(name))))
        );
    }
    let count = async || api.get("alerts?limit=1").await["total"].as_u64().unwrap() as usize;
    eventually("the core has stored them", async || {
        count().await >= expected.len() && stored_alerts(&api).await.len() >= expected.len()
    })
    .await;
    let stored = stored_alerts(&api).await;
    let difference = stored.iter().zip(&expected).find(|(stored, expected)| stored != expected);
    assert_eq!((stored.len(), difference), (expected.len(), None));
    println!("{} alerts of {} rules, after {} moves", stored.len(), rules.len(), status(&api).await.moves.len());
}
