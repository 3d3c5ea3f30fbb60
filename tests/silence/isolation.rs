//! No query, rule or sender can stop the city, and a rule that is stopped for trying says so.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use citypro_testing::{Api, eventually, settles_at};
use serde_json::{Value, json};

use super::{Town, has_stored, now_millis, rows, standing_ids};
use crate::process::{PASSWORD, Server, citypro};

const NESTED: &str = "REPEAT(REPEAT(REPEAT('x', 1000), 1000), 1000)";

async fn start_within_3_gib(town: &Town) -> (Server, Api) {
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -d 3145728 && exec \"$0\" \"$@\""]).arg(citypro(town.path(), "").get_program());
    limited.args(["up", "city.toml"]).current_dir(town.path()).env("CITYPRO_ADMIN_PASSWORD", PASSWORD);
    let up = Server::from_command(&mut limited);
    let api = up.api().await;
    (up, api)
}

/// Each has 400 bytes of text, and a time of its own.
fn wide_rows(count: i64) -> String {
    let first = now_millis() - count;
    (0..count).map(|id| format!("{}\n", json!({ "id": id, "at": first + id, "zone": format!("{id:0400}") }))).collect()
}

async fn stop_alerts(api: &Api) -> Vec<Value> {
    let open = api.items("alerts?rule=platform.rule_degraded&status=open").await;
    open.iter().map(|alert| json!([alert["title"], alert["severity"]])).collect()
}

