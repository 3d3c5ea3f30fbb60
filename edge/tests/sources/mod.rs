//! Each source against the real thing. All pass [`keeps_every_row_once`], and have their own tests beside it.

mod cursors;
mod databases;
mod debezium;
mod files;
mod inference;
mod kafka;
mod mqtt;
mod pooler;
mod portals;
mod postgres_changes;
mod registry;
mod relay;
mod released;
mod sockets;
mod sql_server;
mod tail;
mod url;

use citypro_edge::kept_refusals;
use citypro_testing::settles_at;
use serde_json::{Value, json};

use crate::harness::Site;

/// Beyond what a float can hold.
const FIRST_ID: i64 = 9_007_199_254_740_993;
const NOTES: [&str; 3] = ["03123456", "Café, \"'; --\"\nsecond line", "=1+1"];

/// An agency's own system.
pub trait Provider {
    /// Whether it keeps rows for an edge that is away.
    const KEEPS_ROWS: bool = true;

    async fn give(&mut self, site: &Site, rows: &[Value]);
}

pub fn row(id: i64, speed: &str) -> Value {
    let note = NOTES[(id % 3) as usize];
    json!({ "id": id, "at": format!("2025-03-01T10:00:{:02}Z", id % 60), "speed": speed, "note": note })
}

pub fn json_lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// Values arrive exact, a bad row is set aside and stops nothing, and a kill neither loses a row nor doubles one.
pub async fn keeps_every_row_once<P: Provider>(mut site: Site, mut provider: P) {
    let rows: Vec<_> = (0..9).map(|index| row(FIRST_ID + index, if index == 2 { "fast" } else { "80" })).collect();
    site.start();
    provider.give(&site, &rows[..4]).await;
    settles_at(4, async || site.progress().tally.received).await;
    site.kill();
    if P::KEEPS_ROWS {
        provider.give(&site, &rows[4..7]).await;
        site.start();
    } else {
        site.start();
        provider.give(&site, &rows[4..7]).await;
    }
    provider.give(&site, &rows[7..]).await;

    let mut expected = rows.clone();
    expected.remove(2);
    expected.iter_mut().for_each(|row| row["speed"] = 80.into());
    settles_at(expected, async || Vec::from_iter(site.city.received("calls").rows.into_iter().map(|(row, _)| row)))
        .await;
    let tally = site.progress().tally;
    assert_eq!((tally.accepted, tally.late, tally.received), (8, 0, tally.accepted + tally.refused + tally.repeated));
    let refusal = kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap().remove(0);
    assert!(refusal.field.as_deref() == Some("speed") && refusal.row.contains("fast"), "{refusal:?}");
}

pub async fn serve(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    url
}

pub const AVRO_SCHEMA: &str = r#"{"type": "record", "name": "call", "fields": [
    {"name": "id", "type": "long"}, {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}}]}"#;

pub fn avro_row(id: i64) -> apache_avro::types::Value {
    use apache_avro::types::Value::{Long, Record, TimestampMicros};
    Record(vec![("id".into(), Long(id)), ("at".into(), TimestampMicros(crate::harness::at("10:00:00")))])
}
