//! One rule's storm, and everything else that must go on meanwhile. `CITYPRO_STORM` sets its size.

use std::time::Instant;

use citypro_testing::{Api, eventually, number_or, settles_at};
use serde_json::json;

use super::unheard::webhook;
use super::{Town, current_alerts, now_millis, rows};

async fn total(api: &Api, query: &str) -> i64 {
    api.get(&format!("alerts?{query}&limit=1")).await["total"].as_i64().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn other_rules_alerts_and_sign_in_overtake_a_storm() {
    let size = number_or("CITYPRO_STORM", 10_000).cast_signed();
    let town = Town::new();
    town.add_rule("storm", "SELECT id FROM calls WHERE id >= 0", "");
    town.add_rule("same_edge", "SELECT id FROM calls WHERE id < 0", "severity = 'critical'");
    town.add_rule("other_agency", "SELECT id FROM dispatches", "severity = 'critical'");
    let (up, api) = town.start().await;
    let (url, heard) = webhook().await;
    api.succeed("PUT", "notification-routes/all", json!({ "to": { "webhook": url }, "reader": "admin" })).await;

    up.post_rows("calls", rows(0..size, now_millis())).await;
    eventually("the storm has begun", async || total(&api, "rule=storm").await > 0).await;
    for (feed, rule) in [("dispatches", "other_agency"), ("calls", "same_edge")] {
        let sent_at = Instant::now();
        up.post_rows(feed, rows([-1], now_millis())).await;
        settles_at(1, async || current_alerts(&api, rule).await.len()).await;
        println!("{rule} was stored after {:.1?}", sent_at.elapsed());
        // Each alert that is stored takes the next revision.
        let stored_before = current_alerts(&api, rule).await[0]["revision"].as_i64().unwrap();
        assert!(stored_before < size / 2, "{rule} waited for {stored_before} alerts");

        let position = async || heard.lock().unwrap().iter().position(|call| call.ends_with(rule));
        eventually("the webhook is called", async || position().await.is_some()).await;
        assert!(position().await < Some(stored_before as usize), "{rule} waited for the storm's notifications");
    }
    let asked_at = Instant::now();
    up.api().await;
    println!("signing in took {:.1?}", asked_at.elapsed());
    assert!(total(&api, "rule=storm").await < size, "signing in waited for the storm");

    api.succeed("DELETE", "notification-routes/all", json!(null)).await;
    for stored in (0..size).step_by(5_000) {
        eventually("the storm is being stored", async || total(&api, "rule=storm").await >= stored).await;
    }
    settles_at(size, async || total(&api, "rule=storm").await).await;
    assert_eq!(total(&api, "severity=critical").await, 2);
}
