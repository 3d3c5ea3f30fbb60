//! Changes that wait for an agency.

use citypro_broker::envelope::Change::Insert;
use citypro_model::Contract;
use citypro_model::api::Role::{AgencyAdministrator, Analyst};
use citypro_testing::Api;
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore, envelope, heartbeat};

citypro_testing::on_both_databases!(
    a_rule_reaches_an_edge_only_once_its_agency_approves,
    an_approval_replaces_no_rule_that_was_made_meanwhile,
    an_approval_needs_its_authors_grant_still,
    a_leftover_request_brings_no_deleted_rule_back,
    an_approval_starts_no_other_plan_than_the_one_that_was_shown,
    every_agency_is_asked_wherever_the_rule_would_run,
    a_decline_holds_under_another_name_and_a_looser_policy,
    asking_twice_files_one_request_which_its_author_follows_and_withdraws,
    a_request_lists_every_difference_and_destroying_needs_a_second_word,
    a_mismatch_shows_until_the_edge_runs_what_was_approved,
);

const ON_CALLS: &str = "SELECT id FROM calls";

async fn ask(author: &Api, name: &str, sql: &str) -> Value {
    let (status, waiting) = author.call("PUT", &format!("rules/{name}"), json!({ "sql": sql })).await;
    assert_eq!(status, 202, "{waiting}");
    waiting
}

async fn statuses(author: &Api) -> Vec<Value> {
    author.items("approvals/mine").await.iter().map(|own| own["status"].clone()).collect()
}

fn route(approval: &Value, verb: &str) -> String {
    format!("approvals/{}/{verb}", approval["id"].as_str().unwrap())
}

async fn a_rule_reaches_an_edge_only_once_its_agency_approves(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls", "reports"]).await;
    let on_the_edge = async || core.assignment(Some("fire")).await.definitions.rules.get("watch").cloned();
    let ask = async |sql: &str| analyst.call("PUT", "rules/watch", json!({ "sql": sql })).await;
    assert_eq!(ask("SELECT idd FROM calls").await.0, 400);
    let (status, first) = ask("SELECT id FROM calls").await;
    assert_eq!(
        (status, &first["reason"], on_the_edge().await),
        (202, &json!("rule `watch` would run on edge `fire`"), None)
    );
    assert_eq!(core.api.items("approvals").await, std::slice::from_ref(&first));
    core.api.post(&route(&first, "approve"), Value::Null).await;
    core.api.fail(404, "POST", &route(&first, "approve"), Value::Null).await;

    let (_, wider) = ask("SELECT * FROM calls").await;
    core.api.post(&route(&wider, "decline"), Value::Null).await;
    assert_eq!(
        (on_the_edge().await.as_deref(), core.api.items("approvals").await.len()),
        (Some("SELECT id FROM calls"), 0)
    );
    let described = json!({ "sql": "SELECT id FROM calls", "description": "All" });
    assert_eq!(analyst.call("PUT", "rules/watch", described).await.0, 200);
    let history = core.api.items("rules/watch/history").await;
    let first = history.iter().find(|revision| revision["number"] == 1).unwrap();
    assert_eq!((&first["by"], &first["approved_by"]), (&json!("analyst"), &json!(["admin"])));
}

async fn an_approval_replaces_no_rule_that_was_made_meanwhile(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let of_fire = core.user("of_fire", &[Analyst], &[], &["calls"]).await;
    let of_police = core.user("of_police", &[Analyst, AgencyAdministrator], &["police"], &["reports"]).await;
    let waiting = ask(&of_fire, "surge", ON_CALLS).await;
    of_police.succeed("PUT", "rules/surge", json!({ "sql": "SELECT id FROM reports" })).await;
    assert!(core.api.fail(409, "POST", &route(&waiting, "approve"), Value::Null).await.contains("no longer waits"));
    assert_eq!(of_police.get("rules/surge").await["sql"], "SELECT id FROM reports");
    assert_eq!(statuses(&of_fire).await, ["outdated"]);
}

