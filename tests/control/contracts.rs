//! A contract that is approved in the dashboard, until its edge runs it.

use std::fs;

use citypro_testing::{Api, eventually, settles_at, web_client};
use serde_json::json;

use super::{CALLS, Station, answers, calls};
use crate::decoding::decoded;
use crate::process::{citypro, outcome};

async fn is_level(api: &Api) {
    settles_at(json!([]), async || api.feed("calls").await["mismatches"].take()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edge_narrows_by_itself_and_widens_only_by_the_command_that_the_page_gives() {
    let station = Station::new();
    let (_core, mut edge, api) = station.start().await;
    edge.post_rows("calls", calls([json!({ "id": 1, "unit": "medical" })])).await;
    answers(&api, "SELECT id FROM calls", json!([[1]])).await;
    api.post("feeds", json!({ "agency": "fire", "contract": format!("filter = \"unit <> 'medical'\"\n{CALLS}") }))
        .await;
    is_level(&api).await;
    edge.post_rows("calls", calls([json!({ "id": 2, "unit": "medical" }), json!({ "id": 3, "unit": "engine" })])).await;
    answers(&api, "SELECT id FROM calls ORDER BY id", json!([[1], [3]])).await;

    let wider = CALLS.replace("'int' }]", "'int' }, { name = 'street', type = 'text' }]");
    api.post("feeds", json!({ "agency": "fire", "contract": wider })).await;
    edge.post_rows("calls", calls([json!({ "id": 4, "unit": "engine", "street": "Quay" })])).await;
    answers(&api, "SELECT street FROM calls WHERE id = 4", json!([[null]])).await;
    let command = api.feed("calls").await["mismatches"][0]["command"].as_str().unwrap().replace("citypro ", "");
    let (status, _, said) = outcome(&mut citypro(station.path(), "edge accept calls 0123456789abcdef"));
    assert!(status == 2 && said.contains("no approved contract"), "{said}");
    let (status, printed, said) = outcome(&mut citypro(station.path(), &command));
    assert!(status == 0 && printed.contains("`street` leaves the agency") && said.contains("starting again"), "{said}");
    assert_eq!(fs::read_to_string(station.path().join("calls.toml.before")).unwrap(), CALLS);

    let source = edge.next_line().replace("Feed calls: ", "http://");
    is_level(&api).await;
    let row = calls([json!({ "id": 5, "unit": "medical", "street": "Quay" })]);
    web_client().build().unwrap().post(source).body(row).send().await.unwrap().error_for_status().unwrap();
    answers(&api, "SELECT street FROM calls WHERE id = 5", json!([["Quay"]])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_field_that_was_left_open_is_made_private_and_its_stored_values_go() {
    let station = Station::new();
    let (core, edge, api) = station.start().await;
    api.succeed("PUT", "rules/all", json!({ "sql": "SELECT id, phone FROM calls" })).await;
    edge.post_rows("calls", calls([json!({ "id": 1, "phone": "4155550100" })])).await;
    eventually("an alert shows it", async || api.get("alerts").await.to_string().contains("4155550100")).await;
    answers(&api, "SELECT phone FROM calls", json!([["4155550100"]])).await;

    let private =
        CALLS.replace("'phone', type = 'text'", "'phone', type = 'text', pseudonym = 'phones', phone_country = 1");
    let change = json!({ "agency": "fire", "contract": private });
    assert!(api.fail(409, "POST", "feeds", change.clone()).await.contains("stored values are emptied"));
    api.post("feeds?destroy=true", change).await;
    is_level(&api).await;
    edge.post_rows(
        "calls",
        calls([json!({ "id": 2, "phone": "4155550100" }), json!({ "id": 3, "phone": "(415) 555-0100" })]),
    )
    .await;
    let counts = "SELECT COUNT(*), COUNT(phone), COUNT(DISTINCT phone) FROM calls";
    answers(&api, counts, json!([[3, 2, 1]])).await;
    eventually("no alert shows it", async || !api.get("alerts").await.to_string().contains("4155550100")).await;
    settles_at(1, async || api.items("audit?action=make field private").await.len().min(1)).await;
    assert_eq!(core.terminate(), Some(0));
    let database = decoded(&station.path().join("city/core/citypro.sqlite"));
    assert!(!database[0].1.contains("4155550100"));
}
