//! What the audit log holds, what tampering it shows, and the report made from it.

use chrono::TimeDelta;
use citypro_broker::envelope::Change::Insert;
use citypro_core::{AuditCheckpoint, TransparencyReport, verify_audit};
use citypro_crypto::keys::SigningKey;
use citypro_model::api::Role::{Analyst, Operator};
use citypro_model::time::{instant, now};
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use crate::harness::{TestCore, envelope};

citypro_testing::on_both_databases!(
    every_look_is_logged_with_a_purpose_and_only_live_work_supplies_its_own,
    changes_of_rights_are_logged_and_what_changes_nothing_is_not,
    no_data_is_given_while_the_log_cannot_be_written,
    an_edited_removed_reordered_or_cut_entry_is_found,
    a_rewritten_log_is_found_and_the_core_does_not_sign_it,
    the_report_counts_its_period_and_keeps_purposes_as_text,
);

async fn execute(core: &TestCore, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(core.store.pool()).await.unwrap();
}

/// Earliest first, each as its action, subject and purpose.
async fn entries_of(core: &TestCore, actor: &str) -> Vec<Value> {
    let entries = core.api.items(&format!("audit?actor={actor}")).await;
    entries.iter().rev().map(|entry| json!([entry["action"], entry["subject"], entry["purpose"]])).collect()
}

async fn every_look_is_logged_with_a_purpose_and_only_live_work_supplies_its_own(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.raise("noted", "SELECT id FROM calls", 0).await;
    let operator = core.user("operator", &[Operator], &[], &["calls"]).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls"]).await;
    let id = format!("{:032x}", 0);
    let (live, evidence) =
        (format!("feeds/calls/events?from={:?}", instant(now()) - TimeDelta::hours(24)), format!("results?alert={id}"));
    for route in ["alerts", "alerts?limit=5", &live, &evidence] {
        operator.get(route).await;
    }
    operator.post(&format!("alerts/{id}/resolve"), json!({ "outcome": "real" })).await;
    let past = "feeds/calls/events?from=2025-03-01T00:00:00Z";
    let unexplained = [past, "feeds/calls/events", "results", &evidence].map(|route| (&operator, route));
    for (api, route) in unexplained.into_iter().chain(["alerts", "alerts/stream", &live].map(|route| (&analyst, route)))
    {
        assert!(api.fail(400, "GET", route, Value::Null).await.contains("`purpose`"), "{route}");
    }
    operator.get(&format!("{past}&purpose=case 7")).await;
    operator.get(&format!("{evidence}&purpose=case 7")).await;
    let expected = [
        json!(["sign in", "with a password", null]),
        json!(["view", "alerts", "watching the alert queue"]),
        json!(["view", "the live map of calls", "watching the live map"]),
        json!(["view", format!("the evidence of alert {id}"), "responding to an alert of noted"]),
        json!(["resolve", format!("alert {id} as real"), "responding to an alert of noted"]),
        json!(["view", "the map of calls, from 2025-03-01 to its end", "case 7"]),
        json!(["view", format!("the evidence of alert {id}"), "case 7"]),
    ];
    assert_eq!(entries_of(&core, "operator").await, expected);

    for purpose in [Value::Null, json!("  "), json!("x".repeat(2001))] {
        let refusal = analyst.fail(400, "POST", "query", json!({ "sql": "SELECT 1", "purpose": purpose })).await;
        assert!(refusal.contains("`purpose`"));
    }
    analyst.post("query", json!({ "sql": "SELECT * FROM calls", "purpose": "case 8\0" })).await;
    assert_eq!(entries_of(&core, "analyst").await[1..], [json!(["query", "SELECT * FROM calls", "case 8\u{fffd}"])]);
}

