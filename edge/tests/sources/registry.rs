//! Messages with a schema, on Apache Kafka, and a mock of Confluent's registry.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use axum::http::{StatusCode, Uri};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use citypro_edge::{KeptRefusal, kept_refusals};
use citypro_testing::{eventually, settles_at};
use serde_json::{Value, json};

use super::kafka::Topic;
use super::{AVRO_SCHEMA, avro_row, row, serve};
use crate::harness::{Site, at};

#[derive(Default)]
pub struct Registry {
    /// By path.
    replies: Mutex<HashMap<String, Value>>,
    /// What it answers its next requests with, whatever they are for.
    failures: Mutex<Vec<StatusCode>>,
    requests: AtomicUsize,
}

impl Registry {
    pub async fn with_topic() -> (Arc<Self>, Topic, Site) {
        let registry = Arc::new(Self::default());
        let served = registry.clone();
        let url = serve(Router::new().fallback(async move |uri: Uri| served.answer(uri.path()))).await;
        let (topic, site) = Topic::with_site(1, &format!("schema_registry = '{url}/'")).await;
        (registry, topic, site)
    }

    fn answer(&self, path: &str) -> (StatusCode, Json<Value>) {
        self.requests.fetch_add(1, SeqCst);
        let error = |status| (status, Json(json!({ "error_code": 40403, "message": "Schema not found" })));
        match (self.failures.lock().unwrap().pop(), self.replies.lock().unwrap().get(path)) {
            (Some(status), _) => error(status),
            (None, Some(reply)) => (StatusCode::OK, Json(reply.clone())),
            (None, None) => error(StatusCode::NOT_FOUND),
        }
    }

    pub fn add(&self, id: u8, reply: Value) {
        self.replies.lock().unwrap().insert(format!("/schemas/ids/{id}"), reply);
    }

    fn add_subject(&self, subject: &str, reply: Value) {
        self.replies.lock().unwrap().insert(format!("/subjects/{subject}/versions/1"), reply);
    }
}

pub fn framed(id: u8, data: impl AsRef<[u8]>) -> Vec<u8> {
    [&[0, 0, 0, 0, id], data.as_ref()].concat()
}

pub fn avro(schema: &str, value: Avro) -> Vec<u8> {
    GenericDatumWriter::builder(&Schema::parse_str(schema).unwrap()).build().unwrap().write_value_to_vec(value).unwrap()
}

fn varint(number: u64) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

/// A Protobuf field that holds a whole number.
pub fn number(tag: u8, number: i64) -> Vec<u8> {
    [vec![tag << 3], varint(number.cast_unsigned())].concat()
}

/// One that holds text, bytes or a message.
pub fn nested(tag: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[tag << 3 | 2], &varint(bytes.as_ref().len() as u64)[..], bytes.as_ref()].concat()
}

pub fn kept(site: &Site) -> Vec<KeptRefusal> {
    kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap()
}

