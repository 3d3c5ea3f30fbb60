//! From results to alerts, and what operators do with them.

use citypro_broker::{Topic, results};
use citypro_model::RawJson;
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::{TestCore, city};

citypro_testing::on_both_databases!(
    results_of_one_key_gather_in_one_alert_until_it_is_resolved,
    a_result_that_comes_again_is_stored_once_and_pages_miss_none,
    values_stay_exact_and_a_title_stays_one_line_of_text,
    the_stream_resumes_from_a_revision_and_ends_with_its_session,
);

pub fn result(rule: &RuleVersion, number: i64, data: Value) -> RuleResult {
    let data = RawJson::parse(data.to_string()).unwrap();
    RuleResult {
        unconfirmed_until: None,
        number: None,
        id: format!("{number:032x}"),
        rule: rule.clone(),
        time: number / 3,
        place: None,
        data,
        evidence: Vec::new(),
    }
}

async fn with_rule(postgres: Option<String>, key: &[&str]) -> (TestCore, RuleVersion) {
    let core = TestCore::start(postgres).await;
    core.api
        .succeed(
            "PUT",
            "rules/noted",
            json!({ "sql": "SELECT id, note FROM calls", "title": "{note} ({id})", "key": key }),
        )
        .await;
    let rule = core.assignment(Some("fire")).await.rules.remove(0).rule;
    (core, rule)
}

async fn publish(core: &TestCore, rule: &RuleVersion, numbers: std::ops::Range<i64>, note: &str) {
    let results: Vec<_> = numbers.map(|number| result(rule, number, json!({ "id": number, "note": note }))).collect();
    for message in results::encode(&results).unwrap() {
        core.publish_signed(&Topic::Alerts, &message).await;
    }
}

async fn has_alerts(core: &TestCore, expected: Value) {
    let summary = |alert: &Value| json!([alert["title"], alert["status"], alert["count"]]);
    settles_at(expected, async || Value::from_iter(core.api.items("alerts?rule=noted").await.iter().map(summary)))
        .await;
}

async fn results_of_one_key_gather_in_one_alert_until_it_is_resolved(postgres: Option<String>) {
    let (core, rule) = with_rule(postgres, &["note"]).await;
    publish(&core, &rule, 0..500, "smoke").await;
    has_alerts(&core, json!([["smoke (0)", "open", 500]])).await;
    let route = format!("alerts/{:032x}", 0);
    assert_eq!(core.api.post(&format!("{route}/acknowledge"), Value::Null).await["owner"], "admin");
    assert_eq!(
        core.api.fail(409, "POST", &format!("{route}/acknowledge"), Value::Null).await,
        "admin has already acknowledged this alert"
    );
    publish(&core, &rule, 500..501, "smoke").await;
    publish(&core, &rule, 600..601, "flood").await;
    has_alerts(&core, json!([["flood (600)", "open", 1], ["smoke (0)", "acknowledged", 501]])).await;

    core.api.post(&format!("{route}/resolve"), json!({ "outcome": "real" })).await;
    publish(&core, &rule, 499..502, "smoke").await;
    has_alerts(&core, json!([["flood (600)", "open", 1], ["smoke (501)", "open", 1], ["smoke (0)", "resolved", 501]]))
        .await;
    assert_eq!(core.api.get("alerts?status=open").await["total"], 2);
    assert_eq!(core.api.items(&format!("results?purpose=test&alert={:032x}&limit=1000", 0)).await.len(), 501);
    core.api.fail(404, "POST", "alerts/none/resolve", json!({ "outcome": "real" })).await;
}

async fn a_result_that_comes_again_is_stored_once_and_pages_miss_none(postgres: Option<String>) {
    let (mut core, rule) = with_rule(postgres, &[]).await;
    publish(&core, &rule, 0..15, "").await;
    core.restart(city()).await;
    core.broker.publish(&Topic::Alerts, "not results".into()).await.unwrap();
    publish(&core, &RuleVersion { id: "unknown".into(), version: 1 }, 90..91, "").await;
    publish(&core, &rule, 10..25, "").await;
    settles_at(25, async || core.api.get("alerts").await["total"].clone()).await;

    let (mut ids, mut route) = (Vec::new(), Some("alerts?limit=4".to_owned()));
    while let Some(current) = route {
        let page = core.api.get(&current).await;
        ids.extend(page["items"].as_array().unwrap().iter().map(|alert| alert["data"]["id"].as_i64().unwrap()));
        route = page["next"].as_str().map(|next| format!("alerts?limit=4&cursor={next}"));
    }
    assert_eq!(ids, Vec::from_iter((0..25).rev()));
    for wrong in ["limit=1001", "limit=0", "cursor=x", "status=lost", "rul=noted"] {
        core.api.fail(400, "GET", &format!("alerts?{wrong}"), Value::Null).await;
    }
}

async fn values_stay_exact_and_a_title_stays_one_line_of_text(postgres: Option<String>) {
    let (core, rule) = with_rule(postgres, &[]).await;
    let (id, note) = (9_007_199_254_740_993, "<img src=x> '; -- {id}\r\n\0");
    publish(&core, &rule, id..id + 1, note).await;
    has_alerts(&core, json!([["<img src=x> '; -- {id}    (9007199254740993)", "open", 1]])).await;
    assert_eq!(core.api.items("alerts").await[0]["data"], json!({ "id": id, "note": note }));
}

async fn the_stream_resumes_from_a_revision_and_ends_with_its_session(postgres: Option<String>) {
    let (core, rule) = with_rule(postgres, &[]).await;
    publish(&core, &rule, 0..1, "before").await;
    has_alerts(&core, json!([["before (0)", "open", 1]])).await;
    let route = format!("alerts/stream?after={}", core.api.get("alerts").await["revision"]);
    publish(&core, &rule, 1..2, "missed").await;
    let (mut stream, mut text) = (core.api.request("GET", &route).send().await.unwrap(), String::new());
    publish(&core, &rule, 2..3, "live").await;
    while !text.contains("live (2)") {
        text += std::str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
    }
    assert!(text.contains("missed (1)") && !text.contains("before"), "{text}");
    core.api.post("logout", Value::Null).await;
    publish(&core, &rule, 3..4, "after").await;
    assert!(!stream.text().await.unwrap().contains("after (3)"));
}
