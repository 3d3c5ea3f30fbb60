//! Changes that wait for an agency.

use citypro_model::api::Role;
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore};

citypro_testing::on_both_databases!(
    a_rule_reaches_an_edge_only_once_its_agency_approves,
    a_wider_contract_waits_for_its_agency,
);

fn route(approval: &Value, verb: &str) -> String {
    format!("approvals/{}/{verb}", approval["id"].as_str().unwrap())
}

async fn a_rule_reaches_an_edge_only_once_its_agency_approves(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let analyst = core.user("analyst", &[Role::Analyst], &[], &["calls", "reports"]).await;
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
    // Neither a new description nor a rule in the cluster asks anything of the edge.
    assert_eq!(
        analyst.call("PUT", "rules/watch", json!({ "sql": "SELECT id FROM calls", "description": "All" })).await.0,
        200
    );
    assert_eq!(ask("SELECT id FROM calls UNION ALL SELECT id FROM reports").await.0, 200);
}

async fn a_wider_contract_waits_for_its_agency(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let analyst = core.user("analyst", &[Role::Analyst], &[], &["calls"]).await;
    let wider = CALLS.replace("'point' }", "'point' }, { name = 'phone', type = 'text' }");
    let (status, approval) = analyst.call("POST", "feeds", json!({ "agency": "fire", "contract": wider })).await;
    assert_eq!(
        (status, &approval["reason"]),
        (202, &json!("the contract of `calls` lets more out: field `phone` is new"))
    );
    assert_eq!(core.api.feed("calls").await["contract_version"], 1);
    core.api.post(&route(&approval, "approve"), Value::Null).await;
    assert_eq!(core.api.feed("calls").await["contract_version"], 2);
}
