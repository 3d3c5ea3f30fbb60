//! Alerts as GeoJSON and as CAP.

use std::process::Command;

use citypro_model::city::AlertSettings;
use citypro_model::result::RuleResult;
use citypro_testing::setting;
use serde_json::json;

use crate::harness::TestCore;
use crate::news::{id, news};

const LONG_ID: i64 = 9_007_199_254_740_993;

/// One alert with awkward values and a place, and one with no place that has been resolved.
async fn with_alerts() -> TestCore {
    let (core, rule) = TestCore::in_harbour_city(None, AlertSettings::default()).await;
    let placeless = RuleResult { place: None, ..news(&rule, 1, "03123456", "info") };
    core.report(&[placeless, news(&rule, LONG_ID, "</value> & \u{1}\n", "critical")]).await;
    core.api.post("incidents", json!({ "alerts": [id(1), id(LONG_ID)] })).await;
    core.api.post(&format!("alerts/{}/resolve", id(1)), json!({ "outcome": "false" })).await;
    core.report(&[news(&rule, 2, "untouched", "")]).await;
    core
}

async fn cap(core: &TestCore, number: i64) -> String {
    core.api.request("GET", &format!("alerts/{}/cap", id(number))).send().await.unwrap().text().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn values_stay_exact_text_in_geojson_and_cap() {
    let core = with_alerts().await;
    let collection = core.api.get("alerts/geojson?incident=1").await;
    let [placed, placeless] = &collection["features"].as_array().unwrap()[..] else { panic!("{collection}") };
    assert_eq!(json!([collection["type"], placed["type"]]), json!(["FeatureCollection", "Feature"]));
    assert_eq!(placed["geometry"], json!({ "type": "Point", "coordinates": [35.5, 33.5] }));
    assert_eq!(placed["properties"]["data"]["id"], LONG_ID);
    assert_eq!(json!([placeless["geometry"], placeless["properties"]["key"]]), json!([null, "03123456"]));

    let xml = cap(&core, LONG_ID).await;
    for expected in
        ["<value>9007199254740993</value>", "<value>&lt;", "&amp; \u{fffd}", "<circle>33.5,35.5 0<", ">Update<"]
    {
        assert!(xml.contains(expected), "{expected} is not in {xml}");
    }
    assert!(cap(&core, 1).await.contains(">Cancel<") && cap(&core, 2).await.contains(">Alert<"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs xmllint and CAP's schema"]
async fn cap_validates_against_the_schema_in_public_data() {
    let (core, schema) = (with_alerts().await, format!("{}/cap/cap12.xsd", setting("CITYPRO_PUBLIC_DATA")));
    for number in [1, 2, LONG_ID] {
        let file = core.folder.path().join("alert.xml");
        std::fs::write(&file, cap(&core, number).await).unwrap();
        let checked =
            Command::new("xmllint").args(["--noout", "--nonet", "--schema", &schema]).arg(file).output().unwrap();
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    }
}
