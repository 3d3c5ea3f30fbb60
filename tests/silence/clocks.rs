//! A machine whose clock is wrong for a few seconds, by libfaketime.

use std::time::Duration;

use citypro_testing::{eventually, setting, settles_at};
use serde_json::json;

use super::edits::{replace_list, sighting, town_with_a_list};
use super::watermarks::EACH_SECOND;
use super::{Town, current_alerts, now_millis, rows, standing_ids};
use crate::process::{Server, citypro};

/// How long the fault lasts. Nothing is being waited for.
const WRONG_FOR: Duration = Duration::from_secs(3);

fn set_clock(town: &Town, offset: &str) {
    town.write("offset.new", offset);
    std::fs::rename(town.path().join("offset.new"), town.path().join("offset")).unwrap();
}

fn start(town: &Town) -> Server {
    let mut command = citypro(town.path(), "up city.toml");
    command.env("LD_PRELOAD", setting("CITYPRO_TEST_FAKETIME"));
    command.env("FAKETIME_TIMESTAMP_FILE", town.path().join("offset"));
    Server::from_command(command.envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]))
}

/// Each call must close a window of its own, on time, with no further rows.
async fn survives(contract_lines: &str, offset: &str, is_wrong_at_start: bool) {
    let town = Town::with_contract_lines(contract_lines);
    town.add_rule("count", EACH_SECOND, "");
    set_clock(&town, if is_wrong_at_start { offset } else { "+0" });
    let up = start(&town);
    up.post_rows("calls", rows([1], now_millis())).await;
    set_clock(&town, offset);
    tokio::time::sleep(WRONG_FOR).await;
    set_clock(&town, "+0");

    up.post_rows("calls", rows([2], now_millis())).await;
    let api = up.api().await;
    settles_at([1, 2], async || standing_ids(&api, "count").await).await;
    drop(up);
    let (up, api) = town.start().await;
    up.post_rows("calls", rows([3], now_millis())).await;
    settles_at([1, 2, 3], async || standing_ids(&api, "count").await).await;
    settles_at(3, async || api.feed("calls").await["tally"]["accepted"].take()).await;
    assert_eq!(api.feed("calls").await["tally"]["late"], 0);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn rules_go_on_after_the_clock_was_a_day_ahead() {
    survives("progress = 'clock'", "+1d", false).await;
    survives("", "+1d", false).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn rules_go_on_after_the_clock_was_a_day_ahead_at_a_start() {
    survives("progress = 'clock'", "+1d", true).await;
    survives("", "+1d", true).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn rules_go_on_after_the_clock_was_a_day_behind() {
    survives("", "-1d", false).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn an_alert_is_news_while_the_clock_is_briefly_ahead_and_so_are_those_of_a_rule_made_then() {
    let town = Town::new();
    set_clock(&town, "+0");
    let up = start(&town);
    let api = up.api().await;
    set_clock(&town, "+1d");
    api.succeed("PUT", "rules/all", json!({ "sql": "SELECT id FROM calls" })).await;
    for id in [1, 2] {
        up.post_rows("calls", rows([id], now_millis())).await;
        settles_at(id as usize, async || current_alerts(&api, "all").await.len()).await;
        set_clock(&town, "+0");
    }
    assert!(current_alerts(&api, "all").await.iter().all(|alert| alert["historic"] == false));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs libfaketime"]
async fn a_list_that_was_replaced_while_the_clock_was_ahead_still_applies_once_it_is_right() {
    let town = town_with_a_list();
    set_clock(&town, "+1d");
    let up = start(&town);
    replace_list(&up.api().await, "NEW").await;
    drop(up);

    let (up, api) = town.start().await;
    let is_retimed = async || !api.items("audit?action=retime table").await.is_empty();
    eventually("the edge has called in", is_retimed).await;
    up.post_rows("calls", sighting(1, "OLD") + &sighting(2, "NEW")).await;
    settles_at([2], async || standing_ids(&api, "watch").await).await;
    replace_list(&api, "NEWER").await;
    up.post_rows("calls", sighting(3, "NEW") + &sighting(4, "NEWER")).await;
    settles_at([2, 4], async || standing_ids(&api, "watch").await).await;
}
