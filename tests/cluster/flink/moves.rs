//! A native worker and a Flink worker, through moves both ways, a killed JVM and a stalled one, against `citypro replay`.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use citypro_model::api::{Cluster, PlacedRule, WorkerState};
use citypro_testing::{Api, eventually};
use serde_json::json;

use super::ENGINE_SCRIPT;
use crate::cluster::faults::{Agencies, START, replayed, stored_alerts};
use crate::cluster::{Backend, City, POLL, status};
use crate::process::{Server, citypro, start_named_edge};

const TIMEOUT: Duration = Duration::from_secs(600);
/// These can move.
const BOUNDED: [(&str, &str); 6] = [
    ("filter_high", "SELECT id, level FROM {calls} WHERE level > 90"),
    ("tumble_mean", "SELECT window_end, zone % 3 AS area, AVG(level) AS mean FROM TUMBLE({calls}, at, INTERVAL '70' SECOND)
                     GROUP BY zone % 3, window_start, window_end"),
    ("hop_spread", "SELECT window_end, STDDEV(level) AS spread FROM HOP({calls}, at, INTERVAL '40' SECOND, INTERVAL '2' MINUTE)
                    GROUP BY window_start, window_end"),
    ("join_answered", "SELECT c.id, u.id AS unit FROM {calls} AS c JOIN {units} AS u
                       ON u.zone = c.zone AND u.at BETWEEN c.at AND c.at + INTERVAL '1' MINUTE WHERE c.level > 80"),
    ("absence_unanswered", "SELECT id FROM {calls} AS c WHERE level > 60 AND NOT EXISTS (SELECT 1 FROM {units} AS u
                            WHERE u.zone = c.zone AND u.at BETWEEN c.at AND c.at + INTERVAL '30' SECOND)"),
    ("pattern_rise", "SELECT * FROM {calls} MATCH_RECOGNIZE (PARTITION BY zone ORDER BY at MEASURES A.id AS low, C.id AS high
                      AFTER MATCH SKIP TO NEXT ROW PATTERN (A B*? C) WITHIN INTERVAL '2' MINUTE DEFINE A AS level < 30, C AS level > 70)"),
];
/// It has no bound, and is pinned to Flink in the city file.
const SESSIONS: (&str, &str) = (
    "session_bursts",
    "CREATE VIEW zoned AS SELECT * FROM {calls} WHERE zone >= 0;
     SELECT zone, window_start, COUNT(*) AS n FROM SESSION(zoned PARTITION BY zone, at, INTERVAL '40' SECOND)
     GROUP BY zone, window_start, window_end",
);
/// Flink cannot run it.
const LAG: (&str, &str) = (
    "lag_before",
    "SELECT id, LAG(id) OVER (PARTITION BY zone ORDER BY at) AS earlier FROM {calls} QUALIFY level > 95",
);

fn start_flink_worker(city: &City, Backend { broker, database }: &Backend) -> Server {
    let timing = "--lease 30s --checkpoint-every 1s --balance-every 2s";
    let mut worker =
        citypro(city.path(), &format!("cep {broker} {database} --name far --data far --listen 127.0.0.1:0 {timing}"));
    // The shell becomes the JVM, so its id is the JVM's.
    Server::from_command(worker.args([
        "--engine",
        "flink",
        "--",
        "sh",
        "-c",
        "echo $$ >jvm.pid; exec \"$0\"",
        ENGINE_SCRIPT,
    ]))
}

fn signal_jvm(city: &City, signal: &str) {
    let mut kill = Command::new("sh");
    assert!(
        kill.current_dir(city.path())
            .args(["-c", "kill -s \"$0\" \"$(cat jvm.pid)\"", signal])
            .status()
            .unwrap()
            .success()
    );
}

/// A JVM takes far longer to start, and to plan its jobs, than other tests ever wait.
async fn until(api: &Api, what: &str, mut holds: impl AsyncFnMut(&Cluster) -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        tokio::time::sleep(POLL).await;
        let cluster = status(api).await;
        if holds(&cluster).await {
            return;
        }
        assert!(Instant::now() < deadline, "it never came about that {what}: {cluster:#?}");
    }
}

async fn checkpointed_past(api: &Api, millis: i64) {
    let is_past = |rule: &PlacedRule| rule.reached.is_some_and(|time| time.timestamp_millis() >= millis);
    until(api, "every rule has checkpointed", async |cluster| cluster.rules.iter().all(is_past)).await;
}

/// The rules that can move, and are not running on this worker.
fn strays<'a>(cluster: &'a Cluster, worker: &str) -> Vec<&'a str> {
    let can_move = cluster.rules.iter().filter(|rule| BOUNDED.iter().any(|(name, _)| *name == rule.name));
    let elsewhere = can_move.filter(|rule| rule.worker.as_deref() != Some(worker) || rule.lag_seconds.is_none());
    elsewhere.map(|rule| rule.name.as_str()).collect()
}

