//! What the log says of each look, and who can be found in it.

use chrono::TimeDelta;
use citypro_broker::envelope::Change::Insert;
use citypro_core::TransparencyReport;
use citypro_model::api::Role::{Analyst, Operator};
use citypro_model::city::AlertSettings;
use citypro_model::time::{instant, now};
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::{TestCore, envelope};
use crate::news::{Receiver, news};

citypro_testing::on_both_databases!(
    a_refused_query_is_told_from_a_real_look_in_the_log_and_the_report,
    values_that_leave_in_an_error_or_in_slices_are_logged_as_given,
    an_auditor_finds_looks_by_feed_date_and_text,
    an_agency_sees_who_had_values_from_alerts_results_a_stream_and_a_webhook,
);

async fn with_looks(postgres: Option<String>) -> TestCore {
    let core = TestCore::with_two_agencies(postgres).await;
    core.publish(envelope(0, Insert, "1,2025-03-01T10:00:00Z,,\n2,2025-03-01T10:00:01Z,,")).await;
    core.has_stored(2).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls"]).await;
    let asking = |sql: &str, purpose: &str| json!({ "sql": sql, "purpose": purpose });
    analyst.post("query", asking("SELECT id FROM calls", "case 7")).await;
    analyst.fail(403, "POST", "query", asking("SELECT id FROM reports", "100% curious")).await;
    analyst.fail(400, "POST", "query", asking("SELECT idd FROM calls", "case 7")).await;
    analyst.post("trials", asking("SELECT id FROM calls WHERE id = 1", "tuning")).await;
    core
}

async fn found(core: &TestCore, filter: &str) -> Value {
    let looks = core.api.items(&format!("audit?actor=analyst&{filter}")).await.into_iter().rev();
    let looks = looks.filter(|entry| entry["outcome"].is_string());
    looks.map(|entry| json!([entry["action"], entry["feeds"], entry["outcome"], entry["rows"]])).collect()
}

async fn a_refused_query_is_told_from_a_real_look_in_the_log_and_the_report(postgres: Option<String>) {
    let core = with_looks(postgres).await;
    let expected = json!([
        ["query", ["calls"], "given", 2],
        ["query", ["reports"], "refused", 0],
        ["query", ["calls"], "failed", 0],
        ["try rule", ["calls"], "given", 1],
    ]);
    assert_eq!(found(&core, "").await, expected);
    let today = instant(now()).date_naive();
    let report = json!(TransparencyReport::compile(&core.store, today.pred_opt().unwrap(), today).await.unwrap());
    let counted = |purpose: &str| json!({ "purpose": purpose, "count": 1, "people": 1 });
    assert_eq!(report["queries"], json!([counted("case 7")]));
    assert_eq!(report["trials"], json!([counted("tuning")]));
}

async fn an_auditor_finds_looks_by_feed_date_and_text(postgres: Option<String>) {
    let core = with_looks(postgres).await;
    let [earlier, later] = [-1, 1].map(|hours| format!("{:?}", instant(now()) + TimeDelta::hours(hours)));
    for (filter, count) in [
        ("feed=calls".to_owned(), 3),
        ("feed=calls&outcome=given".into(), 2),
        ("text=CASE 7".into(), 2),
        ("text=%25".into(), 1),
        ("text=id = 1".into(), 1),
        (format!("from={earlier}&to={later}"), 4),
        (format!("from={later}"), 0),
        (format!("to={earlier}"), 0),
    ] {
        assert_eq!(found(&core, &filter).await.as_array().unwrap().len(), count, "{filter}");
    }
    let readings = core.api.items("audit/readings?feed=reports").await;
    let told = Vec::from_iter(readings.iter().map(|own| json!([own["user"], own["purpose"], own["outcome"]])));
    assert_eq!(told, [json!(["analyst", "100% curious", "refused"])]);
}

async fn an_agency_sees_who_had_values_from_alerts_results_a_stream_and_a_webhook(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let mut people = Vec::new();
    for name in ["by_alerts", "by_results", "by_stream", "by_webhook", "by_nothing"] {
        people.push(core.user(name, &[Operator], &[], &["calls"]).await);
    }
    let receiver = Receiver::start().await;
    let route = json!({ "to": { "webhook": receiver.url }, "reader": "by_webhook" });
    core.api.succeed("PUT", "notification-routes/pager", route).await;
    let mut stream = people[2].request("GET", "alerts/stream").send().await.unwrap();
    core.report(&[news(&rule, 1, "smoke", "critical")]).await;
    while !String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap()).contains("smoke") {}
    people[0].get("alerts").await;
    people[1].get("results?purpose=case 7").await;
    settles_at(["by_alerts", "by_results", "by_stream", "by_webhook"], async || {
        let readings = core.api.items("agencies/fire/readings").await;
        let mut readers = Vec::from_iter(readings.iter().map(|own| own["user"].as_str().unwrap().to_owned()));
        readers.sort();
        readers
    })
    .await;
}

async fn values_that_leave_in_an_error_or_in_slices_are_logged_as_given(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.publish(envelope(
        0,
        Insert,
        "1,2025-03-01T10:00:00Z,secret,\"33.5,35.5\"\n2,2025-03-01T11:00:00Z,,\"33.5,35.5\"",
    ))
    .await;
    core.has_stored(2).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls"]).await;
    let casting = json!({ "sql": "SELECT CAST(note AS INT) FROM calls", "purpose": "case 7" });
    assert!(analyst.fail(400, "POST", "query", casting).await.contains("secret"));
    for hour in [10, 11] {
        analyst
            .get(&format!(
                "feeds/calls/events?from=2025-03-01T{hour}:00:00Z&to=2025-03-01T{hour}:59:00Z&purpose=case 7"
            ))
            .await;
    }
    let slice = json!(["view", ["calls"], "given", 1]);
    assert_eq!(found(&core, "").await, json!([["query", ["calls"], "given", 1], slice, slice]));
}
