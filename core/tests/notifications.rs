//! Webhooks and e-mail, against real servers.

use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use citypro_model::api::{Role, Severity};
use citypro_model::city::AlertSettings;
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_model::time::Span;
use citypro_testing::{eventually, setting, settles_at, unique_name};
use ring::hmac;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::harness::{TestCore, channels};
use crate::news::{INLAND, Receiver, harbour_city, id, news, webhook_route};

citypro_testing::on_both_databases!(
    a_webhook_is_signed_and_is_called_once_however_often_a_key_matches,
    routes_choose_by_rule_severity_area_and_escalation_and_keep_to_grants,
    a_message_outlives_a_restart_and_is_tried_until_it_is_taken,
    two_cores_share_the_outbox_and_send_nothing_twice,
    a_route_that_could_never_send_is_refused,
    a_message_that_failed_is_listed_and_sent_again,
);

async fn with_webhook(postgres: Option<String>) -> (TestCore, RuleVersion, Receiver, Value) {
    let ((core, rule), receiver) =
        (TestCore::in_harbour_city(postgres, AlertSettings::default()).await, Receiver::start().await);
    let mut settings = webhook_route(&receiver);
    // Or the alert that the route is failing would go by it too, at a time of its own.
    settings["rules"] = json!(["noted"]);
    let route = core.api.succeed("PUT", "notification-routes/all", settings).await;
    (core, rule, receiver, route)
}

async fn a_webhook_is_signed_and_is_called_once_however_often_a_key_matches(postgres: Option<String>) {
    let (core, rule, receiver, route) = with_webhook(postgres).await;
    let old = |number, note| RuleResult { time: 0, ..news(&rule, number, note, "critical") };
    core.report(&[old(1, "history"), old(2, "returns")]).await;
    core.report(&Vec::from_iter((10..1010).map(|number| news(&rule, number, "smoke", "warning")))).await;
    core.drained("all").await;
    assert_eq!(receiver.heard(), ["raised smoke"]);

    let (headers, body) = receiver.calls.lock().unwrap()[0].clone();
    let header = |name: &str| headers[name].to_str().unwrap();
    let secret = BASE64_STANDARD.decode(route["secret"].as_str().unwrap().strip_prefix("whsec_").unwrap()).unwrap();
    assert_eq!(header("citypro-format"), "1");
    let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
    let signature = BASE64_STANDARD.decode(header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &secret), signed.as_bytes(), &signature).unwrap();
    assert!(body.contains(&format!("{}/alerts/{}", core.api.url, id(10))), "{body}");

    core.report(&[news(&rule, 3, "smoke", "critical"), news(&rule, 4, "returns", "info")]).await;
    assert_eq!(core.drained("all").await["secret"], Value::Null);
    assert_eq!(receiver.heard(), ["raised returns", "raised smoke", "worsened smoke"]);
    assert!(!core.api.get("audit").await.to_string().contains("secret-path"));
}

#[tokio::test]
async fn a_notification_is_timed_in_the_outbox_and_at_its_receiver() {
    let (core, rule, _receiver, _) = with_webhook(None).await;
    core.report(&[news(&rule, 1, "smoke", "")]).await;
    core.drained("all").await;
    let latencies = citypro_telemetry::stage_latencies();
    for stage in ["notify_wait", "notify"] {
        assert!(latencies.contains(&format!("citypro_stage_seconds_count{{stage=\"{stage}\"}}")), "{latencies}");
    }
}