async fn an_approval_needs_its_authors_grant_still(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls"]).await;
    let waiting = ask(&analyst, "surge", ON_CALLS).await;
    core.api.succeed("DELETE", "feeds/calls/grants/analyst", Value::Null).await;
    assert!(core.api.fail(409, "POST", &route(&waiting, "approve"), Value::Null).await.contains("not granted"));
    core.api.fail(404, "GET", "rules/surge", Value::Null).await;
    assert_eq!((statuses(&analyst).await, core.api.items("approvals").await.len()), (vec![json!("outdated")], 0));
}

async fn a_leftover_request_brings_no_deleted_rule_back(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let mut waiting = Vec::new();
    for name in ["one", "two"] {
        waiting.push(ask(&core.user(name, &[Analyst], &[], &["calls"]).await, "surge", ON_CALLS).await);
    }
    core.api.post(&route(&waiting[0], "approve"), Value::Null).await;
    core.api.succeed("DELETE", "rules/surge", Value::Null).await;
    core.api.fail(409, "POST", &route(&waiting[1], "approve"), Value::Null).await;
    core.api.fail(404, "GET", "rules/surge", Value::Null).await;
}

async fn an_approval_starts_no_other_plan_than_the_one_that_was_shown(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let waiting = ask(&core.user("analyst", &[Analyst], &[], &["calls"]).await, "all", "SELECT * FROM calls").await;
    let wider = CALLS.replace("'point' }", "'point' }, { name = 'phone', type = 'text' }");
    core.api.post("feeds", json!({ "agency": "fire", "contract": wider })).await;
    assert!(core.api.fail(409, "POST", &route(&waiting, "approve"), Value::Null).await.contains("than was shown"));
}

async fn every_agency_is_asked_wherever_the_rule_would_run(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    core.publish(envelope(0, Insert, "1,2025-03-01T10:00:00Z,,")).await;
    core.has_stored(1).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls", "reports"]).await;
    let from_the_start = json!({ "sql": ON_CALLS, "start": "earliest" });
    let (status, waiting) = analyst.call("PUT", "rules/history", from_the_start.clone()).await;
    assert_eq!((status, &waiting["reason"]), (202, &json!("rule `history` would run in the cluster")));

    let joint = ask(&analyst, "joint", "SELECT id FROM calls UNION ALL SELECT id FROM reports").await;
    for agency in ["fire", "police"] {
        core.api.fail(404, "GET", "rules/joint", Value::Null).await;
        let head = core.user(agency, &[AgencyAdministrator], &[agency], &[]).await;
        head.post(&route(&joint, "approve"), Value::Null).await;
        if agency == "fire" {
            assert!(
                head.fail(409, "POST", &route(&joint, "approve"), Value::Null).await.contains("waits for `police`")
            );
        }
    }
    core.api.get("rules/joint").await;

    core.api.succeed("PUT", "feeds/calls/policy", json!({ "rules_need_approval": false })).await;
    assert_eq!(analyst.call("PUT", "rules/history", from_the_start).await.0, 200);
}

async fn a_decline_holds_under_another_name_and_a_looser_policy(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls"]).await;
    core.api.post(&route(&ask(&analyst, "surge", ON_CALLS).await, "decline"), Value::Null).await;
    core.api.succeed("PUT", "feeds/calls/policy", json!({ "rules_need_approval": false })).await;
    let again = json!({ "sql": "select id\nfrom calls -- harmless", "start": "earliest" });
    let (status, waiting) = analyst.call("PUT", "rules/other", again).await;
    assert!(status == 202 && waiting["differences"].to_string().contains("has declined"), "{waiting}");
    assert_eq!(analyst.call("PUT", "rules/other", json!({ "sql": "SELECT id FROM calls WHERE id > 5" })).await.0, 200);
}

