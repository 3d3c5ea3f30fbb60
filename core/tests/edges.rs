//! Enrolment, keys, and what consumers make of messages that their signer was not entitled to.

use std::sync::Arc;

use citypro_broker::envelope::Change::Insert;
use citypro_broker::{KafkaBroker, Topic, results, signing};
use citypro_crypto::keys::SigningKey;
use citypro_model::city::AlertSettings;
use citypro_model::result::RuleVersion;
use citypro_model::time::Span;
use citypro_testing::{of_next_format, setting, settles_at};
use serde_json::{Value, json};

use crate::alerts::result;
use crate::harness::{CALLS, TestCore, TestEdge, city, envelope, heartbeat};

citypro_testing::on_both_databases!(
    a_token_works_once_and_not_after_it_expires_and_a_new_enrolment_ends_the_old_key,
    over_the_link_an_edge_speaks_only_for_itself_and_its_agency,
    a_key_is_replaced_on_request_and_the_old_one_is_then_cut_off,
    an_edge_of_a_later_release_is_told_so_and_keeps_its_rows,
    a_revoked_edge_is_not_called_unreachable_and_its_feed_is_not_called_healthy,
    what_was_taken_before_a_revocation_stays_valid_for_a_consumer_that_reads_it_later,
);

/// Makes a message, given its edge and a number that tells it from others.
type Making<'a> = dyn Fn(&str, u64) -> bytes::Bytes + 'a;

fn calls() -> Topic {
    Topic::Feed("calls".into())
}

/// One row, whose id is its sequence number.
fn row(edge: &str, id: u64) -> bytes::Bytes {
    let mut rows = envelope(id, Insert, &format!("{id},2025-03-01T10:00:00Z,,"));
    rows.stamp.edge = edge.into();
    rows.encode().unwrap()
}

async fn send(edge: &TestEdge, message: &[u8]) -> u16 {
    edge.api
        .request("POST", "link/feeds/calls")
        .body(edge.sign(&calls(), message))
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

async fn has_ids(core: &TestCore, ids: Value) {
    settles_at(ids, async || {
        Value::from_iter(
            core.api
                .query("SELECT id FROM stored.calls ORDER BY id")
                .await
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row[0].clone()),
        )
    })
    .await;
}

async fn a_token_works_once_and_not_after_it_expires_and_a_new_enrolment_ends_the_old_key(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let invite = async || {
        let invitation = core.api.post("edges", json!({ "name": "fire", "agency": "fire" })).await;
        json!({ "secret": invitation["token"].as_str().unwrap().split('.').next() })
    };
    let (replaced, expired) = (invite().await, invite().await);
    sqlx::query("UPDATE edges SET token_until = 1").execute(core.store.pool()).await.unwrap();
    let edge = TestEdge::stranger(&core.api);
    assert_eq!([edge.ask("enroll", replaced).await.0, edge.ask("enroll", expired).await.0], [401, 401]);

    let token = invite().await;
    let (status, welcome) = edge.ask("enroll", token.clone()).await;
    assert!(status == 200 && welcome["contracts"]["calls"].as_str().unwrap().contains("feed = \"calls\""), "{welcome}");
    assert_eq!(TestEdge::stranger(&core.api).ask("enroll", token).await.0, 401);
    assert_eq!([send(&core.fire, &row("fire", 0)).await, send(&edge, &row("fire", 0)).await], [401, 200]);
    assert_eq!(core.api.items("edges").await[0]["key"], edge.key.public());
}

async fn over_the_link_an_edge_speaks_only_for_itself_and_its_agency(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (fire, bank, stranger) = (&core.fire, core.edge("bank", "bank").await, TestEdge::stranger(&core.api));
    let claim = || heartbeat("fire", &[CALLS]);
    core.api.fail(401, "POST", "link/heartbeat", claim()).await;
    assert_eq!([stranger.try_beat(claim(), None).await.0, bank.try_beat(claim(), None).await.0], [401, 403]);
    assert_eq!(fire.ask("heartbeat", json!({ "sent_at": 0, "heartbeat": claim() })).await.0, 400);
    assert_eq!(
        bank.beat(heartbeat("bank", &[CALLS])).await["refused_feeds"]["calls"],
        "feed `calls` belongs to `fire`"
    );

    for (edge, stamped, status) in
        [(&stranger, "fire", 401), (&bank, "bank", 403), (&bank, "fire", 403), (fire, "bank", 403), (fire, "fire", 200)]
    {
        assert_eq!(send(edge, &row(stamped, 0)).await, status);
    }
    core.has_stored(1).await;
    core.api.succeed("PUT", "rules/all", json!({ "sql": "SELECT id FROM calls" })).await;
    assert_eq!(
        bank.beat(heartbeat("bank", &[])).await["assignment"]["definitions"],
        json!({ "feeds": {}, "tables": {}, "rules": {} })
    );
}

