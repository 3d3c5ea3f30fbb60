//! Retention, and pseudonym keys.

use citypro_broker::envelope::Change::Insert;
use citypro_broker::{Topic, results};
use citypro_model::api::Evidence;
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_testing::{any_file_holds, eventually, settles_at};
use serde_json::{Value, json};

use crate::alerts::result;
use crate::harness::{CALLS, TestCore, envelope, heartbeat};

citypro_testing::on_both_databases!(
    retention_reaches_the_repository_the_broker_and_alerts,
    two_agencies_cannot_hold_different_secrets_under_one_keys_name,
);

pub async fn publish_row(core: &TestCore, id: u64, note: &str) {
    let mut rows = envelope(id, Insert, &format!("{id},2025-03-01T10:00:00Z,{note},"));
    rows.marks[0].received_at = time::now();
    core.publish(rows).await;
}

pub async fn with_rule(postgres: Option<String>) -> (TestCore, RuleVersion) {
    let core = TestCore::start(postgres).await;
    core.api
        .succeed("PUT", "rules/noted", json!({ "sql": "SELECT id, note FROM calls", "title": "About {note}" }))
        .await;
    let rule = core.assignment(Some("fire")).await.rules.remove(0).rule;
    (core, rule)
}

pub async fn publish_result(core: &TestCore, rule: &RuleVersion, cited: u64, note: &str) {
    let mut result = result(rule, cited as i64 * 3, json!({ "note": note }));
    result.evidence.push(Evidence { feed: "calls".into(), origin: "fire@1".into(), sequence: cited });
    core.publish_signed(&Topic::Alerts, &results::encode(&[result]).unwrap()[0]).await;
}

pub async fn has_titles(core: &TestCore, expected: Value) {
    settles_at(expected, async || {
        Value::from_iter(core.api.items("alerts").await.iter().rev().map(|alert| alert["title"].clone()))
    })
    .await;
}

pub async fn has_notes(core: &TestCore, expected: Value) {
    settles_at(expected, async || core.api.query("SELECT id, note FROM stored.calls ORDER BY id").await).await;
}

async fn retention_reaches_the_repository_the_broker_and_alerts(postgres: Option<String>) {
    let (core, rule) = with_rule(postgres).await;
    publish_row(&core, 0, "old-secret").await;
    publish_result(&core, &rule, 0, "old-secret").await;
    has_notes(&core, json!([[0, "old-secret"]])).await;
    has_titles(&core, json!(["About old-secret"])).await;
    let broker = core.folder.path().join("broker");
    assert!(any_file_holds(&broker, "old-secret"));

    let keep_for = async |retention: &str| {
        core.api
            .post(
                "feeds?destroy=true",
                json!({ "agency": "fire", "contract": format!("retention = '{retention}'\n{CALLS}") }),
            )
            .await
    };
    keep_for("1s").await;
    has_notes(&core, json!([])).await;
    has_titles(&core, json!(["noted"])).await;
    eventually("the broker has dropped it", async || !any_file_holds(&broker, "old-secret")).await;

    keep_for("1h").await;
    core.publish(envelope(1, Insert, "1,2025-03-01T10:00:00Z,received long ago,")).await;
    publish_row(&core, 2, "fresh").await;
    has_notes(&core, json!([[2, "fresh"]])).await;
}

async fn two_agencies_cannot_hold_different_secrets_under_one_keys_name(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (bank, payments) = (core.edge("bank", "bank").await, CALLS.replace("'calls'", "'payments'"));
    let holding = |edge: &str, contract: &str, fingerprint: &str| {
        let mut beat = heartbeat(edge, &[contract]);
        beat["feeds"][0]["keys"] = json!({ "phones": fingerprint });
        beat
    };
    assert_eq!(core.fire.beat(holding("fire", CALLS, "aa")).await["refused_feeds"], json!({}));
    assert!(
        bank.beat(holding("bank", &payments, "bb")).await["refused_feeds"]["payments"]
            .as_str()
            .unwrap()
            .contains("with another secret")
    );
    assert_eq!(bank.beat(holding("bank", &payments, "aa")).await["refused_feeds"], json!({}));
}
