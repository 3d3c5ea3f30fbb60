//! Debezium's envelope, as its documentation gives it, on Apache Kafka.

use std::time::Duration;

use apache_avro::types::Value as Avro;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use citypro_broker::envelope::Change::{self, Delete, Insert, Move, Update};
use citypro_model::contract::OnRepeat;
use citypro_testing::settles_at;
use serde_json::{Value, json};

use super::inference::infer;
use super::kafka::Topic;
use super::registry::{Registry, avro, framed, kept, nested, number};
use crate::harness::{Site, at, contract};

const UPDATING: &str = "key = ['id']\non_repeat = 'update'";
const TYPED: &str =
    "timezone = 'Asia/Beirut'\nfields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' },
    { name = 'fee', type = 'decimal' }, { name = 'day', type = 'text' }, { name = 'place', type = 'point' }]";

fn under(settings: &str, mut site: Site) -> Site {
    site.settings.feeds[0].contract = contract(settings);
    site.started()
}

fn envelope(operation: &str, committed: &str, before: Value, after: Value) -> Value {
    let source = json!({ "connector": "postgresql", "ts_ms": at(committed) / 1000 });
    json!({ "before": before, "after": after, "source": source, "op": operation, "ts_ms": at("11:59:00") / 1000 })
}

fn call(id: i64, time: &str, note: &str) -> Value {
    json!({ "id": id, "at": format!("2025-03-01T{time}Z"), "note": note })
}

async fn send(topic: &Topic, id: i64, value: Option<Value>) {
    let value = value.map(|value| value.to_string());
    topic.send_keyed(json!({ "id": id }).to_string().as_bytes(), value.as_ref().map(String::as_bytes)).await;
}