async fn routes_choose_by_rule_severity_area_and_escalation_and_keep_to_grants(postgres: Option<String>) {
    let escalate_after = [(Severity::Critical, Span::seconds(0))].into();
    let (core, noted) =
        TestCore::in_harbour_city(postgres, AlertSettings { escalate_after, ..Default::default() }).await;
    let other = core.set_rule("other", &[]).await;
    core.user("ungranted", &[Role::Operator], &[], &["calls"]).await;
    let mut routes = Vec::new();
    for (name, value, expected) in [
        ("rules", json!(["other"]), &["raised other"][..]),
        ("severity", json!("warning"), &["escalated inland", "raised inland", "raised other"]),
        ("area", json!({ "zone": "Harbour" }), &["raised minor", "raised other"]),
        ("escalations_only", json!(true), &["escalated inland"]),
        ("reader", json!("ungranted"), &[]),
    ] {
        let receiver = Receiver::start().await;
        let mut settings = webhook_route(&receiver);
        settings[name] = value;
        core.api.succeed("PUT", &format!("notification-routes/{name}"), settings).await;
        routes.push((name, receiver, expected));
    }
    core.api.succeed("DELETE", "feeds/calls/grants/ungranted", Value::Null).await;
    let inland = RuleResult { place: Some(INLAND), ..news(&noted, 3, "inland", "critical") };
    core.report(&[news(&noted, 1, "minor", "info"), news(&other, 2, "other", "warning"), inland]).await;
    settles_at(true, async || core.alert(3).await["escalated"].clone()).await;
    for (name, receiver, expected) in routes {
        core.drained(name).await;
        assert_eq!(receiver.heard(), expected, "{name}");
    }
    assert_eq!(core.drained("reader").await["withheld"], 4);

    for (to, complaint) in [
        (json!({ "webhook": "ftp://127.0.0.1/" }), "https://"),
        (json!({ "email": ["a@b.test\r\nBcc: c@d.test"] }), "not an e-mail"),
    ] {
        let error =
            core.api.fail(400, "PUT", "notification-routes/wrong", json!({ "to": to, "reader": "admin" })).await;
        assert!(error.contains(complaint), "{error}");
    }
}

