//! The simulated city's databases and reports.

use citypro_testing::eventually;
use serde_json::json;

use crate::process::Server;

#[tokio::test]
async fn in_the_demo_an_alert_leads_to_a_filled_report_in_one_call() {
    let folder = tempfile::tempdir().unwrap();
    let demo = Server::start(folder.path(), "demo");
    let api = demo.api().await;
    let links = [
        ("collision_blocking_road", "traffic.vehicle_record", "plate"),
        ("assault_with_casualty", "health.hospital_capacity", "location"),
        ("one_ring_scam", "telecom.recent_calls", "caller"),
    ];
    for (rule, report, column) in links {
        eventually(rule, async || !api.items(&format!("alerts?rule={rule}")).await.is_empty()).await;
        let alert = api.items(&format!("alerts?rule={rule}")).await.remove(0);
        let offered = api.items(&format!("alerts/{}/reports", alert["id"].as_str().unwrap())).await;
        let offered = offered.iter().find(|offered| offered["name"] == report).unwrap();
        assert!(
            offered["parameters"].as_array().unwrap().iter().all(|parameter| parameter["default"].is_string()),
            "{offered}"
        );

        let filled = api.post(&format!("reports/{report}"), json!({ "alert": alert["id"] })).await;
        let (first, html) = (&filled["tables"][0]["data"], filled["html"].as_str().unwrap());
        assert!(first["rows"][0].is_array() && first["truncated"] == false, "{filled}");
        assert!(html.contains(&format!("responding to an alert of {rule}")), "{html}");
        let shown = alert["data"][column]
            .as_str()
            .map_or_else(|| format!("{:.5}", alert["place"]["lat"].as_f64().unwrap()), str::to_owned);
        assert!(html.contains(&shown), "{shown} is not in {html}");
    }
}