fn reference(name: &str, subject: &str) -> Value {
    json!([{ "name": name, "subject": subject, "version": 1 }])
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_avro_schema_is_read_through_its_references_and_theirs() {
    let (registry, topic, site) = Registry::with_topic().await;
    let record = |name: &str, fields: Value| json!({ "type": "record", "name": name, "fields": fields }).to_string();
    let kind = json!({ "type": "enum", "name": "city.Kind", "symbols": ["fire", "flood"] }).to_string();
    let detail = record("city.Detail", json!([{ "name": "kind", "type": "Kind" }]));
    let mut call: Value = AVRO_SCHEMA.parse().unwrap();
    call["fields"].as_array_mut().unwrap().push(json!({ "name": "note", "type": ["null", "city.Detail"] }));
    registry.add_subject("kind", json!({ "schema": kind }));
    registry.add_subject("detail", json!({ "schema": detail, "references": reference("city.Kind", "kind") }));
    registry.add(1, json!({ "schema": call.to_string(), "references": reference("city.Detail", "detail") }));
    // The union's second branch, and the enum's second symbol.
    topic.send(0, &framed(1, [avro(AVRO_SCHEMA, avro_row(1)), vec![2, 2]].concat())).await;
    let site = site.started();
    settles_at([r#"{"kind":"flood"}"#], async || site.city.column("note")).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn protobuf_is_read_by_its_message_indexes_and_json_by_itself() {
    let (registry, topic, site) = Registry::with_topic().await;
    let schema = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "city/kind.proto";
        message Call { int64 id = 1; google.protobuf.Timestamp at = 2; int32 speed = 3; city.Kind note = 4; }
        message Log {
            map<string, string> labels = 1;
            message Unused {}
            message Entry { google.protobuf.Timestamp at = 1; int64 id = 2; optional int32 speed = 3; }
        }"#;
    let kind = r#"syntax = "proto3"; package city; enum Kind { FIRE = 0; FLOOD = 1; }"#;
    registry.add_subject("city%2Fkind.proto", json!({ "schemaType": "PROTOBUF", "schema": kind }));
    let references = reference("city/kind.proto", "city/kind.proto");
    registry.add(1, json!({ "schemaType": "PROTOBUF", "schema": schema, "references": references }));
    registry.add(2, json!({ "schemaType": "JSON", "schema": "{}", "references": reference("other.json", "unasked") }));
    let time = number(1, at("10:00:00") / 1_000_000);
    for message in [
        framed(1, [vec![0], number(1, 9_007_199_254_740_993), nested(2, &time), number(4, 1)].concat()),
        framed(1, [vec![4, 2, 2], nested(1, &time), number(2, 2)].concat()),
        framed(1, [vec![2, 18], number(1, 3)].concat()),
        framed(2, row(4, "80").to_string()),
    ] {
        topic.send(0, &message).await;
    }
    let site = site.started();
    site.city.gets_ids([9_007_199_254_740_993, 2, 4]).await;
    assert_eq!(site.city.column("speed"), [json!(0), Value::Null, json!(80)]);
    assert_eq!(site.city.column("note")[0], "FLOOD");
    assert_eq!(kept(&site)[0].reason, "its schema has no message at [9]");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn one_404_or_an_outage_refuses_nothing() {
    let (registry, topic, site) = Registry::with_topic().await;
    let site = site.started();
    for (id, failures) in [(1, vec![StatusCode::NOT_FOUND]), (2, vec![StatusCode::SERVICE_UNAVAILABLE; 2])] {
        registry.add(id, json!({ "schema": AVRO_SCHEMA }));
        *registry.failures.lock().unwrap() = failures;
        topic.send(0, &framed(id, avro(AVRO_SCHEMA, avro_row(id.into())))).await;
        site.city.gets_ids(1..=id.into()).await;
    }
    assert_eq!(site.progress().tally.refused, 0);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn many_messages_wait_for_a_schema_that_is_missing() {
    let (registry, topic, site) = Registry::with_topic().await;
    let messages = Vec::from_iter((0..150).map(|id| framed(1, avro(AVRO_SCHEMA, avro_row(id)))));
    futures::future::join_all(messages.iter().map(|message| topic.send(0, message))).await;
    let site = site.started();
    site.has_problem("failing").await;
    eventually("it asks again", async || registry.requests.load(SeqCst) > 2).await;
    registry.add(1, json!({ "schema": AVRO_SCHEMA }));
    settles_at((150, 0), async || (site.progress().tally.accepted, site.progress().tally.refused)).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_message_whose_schema_was_missing_is_kept_exactly_and_mended_by_resending() {
    let (registry, topic, mut site) = Registry::with_topic().await;
    let long = json!({ "id": 300, "at": "2025-03-01T10:00:00Z", "note": "é".repeat(50_000) });
    // As text, the first two are alike.
    let [first, second] = [100, 101].map(|id| framed(1, avro(AVRO_SCHEMA, avro_row(id))));
    let messages = [first, second, framed(2, long.to_string())];
    for message in &messages {
        topic.send(0, message).await;
    }
    site.start();
    settles_at(3, async || site.progress().tally.refused).await;
    assert_eq!(
        Vec::from_iter(kept(&site).into_iter().map(|kept| BASE64_STANDARD.decode(kept.bytes.unwrap()).unwrap())),
        messages
    );

    registry.add(1, json!({ "schema": AVRO_SCHEMA }));
    topic.send(0, &framed(1, avro(AVRO_SCHEMA, avro_row(1)))).await;
    site.city.gets_ids([1]).await;
    site.kill();
    *registry.failures.lock().unwrap() = vec![StatusCode::BAD_GATEWAY];
    assert!(site.open().unwrap().resend_refused("calls").await.is_err());
    for expected in [(2, 1), (1, 0)] {
        site.machine.pass_seconds(60);
        let tally = site.open().unwrap().resend_refused("calls").await.unwrap();
        assert_eq!((tally.accepted, tally.refused), expected);
        registry.add(2, json!({ "schemaType": "JSON", "schema": "{}" }));
    }
    assert_eq!(kept(&site), []);
    site.started().city.gets_ids([1, 100, 101, 300]).await;
}
