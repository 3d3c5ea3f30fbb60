//! Overlapping exports, from an agency's folder to the answer of a query.

use std::fs;
use std::ops::Range;
use std::path::Path;

use citypro_testing::{Api, eventually, settles_at};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Server, citypro, outcome, start_edge};

const FIELDS: &str = "time = 'at'\nkey = ['id']
    fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }, { name = 'note', type = 'text' }]";

/// `calls` and `fresh` have one contract, and a folder each.
fn city(on_repeat: &str) -> TempDir {
    let (folder, mut file) = (tempfile::tempdir().unwrap(), String::new());
    for feed in ["calls", "fresh"] {
        let contract = format!("feed = '{feed}'\non_repeat = '{on_repeat}'\n{FIELDS}");
        fs::write(folder.path().join(format!("{feed}.toml")), contract).unwrap();
        fs::create_dir(folder.path().join(feed)).unwrap();
        file += &format!("[[feeds]]\nagency = 'fire'\ncontract = '{feed}.toml'\nbatch_interval = '50ms'\n");
        file += &format!("source = {{ type = 'file', path = '{feed}', settle = '0s' }}\n");
    }
    fs::write(folder.path().join("city.toml"), file).unwrap();
    folder
}

fn put(city: &Path, name: &str, content: &str) {
    fs::write(city.join("staged"), content).unwrap();
    fs::rename(city.join("staged"), city.join(name)).unwrap();
}

fn export(ids: Range<u32>, corrected: Range<u32>) -> String {
    let note = |id| if corrected.contains(&id) { "corrected" } else { "first" };
    ids.fold("id,at,note\n".into(), |text, id| {
        format!("{text}{id},2025-03-0{}T10:00:00Z,{} {id}\n", 1 + id % 3, note(id))
    })
}

/// What it said.
fn run(city: &Path, command: &str) -> String {
    let (status, printed, said) = outcome(&mut citypro(city, command));
    assert_eq!(status, 0, "{command}: {said}");
    printed + &said
}

async fn rows(api: &Api, feed: &str) -> Value {
    api.query(&format!("SELECT id, at, note FROM {feed} ORDER BY id")).await
}

async fn has_counts(api: &Api, all: u32, corrected: u32) {
    let sql = "SELECT COUNT(*), COUNT(*) FILTER (WHERE note LIKE 'corrected%') FROM calls";
    settles_at(json!([[all, corrected]]), async || api.query(sql).await).await;
}