async fn changes_of_rights_are_logged_and_what_changes_nothing_is_not(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let before = entries_of(&core, "admin").await.len();
    for _ in 0..2 {
        core.api.succeed("PUT", "users/analyst", json!({ "roles": ["analyst"], "agencies": ["fire"] })).await;
        core.api.succeed("PUT", "feeds/calls/grants/analyst", Value::Null).await;
        core.api.succeed("PUT", "rules/all", json!({ "sql": "SELECT id FROM calls" })).await;
    }
    core.api.succeed("DELETE", "feeds/calls/grants/analyst", Value::Null).await;
    core.api.succeed("PUT", "users/analyst", json!({ "agencies": [], "disabled": true })).await;
    let expected = [
        ("add user", "analyst"),
        ("set roles", "analyst: analyst"),
        ("appoint", "analyst to fire"),
        ("grant feed", "calls to analyst"),
        ("set rule", "all: SELECT id FROM calls"),
        ("revoke feed", "calls from analyst"),
        ("dismiss", "analyst from fire"),
        ("disable user", "analyst"),
    ];
    assert_eq!(
        entries_of(&core, "admin").await[before..],
        expected.map(|(action, subject)| json!([action, subject, null]))
    );
}

async fn no_data_is_given_while_the_log_cannot_be_written(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.raise("noted", "SELECT id FROM calls", 0).await;
    let api = core.user("analyst", &[Operator, Analyst], &[], &["calls"]).await;
    execute(&core, "ALTER TABLE audit RENAME TO elsewhere").await;
    let alert = format!("alerts/{:032x}", 0);
    for route in ["alerts", "alerts/stream", &alert, "results?purpose=test", "feeds/calls/events?purpose=test"] {
        api.fail(500, "GET", route, Value::Null).await;
    }
    api.fail(500, "POST", "query", json!({ "sql": "SELECT * FROM calls", "purpose": "test" })).await;
    execute(&core, "ALTER TABLE elsewhere RENAME TO audit").await;
    api.get("alerts").await;
    assert_eq!(entries_of(&core, "analyst").await[1..], [json!(["view", "alerts", "watching the alert queue"])]);
}

/// The last entry, or the fault.
pub async fn verdict(core: &TestCore) -> Result<i64, String> {
    let key = SigningKey::load_or_generate(&core.folder.path().join("key")).unwrap().public();
    let kept = AuditCheckpoint::read(&core.folder.path().join("checkpoint")).unwrap();
    verify_audit(&core.store, &key, &kept).await.map(|sound| sound.last_entry).map_err(|fault| fault.to_string())
}

pub async fn sign(core: &TestCore) -> anyhow::Result<()> {
    core.core.sign_audit(&core.folder.path().join("checkpoint")).await
}

async fn an_edited_removed_reordered_or_cut_entry_is_found(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    futures::future::join_all((0..8).map(|_| core.api.query("SELECT 1"))).await;
    sign(&core).await.unwrap();
    let last = verdict(&core).await.unwrap();
    execute(&core, "CREATE TABLE original AS SELECT * FROM audit").await;
    let swap = "UPDATE audit SET sequence = -sequence WHERE sequence IN (4, 5);
                UPDATE audit SET sequence = 9 + sequence WHERE sequence < 0";
    let of_a_look = ["feeds = '[\"other\"]'", "outcome = 'refused'", "row_count = 0", "redaction = 'ab', subject = ''"]
        .map(|edit| {
            (format!("UPDATE audit SET {edit} WHERE sequence = {last}"), format!("entry {last} has been edited"))
        });
    let edits = ["at = at + 1", "actor = 'other'", "action = 'other'", "subject = 'other'", "purpose = ''"]
        .map(|edit| (format!("UPDATE audit SET {edit} WHERE sequence = 3"), "entry 3 has been edited".to_owned()));
    for (tampering, fault) in edits.into_iter().chain(of_a_look).chain([
        ("DELETE FROM audit WHERE sequence = 1".into(), "entry 1 has been removed".into()),
        ("DELETE FROM audit WHERE sequence = 4".into(), "entry 4 has been removed".into()),
        (swap.into(), "entry 4 has been edited or moved".into()),
        ("DELETE FROM audit WHERE sequence > 6".into(), format!("ends at entry 6, and the core signed entry {last}")),
        ("DELETE FROM audit".into(), "tail has been cut".into()),
    ]) {
        execute(&core, &tampering).await;
        let found = verdict(&core).await.unwrap_err();
        assert!(found.contains(&fault), "{tampering}: {found}");
        execute(&core, "DELETE FROM audit; INSERT INTO audit SELECT * FROM original").await;
        assert_eq!(verdict(&core).await, Ok(last));
    }
}

