//! Rows that are early, late or absent, under default settings.

use std::fs;

use citypro_testing::{eventually, settles_at};
use serde_json::json;

use super::{Town, current_alerts, now_millis, rows, standing_ids};

const EVERY_CALL: &str = "SELECT id FROM calls";
pub(super) const NO_DISPATCH: &str = "SELECT id FROM calls c WHERE NOT EXISTS (SELECT 1 FROM dispatches d
    WHERE d.id = c.id AND d.at BETWEEN c.at AND c.at + INTERVAL '5' SECOND)";
pub(super) const EACH_SECOND: &str =
    "SELECT MIN(id) AS id, COUNT(*) AS calls FROM TUMBLE(calls, at, INTERVAL '1' SECOND) GROUP BY window_end";

#[tokio::test]
async fn a_row_that_is_nine_minutes_ahead_hides_none_of_the_right_ones() {
    let town = Town::new();
    town.add_rule("every", EVERY_CALL, "");
    town.add_rule("count", EACH_SECOND, "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([0], now_millis() + 540_000)).await;
    up.post_rows("calls", rows(1..=20, now_millis())).await;
    settles_at(Vec::from_iter(0..=20), async || standing_ids(&api, "every").await).await;
    settles_at([1], async || standing_ids(&api, "count").await).await;
    assert_eq!(current_alerts(&api, "count").await[0]["data"]["calls"], 20);
    assert_eq!(api.feed("calls").await["tally"]["late"], 0);
}

#[tokio::test]
async fn two_senders_half_a_minute_apart_both_raise_alerts_and_the_feed_learns_to_wait() {
    let town = Town::new();
    town.add_rule("every", EVERY_CALL, "");
    let (up, api) = town.start().await;
    for id in 0..40 {
        up.post_rows("calls", rows([id], now_millis() - id % 2 * 30_000)).await;
    }
    settles_at(Vec::from_iter(0..40), async || standing_ids(&api, "every").await).await;
    eventually("the feed shows its lateness", async || {
        api.feed("calls").await["lateness_seconds"].as_f64() >= Some(30.0)
    })
    .await;
    assert_eq!(api.feed("calls").await["lateness_is_learned"], true);
}

#[tokio::test]
async fn a_second_file_that_covers_the_same_hour_raises_its_alerts_too() {
    let town = Town::new();
    let city = fs::read_to_string(town.path().join("city.toml")).unwrap();
    let http = "type = 'http', listen = '127.0.0.1:0'";
    town.write("city.toml", &city.replacen(http, "type = 'file', path = '*.jsonl', settle = '0s'", 1));
    town.add_rule("every", EVERY_CALL, "");
    let start = now_millis() - 7_200_000;
    town.write("first.jsonl", &String::from_iter((0..60).map(|id| rows([id], start + id * 60_000))));
    let (_up, api) = town.start().await;
    settles_at(60, async || current_alerts(&api, "every").await.len()).await;
    town.write("second.jsonl", &String::from_iter((0..50).map(|id| rows([60 + id], start + id * 60_000))));
    settles_at(Vec::from_iter(0..110), async || standing_ids(&api, "every").await).await;
}

#[tokio::test]
async fn one_call_and_then_no_rows_at_all_closes_its_window_and_passes_its_deadline() {
    let town = Town::new();
    town.add_rule("unanswered", NO_DISPATCH, "");
    town.add_rule("count", EACH_SECOND, "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([1], now_millis())).await;
    settles_at([1], async || standing_ids(&api, "count").await).await;
    settles_at([1], async || standing_ids(&api, "unanswered").await).await;

    up.post_rows("calls", rows([2], now_millis())).await;
    drop(up);
    let (_up, api) = town.start().await;
    settles_at([1, 2], async || standing_ids(&api, "unanswered").await).await;
}

#[tokio::test]
async fn last_years_rows_raise_their_alerts_on_a_feed_that_has_been_following_the_clock() {
    let town = Town::new();
    town.add_rule("unanswered", NO_DISPATCH, "");
    town.add_rule("every", "SELECT id FROM dispatches", "");
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([0], now_millis())).await;
    settles_at([0], async || standing_ids(&api, "unanswered").await).await;
    for months_ago in (1..=12).rev() {
        up.post_rows("dispatches", rows([months_ago], now_millis() - months_ago * 30 * 86_400_000)).await;
    }
    settles_at(Vec::from_iter(1..=12), async || standing_ids(&api, "every").await).await;
}

#[tokio::test]
async fn a_row_beyond_the_horizon_is_stored_and_reported_as_back_fill() {
    let town = Town::new();
    let (up, api) = town.start().await;
    for (id, days_ago) in [(1, 0), (2, 6), (3, 8)] {
        up.post_rows("calls", rows([id], now_millis() - days_ago * 86_400_000)).await;
    }
    let account = async || {
        let feed = api.feed("calls").await;
        json!([feed["stored"], feed["tally"]["within_horizon"], feed["back_fill"]])
    };
    settles_at(json!([3, 1, 1]), account).await;
}
