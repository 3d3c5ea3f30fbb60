//! What an erasure reaches at the core, and what it leaves alone.

use citypro_broker::envelope::Change::Insert;
use citypro_broker::{Topic, results};
use citypro_model::api::Evidence;
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::audit::{sign, verdict};
use crate::harness::{CALLS, TestCore, city, envelope, heartbeat};
use crate::privacy::{has_notes, has_titles, publish_result, publish_row, with_rule};

citypro_testing::on_both_databases!(
    an_erasure_reaches_stored_rows_alerts_and_whatever_is_read_again,
    an_erasure_that_a_crash_cut_short_is_finished_at_the_next_start,
    a_field_of_any_type_can_name_the_subject,
    an_erasure_takes_its_value_out_of_the_audit_log_which_still_verifies,
    an_erasure_blanks_no_look_at_another_agencys_feed,
    an_alert_that_others_share_shows_one_of_them,
    an_edge_that_comes_back_with_its_clock_behind_keeps_the_subjects_later_rows,
);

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

async fn a_field_of_any_type_can_name_the_subject(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let rows = (1..=4).map(|id| format!("{id},2025-03-01T10:00:0{id}Z,,\"33.{id},35.5\"\n"));
    core.publish(envelope(0, Insert, &String::from_iter(rows))).await;
    core.has_stored(4).await;
    let request =
        |field: &str, value: Value| json!({ "feed": "calls", "field": field, "value": value, "purpose": "request 12" });
    assert!(core.api.fail(400, "POST", "erasures", request("id", json!("seven"))).await.contains("which is int"));
    for (field, value) in [
        ("id", json!(1)),
        ("at", json!("2025-03-01T12:00:02+02:00")),
        ("place", json!({ "type": "Point", "coordinates": [35.5, 33.3] })),
    ] {
        assert_eq!(core.api.post("erasures", request(field, value)).await["rows"], 1, "{field}");
    }
    assert_eq!(core.api.query("SELECT id FROM calls").await, json!([[4]]));
}

async fn an_erasure_takes_its_value_out_of_the_audit_log_which_still_verifies(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    publish_row(&core, 0, "5550100").await;
    core.has_stored(1).await;
    let question = json!({ "sql": "SELECT id FROM calls WHERE note = '5550100'", "purpose": "who is 5550100?" });
    core.api.post("query", question).await;
    core.api.get("events?text=5550100&purpose=case 7").await;
    sign(&core).await.unwrap();
    core.api.post("erasures", erasure("note", "5550100")).await;

    let entries = core.api.items("audit?feed=calls").await;
    let query = entries.iter().find(|entry| entry["action"] == "query").unwrap();
    assert_eq!(
        json!([query["subject"], query["purpose"], query["redacted"]]),
        json!(["SELECT id FROM calls WHERE note = '[erased]'", "who is [erased]?", true])
    );
    let count = |action: &str| entries.iter().filter(|entry| entry["action"] == action).count();
    assert_eq!(["query", "view", "erase", "set contract"].map(count), [1; 4], "{entries:?}");
    assert!(!core.api.get("audit").await.to_string().contains("5550100"));
    verdict(&core).await.unwrap();
    let edit = sqlx::query("UPDATE audit SET purpose = 'routine' WHERE redaction IS NOT NULL");
    edit.execute(core.store.pool()).await.unwrap();
    assert!(verdict(&core).await.unwrap_err().contains("has been edited"));
}

async fn an_erasure_blanks_no_look_at_another_agencys_feed(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    publish_row(&core, 0, "5550100").await;
    core.has_stored(1).await;
    core.api.query("SELECT id FROM reports WHERE note = '5550100'").await;
    core.api.post("erasures", erasure("note", "5550100")).await;
    assert_eq!(core.api.items("audit?feed=reports&text=5550100").await.len(), 1);
}

async fn an_alert_that_others_share_shows_one_of_them(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let rule = json!({ "sql": "SELECT note, 'west' AS zone FROM calls", "title": "About {note}", "key": ["zone"] });
    core.api.succeed("PUT", "rules/noted", rule).await;
    let rule = core.assignment(Some("fire")).await.rules.remove(0).rule;
    let publish = async |id: u64, note: &str| {
        publish_row(&core, id, note).await;
        let mut result = crate::alerts::result(&rule, id as i64, json!({ "note": note, "zone": "west" }));
        result.evidence.push(Evidence { feed: "calls".into(), origin: "fire@1".into(), sequence: id });
        core.publish_signed(&Topic::Alerts, &results::encode(&[result]).unwrap()[0]).await;
    };
    let shown = async || {
        let alerts = core.api.items("alerts").await;
        Value::from_iter(alerts.iter().map(|alert| json!([alert["title"], alert["key"], alert["count"]])))
    };
    publish(0, "subject").await;
    publish(1, "other").await;
    core.has_stored(2).await;
    settles_at(json!([["About subject", "west", 2]]), &shown).await;

    core.api.post("erasures", erasure("note", "subject")).await;
    publish(2, "other").await;
    core.has_stored(2).await;
    settles_at(json!([["About other", "west", 3]]), &shown).await;
    core.api.post("erasures", erasure("note", "other")).await;
    assert_eq!(shown().await, json!([["noted", null, 3]]));
}

async fn an_edge_that_comes_back_with_its_clock_behind_keeps_the_subjects_later_rows(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.api.post("erasures", erasure("note", "subject")).await;
    let mut back = heartbeat("fire", &[CALLS]);
    back["feeds"][0]["progress"]["accepted"] = json!({ "generation": 1, "sequence": 1 });
    core.fire.beat(back).await;
    // By the edge's clock, both were received in 1970.
    core.publish(envelope(0, Insert, "0,2025-03-01T10:00:00Z,subject,\n1,2025-03-01T10:00:01Z,subject,")).await;
    has_notes(&core, json!([[1, "subject"]])).await;
}
