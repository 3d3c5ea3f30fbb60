//! Nothing that an edge has acknowledged is lost to a copied folder, a new machine, a cut log or an old backup.

use std::fs;
use std::ops::Range;
use std::process::Command;

use citypro_testing::{Api, any_file_holds, eventually, setting, settles_at};
use serde_json::json;

use super::{COUNT, Town, current_alerts, has_stored, now_millis, rows, standing_ids, troubles};
use crate::process::{Server, citypro, outcome, start_edge};

/// With a filter at the police's edge, and one in the cluster.
fn town() -> Town {
    let town = Town::new();
    town.add_rule("at_edge", "SELECT id FROM calls", "");
    town.add_rule("in_cluster", "SELECT id FROM calls UNION ALL SELECT id FROM dispatches", "");
    town
}

async fn post(edge: &Server, ids: Range<i64>) {
    edge.post_rows("calls", rows(ids, now_millis())).await;
}

async fn has_all(api: &Api, count: i64) {
    has_stored(api, "calls", count).await;
    for rule in ["at_edge", "in_cluster"] {
        settles_at(Vec::from_iter(0..count), async || standing_ids(api, rule).await).await;
    }
    assert_eq!(api.query("SELECT COUNT(*), COUNT(DISTINCT id) FROM calls").await, json!([[count, count]]));
    assert_eq!(api.feed("calls").await["missing"], 0);
}

async fn core_and_edge(town: &Town) -> (Server, Api, Server) {
    let core = Server::start(town.path(), "core city.toml");
    let api = core.api().await;
    let edge = start_edge(town.path(), &api, "police", "").await;
    (core, api, edge)
}

/// At the address that the edge knows.
async fn restart_core(town: &Town, api: &Api, flags: &str) -> (Server, Api) {
    let address = api.url.trim_start_matches("http://");
    let core = Server::start(town.path(), &format!("core city.toml --listen {address} {flags}"));
    let api = core.api().await;
    (core, api)
}

fn start_copy(town: &Town, original: &Server) -> Server {
    original.signal("STOP");
    fs::create_dir(town.path().join("copy")).unwrap();
    let copied = Command::new("cp").current_dir(town.path()).args(["-R", "citypro-data/edges", "copy"]).status();
    assert!(copied.unwrap().success());
    original.signal("CONT");
    Server::start(town.path(), "edge city.toml --name police --data copy")
}

fn empty_the_cores_log(town: &Town) {
    for topic in ["citypro.feed.calls", "citypro.alerts"] {
        for segment in fs::read_dir(town.path().join("citypro-data/core/broker").join(topic)).unwrap() {
            fs::write(segment.unwrap().path(), "").unwrap();
        }
    }
}

#[tokio::test]
async fn a_copy_of_an_edge_is_told_of_and_the_rows_of_both_are_stored() {
    let town = town();
    let (core, api, original) = core_and_edge(&town).await;
    post(&original, 0..5).await;
    has_all(&api, 5).await;
    assert!(core.page("/metrics").await.1.contains("citypro_core_faults{kind=\"duplicate_edge\"} 0"));

    let copy = start_copy(&town, &original);
    post(&copy, 5..8).await;
    post(&original, 8..10).await;
    has_all(&api, 10).await;
    let told = "Two processes have run at once as the police edge of calls";
    settles_at([told], async || troubles(&api, "duplicate_edge").await).await;
    assert!(api.feed("calls").await["problems"].to_string().contains(told));

    drop(copy);
    post(&original, 10..60).await;
    has_all(&api, 60).await;
}

#[tokio::test]
async fn a_window_at_the_edge_counts_the_rows_that_a_copy_took_in_its_place() {
    let town = Town::new();
    town.add_rule("count", COUNT, "");
    let (_core, api, original) = core_and_edge(&town).await;
    // Its window stays open until both have had their rows.
    let at = now_millis() + 20_000;
    original.post_rows("calls", rows(0..5, at)).await;
    has_stored(&api, "calls", 5).await;
    let copy = start_copy(&town, &original);
    drop(original);
    copy.post_rows("calls", rows(5..8, at)).await;
    has_stored(&api, "calls", 8).await;
    drop(copy);

    let original = Server::start(town.path(), "edge city.toml --name police");
    original.post_rows("calls", rows(8..10, at)).await;
    let counts =
        async || Vec::from_iter(current_alerts(&api, "count").await.iter().map(|own| own["data"]["n"].clone()));
    settles_at([10], counts).await;
}