async fn a_message_outlives_a_restart_and_is_tried_until_it_is_taken(postgres: Option<String>) {
    let (mut core, rule, receiver, _) = with_webhook(postgres).await;
    *receiver.status.lock().unwrap() = StatusCode::SERVICE_UNAVAILABLE;
    core.report(&[news(&rule, 1, "smoke", "")]).await;
    eventually("a failed try", async || {
        core.api.items("notification-routes").await[0]["problem"].to_string().contains("503")
    })
    .await;
    core.restart(harbour_city(AlertSettings::default())).await;
    *receiver.status.lock().unwrap() = StatusCode::OK;
    let route = core.drained("all").await;
    assert_eq!(json!([route["delivered"], route["problem"]]), json!([1, null]));
    let ids = Vec::from_iter(receiver.calls.lock().unwrap().iter().map(|(headers, _)| headers["webhook-id"].clone()));
    assert!(ids.len() > 1 && ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    assert_eq!(core.api.items("audit?action=notify").await.len(), 1);

    *receiver.status.lock().unwrap() = StatusCode::GONE;
    core.report(&[news(&rule, 2, "flood", "")]).await;
    assert_eq!(core.drained("all").await["failed"], 1);
    assert!(core.api.fail(503, "POST", "notification-routes/all/test", Value::Null).await.contains("410"));
}

async fn a_route_that_could_never_send_is_refused(postgres: Option<String>) {
    let (core, _) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    core.user("ungranted", &[Role::Operator], &[], &[]).await;
    core.user("auditor", &[Role::Auditor], &[], &[]).await;
    let route = |reader, rules| json!({ "to": { "webhook": "https://pager.test" }, "reader": reader, "rules": rules });
    for (reader, rules, complaint) in [
        ("admin", json!(["Noted"]), "did you mean `noted`"),
        ("ungranted", json!([]), "is granted no feed"),
        ("ungranted", json!(["noted"]), "is not granted `calls`"),
        ("ungranted", json!(["platform.feed_quiet"]), "is granted no feed"),
        ("auditor", json!([]), "neither an operator nor an analyst"),
    ] {
        let error = core.api.fail(400, "PUT", "notification-routes/pager", route(reader, rules)).await;
        assert!(error.contains(complaint), "{error}");
    }
    core.api.succeed("PUT", "notification-routes/pager", route("ungranted", json!(["platform.storage_failing"]))).await;
}

async fn a_message_that_failed_is_listed_and_sent_again(postgres: Option<String>) {
    let (core, rule, receiver, _) = with_webhook(postgres).await;
    *receiver.status.lock().unwrap() = StatusCode::GONE;
    core.report(&[news(&rule, 1, "smoke", ""), news(&rule, 2, "flood", "")]).await;
    assert_eq!(core.drained("all").await["failed"], 2);
    let failed = core.api.items("notification-routes/all/undelivered").await;
    assert!(failed.len() == 2 && failed[0]["problem"].to_string().contains("410"), "{failed:?}");

    *receiver.status.lock().unwrap() = StatusCode::OK;
    let one = json!({ "message": failed[0]["id"] });
    core.api.post("notification-routes/all/resend", one.clone()).await;
    assert_eq!(core.drained("all").await["delivered"], 1);
    core.api.fail(404, "POST", "notification-routes/all/resend", one).await;
    core.api.post("notification-routes/all/resend", Value::Null).await;
    let route = core.drained("all").await;
    assert_eq!(json!([route["delivered"], route["failed"], receiver.calls.lock().unwrap().len()]), json!([2, 0, 4]));
}

async fn two_cores_share_the_outbox_and_send_nothing_twice(postgres: Option<String>) {
    let ((core, rule, receiver, _), stop) = (with_webhook(postgres).await, CancellationToken::new());
    tokio::spawn(core.twin(stop.clone()).await.keep_notifying(channels("https://twin.test")));
    let (mut raised, _stop) = (0, stop.drop_guard());
    eventually("both cores sending", async || {
        core.report(&Vec::from_iter((raised..raised + 50).map(|number| news(&rule, number, &number.to_string(), ""))))
            .await;
        raised += 50;
        core.drained("all").await;
        let by_twin = receiver.calls.lock().unwrap().iter().filter(|(_, body)| body.contains("twin.test")).count();
        (1..raised as usize).contains(&by_twin)
    })
    .await;
    let mut expected = Vec::from_iter((0..raised).map(|number| format!("raised {number}")));
    expected.sort();
    assert_eq!(receiver.heard(), expected);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a mail server"]
async fn mail_arrives_and_a_value_cannot_add_a_header() {
    let (core, rule) = TestCore::in_harbour_city(None, AlertSettings::default()).await;
    let (address, mailbox) = (format!("{}@city.test", unique_name()), setting("CITYPRO_TEST_MAILBOX"));
    core.api
        .succeed("PUT", "notification-routes/duty", json!({ "to": { "email": [address] }, "reader": "admin" }))
        .await;
    core.report(&[news(&rule, 1, "حريق <img src=x>\r\nBcc: other@city.test", "critical")]).await;
    assert_eq!(core.drained("duty").await["delivered"], 1);

    let read = async |path: &str| -> Value {
        core.api.client.get(format!("{mailbox}/api/v1/{path}")).send().await.unwrap().json().await.unwrap()
    };
    let found = read(&format!("search?query=to:{address}")).await;
    let mail = read(&format!("message/{}", found["messages"][0]["ID"].as_str().unwrap())).await;
    assert_eq!(mail["Subject"], "[critical] حريق <img src=x>  Bcc: other@city.test");
    assert_eq!(json!([found["messages_count"], mail["Bcc"], mail["HTML"]]), json!([1, [], ""]));
    let text = mail["Text"].as_str().unwrap();
    assert!(text.contains("Where: Harbour") && text.contains(&format!("/alerts/{}", id(1))), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a mail server"]
async fn an_address_that_the_server_refuses_keeps_the_mail_from_no_other() {
    let (core, rule) = TestCore::in_harbour_city(None, AlertSettings::default()).await;
    let name = unique_name();
    let addresses = [format!("a{name}@city.test"), "gone@elsewhere.test".into(), format!("b{name}@city.test")];
    core.api
        .succeed("PUT", "notification-routes/duty", json!({ "to": { "email": addresses }, "reader": "admin" }))
        .await;
    core.report(&[news(&rule, 1, "smoke", "critical")]).await;
    let route = core.drained("duty").await;
    let problem = route["problem"].as_str().unwrap();
    assert!(
        problem.contains("refused gone@elsewhere.test") && problem.contains("550") && !problem.contains(&name),
        "{route}"
    );
    // The server keeps a copy for each delivery.
    let search = format!("{}/api/v1/search?query=to:{}", setting("CITYPRO_TEST_MAILBOX"), addresses[0]);
    let found: Value = core.api.client.get(search).send().await.unwrap().json().await.unwrap();
    assert_eq!(found["messages_count"], 2);
}
