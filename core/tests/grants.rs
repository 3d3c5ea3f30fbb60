//! A grant, or the lack of one, holds wherever a feed's data could show.

use citypro_model::api::Role::{Analyst, Auditor, Operator};
use citypro_testing::Api;
use serde_json::{Value, json};

use crate::harness::{TestCore, city};

citypro_testing::on_both_databases!(
    no_form_of_query_reaches_a_feed_that_is_not_granted,
    an_alert_shows_only_to_those_granted_every_feed_behind_it,
    an_open_stream_stops_giving_a_feed_as_it_is_revoked,
    a_rule_cannot_read_or_steer_a_feed_that_its_author_is_not_granted,
    the_first_user_does_not_regain_at_a_restart_what_was_taken_away,
);

const BOTH: &str = "SELECT id FROM calls UNION ALL SELECT id FROM reports";

async fn rules_of(api: &Api, route: &str) -> Vec<Value> {
    api.items(route).await.iter().map(|item| item["rule"].clone()).collect()
}

async fn no_form_of_query_reaches_a_feed_that_is_not_granted(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["reports"]).await;
    assert_eq!(analyst.query("SELECT COUNT(*) FROM reports").await, json!([[0]]));
    for sql in [
        "SELECT * FROM CALLS",
        "SELECT * FROM stored.calls",
        "SELECT (SELECT MAX(id) FROM calls)",
        "SELECT * FROM reports WHERE id IN (SELECT id FROM calls)",
        "WITH reports AS (SELECT * FROM calls) SELECT * FROM reports",
        "WITH calls AS (SELECT * FROM calls) SELECT * FROM calls",
        BOTH,
    ] {
        let refusal = analyst.fail(403, "POST", "query", json!({ "sql": sql, "purpose": "a test" })).await;
        assert_eq!(refusal, "the feed `calls` is not granted to you; ask its agency", "{sql}");
    }
}

async fn an_alert_shows_only_to_those_granted_every_feed_behind_it(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    core.raise("own", "SELECT id FROM calls_changes", 0).await;
    core.raise("joint", BOTH, 1).await;
    core.raise("chained", "SELECT id FROM joint", 2).await;
    let operator = core.user("operator", &[Operator], &[], &[]).await;
    assert_eq!(operator.get("alerts").await["total"], 0);
    core.api.succeed("PUT", "feeds/calls/grants/operator", Value::Null).await;
    // An old alert keeps the feeds of the version that raised it.
    core.api.succeed("PUT", "rules/joint", json!({ "sql": "SELECT id FROM calls" })).await;
    assert_eq!(operator.get("alerts").await["total"], 1);
    for route in ["alerts", "results?purpose=test"] {
        assert_eq!(rules_of(&operator, route).await, ["own"]);
        assert_eq!(rules_of(&core.api, route).await, ["chained", "joint", "own"]);
    }
    operator.fail(404, "GET", &format!("results?alert={:032x}", 2), Value::Null).await;

    let auditor = core.user("auditor", &[Auditor], &[], &["calls"]).await;
    assert!(auditor.items("rules").await.is_empty() && auditor.items("feeds").await.is_empty());
}

async fn an_open_stream_stops_giving_a_feed_as_it_is_revoked(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let operator = core.user("operator", &[Operator], &[], &["calls", "reports"]).await;
    let (mut stream, mut text) = (operator.request("GET", "alerts/stream").send().await.unwrap(), String::new());
    let mut read_up_to = async |rule: &str| {
        while !text.contains(rule) {
            text += std::str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
        }
    };
    core.raise("while_granted", BOTH, 0).await;
    read_up_to("while_granted").await;
    core.api.succeed("DELETE", "feeds/reports/grants/operator", Value::Null).await;
    core.raise("once_revoked", BOTH, 1).await;
    core.raise("still_granted", "SELECT id FROM calls", 2).await;
    read_up_to("still_granted").await;
    core.api.succeed("PUT", "users/operator", json!({ "roles": [] })).await;
    assert!(!(text + &stream.text().await.unwrap()).contains("once_revoked"));
}

async fn a_rule_cannot_read_or_steer_a_feed_that_its_author_is_not_granted(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls"]).await;
    let rule = |sql: &str| json!({ "sql": sql });
    core.api.succeed("PUT", "rules/reported", rule("SELECT id FROM reports")).await;
    for sql in [BOTH, "SELECT id FROM reports_changes", "SELECT id FROM reported"] {
        assert!(analyst.fail(403, "PUT", "rules/mine", rule(sql)).await.contains("`reports`"), "{sql}");
    }
    core.api.fail(404, "GET", "rules/mine", Value::Null).await;
    analyst.fail(403, "PUT", "rules/reported", rule("SELECT id FROM calls")).await;
    let waiting = analyst.succeed("PUT", "rules/mine", rule("SELECT id FROM calls")).await;
    core.api.post(&format!("approvals/{}/approve", waiting["id"].as_str().unwrap()), Value::Null).await;
    core.api.succeed("PUT", "rules/wider", rule("SELECT id FROM mine UNION ALL SELECT id FROM reports")).await;
    analyst.fail(403, "PUT", "rules/mine", rule("SELECT id FROM calls WHERE id < 0")).await;
    // These are words in `wider`, which is not built on them.
    for name in ["all", "id"] {
        assert_eq!(analyst.call("PUT", &format!("rules/{name}"), rule("SELECT id FROM calls")).await.0, 202, "{name}");
    }
}

async fn the_first_user_does_not_regain_at_a_restart_what_was_taken_away(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    let rights = async |core: &TestCore| {
        let admin = core.api.items("users").await.remove(0);
        json!([admin["roles"].as_array().unwrap().len(), admin["agencies"], admin["feeds"]])
    };
    assert_eq!(rights(&core).await, json!([5, ["fire"], ["calls"]]));
    core.api.succeed("DELETE", "feeds/calls/grants/admin", Value::Null).await;
    core.api.succeed("PUT", "users/admin", json!({ "roles": ["administrator"], "agencies": [] })).await;
    let mut grown = city();
    grown.feeds.push(grown.feeds[0].clone());
    grown.feeds[1].contract.feed = "hydrants".into();
    core.restart(grown).await;
    assert_eq!(rights(&core).await, json!([1, [], ["hydrants"]]));
}