async fn a_rewritten_log_is_found_and_the_core_does_not_sign_it(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    sign(&core).await.unwrap();
    let honest = verdict(&core).await.unwrap();
    core.api.query("SELECT 'to be hidden'").await;
    sign(&core).await.unwrap();
    // With the counter wound back too, the core itself chains new entries over the gap.
    execute(&core, &format!("DELETE FROM audit WHERE sequence > {honest}")).await;
    execute(&core, &format!("UPDATE counters SET value = {honest} WHERE name = 'audit'")).await;
    for _ in 0..2 {
        core.api.query("SELECT 'harmless'").await;
    }
    assert!(sign(&core).await.is_err());
    let fault = verdict(&core).await.unwrap_err();
    assert!(fault.contains(&format!("rewritten in entries {0} to {0}", honest + 1)), "{fault}");

    std::fs::remove_file(core.folder.path().join("key")).unwrap();
    assert_eq!(verdict(&core).await.unwrap_err(), "the checkpoint was not signed by this core's key");
}

async fn the_report_counts_its_period_and_keeps_purposes_as_text(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    core.publish(envelope(0, Insert, "1,2025-03-01T10:00:00Z,,\n2,2025-03-01T23:59:59Z,,\n3,2025-03-02T00:00:00Z,,"))
        .await;
    core.has_stored(3).await;
    for number in 0..3 {
        core.raise("joint", "SELECT id FROM calls UNION ALL SELECT id FROM reports", number).await;
    }
    core.api.post(&format!("alerts/{:032x}/resolve", 0), json!({ "outcome": "real" })).await;
    let (analyst, purpose) = (core.user("investigator", &[Analyst], &[], &["calls"]).await, "<script>case 7</script>");
    for api in [&analyst, &analyst, &core.api] {
        api.post("query", json!({ "sql": "SELECT 'a subject'", "purpose": purpose })).await;
    }

    let erasure = "INSERT INTO audit (sequence, at, actor, action, subject, hash)
                   SELECT -sequence, at, actor, 'erase', '3 rows of calls', hash FROM audit WHERE sequence <= 2";
    execute(&core, erasure).await;

    let (first_day, today) = ("2025-03-01".parse().unwrap(), instant(now()).date_naive());
    let report = TransparencyReport::compile(&core.store, first_day, today).await.unwrap();
    let figures = json!(report);
    let calls = json!({ "agency": "fire", "feed": "calls", "rows": 3, "readers": 2, "grants": 2, "revocations": 0,
                        "joined_by": ["joint"], "erasures": 2, "erased_rows": 6 });
    assert_eq!(figures["feeds"][0], calls);
    assert_eq!(figures["queries"], json!([{ "purpose": purpose, "count": 3, "people": 2 }]));
    assert_eq!(
        figures["alerts"],
        json!([{ "rule": "joint", "raised": 3, "open": 2, "acknowledged": 0, "resolved": 1 }])
    );
    let page = report.to_html().unwrap();
    assert!(page.contains("&lt;script&gt;case 7"));
    assert!(!["<script", "a subject", "investigator"].iter().any(|text| page.contains(text)));

    let one_day = json!(TransparencyReport::compile(&core.store, first_day, first_day).await.unwrap());
    assert_eq!(json!([one_day["feeds"][0]["rows"], one_day["queries"], one_day["alerts"]]), json!([2, [], []]));
}