async fn asking_twice_files_one_request_which_its_author_follows_and_withdraws(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls"]).await;
    let (first, second) = tokio::join!(ask(&analyst, "surge", ON_CALLS), ask(&analyst, "surge", ON_CALLS));
    assert_eq!((&first["id"], statuses(&analyst).await), (&second["id"], vec![json!("waiting")]));
    let own = format!("approvals/{}", first["id"].as_str().unwrap());
    core.api.fail(403, "DELETE", &own, Value::Null).await;
    analyst.succeed("DELETE", &own, Value::Null).await;
    assert!(core.api.fail(404, "POST", &route(&first, "approve"), Value::Null).await.contains("withdrawn"));
    assert_eq!(statuses(&analyst).await, ["withdrawn"]);
}

async fn propose(author: &Api, contract: &str) -> (Value, Vec<String>) {
    let waiting = author.post("feeds", json!({ "agency": "fire", "contract": contract })).await;
    let told = |own: &Value| format!("{}: {}", own["effect"].as_str().unwrap(), own["text"].as_str().unwrap());
    let differences = waiting["differences"].as_array().unwrap().iter().map(told).collect();
    (waiting, differences)
}

async fn a_request_lists_every_difference_and_destroying_needs_a_second_word(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let coarse = CALLS.replace("'point' }", "'point', coarsen = '500m' }");
    core.api.post("feeds", json!({ "agency": "fire", "contract": coarse })).await;
    core.publish(envelope(0, Insert, "1,2025-03-01T10:00:00Z,,")).await;
    core.has_stored(1).await;
    let analyst = core.user("analyst", &[Analyst], &[], &["calls"]).await;

    let wider = CALLS.replace("'point' }", "'point' }, { name = 'phone', type = 'text' }");
    let expected = [
        "lets_out: The field `place` leaves exactly as it is, where it left coarsened to 500m.",
        "lets_out: The new field `phone` leaves the agency, exactly as it is.",
    ];
    assert_eq!(propose(&analyst, &wider).await.1, expected);

    let (waiting, differences) = propose(&analyst, &format!("retention = '1m'\n{coarse}")).await;
    assert!(differences[0].starts_with("destroys: Rows are kept for 1m") && differences[0].contains("holds 1 row"));
    assert!(core.api.fail(409, "POST", &route(&waiting, "approve"), Value::Null).await.contains("destroy=true"));
    assert_eq!(core.api.feed("calls").await["contract_version"], 2);
    core.api.post(&route(&waiting, "approve?destroy=true"), Value::Null).await;
    core.has_stored(0).await;
}

async fn a_mismatch_shows_until_the_edge_runs_what_was_approved(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let spelt = |contract: &str| Contract::parse(contract).unwrap().to_toml();
    let mismatches = async || core.api.feed("calls").await["mismatches"].take();
    let narrower = spelt(&format!("filter = \"note <> 'medical'\"\n{CALLS}"));
    core.api.post("feeds", json!({ "agency": "fire", "contract": narrower })).await;
    let mut beat = heartbeat("fire", &[CALLS]);
    assert_eq!(core.fire.beat(beat.clone()).await["approved_contracts"]["calls"], narrower);
    assert_eq!(json!([mismatches().await[0]["edge"], mismatches().await[0]["command"]]), json!(["fire", null]));
    beat["feeds"][0]["adopted"] = json!(narrower);
    core.fire.beat(beat.clone()).await;
    assert_eq!(mismatches().await, json!([]));

    let wider = spelt(&CALLS.replace("'point' }", "'point' }, { name = 'phone', type = 'text' }"));
    core.api.post("feeds", json!({ "agency": "fire", "contract": wider })).await;
    core.fire.beat(beat).await;
    assert!(mismatches().await[0]["command"].as_str().unwrap().starts_with("citypro edge accept calls "));
    assert!(core.api.feed("calls").await["problems"].to_string().contains("rows leave it as before"));
    core.fire.beat(heartbeat("fire", &[&wider])).await;
    assert_eq!(mismatches().await, json!([]));
}
