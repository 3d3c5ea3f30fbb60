//! Whatever keeps a rule from giving its results is on its page, and is an alert.

use std::time::{Duration, Instant};

use citypro_testing::{Api, eventually, settles_at};
use serde_json::json;

use super::{COUNT, Town, UNANSWERED, current_alerts, now_millis, rows, standing_ids, window_before};
use crate::process::{Server, start_edge};

async fn titles(api: &Api, rule: &str) -> Vec<String> {
    let open = api.items(&format!("alerts?rule=platform.{rule}&status=open")).await;
    open.iter().map(|alert| alert["title"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_says_what_it_waits_for_until_that_comes() {
    let town = Town::with_contract_lines("progress = 'data'");
    town.add_rule("unanswered", UNANSWERED, "");
    town.append("[alerts]\nwaiting_after = '12s'\nunreachable_after = '10s'");
    let (up, api) = town.start().await;
    let at = now_millis() - 60_000;
    up.post_rows("calls", rows([1], at)).await;
    let waiting = async || api.get("rules/unanswered").await["health"]["waiting"].take();
    settles_at(json!({ "what": "watermark", "feed": "dispatches", "edge": "fire" }), async || {
        waiting().await["for"].take()
    })
    .await;
    assert!(waiting().await["since"].is_string());
    let title = "The rule unanswered has waited over 12s for newer rows of dispatches from the fire edge";
    settles_at([title], async || titles(&api, "rule_waiting").await).await;

    up.post_rows("calls", rows([2], now_millis())).await;
    up.post_rows("dispatches", rows([2], now_millis())).await;
    settles_at([1], async || standing_ids(&api, "unanswered").await).await;
    eventually("that wait is over", async || !titles(&api, "rule_waiting").await.iter().any(|own| own == title)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_is_an_alert() {
    let town = Town::new();
    town.add_rule("ratio", "SELECT id, 100 / id AS ratio FROM calls", "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([0], now_millis())).await;
    settles_at(["The SQL of the rule ratio fails on some rows"], async || titles(&api, "rule_faults").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_row_that_stays_at_its_agency_marks_the_rule_incomplete() {
    let town = Town::new();
    let city = std::fs::read_to_string(town.path().join("city.toml")).unwrap();
    town.write("city.toml", &city.replacen("source =", "send = 'alerts'\nsource =", 1));
    town.add_rule("count", COUNT, "");
    let (up, api) = town.start().await;
    let at = window_before(3_600_000);
    up.post_rows("calls", rows([1], now_millis())).await;
    up.post_rows("calls", rows([2], at)).await;
    let title = "The rule count could not use some rows, and may be missing results";
    settles_at([title], async || titles(&api, "late_rows_unused").await).await;
    let incomplete = api.get("rules/count").await["health"]["incomplete"].take();
    assert_eq!(incomplete["from"], json!(citypro_model::time::instant(at * 1_000)));
    assert!(incomplete["reason"].as_str().unwrap().contains("stay at their agency"));
}

#[tokio::test(flavor = "multi_thread")]
async fn without_an_agency_a_count_goes_on_after_two_minutes_and_an_absence_waits() {
    let town = Town::new();
    let both = "CREATE VIEW reports AS SELECT at FROM calls UNION ALL SELECT at FROM dispatches;
        SELECT COUNT(*) AS n FROM TUMBLE(reports, at, INTERVAL '10' SECOND) GROUP BY window_start, window_end HAVING COUNT(*) >= 2";
    town.add_rule("count", both, "");
    town.add_rule("unanswered", UNANSWERED, "");
    let core = Server::start(town.path(), "core city.toml");
    let api = core.api().await;
    let police = start_edge(town.path(), &api, "police", "").await;
    let fire = start_edge(town.path(), &api, "fire", "").await;
    eventually("the fire edge has reported", async || api.feed("dispatches").await["state"] != "waiting").await;
    drop(fire);
    let (cut_off_at, at) = (Instant::now(), now_millis());
    police.post_rows("calls", rows([1, 2], at)).await;

    tokio::time::sleep(Duration::from_secs(100)).await;
    let marks = async || {
        Vec::from_iter(
            current_alerts(&api, "count").await.iter().map(|own| json!([own["data"]["n"], own["confirmation"]])),
        )
    };
    settles_at([json!([2, "unconfirmed"])], marks).await;
    assert!(cut_off_at.elapsed() > Duration::from_secs(115));
    assert_eq!(standing_ids(&api, "unanswered").await, [0; 0]);

    let fire = Server::start(town.path(), "edge city.toml --name fire");
    fire.post_rows("dispatches", rows([1], at) + &rows([9], now_millis())).await;
    settles_at([json!([3, "confirmed"])], marks).await;
    assert_eq!(api.items("alerts?rule=count").await.len(), 1);
    settles_at([2], async || standing_ids(&api, "unanswered").await).await;
}
