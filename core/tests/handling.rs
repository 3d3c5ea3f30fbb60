//! An alert's life, in operators' hands.

use citypro_model::api::{Role, Severity};
use citypro_model::city::AlertSettings;
use citypro_model::result::RuleResult;
use citypro_model::time::Span;
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::TestCore;
use crate::news::{INLAND, id, news};

citypro_testing::on_both_databases!(
    an_alert_is_acknowledged_assigned_and_resolved_and_its_history_says_by_whom,
    of_operators_who_act_at_once_one_wins_and_the_rest_are_told,
    a_rise_in_severity_calls_for_attention_again_and_a_repeat_does_not,
    an_alert_that_nobody_acknowledges_is_escalated,
    incidents_gather_alerts_and_merge,
    the_queue_is_filtered_and_counted,
);

async fn an_alert_is_acknowledged_assigned_and_resolved_and_its_history_says_by_whom(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let second = core.user("second", &[Role::Operator], &[], &["calls"]).await;
    core.user("ungranted", &[Role::Operator], &[], &[]).await;
    core.report(&[news(&rule, 1, "smoke", "info"), news(&rule, 2, "flood", "critical")]).await;
    let route = |action: &str| format!("alerts/{}/{action}", id(1));

    let version = core.api.post(&route("acknowledge"), json!({ "version": 1 })).await["version"].clone();
    assert_eq!(core.api.items(&route("assignees")).await, ["admin", "second"]);
    core.api.fail(400, "POST", &route("assign"), json!({ "to": "ungranted", "version": version })).await;
    core.api.post(&route("assign"), json!({ "to": "second", "version": version })).await;
    second.post(&route("comments"), json!({ "comment": "A crew is on its way.\n'; --" })).await;
    for wrong in [" ".to_owned(), "x".repeat(4001)] {
        assert!(second.fail(400, "POST", &route("comments"), json!({ "comment": wrong })).await.contains("`comment`"));
    }
    let handover = second.items("handover").await;
    assert_eq!(Vec::from_iter(handover.iter().map(|item| &item["alert"]["title"])), ["smoke", "flood"]);
    assert_eq!(handover[0]["history"][3]["comment"], "A crew is on its way.\n'; --");

    assert!(second.fail(400, "POST", &route("resolve"), json!({})).await.contains("`outcome`"));
    second.post(&route("resolve"), json!({ "outcome": "false", "comment": "Steam." })).await;
    let history = core.api.items(&route("history")).await;
    assert_eq!(
        Value::from_iter(history.iter().map(|entry| json!([entry["step"], entry["by"]]))),
        json!([
            ["raised", null],
            ["acknowledged", "admin"],
            ["assigned", "admin"],
            ["commented", "second"],
            ["resolved", "second"]
        ])
    );
    let outcomes = json!({ "rule": "noted", "raised": 2, "unresolved": 1, "real": 0, "false": 1, "duplicate": 0 });
    assert_eq!(core.api.items("outcomes").await, [outcomes]);
    assert_eq!(core.api.items("audit?action=resolve").await[0]["subject"], format!("alert {} as false", id(1)));

    let reopened = core.api.post(&route("reopen"), Value::Null).await;
    assert_eq!(json!([reopened["status"], reopened["owner"], reopened["outcome"]]), json!(["open", null, null]));
}

async fn of_operators_who_act_at_once_one_wins_and_the_rest_are_told(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let operators =
        [("admin", core.api.clone()), ("second", core.user("second", &[Role::Operator], &[], &["calls"]).await)];
    // A repeat must not spoil the version that they saw.
    core.report(&[news(&rule, 1, "smoke", ""), news(&rule, 2, "smoke", "")]).await;
    let route = format!("alerts/{}/assign", id(1));
    let tries = operators
        .iter()
        .cycle()
        .take(8)
        .map(|(name, api)| api.call("POST", &route, json!({ "to": name, "version": 1 })));
    let (won, lost): (Vec<_>, Vec<_>) =
        futures::future::join_all(tries).await.into_iter().partition(|(status, _)| *status == 200);
    assert_eq!(won.len(), 1);
    let owner = core.alert(1).await["owner"].as_str().unwrap().to_owned();
    assert_eq!(won[0].1["owner"], owner);
    for (status, reply) in lost {
        assert!(
            status == 409 && reply["error"].as_str().unwrap().ends_with(&format!("assigned to {owner}")),
            "{reply}"
        );
    }
}