async fn withdrawing_leaves_the_rows_of_a_fresh_load(on_repeat: &str, corrections: u32) {
    let folder = city(on_repeat);
    let (city, newer) = (folder.path(), export(100..400, 200..230));
    put(city, "calls/older.csv", &export(0..300, 0..0));
    put(city, "fresh/newer.csv", &newer);
    let up = Server::start(city, "up city.toml");
    let api = up.api().await;
    has_counts(&api, 300, 0).await;
    put(city, "calls/newer.csv", &newer);
    has_counts(&api, 400, corrections).await;
    let both = rows(&api, "calls").await;

    run(city, "edge reload city.toml calls calls/older.csv");
    let said = run(city, "edge withdraw city.toml calls calls/older.csv");
    assert!(said.contains("older.csv is withdrawn; other files keep 170 rows"), "{said}");
    has_counts(&api, 300, 30).await;
    assert_eq!(rows(&api, "calls").await, rows(&api, "fresh").await);
    assert!(run(city, "edge loads city.toml calls").lines().next().unwrap().contains(r#""state":"withdrawn""#));

    api.post("feeds/calls/load-orders", json!({ "action": "reload", "load": 1 })).await;
    let succeeded = async || api.get("feeds/calls/loads").await["orders"][0]["outcome"]["succeeded"].clone();
    settles_at(json!(true), succeeded).await;
    settles_at(both, async || rows(&api, "calls").await).await;
    assert_eq!(api.feed("calls").await["missing"], 0);

    let erasure = json!({ "feed": "calls", "field": "id", "value": 210, "purpose": "request 12" });
    api.post("erasures", erasure).await;
    drop(up);
    run(city, "edge withdraw city.toml calls --load 1");
    run(city, "edge reload city.toml calls --load 2");
    assert_eq!(run(city, "edge loads city.toml calls").lines().count(), 3);
    let up = Server::start(city, "up city.toml");
    has_counts(&up.api().await, 299, 29).await;
}

#[tokio::test]
async fn withdrawing_one_of_two_exports_of_revisions_leaves_the_rows_of_a_fresh_load() {
    withdrawing_leaves_the_rows_of_a_fresh_load("update", 30).await;
}

#[tokio::test]
async fn withdrawing_one_of_two_exports_whose_changes_are_refused_leaves_the_rows_of_a_fresh_load() {
    withdrawing_leaves_the_rows_of_a_fresh_load("refuse", 0).await;
}

#[tokio::test]
async fn a_running_edge_takes_a_mended_contract_for_a_reload_and_a_broken_one_stops_no_other_feed() {
    let folder = city("refuse");
    let city = folder.path();
    put(city, "calls/local.csv", "id,at,note\n1,2025-03-01 10:00,\n");
    let core = Server::start(city, "core city.toml");
    let api = core.api().await;
    let edge = start_edge(city, &api, "fire", "").await;
    let has_time =
        async |time: &str| settles_at(json!([[time]]), async || api.query("SELECT at FROM calls").await).await;
    has_time("2025-03-01T10:00:00Z").await;
    put(city, "calls.toml", &format!("feed = 'calls'\ntimezone = 'Asia/Beirut'\n{FIELDS}"));
    assert!(run(city, "edge reload city.toml calls calls/local.csv").contains("1 row sent"));
    has_time("2025-03-01T08:00:00Z").await;

    drop(edge);
    put(city, "calls.toml", "feed = 'calls'\ntyme = 'at'");
    put(city, "fresh/a.csv", &export(0..2, 0..0));
    let _edge = Server::start(city, "edge city.toml");
    settles_at(2, async || api.feed("fresh").await["stored"].clone()).await;
    let feed = api.feed("calls").await;
    assert!(feed["state"] == "failing" && feed["problems"][0].as_str().unwrap().contains("tyme"), "{feed}");
}

#[tokio::test]
async fn a_joined_edge_reads_a_folder_that_is_made_later_and_enrols_again_after_a_revocation() {
    let (at_core, at_agency) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (core, agency) = (Server::start(at_core.path(), "up"), at_agency.path());
    let api = core.api().await;
    api.post("agencies", json!({ "name": "fire" })).await;
    api.post("feeds", json!({ "agency": "fire", "contract": format!("feed = 'calls'\n{FIELDS}") })).await;
    let with_token = async |command: &str| {
        let invitation = api.post("edges", json!({ "name": "fire", "agency": "fire" })).await;
        format!("edge {command} {} {}", api.url, invitation["token"].as_str().unwrap())
    };
    let join = async || format!("{} --feed calls --files exports", with_token("join").await);
    let stores = async |id: u32| {
        put(agency, &format!("exports/{id}.csv"), &export(id..id + 1, 0..0));
        settles_at(id, async || api.feed("calls").await["stored"].clone()).await;
    };
    let has_problem = async |words| {
        eventually(words, async || api.feed("calls").await["problems"].to_string().contains(words)).await;
    };
    let edge = Server::start(agency, &join().await);
    has_problem("does not exist yet").await;
    fs::create_dir(agency.join("exports")).unwrap();
    stores(1).await;

    api.post("edges/fire/revoke", Value::Null).await;
    has_problem("has been revoked").await;
    assert!(run(agency, &with_token("enroll").await).contains("goes on with its new key by itself"));
    stores(2).await;

    drop(edge);
    api.post("edges/fire/revoke", Value::Null).await;
    let edge = Server::start(agency, &join().await);
    stores(3).await;

    drop(edge);
    let said = run(agency, &with_token("enroll").await);
    let _edge = Server::start(agency, said.trim_end().rsplit_once("citypro ").unwrap().1);
    stores(4).await;
    assert!(!agency.join("edge.toml").exists());
}
