//! Retention, erasure, and pseudonym keys.

use citypro_broker::envelope::Change::Insert;
use citypro_broker::{Topic, results};
use citypro_model::api::Evidence;
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_testing::{any_file_holds, eventually, settles_at};
use serde_json::{Value, json};

use crate::alerts::result;
use crate::harness::{CALLS, TestCore, city, envelope, heartbeat};

citypro_testing::on_both_databases!(
    an_erasure_reaches_stored_rows_alerts_and_whatever_is_read_again,
    an_erasure_that_a_crash_cut_short_is_finished_at_the_next_start,
    retention_reaches_the_repository_the_broker_and_alerts,
    two_agencies_cannot_hold_different_secrets_under_one_keys_name,
);

async fn publish_row(core: &TestCore, id: u64, note: &str) {
    let mut rows = envelope(id, Insert, &format!("{id},2025-03-01T10:00:00Z,{note},"));
    rows.marks[0].received_at = time::now();
    core.publish(rows).await;
}

async fn with_rule(postgres: Option<String>) -> (TestCore, RuleVersion) {
    let core = TestCore::start(postgres).await;
    core.api
        .succeed("PUT", "rules/noted", json!({ "sql": "SELECT id, note FROM calls", "title": "About {note}" }))
        .await;
    let rule = core.assignment(Some("fire")).await.rules.remove(0).rule;
    (core, rule)
}

async fn publish_result(core: &TestCore, rule: &RuleVersion, cited: u64, note: &str) {
    let mut result = result(rule, cited as i64 * 3, json!({ "note": note }));
    result.evidence.push(Evidence { feed: "calls".into(), origin: "fire@1".into(), sequence: cited });
    core.publish_signed(&Topic::Alerts, &results::encode(&[result]).unwrap()[0]).await;
}

async fn has_titles(core: &TestCore, expected: Value) {
    settles_at(expected, async || {
        Value::from_iter(core.api.items("alerts").await.iter().rev().map(|alert| alert["title"].clone()))
    })
    .await;
}

async fn has_notes(core: &TestCore, expected: Value) {
    settles_at(expected, async || core.api.query("SELECT id, note FROM stored.calls ORDER BY id").await).await;
}

fn erasure(field: &str, value: &str) -> Value {
    json!({ "feed": "calls", "field": field, "value": value, "purpose": "request 12" })
}

async fn an_erasure_reaches_stored_rows_alerts_and_whatever_is_read_again(postgres: Option<String>) {
    let (mut core, rule) = with_rule(postgres).await;
    for (id, note) in [(0, "subject"), (1, "other"), (2, "subject")] {
        publish_row(&core, id, note).await;
    }
    // One cites the subject's row and does not show the value, and one shows it without citing it.
    for (cited, note) in [(0, "derived"), (1, "other"), (7, "subject")] {
        publish_result(&core, &rule, cited, note).await;
    }
    core.has_stored(3).await;
    has_titles(&core, json!(["About derived", "About other", "About subject"])).await;
    assert!(core.api.fail(400, "POST", "erasures", erasure("notes", "subject")).await.contains("did you mean `note`"));

    let receipt = core.api.post("erasures", erasure("note", "subject")).await;
    let [erased_at, expires] = ["erased_at", "last_copy_expires"]
        .map(|time| receipt[time].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap());
    assert_eq!((&receipt["rows"], &receipt["results"], (expires - erased_at).num_days()), (&json!(2), &json!(2), 7));
    assert_eq!(core.api.query("SELECT id FROM stored.calls").await, json!([[1]]));
    publish_result(&core, &rule, 8, "subject").await;
    has_titles(&core, json!(["noted", "About other", "noted", "About "])).await;
    let traces = "SELECT COUNT(*) FROM (SELECT data AS text FROM results UNION ALL SELECT data || title FROM alerts UNION ALL
                  SELECT subject || COALESCE(purpose, '') FROM audit UNION ALL SELECT value_hash FROM erasures) AS texts WHERE text LIKE '%subject%'";
    assert_eq!(sqlx::query_scalar::<_, i64>(traces).fetch_one(core.store.pool()).await.unwrap(), 0);
    let audited = sqlx::query_as::<_, (String, String)>("SELECT subject, purpose FROM audit WHERE action = 'erase'");
    assert_eq!(audited.fetch_all(core.store.pool()).await.unwrap(), [("2 rows of calls".into(), "request 12".into())]);

    sqlx::raw_sql("DELETE FROM positions; DELETE FROM event_files").execute(core.store.pool()).await.unwrap();
    core.restart(city()).await;
    publish_row(&core, 3, "subject").await;
    has_notes(&core, json!([[1, "other"], [3, "subject"]])).await;
}

async fn an_erasure_that_a_crash_cut_short_is_finished_at_the_next_start(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    publish_row(&core, 0, "subject").await;
    core.has_stored(1).await;
    core.api.post("erasures", erasure("note", "subject")).await;
    sqlx::raw_sql("UPDATE erasures SET is_done = 0; UPDATE event_files SET retired_at = NULL")
        .execute(core.store.pool())
        .await
        .unwrap();
    core.restart(city()).await;
    core.has_stored(0).await;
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
            .post("feeds", json!({ "agency": "fire", "contract": format!("retention = '{retention}'\n{CALLS}") }))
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