async fn a_rise_in_severity_calls_for_attention_again_and_a_repeat_does_not(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let standing = async || {
        let alert = core.alert(1).await;
        json!([alert["severity"], alert["status"], alert["count"]])
    };
    core.report(&[news(&rule, 1, "smoke", "no such level")]).await;
    core.api.post(&format!("alerts/{}/acknowledge", id(1)), Value::Null).await;
    core.report(&[news(&rule, 2, "smoke", "warning"), news(&rule, 3, "smoke", "info")]).await;
    assert_eq!(standing().await, json!(["warning", "acknowledged", 3]));
    core.report(&[news(&rule, 4, "smoke", "CRITICAL")]).await;
    assert_eq!(standing().await, json!(["critical", "open", 4]));
    assert_eq!(core.api.get("alerts/summary").await["latest_urgent"]["id"], id(1));

    let stale = json!({ "outcome": "false", "version": 2 });
    assert!(core.api.fail(409, "POST", &format!("alerts/{}/resolve", id(1)), stale).await.contains("it is critical"));
    let misspelt = json!({ "sql": "SELECT note FROM calls", "severity_column": "notes" });
    assert!(core.api.fail(400, "PUT", "rules/other", misspelt).await.contains("did you mean `note`"));
}

async fn an_alert_that_nobody_acknowledges_is_escalated(postgres: Option<String>) {
    let escalate_after = [(Severity::Warning, Span::seconds(0)), (Severity::Critical, Span::seconds(3600))].into();
    let (core, rule) =
        TestCore::in_harbour_city(postgres, AlertSettings { escalate_after, ..Default::default() }).await;
    let history = RuleResult { time: 0, ..news(&rule, 1, "old", "warning") };
    core.report(&[history, news(&rule, 2, "minor", "info"), news(&rule, 3, "taken", "critical")]).await;
    core.api.post(&format!("alerts/{}/acknowledge", id(3)), Value::Null).await;
    core.report(&[news(&rule, 4, "ignored", "warning")]).await;
    settles_at(["raised", "escalated"], async || core.steps(4).await).await;
    assert_eq!(core.api.get("alerts/summary").await["urgent"], 1);
    let timers =
        sqlx::query_scalar::<_, i64>("SELECT COUNT(escalates_at) + CAST(SUM(escalated) AS BIGINT) FROM alerts");
    assert_eq!(timers.fetch_one(core.store.pool()).await.unwrap(), 1, "no other is escalated, or ever will be");
}

async fn incidents_gather_alerts_and_merge(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    core.report(&Vec::from_iter(
        ["a", "b", "c", "d"].iter().zip(1..).map(|(note, number)| news(&rule, number, note, "")),
    ))
    .await;
    let gather = async |numbers: [i64; 2]| {
        core.api.post("incidents", json!({ "alerts": numbers.map(id) })).await["number"].clone()
    };
    assert_eq!([gather([1, 2]).await, gather([3, 4]).await, gather([2, 3]).await], [1, 2, 1]);
    core.api.succeed("DELETE", &format!("alerts/{}/incident", id(2)), Value::Null).await;
    assert_eq!(core.titles("incident=1").await, ["a", "c", "d"]);
    core.api.fail(400, "POST", "incidents", json!({ "alerts": [id(1), id(1)] })).await;
    core.api.fail(404, "POST", "incidents", json!({ "alerts": [id(2), id(9)] })).await;
    assert_eq!(core.steps(2).await, ["raised", "gathered", "separated"]);
}

async fn the_queue_is_filtered_and_counted(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let inland = RuleResult { place: Some(INLAND), ..news(&rule, 3, "100% Smoke", "critical") };
    core.report(&[news(&rule, 1, "smoke", "info"), news(&rule, 2, "flood", "warning"), inland]).await;
    core.api.post(&format!("alerts/{}/acknowledge", id(2)), Value::Null).await;
    assert_eq!(core.titles("queue=waiting&text=SMOKE").await, ["100% Smoke", "smoke"]);
    assert_eq!(core.titles("text=%25").await, ["100% Smoke"]);
    assert_eq!(core.titles("zone=Harbour&severity=warning").await, ["flood"]);
    assert_eq!(core.titles("queue=in_hand&owner=admin").await, ["flood"]);
    assert_eq!(core.titles("bbox=36.5,33,38,34").await, ["100% Smoke"]);
    let summary = core.api.get("alerts/summary?zone=Harbour").await;
    assert_eq!(json!([summary["waiting"], summary["in_hand"], summary["urgent"]]), json!([1, 1, 1]));
    assert!(core.api.fail(400, "GET", "alerts?bbox=1,2", Value::Null).await.contains("west,south,east,north"));
}
