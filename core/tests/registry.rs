//! Rules' versions and places, contracts' changes, and reference tables.

use citypro_broker::envelope::Change::Insert;
use citypro_core::City;
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore, city, envelope, heartbeat};

citypro_testing::on_both_databases!(
    only_a_changed_plan_makes_a_new_version,
    a_rule_runs_as_near_its_data_as_it_can,
    a_wrong_rule_is_refused_with_its_cause_and_changes_nothing,
    a_contract_may_gain_a_field_and_a_breaking_change_names_its_rules,
    a_replaced_table_applies_from_when_it_is_saved_and_keeps_its_rules_version,
    the_city_file_owns_its_rules_and_no_others,
);

async fn put_rule(core: &TestCore, name: &str, settings: Value) -> Value {
    let rule = core.api.succeed("PUT", &format!("rules/{name}"), settings).await;
    json!([rule["version"], rule["edge"]])
}

async fn only_a_changed_plan_makes_a_new_version(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    put_rule(&core, "big", json!({ "sql": "SELECT id, at FROM calls WHERE id > 5" })).await;
    put_rule(&core, "chained", json!({ "sql": "SELECT id FROM big" })).await;
    assert_eq!(
        put_rule(
            &core,
            "big",
            json!({ "sql": "-- why\nselect id, at\nfrom calls where id > 5", "description": "New" })
        )
        .await[0],
        1
    );
    assert_eq!(put_rule(&core, "big", json!({ "sql": "SELECT id, at FROM calls WHERE id > 6" })).await[0], 2);
    assert_eq!(core.api.get("rules/chained").await["version"], 2);
    assert!(core.api.fail(400, "DELETE", "rules/big", Value::Null).await.starts_with("rule `chained`"));

    let before = core.assignment(Some("fire")).await.rules.remove(1).rule;
    core.api.succeed("DELETE", "rules/chained", Value::Null).await;
    put_rule(&core, "chained", json!({ "sql": "SELECT id FROM big" })).await;
    assert_ne!(core.assignment(Some("fire")).await.rules[1].rule.id, before.id);
}

async fn a_rule_runs_as_near_its_data_as_it_can(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (police, reports) = (core.edge("police", "police").await, CALLS.replace("'calls'", "'reports'"));
    police.beat(heartbeat("police", &[&reports])).await;
    core.api.succeed("PUT", "feeds/reports/grants/admin", Value::Null).await;
    core.publish(envelope(0, Insert, "1,2025-03-01T10:00:00Z,,")).await;
    core.has_stored(1).await;
    let both = json!({ "sql": "SELECT id FROM calls UNION ALL SELECT id FROM reports" });
    assert_eq!(put_rule(&core, "both", both.clone()).await, json!([1, null]));
    assert_eq!(put_rule(&core, "local", json!({ "sql": "SELECT id FROM calls" })).await, json!([1, "fire"]));
    assert_eq!(
        put_rule(&core, "past", json!({ "sql": "SELECT id FROM calls", "start": "earliest" })).await,
        json!([1, null])
    );
    assert_eq!(core.assignment(Some("fire")).await.rules[0].start["calls"].edges["fire"].next_sequence, 1);

    let second = core.edge("station", "fire").await;
    second.beat(heartbeat("station", &[CALLS])).await;
    assert_eq!((core.assignment(Some("fire")).await.rules.len(), core.assignment(None).await.rules.len()), (0, 3));
    second.beat(heartbeat("station", &[])).await;
    assert_eq!(core.api.feed("calls").await["edges"], json!(["fire"]));

    let mut withholding = heartbeat("police", &[&reports]);
    withholding["feeds"][0]["is_withheld"] = true.into();
    assert_eq!(police.beat(withholding).await["refused_feeds"], json!({}));
    assert!(
        core.api.fail(400, "PUT", "rules/again", both).await.contains("the rows of `reports` stay at their agency")
    );
}

