//! What the map is given: counts, searches, evidence and its ground.

use citypro_broker::envelope::Change;
use citypro_core::City;
use citypro_model::api::{Evidence, Place};
use citypro_model::city::{AlertSettings, BaseMap};
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_model::time::{instant, now};
use serde_json::{Value, json};

use crate::harness::{TestCore, city, envelope};
use crate::news::{INLAND, id, news};

citypro_testing::on_both_databases!(many_alerts_are_clustered_and_every_one_is_counted);

/// Calls 1 and 2 are one incident in the harbour, 3 is 100 m from them, 4 is inland and 5 has no place.
async fn with_calls() -> (TestCore, RuleVersion) {
    let (core, rule) = TestCore::in_harbour_city(None, AlertSettings::default()).await;
    let rows = [
        (1, "Quay Road", "33.5,35.5"),
        (2, "Quay Road", "33.5,35.5"),
        (3, "50% off", "33.5009,35.5"),
        (4, "", "33.5,37"),
        (5, "quay steps", ""),
    ];
    let csv = rows.map(|(id, note, place)| format!("{id},{:?},{note},\"{place}\"\n", instant(now()))).concat();
    core.publish(envelope(0, Change::Insert, &csv)).await;
    core.has_stored(5).await;
    (core, rule)
}

async fn notes(core: &TestCore, route: &str) -> Vec<Value> {
    core.api.items(route).await.iter().map(|event| event["data"]["note"].clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn events_are_counted_on_a_grid_and_found_by_text_and_by_place() {
    let (core, _) = with_calls().await;
    let cells = async |bbox| {
        let page = core.api.get(&format!("feeds/calls/cells?purpose=test&bbox={bbox}")).await;
        (page["total"].as_u64().unwrap(), page["cells"].as_array().unwrap().len())
    };
    assert_eq!(
        [cells("30,30,40,40").await, cells("35.49,33.49,35.51,33.51").await, cells("0,0,1,1").await],
        [(3, 2), (2, 2), (0, 0)]
    );

    assert_eq!(notes(&core, "events?purpose=test&text=QUAY").await, ["quay steps", "Quay Road"]);
    assert_eq!(notes(&core, "events?purpose=test&text=0%25").await, ["50% off"]);
    assert!(notes(&core, "events?purpose=test&text=%25%25").await.is_empty());
    assert_eq!(notes(&core, "events?purpose=test&lon=35.5&lat=33.501").await, ["50% off", "Quay Road"]);
    assert_eq!(notes(&core, "events?purpose=test&lon=35.5&lat=33.501&metres=50").await, ["50% off"]);
    for wrong in ["text=quay", "purpose=test", "purpose=test&text=q", "purpose=test&lon=35&lat=NaN"] {
        core.api.fail(400, "GET", &format!("events?{wrong}"), Value::Null).await;
    }
    assert!(core.api.get("audit?action=view").await.to_string().contains("events with \\\"QUAY\\\""));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alert_gives_the_rows_that_it_cites_and_those_nearby_until_it_is_resolved() {
    let (core, rule) = with_calls().await;
    let origin = envelope(0, Change::Insert, "1,2025-01-01T00:00:00Z,,\n").stamp.origin();
    let evidence =
        [0, 1, 4, 99].map(|sequence| Evidence { feed: "calls".into(), origin: origin.clone(), sequence }).into();
    core.report(&[RuleResult { evidence, ..news(&rule, 1, "smoke", "") }]).await;
    let [evidence, nearby, resolve] = ["evidence", "nearby", "resolve"].map(|part| format!("alerts/{}/{part}", id(1)));
    assert_eq!(notes(&core, &evidence).await, ["Quay Road", "Quay Road", "quay steps"]);
    assert_eq!(core.api.get(&evidence).await["missing"], 1);
    assert_eq!(notes(&core, &nearby).await, ["Quay Road", "50% off"]);
    core.api.post(&resolve, json!({ "outcome": "real" })).await;
    for route in [evidence, nearby] {
        assert!(core.api.fail(400, "GET", &route, Value::Null).await.contains("`purpose`"));
    }
}

async fn many_alerts_are_clustered_and_every_one_is_counted(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let in_a_line = |number: i64| RuleResult {
        place: Some(Place { lon: 35.0 + number as f64 / 1000.0, lat: 33.5 }),
        ..news(&rule, number, &number.to_string(), if number == 7 { "critical" } else { "info" })
    };
    let old_and_far = RuleResult { time: 0, place: Some(INLAND), ..news(&rule, 999, "old", "") };
    core.report(&Vec::from_iter((0..300).map(in_a_line).chain([old_and_far]))).await;
    let map = core.api.get("alerts/map?bbox=34,33,38,34").await;
    let clusters = map["clusters"].as_array().unwrap();
    assert_eq!(clusters.iter().map(|cluster| cluster["count"].as_u64().unwrap()).sum::<u64>(), 300);
    assert_eq!(clusters.iter().filter(|cluster| cluster["severity"] == "critical").count(), 1);
    assert_eq!(map["alerts"][0]["title"], "old");
    let close = core.api.get("alerts/map?bbox=34.9,33,35.0095,34").await;
    assert_eq!(json!([close["alerts"].as_array().unwrap().len(), close["clusters"]]), json!([10, []]));

    core.api.post(&format!("alerts/{}/resolve", id(999)), json!({ "outcome": "real" })).await;
    assert_eq!(core.api.get("alerts/map?bbox=36,33,38,34").await["alerts"], json!([]));
    assert_eq!(core.api.get("alerts/map?standing_at=2000-01-01T00:00:00Z").await["alerts"][0]["title"], "old");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_may_reach_only_the_hosts_of_its_style_and_tiles_are_given_by_range() {
    let mut core = TestCore::start(None).await;
    let policy = async |core: &TestCore| {
        let page = core.api.client.get(&core.api.url).send().await.unwrap();
        page.headers()["content-security-policy"].to_str().unwrap().to_owned()
    };
    assert!(policy(&core).await.contains("connect-src 'self';"));
    let style =
        BaseMap::Style { url: "https://maps.test/dark.json?key=1".into(), hosts: vec!["https://tiles.test".into()] };
    core.restart(City { base_map: Some(style), ..city() }).await;
    assert!(policy(&core).await.contains("connect-src 'self' https://tiles.test https://maps.test;"));

    let file = core.folder.path().join("city.pmtiles");
    std::fs::write(&file, b"PMTiles\x03 and more").unwrap();
    core.restart(City { base_map: Some(BaseMap::Pmtiles(file)), ..city() }).await;
    let part = async |range: &str| core.api.request("GET", "tiles").header("range", range).send().await.unwrap();
    assert_eq!(part("bytes=9-11").await.text().await.unwrap(), "and");
    assert_eq!(part("bytes=13-999").await.headers()["content-range"], "bytes 13-16/17");
    assert_eq!([part("bytes=17-").await.status(), part("bytes=5-2").await.status()], [400, 400]);
}