async fn an_edge_of_a_later_release_is_told_so_and_keeps_its_rows(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (status, answer) = core
        .fire
        .try_beat(json!({ "format": citypro_model::link::LINK_FORMAT + 1, "edge": ["another shape"] }), None)
        .await;
    assert!(status == 400 && answer["error"].as_str().unwrap().contains("upgrade the core"), "{answer}");
    let rule = RuleVersion { id: "any".into(), version: 1 };
    let alerts = results::encode(&[result(&rule, 1, json!({}))]).unwrap().remove(0);
    for (route, request) in [
        ("feeds/calls", core.fire.sign(&calls(), &of_next_format(&row("fire", 0)))),
        ("alerts", core.fire.sign(&Topic::Alerts, &of_next_format(&alerts))),
        ("questions", of_next_format(&signing::sign(&core.fire.key, "questions", b"{}")).into()),
    ] {
        let response = core.fire.api.request("POST", &format!("link/{route}")).body(request).send().await.unwrap();
        assert_eq!(response.status(), 400, "{route}");
        assert!(response.text().await.unwrap().contains("upgrade the core"), "{route}");
    }
}

async fn a_key_is_replaced_on_request_and_the_old_one_is_then_cut_off(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let (old, new, beat) = (&core.fire, TestEdge::stranger(&core.api), || heartbeat("fire", &[CALLS]));
    assert_eq!(old.try_beat(beat(), None).await.1["must_rotate"], false);
    core.api.post("edges/fire/rotate", Value::Null).await;
    assert_eq!(old.try_beat(beat(), None).await.1["must_rotate"], true);
    // Twice, as when the first answer is lost.
    for _ in 0..2 {
        assert_eq!(old.try_beat(beat(), Some(new.key.public())).await.0, 200);
    }
    assert_eq!(new.try_beat(beat(), None).await.1["must_rotate"], false);
    assert_eq!(send(old, &row("fire", 0)).await, 200, "a message that is on its way must still count");

    sqlx::query("UPDATE signing_keys SET created_at = created_at - 60000000").execute(core.store.pool()).await.unwrap();
    new.beat(beat()).await;
    assert_eq!([send(old, &row("fire", 1)).await, send(&new, &row("fire", 2)).await], [401, 200]);
    has_ids(&core, json!([0, 2])).await;
}

async fn what_was_taken_before_a_revocation_stays_valid_for_a_consumer_that_reads_it_later(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    core.publish_signed(&calls(), &row("fire", 0)).await;
    core.api.post("edges/fire/revoke", Value::Null).await;
    core.publish_signed(&calls(), &row("fire", 1)).await;
    assert_eq!(
        core.fire.try_beat(heartbeat("fire", &[CALLS]), Some(SigningKey::generate().unwrap().public())).await.0,
        401
    );
    core.fire = core.edge("fire", "fire").await;
    core.publish_signed(&calls(), &row("fire", 2)).await;
    settles_at(2, async || core.api.query("SELECT MAX(id) FROM calls").await[0][0].clone()).await;

    sqlx::raw_sql("DELETE FROM positions; DELETE FROM event_files").execute(core.store.pool()).await.unwrap();
    core.restart(city()).await;
    has_ids(&core, json!([0, 2])).await;
}

