//! A late row counts in every rule: it raises, corrects or withdraws alerts.

use citypro_testing::{Api, eventually, settles_at};
use serde_json::{Value, json};

use super::{COUNT, Town, UNANSWERED, current_alerts, has_stored, now_millis, rows, standing_ids, window_before};

async fn steps(api: &Api, alert: &Value) -> Vec<String> {
    let history = api.items(&format!("alerts/{}/history", alert["id"].as_str().unwrap())).await;
    history.iter().map(|entry| entry["step"].as_str().unwrap().to_owned()).collect()
}

async fn counts(api: &Api, rule: &str) -> Vec<Value> {
    current_alerts(api, rule).await.into_iter().map(|mut alert| alert["data"]["n"].take()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_windows_third_call_raises_its_alert_late_and_a_late_dispatch_withdraws_one() {
    let town = Town::new();
    town.add_rule("three", &format!("{COUNT} HAVING COUNT(*) >= 3"), "");
    town.add_rule("unanswered", UNANSWERED, "");
    let (up, api) = town.start().await;
    let at = window_before(120_000);
    up.post_rows("calls", rows([1, 2], at) + &rows([9], now_millis())).await;
    up.post_rows("dispatches", rows([9], now_millis())).await;
    settles_at([1, 2], async || standing_ids(&api, "unanswered").await).await;
    assert_eq!(counts(&api, "three").await, [0; 0]);

    up.post_rows("calls", rows([3], at)).await;
    up.post_rows("dispatches", rows([2, 3], at + 1_000)).await;
    settles_at([3], async || counts(&api, "three").await).await;
    let raised = current_alerts(&api, "three").await.remove(0);
    assert_eq!(json!([raised["late"], raised["historic"], raised["status"]]), json!([true, false, "open"]));
    settles_at([1], async || standing_ids(&api, "unanswered").await).await;
    let alerts = api.items("alerts?rule=unanswered").await;
    let withdrawn = alerts.iter().find(|alert| alert["data"]["id"] == 2).unwrap();
    assert_eq!(json!([withdrawn["confirmation"], withdrawn["status"]]), json!(["withdrawn", "resolved"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_count_that_a_late_row_changes_is_one_alert_throughout_and_after_a_kill() {
    let town = Town::with_contract_lines("lateness = '10s'");
    town.add_rule("count", &COUNT.replace("'10' SECOND", "'1' MINUTE"), "title = '{n} calls'");
    let (up, api) = town.start().await;
    let minute = window_before(600_000) / 60_000 * 60_000;
    for (id, second) in [(1, 50), (2, 65), (3, 55), (4, 80)] {
        up.post_rows("calls", rows([id], minute + second * 1_000)).await;
    }
    let of_the_minute =
        async |api: &Api| current_alerts(api, "count").await.pop().filter(|alert| alert["data"]["n"] != 1);
    eventually("the window has closed", async || of_the_minute(&api).await.is_some()).await;
    let first = of_the_minute(&api).await.unwrap();
    assert_eq!(first["title"], "2 calls");

    up.post_rows("calls", rows([5], minute + 58_000)).await;
    drop(up);
    let (_up, api) = town.start().await;
    settles_at(json!([first["id"], "3 calls"]), async || {
        let alert = of_the_minute(&api).await.unwrap();
        json!([alert["id"], alert["title"]])
    })
    .await;
    assert_eq!(steps(&api, &first).await, ["raised", "corrected"]);
    let alerts = api.items("alerts?rule=count").await;
    assert_eq!(alerts.iter().filter(|alert| alert["time"] == first["time"]).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_count_every_row_of_two_senders_whose_clocks_differ() {
    let town = Town::new();
    town.add_rule("count", COUNT, "");
    let (up, api) = town.start().await;
    for id in 0..20 {
        up.post_rows("calls", rows([id], now_millis())).await;
        up.post_rows("calls", rows([100 + id], now_millis() - 30_000)).await;
    }
    settles_at(40, async || counts(&api, "count").await.iter().map(|count| count.as_i64().unwrap()).sum::<i64>()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_file_of_the_same_hour_joins_its_windows() {
    let town = Town::new();
    let city = std::fs::read_to_string(town.path().join("city.toml")).unwrap();
    let watched = "{ type = 'file', path = 'in/*.jsonl' }";
    town.write("city.toml", &city.replacen("{ type = 'http', listen = '127.0.0.1:0' }", watched, 1));
    town.add_rule("count", &COUNT.replace("'10' SECOND", "'1' HOUR"), "");
    let hour = window_before(0) / 3_600_000 * 3_600_000 - 5 * 3_600_000;
    let file = |ids: std::ops::Range<i64>| String::from_iter(ids.map(|id| rows([id], hour + id % 60 * 60_000)));
    std::fs::create_dir(town.path().join("in")).unwrap();
    town.write("in/first.jsonl", &(file(0..60) + &rows([-1], hour + 3_700_000)));
    let (_up, api) = town.start().await;
    settles_at(Some(json!(60)), async || counts(&api, "count").await.pop()).await;
    town.write("in/second.jsonl", &file(60..110));
    settles_at(Some(json!(110)), async || counts(&api, "count").await.pop()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_row_counts_in_a_running_total_from_then_on() {
    let town = Town::new();
    town.add_rule("total", "SELECT id, COUNT(*) OVER (ORDER BY at) AS n FROM calls", "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([1], now_millis())).await;
    settles_at([1], async || counts(&api, "total").await).await;
    up.post_rows("calls", rows([0], now_millis() - 3_600_000)).await;
    settles_at([2, 1], async || counts(&api, "total").await).await;
    up.post_rows("calls", rows([2], now_millis())).await;
    settles_at([3, 2, 1], async || counts(&api, "total").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_are_evicted_for_the_budget_still_count() {
    const KEYS: i64 = 8_000;
    let town = Town::with_contract_lines("lateness = '0s'");
    let twice =
        "SELECT id FROM TUMBLE(calls, at, INTERVAL '1' HOUR) GROUP BY id, window_start, window_end HAVING COUNT(*) = 2";
    town.add_rule("twice", twice, "state_budget_mib = 1");
    let (up, api) = town.start().await;
    let hour = window_before(0) / 3_600_000 * 3_600_000 - 5 * 3_600_000;
    up.post_rows("calls", (0..KEYS).map(|id| rows([id], hour + id)).collect()).await;
    has_stored(&api, "calls", KEYS).await;
    let state_bytes = async || api.get("rules/twice").await["health"]["state_bytes"].as_u64().unwrap_or(0);
    eventually("the rule holds some keys", async || (1..=1 << 20).contains(&state_bytes().await)).await;

    up.post_rows("calls", rows([0, 1, KEYS - 1], hour + 60_000) + &rows([-1], hour + 3_700_000)).await;
    settles_at([0, 1, KEYS - 1], async || standing_ids(&api, "twice").await).await;
    let late = current_alerts(&api, "twice").await.into_iter().filter(|alert| alert["late"] == true);
    assert_eq!(late.count(), 2, "only the keys that were idle longest are evicted");
}

#[tokio::test(flavor = "multi_thread")]
async fn backfill_reaches_no_rule_and_says_so_and_a_trial_reads_it() {
    let town = Town::new();
    town.add_rule("all", "SELECT id FROM calls", "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([0], now_millis())).await;
    up.post_rows("calls", (1..=954).map(|id| rows([id], now_millis() - 30 * 86_400_000 - id * 300_000)).collect())
        .await;
    has_stored(&api, "calls", 955).await;
    let trial = api.post("trials", json!({ "sql": "SELECT id FROM calls WHERE id > 0", "purpose": "a test" })).await;
    assert_eq!(json!([trial["alerts"], trial["rows_read"]]), json!([954, 955]));
    assert_eq!(standing_ids(&api, "all").await, [0]);
    settles_at([json!({ "feed": "calls", "rows": 954 })], async || {
        Vec::from_iter(
            current_alerts(&api, "platform.late_rows_unused").await.into_iter().map(|mut alert| alert["data"].take()),
        )
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn history_that_comes_long_after_the_start_is_neither_late_nor_news() {
    let town = Town::new();
    town.add_rule("count", COUNT, "");
    town.add_rule("unanswered", UNANSWERED, "");
    let (up, api) = town.start().await;
    // Longer than an edge gives any source to begin.
    tokio::time::sleep(std::time::Duration::from_secs(32)).await;
    let at = window_before(365 * 86_400_000);
    up.post_rows("calls", rows([1, 2], at) + &rows([9], at + 60_000)).await;
    up.post_rows("dispatches", rows([2], at) + &rows([9], at + 60_000)).await;
    settles_at([1], async || standing_ids(&api, "unanswered").await).await;
    let alert = current_alerts(&api, "unanswered").await.remove(0);
    assert_eq!(json!([alert["historic"], alert["late"]]), json!([true, false]));
    settles_at(json!([3, 0]), async || {
        let tally = api.feed("calls").await["tally"].take();
        json!([tally["accepted"], tally["late"]])
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_correction_does_not_take_an_erased_dispatch_for_an_absence() {
    let town = Town::new();
    town.add_rule("unanswered", UNANSWERED, "");
    let (up, api) = town.start().await;
    let at = window_before(120_000);
    let dispatch = format!("{}\n", json!({ "id": 1, "at": at, "zone": "secret" }));
    up.post_rows("calls", rows([1, 2], at) + &rows([9], now_millis())).await;
    up.post_rows("dispatches", dispatch + &rows([9], now_millis())).await;
    settles_at([2], async || standing_ids(&api, "unanswered").await).await;
    has_stored(&api, "dispatches", 2).await;
    api.post("erasures", json!({ "feed": "dispatches", "field": "zone", "value": "secret", "purpose": "asked" })).await;

    up.post_rows("calls", rows([3], at)).await;
    settles_at([2, 3], async || standing_ids(&api, "unanswered").await).await;
}

#[tokio::test]
async fn a_rule_that_is_waiting_does_not_take_an_erased_dispatch_for_an_absence() {
    let town = Town::new();
    town.add_rule("unanswered", &UNANSWERED.replace("'5' SECOND", "'15' SECOND"), "");
    let (up, api) = town.start().await;
    let at = now_millis();
    up.post_rows("calls", rows([1, 2], at)).await;
    up.post_rows("dispatches", format!("{}\n", json!({ "id": 1, "at": at, "zone": "secret" }))).await;
    has_stored(&api, "dispatches", 1).await;
    api.post("erasures", json!({ "feed": "dispatches", "field": "zone", "value": "secret", "purpose": "asked" })).await;
    up.post_rows("calls", rows([3], now_millis())).await;
    settles_at([2, 3], async || standing_ids(&api, "unanswered").await).await;
}

#[tokio::test]
async fn a_window_that_held_an_erased_row_raises_no_second_alert() {
    let town = Town::new();
    town.add_rule("count", COUNT, "");
    let (up, api) = town.start().await;
    let at = window_before(120_000);
    let secret = format!("{}\n", json!({ "id": 1, "at": at, "zone": "secret" }));
    up.post_rows("calls", secret + &rows([2], at) + &rows([9], now_millis())).await;
    let of_the_window = async |start: i64| {
        let time = |alert: &Value| alert["time"].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap();
        let alerts = api.items("alerts?rule=count").await;
        alerts.iter().filter(|alert| (start..=start + 10_000).contains(&time(alert).timestamp_millis())).count()
    };
    settles_at(1, async || of_the_window(at).await).await;
    has_stored(&api, "calls", 3).await;
    api.post("erasures", json!({ "feed": "calls", "field": "zone", "value": "secret", "purpose": "asked" })).await;

    up.post_rows("calls", rows([3], at) + &rows([4], at + 30_000)).await;
    settles_at(1, async || of_the_window(at + 30_000).await).await;
    assert_eq!(of_the_window(at).await, 1);
}

#[tokio::test]
async fn an_alert_falls_back_to_its_worst_remaining_result_and_a_withdrawn_one_is_not_unresolved() {
    let town = Town::new();
    let sql = UNANSWERED
        .replace("SELECT id", "SELECT id, zone, CASE WHEN id = 2 THEN 'critical' ELSE 'warning' END AS urgency");
    town.add_rule("unanswered", &sql, "key = ['zone']\nseverity_column = 'urgency'");
    let (up, api) = town.start().await;
    let then = now_millis() - 120_000;
    let call = |id: i64, zone: &str| format!("{}\n", json!({ "id": id, "at": then + id, "zone": zone }));
    up.post_rows("calls", call(1, "west") + &call(2, "west") + &call(3, "west") + &call(4, "east")).await;
    for feed in ["calls", "dispatches"] {
        up.post_rows(feed, rows([9], now_millis())).await;
    }
    let shown = async || {
        let mut alerts = current_alerts(&api, "unanswered").await;
        alerts.sort_by_key(|alert| alert["data"]["id"].as_i64());
        json!(Vec::from_iter(alerts.iter().map(|alert| [&alert["data"]["id"], &alert["severity"]])))
    };
    settles_at(json!([[2, "critical"], [4, "warning"]]), &shown).await;

    up.post_rows("dispatches", rows([2, 4], then + 1_000)).await;
    settles_at(json!([[1, "warning"]]), &shown).await;
    let outcomes = api.items("outcomes?rule=unanswered").await.remove(0);
    assert_eq!([&outcomes["raised"], &outcomes["unresolved"]], [2, 1]);
}