#[tokio::test]
async fn an_edge_that_only_restarts_is_no_duplicate() {
    let town = town();
    let (_core, api, mut edge) = core_and_edge(&town).await;
    for round in 0..3 {
        post(&edge, round..round + 1).await;
        settles_at(round + 1, async || api.feed("calls").await["tally"]["accepted"].take()).await;
        drop(edge);
        edge = Server::start(town.path(), "edge city.toml --name police");
    }
    has_all(&api, 3).await;
    assert_eq!(api.feed("calls").await["problems"], json!([]));
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_new_machine_takes_over_from_one_whose_clock_was_a_day_ahead() {
    let town = town();
    let (_core, api, edge) = core_and_edge(&town).await;
    post(&edge, 0..1).await;
    has_all(&api, 1).await;
    drop(edge);
    let mut ahead = citypro(town.path(), "edge city.toml --name police");
    ahead.env("LD_PRELOAD", setting("CITYPRO_TEST_FAKETIME"));
    let edge = Server::from_command(ahead.envs([("FAKETIME", "+1d"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]));
    post(&edge, 1..2).await;
    has_stored(&api, "calls", 2).await;
    settles_at([0, 1], async || standing_ids(&api, "at_edge").await).await;
    drop(edge);

    fs::remove_dir_all(town.path().join("citypro-data/edges")).unwrap();
    let edge = start_edge(town.path(), &api, "police", "").await;
    post(&edge, 2..52).await;
    has_all(&api, 52).await;
}

#[tokio::test]
async fn a_log_that_has_lost_its_tail_skips_nothing_that_follows() {
    let town = town();
    let (up, api) = town.start().await;
    for id in 0..8 {
        post(&up, id..id + 1).await;
        has_stored(&api, "calls", id + 1).await;
    }
    has_all(&api, 8).await;
    assert_eq!(up.terminate(), Some(0));
    empty_the_cores_log(&town);

    let (up, api) = town.start().await;
    post(&up, 8..20).await;
    has_all(&api, 20).await;
}

#[tokio::test]
async fn rows_that_the_log_lost_before_they_were_stored_are_sent_again() {
    // Nothing but the edge's probe then follows the lost rows.
    let town = Town::with_contract_lines("progress = 'data'");
    let (core, api, edge) = core_and_edge(&town).await;
    post(&edge, 0..5).await;
    has_stored(&api, "calls", 5).await;
    town.break_storage(true);
    post(&edge, 5..12).await;
    settles_at(json!([12, 0]), async || {
        let feed = api.feed("calls").await;
        json!([feed["tally"]["accepted"], feed["backlog"]])
    })
    .await;
    drop(core);
    empty_the_cores_log(&town);
    town.break_storage(false);

    let (core, api) = restart_core(&town, &api, "").await;
    has_stored(&api, "calls", 12).await;
    assert_eq!(api.feed("calls").await["missing"], 0);
    assert!(core.page("/metrics").await.1.contains("citypro_core_recovered_rows_total{feed=\"calls\"} 7"));
}

#[tokio::test]
async fn a_running_edge_makes_good_what_an_older_backup_lacks() {
    let town = town();
    let (core, api, edge) = core_and_edge(&town).await;
    post(&edge, 0..5).await;
    has_all(&api, 5).await;
    let succeed = |arguments| assert_eq!(outcome(&mut citypro(town.path(), arguments)).0, 0);
    succeed("backup older");
    post(&edge, 5..15).await;
    has_all(&api, 15).await;
    drop(core);

    succeed("restore older --data restored");
    let (_core, api) = restart_core(&town, &api, "--data restored").await;
    has_all(&api, 15).await;
    assert_eq!(api.feed("calls").await["problems"], json!([]));
}

#[tokio::test]
async fn one_feeds_short_retention_takes_no_unsent_alert_of_another_and_its_own_rows_are_counted() {
    let town = Town::new();
    let read = |file: &str| fs::read_to_string(town.path().join(file)).unwrap();
    town.write("city.toml", &read("city.toml").replace("'fire'", "'police'"));
    town.write("dispatches.toml", &format!("retention = '4s'\n{}", read("dispatches.toml")));
    town.add_rule("all", "SELECT id FROM calls", "");
    let (core, api, edge) = core_and_edge(&town).await;
    post(&edge, 0..1).await;
    settles_at([0], async || standing_ids(&api, "all").await).await;
    drop(core);

    post(&edge, 1..11).await;
    // Each takes the whole of that retention to go.
    for _ in 0..2 {
        edge.post_rows("dispatches", json!({ "id": 1, "at": now_millis(), "zone": "fleeting" }).to_string()).await;
        let cache = town.path().join("citypro-data/edges/police/cache");
        assert!(any_file_holds(&cache, "fleeting"));
        eventually("the row has expired", async || !any_file_holds(&cache, "fleeting")).await;
    }
    let (_core, api) = restart_core(&town, &api, "").await;
    settles_at(Vec::from_iter(0..11), async || standing_ids(&api, "all").await).await;
    settles_at(["2 rows of dispatches are missing"], async || troubles(&api, "rows_missing").await).await;
    assert_eq!(api.feed("dispatches").await["missing"], 2);
    let (status, findings, _) = outcome(&mut citypro(town.path(), "doctor"));
    assert!(status == 1 && findings.contains("2 rows of dispatches are missing"), "{findings}");
}