/// Straight onto the broker, as anyone could whom it lets write.
async fn each_wrongful_message_is_refused_and_counted_and_blocks_nothing(core: TestCore) {
    let (bank, revoked, stranger) =
        (core.edge("bank", "bank").await, core.edge("station", "fire").await, TestEdge::stranger(&core.api));
    core.api.post("edges/station/revoke", Value::Null).await;
    core.api.succeed("PUT", "rules/all", json!({ "sql": "SELECT id FROM calls" })).await;
    let rule = core.assignment(Some("fire")).await.rules.remove(0).rule;
    let alert = |id| results::encode(&[result(&rule, id as i64, json!({ "id": id }))]).unwrap().remove(0);
    let kinds: [(Topic, Topic, &Making); 2] =
        [(calls(), Topic::Alerts, &row), (Topic::Alerts, calls(), &|_, id| alert(id))];

    for (topic, other_topic, message) in kinds {
        // With its checksum made right, as a forger would.
        let signed = core.fire.sign(&topic, &message("fire", 11));
        let mut altered = [&signed[..signed.len() - 4 - message("fire", 11).len()], &message("fire", 12)].concat();
        altered.extend(crc32fast::hash(&altered).to_le_bytes());
        for signed in [
            core.fire.sign(&topic, &message("fire", 0)),
            message("fire", 10),
            altered.into(),
            core.fire.sign(&other_topic, &message("fire", 13)),
            core.fire.sign(&topic, &message("fire", 0)),
            stranger.sign(&topic, &message("fire", 14)),
            revoked.sign(&topic, &message("station", 15)),
            bank.sign(&topic, &message("bank", 16)),
            core.fire.sign(&topic, b"signed nonsense"),
            core.fire.sign(&topic, &message("fire", 1)),
        ] {
            core.broker.publish(&topic, signed).await.unwrap();
        }
    }
    has_ids(&core, json!([0, 1])).await;
    settles_at([1, 0], async || {
        Vec::from_iter(core.api.items("alerts").await.iter().map(|alert| alert["data"]["id"].clone()))
    })
    .await;

    let samples = core.core.metrics().await;
    for topic in [calls(), Topic::Alerts].map(|topic| topic.to_string()) {
        let of_topic = samples
            .iter()
            .filter(|sample| sample.name == "citypro_rejected_messages_total" && sample.labels[1].1 == topic);
        let counts = Vec::from_iter(of_topic.map(|sample| (sample.labels[2].1.as_str(), sample.value)));
        // Other tests share Kafka's alerts topic, and their keys are unknown here.
        let counts = counts
            .into_iter()
            .map(|(reason, count)| (reason, if reason == "unknown_key" { count.min(1) } else { count }));
        let expected = [
            ("unsigned", 1),
            ("altered", 2),
            ("unknown_key", 1),
            ("revoked", 1),
            ("not_the_owner", 1),
            ("malformed", 1),
            ("replayed", 1),
        ];
        assert_eq!(counts.collect::<Vec<_>>(), expected, "{topic}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_the_embedded_log_each_wrongful_message_is_refused_and_counted_and_blocks_nothing() {
    each_wrongful_message_is_refused_and_counted_and_blocks_nothing(TestCore::start(None).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn on_kafka_each_wrongful_message_is_refused_and_counted_and_blocks_nothing() {
    let kafka = Arc::new(KafkaBroker::new(&setting("CITYPRO_TEST_KAFKA")));
    each_wrongful_message_is_refused_and_counted_and_blocks_nothing(TestCore::start_on(None, Some(kafka)).await).await;
}

async fn a_revoked_edge_is_not_called_unreachable_and_its_feed_is_not_called_healthy(postgres: Option<String>) {
    let settings = AlertSettings { unreachable_after: Span::seconds(3), ..Default::default() };
    let (core, _) = TestCore::in_harbour_city(postgres, settings).await;
    core.fire.beat(heartbeat("fire", &[CALLS])).await;
    core.api.post("edges/fire/revoke", Value::Null).await;
    let feed = core.api.feed("calls").await;
    assert!(feed["state"] == "failing" && feed["problems"][0].as_str().unwrap().contains("has been revoked"), "{feed}");
    // This one falls silent later, so its alert shows that the first has been judged.
    core.edge("bank", "bank").await.beat(heartbeat("bank", &[&CALLS.replace("'calls'", "'alarms'")])).await;
    settles_at(["The bank edge is unreachable"], async || core.titles("severity=critical").await).await;
}