async fn a_wrong_rule_is_refused_with_its_cause_and_changes_nothing(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    for (status, name, settings, cause) in [
        (400, "a", json!({ "sql": "SELECT nte FROM calls" }), "did you mean `note`"),
        (400, "a", json!({ "sql": "SELECT note FROM calls", "key": ["notes"] }), "`key` names `notes`"),
        (400, "a", json!({ "sql": "SELECT note FROM calls", "title": "{id}" }), "`title` names `id`"),
        (400, "a", json!({ "sql": "SELECT * FROM a" }), "rule `a`"),
        (400, "a", json!({ "sqll": "" }), "unknown field `sqll`"),
        (400, "a%20b", json!({ "sql": "SELECT id FROM calls" }), "cannot name a rule"),
        (409, "Calls", json!({ "sql": "SELECT id FROM calls" }), "`calls` is a feed"),
    ] {
        let message = core.api.fail(status, "PUT", &format!("rules/{name}"), settings).await;
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(core.api.items("rules").await.len(), 0);
}

async fn a_contract_may_gain_a_field_and_a_breaking_change_names_its_rules(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    core.publish(envelope(0, Insert, "1,2025-03-01T10:00:00Z,smoke,")).await;
    core.has_stored(1).await;
    put_rule(&core, "ids", json!({ "sql": "SELECT id FROM calls" })).await;
    put_rule(&core, "noted", json!({ "sql": "SELECT UPPER(note) AS note FROM calls" })).await;
    let change = |from: &str, to: &str| json!({ "agency": "fire", "contract": CALLS.replace(from, to) });
    let refusal = core.api.fail(409, "POST", "feeds", change("'note'", "'remark'")).await;
    assert_eq!(refusal, "feed `calls`: field `note` cannot be removed; it would break these rules: noted");
    assert!(core.api.fail(409, "POST", "feeds", change("'point'", "'text'")).await.contains("since rows are stored"));

    assert_eq!(
        core.api.post("feeds", change("'point' }", "'point' }, { name = 'unit', type = 'text' }")).await["contract_version"],
        2
    );
    assert_eq!(core.api.query("SELECT note, unit FROM calls").await, json!([["smoke", null]]));
    assert!(core.api.items("rules").await.iter().all(|rule| rule["version"] == 1));
    let behind = core.edge("station", "fire").await;
    assert_eq!(behind.beat(heartbeat("station", &[CALLS])).await["refused_feeds"], json!({}));
    assert_eq!(core.api.feed("calls").await["contract_version"], 2);
}

async fn a_replaced_table_applies_from_when_it_is_saved_and_keeps_its_rules_version(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let put_table = async |csv: &'static str| {
        core.api.request("PUT", "tables/watched").body(csv).send().await.unwrap().status().as_u16()
    };
    assert_eq!(put_table("word\nsmoke\n").await, 204);
    put_rule(&core, "hit", json!({ "sql": "SELECT id FROM calls WHERE note IN (SELECT word FROM watched)" })).await;
    core.publish(envelope(0, Insert, "1,1970-01-01T00:00:01Z,,")).await;
    core.has_stored(1).await;
    let asked_at = citypro_model::time::now();
    assert_eq!([put_table("word\nflood\n").await, put_table("other\nflood\n").await], [204, 400]);
    let assignment = core.assignment(Some("fire")).await;
    let starts: Vec<_> = assignment.definitions.tables["watched"].iter().map(|version| version.applies_from).collect();
    assert!(starts.len() == 2 && (asked_at..citypro_model::time::now()).contains(&starts[1]), "{starts:?}");
    assert_eq!(assignment.rules[0].rule.version, 1);
    assert_eq!(core.api.query("SELECT * FROM watched").await, json!([["flood"]]));
}

async fn the_city_file_owns_its_rules_and_no_others(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    let with_rules = |names: &[&str]| {
        let rule =
            |name: &&str| (name.to_string(), serde_json::from_value(json!({ "sql": "SELECT id FROM calls" })).unwrap());
        City { rules: Some(names.iter().map(rule).collect()), ..city() }
    };
    put_rule(&core, "by_hand", json!({ "sql": "SELECT id FROM calls" })).await;
    core.restart(with_rules(&["dropped", "kept"])).await;
    let applied = core.assignment(Some("fire")).await;
    for same in [with_rules(&["dropped", "kept"]), City::default()] {
        core.restart(same).await;
        assert_eq!(core.assignment(Some("fire")).await, applied);
    }
    core.restart(with_rules(&["kept"])).await;
    assert_eq!(core.assignment(Some("fire")).await.rules, [applied.rules[0].clone(), applied.rules[2].clone()]);
}