fn changes(site: &Site) -> Vec<(i64, Change)> {
    site.city.received("calls").rows.iter().map(|(row, mark)| (row["id"].as_i64().unwrap(), mark.change)).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_backlog_of_changes_keeps_its_order_and_the_times_of_its_commits() {
    let (topic, site) = Topic::with_site(1, "").await;
    let none = || Value::Null;
    for (id, value) in [
        (2, Some(envelope("r", "11:00:00", none(), call(2, "10:02:00", "open")))),
        (1, Some(envelope("r", "11:00:01", none(), call(1, "10:01:00", "open")))),
        (3, Some(envelope("c", "11:01:00", none(), call(3, "10:30:00", "open")))),
        (3, Some(envelope("u", "11:01:00", none(), call(3, "10:03:00", "corrected")))),
        (1, Some(envelope("u", "11:02:00", none(), call(1, "10:01:00", "__debezium_unavailable_value")))),
        (2, Some(envelope("d", "11:03:00", json!({ "id": 2, "at": "", "speed": "?" }), none()))),
        (2, None),
        (0, Some(json!({ "source": { "connector": "postgresql" }, "op": "t" }))),
        (2, Some(envelope("c", "11:04:00", none(), call(2, "10:40:00", "again")))),
        (4, Some(envelope("u", "11:05:00", call(1, "10:01:00", ""), call(4, "10:41:00", "renumbered")))),
    ] {
        send(&topic, id, value).await;
    }
    let site = under(UPDATING, site);
    let expected = [
        (1, Insert),
        (2, Insert),
        (3, Insert),
        (3, Move),
        (1, Update),
        (2, Delete),
        (2, Move),
        (1, Delete),
        (4, Insert),
    ];
    settles_at(expected, async || changes(&site)).await;
    let times = Vec::from_iter(site.city.received("calls").rows.iter().map(|(_, mark)| mark.received_at));
    assert_eq!(times, [0, 0, 1, 1, 2, 3, 4, 5, 5].map(|minute| at(&format!("11:0{minute}:00"))));
    assert_eq!(site.city.column("note")[4], Value::Null);

    // Compaction can leave a tombstone without its delete.
    send(&topic, 3, None).await;
    settles_at(Some((3, Delete)), async || changes(&site).pop()).await;
    assert_eq!(site.progress().tally.refused, 0);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_contract_that_reads_the_envelope_by_its_paths_still_does() {
    let (topic, site) = Topic::with_site(1, "").await;
    let change = envelope("c", "11:00:00", Value::Null, call(1, "10:00:00", ""));
    send(&topic, 1, Some(json!({ "schema": {}, "payload": change }))).await;
    send(&topic, 1, None).await;
    let fields = "fields = [{ name = 'id', type = 'int', from = 'payload.after.id' },
        { name = 'at', type = 'timestamp', from = 'payload.source.ts_ms', format = 'epoch_ms' }]";
    let site = under(fields, site);
    settles_at(["2025-03-01T11:00:00Z"], async || site.city.column("at")).await;
    assert_eq!(site.progress().tally.received, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_delete_that_was_refused_is_still_a_delete_when_it_is_sent_again() {
    let (registry, topic, site) = Registry::with_topic().await;
    for id in [1, 2] {
        send(&topic, id, Some(envelope("c", "11:00:00", Value::Null, call(id, "10:00:00", "")))).await;
    }
    topic.send(0, &framed(1, envelope("d", "11:01:00", call(1, "10:00:00", ""), Value::Null).to_string())).await;
    topic.send_keyed(&framed(1, r#"{"id": 2}"#), None).await;
    let mut site = under(UPDATING, site);
    settles_at(2, async || kept(&site).len()).await;
    site.kill();
    registry.add(1, json!({ "schemaType": "JSON", "schema": "{}" }));
    site.open().unwrap().resend_refused("calls").await.unwrap();
    site.start();
    settles_at([(1, Insert), (2, Insert), (1, Delete), (2, Delete)], async || changes(&site)).await;
}

fn point() -> Vec<u8> {
    [&[1, 1, 0, 0, 0x20][..], &4326_u32.to_le_bytes(), &35.5_f64.to_le_bytes(), &33.9_f64.to_le_bytes()].concat()
}

/// The row that each format's test writes, and then its delete.
async fn gets_the_typed_row_and_its_delete(site: Site) {
    let site = under(&format!("{UPDATING}\n{TYPED}"), site);
    settles_at([(7, Insert), (7, Delete)], async || changes(&site)).await;
    let (row, mark) = site.city.received("calls").rows.remove(0);
    let place = json!({ "type": "Point", "coordinates": [35.5, 33.9] });
    assert_eq!(
        row,
        json!({ "id": 7, "at": "2025-03-01T08:00:00Z", "fee": -1.25, "day": "2025-03-01", "place": place })
    );
    assert_eq!(mark.received_at, at("11:00:00"));

    let inferred = infer(&site, Duration::from_secs(60)).await.unwrap();
    assert_eq!((&inferred.key[..], inferred.on_repeat), (&["id".to_owned()][..], OnRepeat::Update));
    assert_eq!(Vec::from_iter(inferred.fields.iter().map(|field| &*field.name)), ["id", "at", "fee", "day", "place"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn logical_types_are_read_from_json_that_has_its_schema() {
    let (topic, site) = Topic::with_site(1, "").await;
    let columns = json!([
        { "field": "id", "type": "int64" },
        { "field": "at", "type": "int64", "name": "io.debezium.time.MicroTimestamp" },
        { "field": "fee", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "3" } },
        { "field": "day", "type": "int32", "name": "io.debezium.time.Date" }]);
    let schema = json!({ "type": "struct", "fields": [{ "field": "after", "type": "struct", "fields": columns }] });
    let (fee, place) = (BASE64_STANDARD.encode((-1250_i16).to_be_bytes()), BASE64_STANDARD.encode(point()));
    let row =
        json!({ "id": 7, "at": at("10:00:00"), "fee": fee, "day": 20_148, "place": { "wkb": place, "srid": 4326 } });
    let key = json!({ "schema": { "type": "struct", "fields": [columns[0]] }, "payload": { "id": 7 } }).to_string();
    let value = json!({ "schema": schema, "payload": envelope("c", "11:00:00", Value::Null, row) }).to_string();
    topic.send_keyed(key.as_bytes(), Some(value.as_bytes())).await;
    topic.send_keyed(key.as_bytes(), None).await;
    gets_the_typed_row_and_its_delete(site).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn logical_types_are_read_from_avro() {
    let (registry, topic, site) = Registry::with_topic().await;
    let field = |name: &str, kind: Value| json!({ "name": name, "type": kind });
    let record = |name: &str, fields: Vec<Value>| json!({ "type": "record", "name": name, "fields": fields });
    let columns = vec![
        field("id", json!("long")),
        field("at", json!(["null", { "type": "long", "connect.name": "io.debezium.time.Timestamp" }])),
        field(
            "fee",
            record("VariableScaleDecimal", vec![field("scale", json!("int")), field("value", json!("bytes"))]),
        ),
        field("day", json!({ "type": "int", "connect.name": "io.debezium.time.Date" })),
        field("place", record("Geometry", vec![field("wkb", json!("bytes"))])),
    ];
    let key_schema = record("Key", columns[..1].to_vec()).to_string();
    let sides = [field("before", json!(["null", record("Value", columns)])), field("after", json!(["null", "Value"]))];
    let about = [field("source", record("Source", vec![field("ts_ms", json!("long"))])), field("op", json!("string"))];
    let schema = record("Envelope", [sides, about].concat()).to_string();
    registry.add(1, json!({ "schema": schema }));
    registry.add(2, json!({ "schema": key_schema }));

    let members =
        |members: Vec<(&str, Avro)>| Avro::Record(members.into_iter().map(|(name, own)| (name.into(), own)).collect());
    let row = members(vec![
        ("id", Avro::Long(7)),
        ("at", Avro::Union(1, Avro::Long(at("10:00:00") / 1000).into())),
        ("fee", members(vec![("scale", Avro::Int(2)), ("value", Avro::Bytes((-125_i8).to_be_bytes().into()))])),
        ("day", Avro::Int(20_148)),
        ("place", members(vec![("wkb", Avro::Bytes(point()))])),
    ]);
    let (some, none) = (Avro::Union(1, row.into()), Avro::Union(0, Avro::Null.into()));
    let key = framed(2, avro(&key_schema, members(vec![("id", Avro::Long(7))])));
    for (operation, before, after) in [("c", none.clone(), some.clone()), ("d", some, none)] {
        let source = members(vec![("ts_ms", Avro::Long(at("11:00:00") / 1000))]);
        let change = members(vec![("before", before), ("after", after), ("source", source), ("op", operation.into())]);
        topic.send_keyed(&key, Some(&framed(1, avro(&schema, change)))).await;
    }
    gets_the_typed_row_and_its_delete(site).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn logical_types_are_read_from_protobuf() {
    let (registry, topic, site) = Registry::with_topic().await;
    let schema = r#"syntax = "proto3"; package cad.calls;
        import "confluent/meta.proto"; import "confluent/type/decimal.proto"; import "google/type/date.proto";
        import "google/protobuf/timestamp.proto";
        message Envelope {
            Value before = 1; Value after = 2; Source source = 3; string op = 4;
            message Value {
                int64 id = 1;
                google.protobuf.Timestamp at = 2;
                confluent.type.Decimal fee = 3 [(confluent.field_meta) = { params: [{ key: "scale", value: "3" }] }];
                google.type.Date day = 4;
                Geometry place = 5;
            }
            message Geometry { bytes wkb = 1; }
            message Source { int64 ts_ms = 1; }
        }"#;
    registry.add(1, json!({ "schemaType": "PROTOBUF", "schema": schema }));
    registry
        .add(2, json!({ "schemaType": "PROTOBUF", "schema": r#"syntax = "proto3"; message Key { int64 id = 1; }"# }));
    let row = [
        number(1, 7),
        nested(2, number(1, at("08:00:00") / 1_000_000)),
        nested(3, [nested(1, (-1250_i16).to_be_bytes()), number(3, 3)].concat()),
        nested(4, [number(1, 2025), number(2, 3), number(3, 1)].concat()),
        nested(5, nested(1, point())),
    ];
    let (key, source) = (framed(2, [vec![0], number(1, 7)].concat()), nested(3, number(1, at("11:00:00") / 1000)));
    for (operation, side) in [("c", nested(2, row.concat())), ("d", nested(1, number(1, 7)))] {
        topic.send_keyed(&key, Some(&framed(1, [vec![0], side, source.clone(), nested(4, operation)].concat()))).await;
    }
    gets_the_typed_row_and_its_delete(site).await;
}
