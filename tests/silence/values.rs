//! Values that cannot be computed, have gone missing, or have changed.

use citypro_testing::{settles_at, web_client};
use serde_json::{Value, json};

use super::{Town, current_alerts, now_millis, standing_ids};
use crate::process::{Server, citypro, outcome};

async fn offer(up: &Server, body: String) -> (u16, Value) {
    let request = web_client().build().unwrap().post(format!("http://{}/", up.announced("Feed calls"))).body(body);
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

/// One call at this moment for each id and level.
fn calls(column: &str, levels: impl IntoIterator<Item = (i64, i64)>) -> String {
    let now = now_millis();
    levels.into_iter().map(|(id, level)| format!("{}\n", json!({ "id": id, "at": now, column: level }))).collect()
}

#[tokio::test]
async fn a_division_by_zero_costs_its_own_value_and_not_the_row() {
    let town = Town::new();
    town.add_rule("shown", "SELECT id, id / level AS ratio FROM calls WHERE id / level > 9 OR id = 6", "");
    let totals = "SELECT COUNT(*) AS calls, SUM(id) AS total, AVG(id / level) AS mean
                  FROM TUMBLE(calls, at, INTERVAL '1' SECOND) GROUP BY window_end";
    town.add_rule("totals", totals, "");
    let (up, api) = town.start().await;
    up.post_rows("calls", calls("level", [(4, 2), (6, 0)])).await;
    let data = async |rule| Vec::from_iter(current_alerts(&api, rule).await.iter().map(|alert| alert["data"].clone()));
    settles_at([json!({ "id": 6, "ratio": null })], async || data("shown").await).await;
    settles_at([json!({ "calls": 2, "total": 10, "mean": 2.0 })], async || data("totals").await).await;
}

#[test]
fn a_distance_between_two_shapes_is_refused_by_check() {
    let town = Town::new();
    let shape = "ST_GeomFromGeoJSON(zone)";
    town.write("near.sql", &format!("SELECT id FROM calls WHERE ST_DWithin({shape}, {shape}, 100)"));
    let (status, output, report) = outcome(&mut citypro(town.path(), "check near.sql --contract calls.toml"));
    assert!(status == 2 && format!("{output}{report}").contains("both of these are shapes"), "{output}{report}");
}

#[tokio::test]
async fn a_renamed_column_is_told_in_the_reply_on_the_feed_and_as_an_alert_that_clears() {
    let as_table = |column: &str| format!("id,at,zone,{column}\n1,{},west,7\n", now_millis());
    let as_objects = |column: &str| calls(column, (0..5).map(|id| (id, 7)));
    let senders: [&dyn Fn(&str) -> String; 2] = [&as_table, &as_objects];
    for body in senders {
        let town = Town::new();
        let (up, api) = town.start().await;
        up.post_rows("calls", body("level")).await;
        let (status, reply) = offer(&up, body("priority")).await;
        assert!(status == 200 && reply["warnings"][0].as_str().unwrap().contains("`priority`"), "{reply}");
        let alerts = async || {
            let alerts = current_alerts(&api, "platform.field_missing").await;
            Vec::from_iter(alerts.iter().map(|it| json!([it["data"]["likeliest_column"], it["status"] == "resolved"])))
        };
        settles_at([json!(["priority", false])], &alerts).await;
        assert_eq!(api.feed("calls").await["problems"], reply["warnings"]);
        up.post_rows("calls", body("level")).await;
        settles_at([json!(["priority", true])], &alerts).await;
    }
}

#[tokio::test]
async fn a_call_that_turns_severe_under_its_old_key_is_refused_and_not_dropped() {
    let town = Town::with_contract_lines("key = ['id']");
    town.add_rule("every", "SELECT id FROM calls", "");
    let (up, api) = town.start().await;
    let minor = calls("level", [(1, 1)]);
    let severe = minor.replace("\"level\":1", "\"level\":5");
    up.post_rows("calls", minor.repeat(2)).await;
    let (status, reply) = offer(&up, severe.clone()).await;
    assert!(status == 422 && reply["refusals"][0]["reason"].as_str().unwrap().contains("`on_repeat`"), "{reply}");
    settles_at([1], async || standing_ids(&api, "every").await).await;

    town.write("calls.jsonl", &format!("{minor}{minor}{severe}"));
    let (_, _, report) = outcome(&mut citypro(town.path(), "read calls.jsonl --contract calls.toml"));
    assert!(report.contains("line 3: its key (id)") && report.contains("1 refused, 1 repeated"), "{report}");
}

#[test]
fn a_rule_over_its_budget_keeps_the_key_that_is_in_use() {
    let town = Town::new();
    let rule = "SELECT id, COUNT(*) AS calls FROM TUMBLE(calls, at, INTERVAL '1' DAY) GROUP BY id, window_end
                HAVING COUNT(*) > 1";
    town.write("busy.sql", rule);
    let call = |second: i64| format!("{},{}\n", if second % 10 == 0 { 0 } else { second }, second * 1_000);
    town.write("calls.csv", &format!("id,at\n{}", String::from_iter((0..40_000).map(call))));
    let replay = "replay busy.sql --contract calls.toml --input calls=calls.csv --state-budget 1";
    let (status, results, report) = outcome(&mut citypro(town.path(), replay));
    assert_eq!((status, results.trim()), (1, r#"{"id":0,"calls":4000}"#), "{report}");
}
