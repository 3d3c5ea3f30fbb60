//! What a rule keeps, and what it does not, when it moves or is edited.

use citypro_testing::{eventually, settles_at};
use serde_json::{Value, json};

use super::{Backend, City, UNANSWERED, alert_rows, checkpointed_past, rows, status};
use crate::process::{Server, citypro, outcome, start_edge};

/// It reads both agencies' feeds, and so runs in the cluster.
const COUNT: &str = "CREATE VIEW everything AS SELECT id, at FROM {calls} UNION ALL SELECT id, at FROM {units};
    SELECT COUNT(*) AS n FROM TUMBLE(everything, at, INTERVAL '1' MINUTE) WHERE id > 0 GROUP BY window_start";
const MINUTE: i64 = 1_740_823_200_000;

fn city() -> City {
    City::new(&["police"], "lateness = '0s'")
}

/// Moves both feeds' time, with rows that answer each other and are not counted.
async fn pass_time(city: &City, police: &Server, fire: &Server, millis: i64) {
    police.post_rows(&city.calls, rows([0], millis)).await;
    fire.post_rows(&city.units, rows([0], millis)).await;
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_count_and_a_pending_deadline_survive_a_kill_that_changes_their_node() {
    let (city, backend) = (city(), Backend::new().await);
    city.add_rule("five", &format!("{COUNT} HAVING COUNT(*) >= 5"), "");
    city.add_rule("unanswered", &format!("{UNANSWERED} AND id = 1"), "");
    let (core, first) = (backend.start_core(&city), backend.start_worker(&city, "first"));
    let api = core.api().await;
    let police = start_edge(city.path(), &api, "police", &backend.broker).await;
    let fire = start_edge(city.path(), &api, "fire", &backend.broker).await;
    police.post_rows(&city.calls, rows([1, 2, 3], MINUTE)).await;
    pass_time(&city, &police, &fire, MINUTE + 1).await;
    checkpointed_past(&api, MINUTE + 1).await;

    let second = backend.start_worker(&city, "second");
    police.post_rows(&city.calls, rows([4], MINUTE + 2)).await;
    drop(first);
    police.post_rows(&city.calls, rows([5], MINUTE + 3)).await;
    pass_time(&city, &police, &fire, MINUTE + 60_000).await;
    settles_at([json!({ "n": 5 })], async || alert_rows(&api, "five").await).await;
    settles_at([json!({ "id": 1 })], async || alert_rows(&api, "unanswered").await).await;

    let cluster =
        |arguments: &str| outcome(&mut citypro(city.path(), &format!("cluster {arguments} {}", backend.database)));
    let (code, _, message) = cluster("drain second");
    assert!(code == 1 && message.contains("start another `citypro cep` first"), "{message}");
    let _third = backend.start_worker(&city, "third");
    settles_at(3, async || status(&api).await.workers.len()).await;
    assert_eq!([cluster("move five third").0, cluster("move fiv third").0, cluster("drain second").0], [0, 2, 0]);
    let (_, printed, _) = cluster("status");
    for expected in ["drained", "its worker has gone", "the command line moved it", "its worker is being drained"] {
        assert!(printed.contains(expected), "{printed}");
    }
    assert_eq!(second.terminate(), Some(0));
}

#[tokio::test]
async fn a_new_description_keeps_every_rules_state_and_raises_nothing_again() {
    let city = city();
    city.add_rule("unanswered", UNANSWERED, "");
    city.add_rule("count", COUNT, "");
    let up = Server::start(city.path(), "up city.toml");
    let api = up.api().await;
    up.post_rows(&city.calls, rows([1], MINUTE) + &rows([2], MINUTE + 9_000)).await;
    pass_time(&city, &up, &up, MINUTE + 10_000).await;
    checkpointed_past(&api, MINUTE + 10_000).await;
    settles_at(1, async || alert_rows(&api, "unanswered").await.len()).await;
    let raised = api.items("alerts?rule=unanswered").await.remove(0);
    assert_eq!(up.terminate(), Some(0));

    city.append("description = 'Calls and units in a minute'");
    let up = Server::start(city.path(), "up city.toml");
    let api = up.api().await;
    pass_time(&city, &up, &up, MINUTE + 60_000).await;
    settles_at([json!({ "n": 2 })], async || alert_rows(&api, "count").await).await;
    settles_at([2, 1].map(|id| json!({ "id": id })), async || alert_rows(&api, "unanswered").await).await;
    assert_eq!(api.items("alerts?rule=unanswered").await[1], raised);
    assert!(api.items("rules").await.iter().all(|rule| rule["version"] == 1));
    let metrics = up.page("/metrics").await.1;
    assert!(!metrics.contains("topic=\"citypro.alerts\",reason=\"replayed\""), "{metrics}");
}

#[tokio::test]
async fn a_rule_that_is_made_under_a_deleted_ones_name_starts_from_nothing() {
    let city = city();
    let up = Server::start(city.path(), "up city.toml");
    let (api, rule) = (up.api().await, json!({ "sql": city.sql(COUNT) }));
    api.succeed("PUT", "rules/count", rule.clone()).await;
    up.post_rows(&city.calls, rows(1..=4, MINUTE)).await;
    pass_time(&city, &up, &up, MINUTE + 1).await;
    checkpointed_past(&api, MINUTE + 1).await;
    eventually("the rows are stored", async || api.feed(&city.calls).await["stored"] == 5).await;

    api.succeed("DELETE", "rules/count", Value::Null).await;
    api.succeed("PUT", "rules/count", rule).await;
    // Once it runs, the deleted one no longer does.
    eventually("the new rule runs", async || status(&api).await.rules[0].lag_seconds.is_some()).await;
    up.post_rows(&city.calls, rows([5], MINUTE + 2)).await;
    pass_time(&city, &up, &up, MINUTE + 60_000).await;
    settles_at([json!({ "n": 1 })], async || alert_rows(&api, "count").await).await;
}