async fn is_set_aside(api: &Api, rule: &str, cause: &str) {
    let alert = json!([format!("The rule {rule} has stopped, and gives no results"), "critical"]);
    eventually("that is an alert", async || stop_alerts(api).await.contains(&alert)).await;
    let health = api.get(&format!("rules/{rule}")).await["health"].take();
    assert!(health["is_stopped"] == true && health["degraded"].as_str().unwrap().contains(cause), "{health}");
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_that_would_take_gigabytes_are_refused_even_four_at_once() {
    let town = Town::new();
    let (up, api) = start_within_3_gib(&town).await;
    up.post_rows("calls", wide_rows(3_000)).await;
    has_stored(&api, "calls", 3_000).await;
    let refusal = async |column: &str| {
        api.fail(400, "POST", "query", json!({ "sql": format!("SELECT id, {column} FROM calls"), "purpose": "a test" }))
            .await
    };
    let joined = "STRING_AGG(zone, ',') OVER (ORDER BY id)";
    for column in [joined, "ARRAY_AGG(zone) OVER (ORDER BY id)", "REPEAT(zone, 1000)", NESTED] {
        assert_eq!(refusal(column).await, "the query needs more than 512 MiB of memory; narrow it", "{column}");
    }
    for cause in futures::future::join_all((0..4).map(|_| refusal(joined))).await {
        assert!(cause.contains("memory"), "{cause}");
    }
    assert_eq!(api.query("SELECT LENGTH(STRING_AGG(zone, '')) FROM calls").await, json!([[1_200_000]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_that_would_take_gigabytes_faults_or_is_set_aside_until_it_is_edited() {
    let town = Town::new();
    town.add_rule("nested", &format!("SELECT id, {NESTED} AS text FROM calls WHERE id = 7"), "");
    let (up, api) = start_within_3_gib(&town).await;
    let on_the_edge = "SELECT id FROM calls QUALIFY STRING_AGG(zone, ',') OVER (ORDER BY at) = ''";
    let on_a_worker = "SELECT id, REPEAT(zone, 1000) AS zones FROM calls UNION ALL SELECT id, zone FROM dispatches";
    let rules = [("joined", on_the_edge), ("repeated", on_a_worker)];
    for (name, sql) in rules {
        api.succeed("PUT", &format!("rules/{name}"), json!({ "sql": sql })).await;
    }
    up.post_rows("calls", wide_rows(3_000)).await;
    settles_at([7], async || standing_ids(&api, "nested").await).await;
    settles_at(1, async || api.get("rules/nested").await["health"]["faults"].take()).await;
    for (name, _) in rules {
        is_set_aside(&api, name, "256 MiB of memory").await;
    }

    drop(up);
    let (up, api) = start_within_3_gib(&town).await;
    for (name, _) in rules {
        api.succeed("PUT", &format!("rules/{name}"), json!({ "sql": "SELECT id FROM calls WHERE id < 0" })).await;
    }
    up.post_rows("calls", rows([-1], now_millis())).await;
    for (name, _) in rules {
        settles_at([-1], async || standing_ids(&api, name).await).await;
    }
    eventually("their alerts are over", async || stop_alerts(&api).await.is_empty()).await;
}

/// The rule takes minutes over one row, and the test plays the watchdog or the kernel that kills its host meanwhile.
#[tokio::test(flavor = "multi_thread")]
async fn a_rule_at_which_its_host_keeps_going_down_is_set_aside_and_the_others_go_on() {
    let town = Town::new();
    town.add_rule("all", "SELECT id FROM calls", "");
    town.add_rule(
        "slow",
        "SELECT id FROM calls WHERE LEVENSHTEIN(REPEAT(zone, 1000), REPEAT(zone || 'b', 1000)) > 0",
        "",
    );
    let (up, api) = town.start().await;
    eventually("the edge has the rule", async || api.get("rules/slow").await["health"].is_object()).await;
    up.post_rows("calls", wide_rows(1)).await;
    drop(up);
    let steps = town.path().join("citypro-data/edges/police/rule-steps.v1.jsonl");
    for _ in 0..3 {
        let _up = town.start().await;
        let mut last_change = (String::new(), Instant::now());
        eventually("it is stuck in a step", async || {
            let in_hand = fs::read_to_string(&steps).unwrap();
            if in_hand != last_change.0 {
                last_change = (in_hand, Instant::now());
            }
            last_change.0.contains("calls") && last_change.1.elapsed() > Duration::from_secs(2)
        })
        .await;
    }

    let (up, api) = town.start().await;
    is_set_aside(&api, "slow", "its host went down 3 times").await;
    settles_at([0], async || standing_ids(&api, "all").await).await;
    api.succeed("PUT", "rules/slow", json!({ "sql": "SELECT id FROM calls WHERE id = 1" })).await;
    up.post_rows("calls", rows([1], now_millis())).await;
    settles_at([1], async || standing_ids(&api, "slow").await).await;
    eventually("its alert is over", async || stop_alerts(&api).await.is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_posts_hold_up_no_other_sender() {
    let town = Town::new();
    let (up, api) = town.start().await;
    let _stalled = [(); 8].map(|()| {
        let mut socket = TcpStream::connect(up.announced("Feed calls")).unwrap();
        socket.write_all(b"POST / HTTP/1.1\r\nHost: edge\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n").unwrap();
        socket
    });
    let posted = tokio::time::timeout(Duration::from_secs(25), up.post_rows("calls", wide_rows(1_000)));
    posted.await.expect("it waited for them to time out");
    has_stored(&api, "calls", 1_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sender_that_drops_in_the_middle_of_a_number_can_send_its_row_again() {
    let town = Town::with_contract_lines("key = ['id']");
    town.write("city.toml", &fs::read_to_string(town.path().join("city.toml")).unwrap().replace("'http'", "'tcp'"));
    let ((up, api), at) = (town.start().await, now_millis());
    for level in ["9", "950\n"] {
        let mut socket = TcpStream::connect(up.announced("Feed calls")).unwrap();
        write!(socket, "id,at,zone,level\n1,{at},north,{level}").unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    has_stored(&api, "calls", 1).await;
    assert_eq!(api.query("SELECT level FROM calls").await, json!([[950]]));
    settles_at(1, async || api.feed("calls").await["tally"]["refused"].take()).await;
}
