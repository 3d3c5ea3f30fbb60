//! A new version of a rule, or of a list, takes over at one exact point.

use citypro_testing::proxy::cable;
use citypro_testing::{Api, eventually, settles_at};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{COUNT, Town, UNANSWERED, current_alerts, has_stored, now_millis, rows, standing_ids};
use crate::process::{Server, start_edge};

const WATCHED: &str = "SELECT id FROM calls WHERE zone IN (SELECT plate FROM watched)";

async fn edit(api: &Api, rule: &str, settings: Value) {
    let before = api.get(&format!("rules/{rule}")).await["version"].as_u64().unwrap();
    assert_eq!(api.succeed("PUT", &format!("rules/{rule}"), settings).await["version"], before + 1);
}

pub fn sighting(id: i64, plate: &str) -> String {
    format!("{}\n", json!({ "id": id, "at": now_millis(), "zone": plate }))
}

pub async fn replace_list(api: &Api, plates: &str) {
    let reply = api.request("PUT", "tables/watched").body(format!("plate\n{plates}\n")).send().await.unwrap();
    assert_eq!(reply.status(), 204);
}

pub fn town_with_a_list() -> Town {
    let town = Town::new();
    town.write("watched.csv", "plate\nOLD\n");
    town.append("[[tables]]\nname = 'watched'\nfile = 'watched.csv'");
    town.add_rule("watch", WATCHED, "");
    town
}

