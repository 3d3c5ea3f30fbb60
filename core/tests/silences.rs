//! Silences.

use chrono::TimeDelta;
use citypro_model::api::Role;
use citypro_model::city::AlertSettings;
use citypro_model::result::RuleResult;
use citypro_model::time::{instant, now};
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::TestCore;
use crate::news::{IN_HARBOUR, INLAND, Receiver, news, silence_of, webhook_route};

citypro_testing::on_both_databases!(
    a_silence_holds_its_alerts_until_it_ends_and_then_they_call,
    an_area_is_silenced_only_as_far_as_its_author_can_see,
);

fn with(mut terms: Value, name: &str, value: Value) -> Value {
    terms[name] = value;
    terms
}

async fn a_silence_holds_its_alerts_until_it_ends_and_then_they_call(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    core.report(&[news(&rule, 1, "before", "")]).await;
    let receiver = Receiver::start().await;
    core.api.succeed("PUT", "notification-routes/all", webhook_route(&receiver)).await;
    let of_rule = core.api.post("silences", silence_of("noted")).await;
    core.api.post("silences", with(silence_of("noted"), "key", json!("drill"))).await;
    core.report(&[news(&rule, 2, "drill", "critical"), news(&rule, 3, "during", "critical")]).await;
    assert_eq!(core.titles("queue=silenced").await, ["before", "drill", "during"]);
    assert_eq!(core.api.get("alerts/summary").await["urgent"], 0);
    assert_eq!(core.drained("all").await["delivered"], 0);

    core.api.succeed("DELETE", &format!("silences/{}", of_rule["id"].as_str().unwrap()), Value::Null).await;
    core.drained("all").await;
    assert_eq!(receiver.heard(), ["unsilenced before", "unsilenced during"]);
    sqlx::query("UPDATE silences SET ends_at = 0").execute(core.store.pool()).await.unwrap();
    settles_at(["raised", "silenced", "unsilenced"], async || core.steps(2).await).await;
    assert!(core.api.items("silences").await.is_empty());
    assert!(!core.api.get("audit?action=silence").await.to_string().contains(r#"\"key\":\"drill"#));

    for (name, value, complaint) in [
        ("rule", Value::Null, "a `rule` or an `area`"),
        ("until", json!(instant(now()) + TimeDelta::days(31)), "30 days"),
        ("until", json!(instant(0)), "30 days"),
        ("reason", json!(" "), "`reason`"),
        ("area", json!({ "zone": "Harbor" }), "did you mean `Harbour`"),
    ] {
        let error = core.api.fail(400, "POST", "silences", with(silence_of("noted"), name, value)).await;
        assert!(error.contains(complaint), "{error}");
    }
}

async fn an_area_is_silenced_only_as_far_as_its_author_can_see(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    core.report(&[news(&rule, 1, "harbour", ""), RuleResult { place: Some(INLAND), ..news(&rule, 2, "inland", "") }])
        .await;
    let of_area = |area| with(with(silence_of(""), "rule", Value::Null), "area", area);
    let ungranted = core.user("ungranted", &[Role::Operator], &[], &[]).await;
    ungranted.post("silences", of_area(json!({ "zone": "Harbour" }))).await;
    assert!(core.titles("queue=silenced").await.is_empty());
    core.api.post("silences", of_area(json!({ "zone": "Harbour" }))).await;
    // The two places are 139 km apart.
    core.api.post("silences", of_area(json!({ "circle": { "centre": IN_HARBOUR, "metres": 138_000 } }))).await;
    assert_eq!(core.titles("queue=silenced").await, ["harbour"]);
    core.api.post("silences", of_area(json!({ "circle": { "centre": IN_HARBOUR, "metres": 140_000 } }))).await;
    assert_eq!(core.titles("queue=silenced").await, ["harbour", "inland"]);
}
