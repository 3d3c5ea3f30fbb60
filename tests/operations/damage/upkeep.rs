//! What goes on around a damaged file: merging, erasure, retention and corrections.

use std::fs;

use citypro_model::time::{self, MICROS_PER_SECOND, instant};
use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};

use super::{Town, alerted, cut, discard, flip, store};

async fn erase_ann(api: &Api) -> String {
    api.fail(503, "POST", "erasures", json!({ "feed": "calls", "field": "who", "value": "ann", "purpose": "asked" }))
        .await
}

async fn finished_erasures(api: &Api) -> Vec<Value> {
    let entries = api.items("audit?action=erase").await.into_iter();
    entries.map(|mut entry| entry["subject"].take()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn merging_passes_over_a_damaged_file_and_spreads_none_of_it() {
    let town = Town::new();
    let (up, api) = town.start().await;
    store(&up, &api, "calls", 0..2, 1).await;
    let file = town.files_of("calls").await.remove(0);
    let good = fs::read(town.stored(&file)).unwrap();
    flip(&town.stored(&file), 300);
    for id in 2..12 {
        store(&up, &api, "calls", id..id + 1, 1).await;
    }
    settles_at(2, async || town.files_of("calls").await.len()).await;
    settles_at(json!([[file, 2]]), async || alerted(&api).await).await;
    fs::write(town.stored(&file), good).unwrap();
    settles_at(json!([]), async || alerted(&api).await).await;
    assert_eq!(api.query("SELECT COUNT(*), SUM(id) FROM calls").await, json!([[12, 66]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_is_not_complete_until_it_has_looked_into_a_damaged_file() {
    let town = Town::new();
    let (up, api) = town.start().await;
    let file = town.store_two_days(&up, &api).await;
    let good = fs::read(town.stored(&file)).unwrap();
    cut(&town.stored(&file), |bytes| bytes - 1);
    let error = erase_ann(&api).await;
    assert!(error.contains("not complete") && error.contains(&file), "{error}");
    assert_eq!(api.query("SELECT id FROM calls WHERE at >= '2025-03-02'").await, json!([[3]]));
    assert_eq!(finished_erasures(&api).await.len(), 0);

    fs::write(town.stored(&file), good).unwrap();
    settles_at(["3 rows of calls"], async || finished_erasures(&api).await).await;
    assert_eq!(api.query("SELECT id FROM calls ORDER BY id").await, json!([[1], [3]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_file_with_an_erasure_pending_stops_no_retention_and_goes_in_its_turn() {
    let town = Town::new();
    let (up, api) = town.start().await;
    let file = town.store_two_days(&up, &api).await;
    store(&up, &api, "visits", 0..4, 1).await;
    cut(&town.stored(&file), |bytes| bytes / 2);
    erase_ann(&api).await;
    drop(up);

    town.write_contract("visits", "retention = '1s'");
    let (up, api) = town.start().await;
    settles_at(0, async || api.feed("visits").await["stored"].take()).await;
    settles_at(json!([[file, 3]]), async || alerted(&api).await).await;
    assert_eq!(finished_erasures(&api).await.len(), 0);
    drop(up);

    town.write_contract("calls", "retention = '1s'");
    let (_up, api) = town.start().await;
    settles_at(["1 rows of calls"], async || finished_erasures(&api).await).await;
    assert_eq!(api.query("SELECT COUNT(*) FROM calls").await, json!([[0]]));
    settles_at(json!([]), async || alerted(&api).await).await;
    // Past the time for which running queries may need it.
    let ageing = sqlx::query("UPDATE event_files SET retired_at = 0 WHERE retired_at > 0");
    ageing.execute(town.database().await.pool()).await.unwrap();
    settles_at(false, async || town.stored(&file).exists()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_correction_changes_no_alert_whose_rows_are_damaged_or_given_up_and_goes_on_with_others() {
    let town = Town::new();
    let (up, api) = town.start().await;
    let sql = "SELECT COUNT(*) AS n FROM TUMBLE(calls, at, INTERVAL '10' SECOND) GROUP BY window_start, window_end";
    api.succeed("PUT", "rules/count", json!({ "sql": sql })).await;
    let now = time::now();
    let post = async |rows: u64, seconds_ago: i64| {
        let expected = api.feed("calls").await["stored"].as_u64().unwrap() + rows;
        let at = instant(now - seconds_ago * MICROS_PER_SECOND).to_rfc3339();
        let lines = String::from_iter((expected - rows..expected).map(|id| format!("{id},{at},ann,\n")));
        up.post_rows("calls", format!("id,at,who,place\n{lines}")).await;
        settles_at(expected, async || api.feed("calls").await["stored"].take()).await;
    };
    // The row that only moves time on is alone in its window.
    let counts = async || {
        let mut alerts = api.items("alerts?rule=count").await;
        alerts.retain(|alert| alert["confirmation"] != "withdrawn" && alert["data"]["n"] != 1);
        let mut counts = Vec::from_iter(alerts.iter().map(|alert| alert["data"]["n"].as_u64().unwrap()));
        counts.sort_unstable();
        counts
    };
    post(7, 600).await;
    post(3, 300).await;
    post(1, 0).await;
    settles_at([3, 7], counts).await;

    let file = town.files_of("calls").await.remove(0);
    flip(&town.stored(&file), 100);
    post(2, 600).await;
    settles_at(json!([[file, 7]]), async || alerted(&api).await).await;
    post(1, 300).await;
    settles_at([4, 7], counts).await;

    assert_eq!(discard(&api, &file).await.0, 200);
    let is_marked = async || {
        let alerts = api.items("alerts?rule=platform.late_rows_unused").await;
        alerts
            .iter()
            .any(|alert| alert["data"]["reason"].as_str().is_some_and(|reason| reason.contains("damaged file")))
    };
    settles_at(true, is_marked).await;
    assert_eq!(counts().await, [4, 7]);
    assert_eq!(api.query("SELECT COUNT(*) FROM calls").await, json!([[7]]));
}