/// It asks again, since the engine may still be starting, and on a loaded machine a lease may lapse for a moment.
async fn move_all(api: &Api, to: &str) {
    until(api, "the rules have moved", async |cluster| {
        let is_running = cluster.workers.iter().any(|worker| worker.name == to && worker.state == WorkerState::Running);
        for rule in strays(cluster, to).into_iter().filter(|_| is_running) {
            api.call("POST", "cluster/moves", json!({ "rule": rule, "to": to })).await;
        }
        strays(cluster, to).is_empty()
    })
    .await;
}

/// Gives the seconds until the rules ran on the native engine, and why the page says that they moved.
async fn fail_over(api: &Api, agencies: &mut Agencies<'_>, city: &City, signal: &str) -> (f64, String) {
    move_all(api, "far").await;
    checkpointed_past(api, agencies.send_round().await - 1).await;
    // Some of this round's results are published, and not yet checkpointed, when the JVM goes.
    agencies.send_round().await;
    signal_jvm(city, signal);
    let began = Instant::now();
    agencies.send_round().await;
    until(api, "the page says that the engine is down", async |cluster| {
        let waits =
            cluster.rules.iter().any(|rule| rule.name == SESSIONS.0 && rule.worker.is_none() && rule.problem.is_some());
        waits && cluster.workers.iter().any(|worker| worker.state == WorkerState::EngineDown && worker.outage.is_some())
    })
    .await;
    until(api, "the rules run natively", async |cluster| strays(cluster, "near").is_empty()).await;
    (began.elapsed().as_secs_f64(), status(api).await.moves.remove(0).reason)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java, Kafka and PostgreSQL"]
async fn rules_cross_engines_both_ways_and_outlive_the_jvm_with_replays_alerts() {
    let (city, backend) = (City::new(&["north", "south"], "lateness = '0s'"), Backend::new().await);
    BOUNDED.iter().chain([&LAG]).for_each(|(name, sql)| city.add_rule(name, sql, ""));
    city.add_rule(SESSIONS.0, SESSIONS.1, "engine = 'flink'");
    let _workers = [backend.start_worker(&city, "near"), start_flink_worker(&city, &backend)];
    let core = backend.start_core(&city);
    let api = core.api().await;
    let edge = async |name, agency| start_named_edge(city.path(), &api, name, agency, &backend.broker).await;
    let edges = [edge("north", "police").await, edge("south", "police").await, edge("fire", "fire").await];
    let mut agencies = Agencies::new(&city, edges);
    agencies.send_round().await;

    for worker in ["near", "far", "near"] {
        move_all(&api, worker).await;
        for _ in 0..2 {
            checkpointed_past(&api, agencies.send_round().await - 1).await;
        }
        agencies.send_round().await;
    }
    for (rule, to, cause) in
        [(LAG.0, "far", "only the native engine has OVER"), (SESSIONS.0, "near", "pinned to the flink engine")]
    {
        assert!(api.fail(409, "POST", "cluster/moves", json!({ "rule": rule, "to": to })).await.contains(cause));
    }
    for (signal, cause) in [("KILL", "its process was killed"), ("STOP", "it stalled")] {
        let (seconds, reason) = fail_over(&api, &mut agencies, &city, signal).await;
        println!("After SIG{signal} the rules ran natively in {seconds:.1} s, because {reason}");
        assert!(reason.contains(cause), "{reason}");
    }
    move_all(&api, "far").await;
    agencies.send_round().await;

    let end = START + 3_600_000;
    agencies.end_at(end).await;
    checkpointed_past(&api, end - 1).await;
    let rules = Vec::from_iter(BOUNDED.iter().chain([&SESSIONS, &LAG]).map(|(name, _)| name.to_string()));
    // The closing rows' own windows end only with a file.
    let mut expected = replayed(&city, &agencies.sent, &rules, "");
    expected.retain(|alert| !alert.contains("T11:"));
    eventually("the core has stored them", async || stored_alerts(&api).await.len() >= expected.len()).await;
    let stored = stored_alerts(&api).await;
    let difference = stored.iter().zip(&expected).find(|(stored, expected)| stored != expected);
    assert_eq!((stored.len(), difference), (expected.len(), None));

    let mut by_rule = BTreeMap::<_, usize>::new();
    stored.iter().for_each(|alert| *by_rule.entry(alert.split('"').nth(1).unwrap()).or_default() += 1);
    assert_eq!(by_rule.len(), rules.len());
    let moves = status(&api).await.moves;
    let onto_flink = moves.iter().filter(|moved| moved.to == "far").count();
    println!(
        "{} alerts, the same as replay's, after {onto_flink} moves to Flink and {} from it: {by_rule:?}",
        stored.len(),
        moves.len() - onto_flink
    );
}