/// The police's edge is the last, and reaches the core only while the switch is on.
async fn start_apart(town: &Town, is_connected: &watch::Sender<bool>) -> (Server, Api, Server) {
    let core = Server::start(town.path(), "core city.toml");
    let api = core.api().await;
    let through_cable = Api { url: cable(&api.url, is_connected).await, ..api.clone() };
    let police = start_edge(town.path(), &through_cable, "police", "").await;
    (core, api, police)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_of_a_rule_from_the_city_file_raises_nothing_again() {
    let town = Town::new();
    town.add_rule("some", "SELECT id FROM calls WHERE id <= 10", "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows(1..=12, now_millis())).await;
    settles_at(Vec::from_iter(1..=10), async || standing_ids(&api, "some").await).await;
    has_stored(&api, "calls", 12).await;
    for alert in current_alerts(&api, "some").await {
        api.post(&format!("alerts/{}/resolve", alert["id"].as_str().unwrap()), json!({ "outcome": "real" })).await;
    }
    assert_eq!(up.terminate(), Some(0));

    town.write("some.sql", "SELECT id, zone FROM calls WHERE id <= 20");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([13], now_millis())).await;
    settles_at(Vec::from_iter((1..=10).chain([13])), async || standing_ids(&api, "some").await).await;
    assert_eq!(api.items("alerts?rule=some&status=open").await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_while_its_edge_is_away_gives_one_alert_for_each_row() {
    let (town, is_connected) = (Town::new(), watch::Sender::new(true));
    town.add_rule("some", "SELECT id FROM calls WHERE id <> 4", "");
    let (_core, api, police) = start_apart(&town, &is_connected).await;
    police.post_rows("calls", rows([1], now_millis())).await;
    settles_at([1], async || standing_ids(&api, "some").await).await;
    has_stored(&api, "calls", 1).await;

    is_connected.send_replace(false);
    edit(&api, "some", json!({ "sql": "SELECT id FROM calls WHERE id <> 3", "start": "earliest" })).await;
    police.post_rows("calls", rows([2, 3, 4], now_millis())).await;
    is_connected.send_replace(true);
    settles_at([1, 2, 4], async || standing_ids(&api, "some").await).await;
    assert_eq!(api.items("alerts?rule=some").await.len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edited_thirty_day_rule_forgets_nothing_and_keeps_its_open_alert() {
    const DAY: i64 = 86_400_000;
    let sql = |least: u32| {
        format!(
            "SELECT id, 'a caller' AS who FROM calls QUALIFY COUNT(*) OVER (ORDER BY at RANGE INTERVAL '30' DAY PRECEDING) >= {least}"
        )
    };
    let town = Town::new();
    town.add_rule("often", &sql(3), "key = ['who']");
    let (up, api) = town.start().await;
    let earlier = [(0, 40), (1, 25), (2, 15), (3, 5)].map(|(id, days)| rows([id], now_millis() - days * DAY));
    up.post_rows("calls", earlier.concat() + &rows([4], now_millis())).await;
    let counts =
        async || Vec::from_iter(current_alerts(&api, "often").await.iter().map(|alert| alert["count"].clone()));
    settles_at([3], counts).await;

    edit(&api, "often", json!({ "sql": sql(5), "key": ["who"], "start": "earliest" })).await;
    assert_eq!(api.get("rules/often").await["edge"], "police");
    up.post_rows("calls", rows([5], now_millis())).await;
    settles_at([4], counts).await;
    let latest = api.items("results?rule=often&purpose=test").await.remove(0);
    assert_eq!(latest["data"]["id"], 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shorter_deadline_misses_no_call_that_was_pending() {
    let town = Town::new();
    town.add_rule("unanswered", &UNANSWERED.replace("'5' SECOND", "'1' HOUR"), "");
    let (up, api) = town.start().await;
    let calls = [(1, 90), (2, 30)].map(|(id, minutes)| rows([id], now_millis() - minutes * 60_000));
    up.post_rows("calls", calls.concat() + &rows([9], now_millis())).await;
    up.post_rows("dispatches", rows([9], now_millis())).await;
    settles_at([1], async || standing_ids(&api, "unanswered").await).await;

    edit(&api, "unanswered", json!({ "sql": UNANSWERED })).await;
    settles_at([1, 2], async || standing_ids(&api, "unanswered").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_list_applies_to_the_next_row_whatever_another_feeds_clock_says() {
    let town = town_with_a_list();
    let (up, api) = town.start().await;
    up.post_rows("dispatches", rows([1], now_millis() + 8 * 60_000)).await;
    has_stored(&api, "dispatches", 1).await;
    up.post_rows("calls", sighting(1, "OLD") + &sighting(2, "NEW")).await;
    replace_list(&api, "NEW").await;
    let from_before = json!({ "id": 5, "at": now_millis() - 60_000, "zone": "NEW" });
    up.post_rows("calls", sighting(3, "OLD") + &sighting(4, "NEW") + &format!("{from_before}\n")).await;
    settles_at([1, 4, 5], async || standing_ids(&api, "watch").await).await;

    has_stored(&api, "calls", 5).await;
    let found =
        |trial: &Value| Vec::from_iter(trial["first"].as_array().unwrap().iter().map(|own| own["data"]["id"].clone()));
    let present = api.post("trials", json!({ "sql": WATCHED, "purpose": "a test" })).await;
    assert_eq!(found(&present), [5, 2, 4]);
    let as_they_were =
        api.post("trials", json!({ "sql": WATCHED, "purpose": "a test", "tables": "as_they_were" })).await;
    assert_eq!(found(&as_they_were), [5, 1, 4]);
    let versions = as_they_were["tables"][0]["versions"].as_array().unwrap();
    assert_eq!(present["tables"], json!([{ "name": "watched", "versions": [versions[1]] }]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_that_is_replaced_while_its_edge_is_away_applies_from_then_all_the_same() {
    let (town, is_connected) = (town_with_a_list(), watch::Sender::new(true));
    let (_core, api, police) = start_apart(&town, &is_connected).await;
    eventually("the rule runs", async || !api.get("rules/watch").await["health"].is_null()).await;

    is_connected.send_replace(false);
    police.post_rows("calls", sighting(1, "OLD") + &sighting(2, "NEW")).await;
    replace_list(&api, "NEW").await;
    police.post_rows("calls", sighting(3, "OLD") + &sighting(4, "NEW")).await;
    is_connected.send_replace(true);
    settles_at([1, 4], async || standing_ids(&api, "watch").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_match_that_is_open_at_an_edit_is_still_raised() {
    let sql = |id: &str| {
        format!(
            "SELECT * FROM calls MATCH_RECOGNIZE (ORDER BY at MEASURES LAST(B.id) AS id PATTERN (A B+) DEFINE A AS id = 1, B AS {id})"
        )
    };
    let town = Town::new();
    town.add_rule("run", &sql("id = 2"), "");
    town.add_rule("count", COUNT, "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([1], now_millis() - 1) + &rows([2], now_millis())).await;
    eventually("time has passed them", async || !current_alerts(&api, "count").await.is_empty()).await;
    edit(&api, "run", json!({ "sql": sql("id IN (2, 3)") })).await;
    up.post_rows("calls", rows([4], now_millis())).await;
    settles_at([2], async || standing_ids(&api, "run").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shorter_window_does_not_judge_the_past_again_and_a_filter_takes_the_rows_that_were_held() {
    let town = Town::with_contract_lines("progress = 'data'");
    let count =
        |size: &str| format!("SELECT MAX(id) AS id FROM TUMBLE(calls, at, INTERVAL '1' {size}) GROUP BY window_start");
    town.add_rule("rule", &count("HOUR"), "");
    let (up, api) = town.start().await;
    let hour = now_millis() / 3_600_000 * 3_600_000 - 5 * 3_600_000;
    up.post_rows("calls", [(1, 30), (2, 40), (3, 61)].map(|(id, minute)| rows([id], hour + minute * 60_000)).concat())
        .await;
    settles_at([2], async || standing_ids(&api, "rule").await).await;
    has_stored(&api, "calls", 3).await;

    edit(&api, "rule", json!({ "sql": count("MINUTE") })).await;
    up.post_rows("calls", rows([4], hour + 65 * 60_000)).await;
    settles_at([2, 3], async || standing_ids(&api, "rule").await).await;
    has_stored(&api, "calls", 4).await;
    edit(&api, "rule", json!({ "sql": "SELECT id FROM calls" })).await;
    settles_at([2, 3, 4], async || standing_ids(&api, "rule").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_that_another_build_fingerprinted_keeps_its_version() {
    let town = Town::new();
    let (up, api) = town.start().await;
    api.succeed("PUT", "rules/count", json!({ "sql": super::COUNT })).await;
    assert_eq!(up.terminate(), Some(0));
    let database = town.path().join("citypro-data/core/citypro.sqlite");
    let store = citypro_store::Store::connect_sqlite(&database).await.unwrap();
    sqlx::raw_sql("UPDATE rule_versions SET fingerprint = '0.0.1/1.0.0 abc'").execute(store.pool()).await.unwrap();

    let (_up, api) = town.start().await;
    assert_eq!(api.succeed("PUT", "rules/count", json!({ "sql": super::COUNT, "title": "Calls" })).await["version"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_that_adds_a_feed_raises_no_twin_for_a_row_that_is_not_yet_stored() {
    let town = Town::new();
    let file = std::fs::read_to_string(town.path().join("city.toml")).unwrap();
    town.write("city.toml", &file.replacen("source =", "batch_interval = '8s'\nsource =", 1));
    town.add_rule("some", "SELECT id FROM calls", "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([1], now_millis())).await;
    settles_at([1], async || standing_ids(&api, "some").await).await;

    edit(&api, "some", json!({ "sql": "SELECT id FROM calls UNION ALL SELECT id FROM dispatches" })).await;
    up.post_rows("calls", rows([2], now_millis())).await;
    settles_at([1, 2], async || standing_ids(&api, "some").await).await;
}
