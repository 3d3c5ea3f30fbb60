//! Columns that a sender drops or renames.

use citypro_testing::settles_at;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::{HTTP, Site, lines, reply};

fn objects(count: usize, members: &str) -> String {
    format!("{{\"id\":1,\"at\":\"2025-03-01T10:00:00Z\"{members}}}\n").repeat(count)
}

async fn warnings(site: &Site, body: String) -> Value {
    let (status, mut reply) = reply(site.request().body(body)).await;
    assert_eq!(status, 200, "{reply}");
    reply["warnings"].take()
}

/// Each as `field` or `field: column`.
fn missing(site: &Site) -> Vec<String> {
    let fields = site.progress().missing_fields.into_iter();
    fields.map(|it| it.likeliest_column.map_or(it.field.clone(), |column| format!("{}: {column}", it.field))).collect()
}

#[tokio::test]
async fn a_column_that_a_header_lacks_is_told_at_once_and_until_it_is_back() {
    let mut site = Site::new("", HTTP).started();
    let told = warnings(&site, format!("id,at,speed_kmh,note\n{}", lines([1], "10:00:00"))).await;
    assert!(told[0].as_str().unwrap().contains("`speed_kmh`"), "{told}");
    site.has_problem("without `speed`").await;
    site.city.gets_ids([1]).await;
    site.restart();
    assert_eq!(missing(&site), ["speed: speed_kmh"]);
    assert_eq!(site.post(&lines([2], "10:00:00")).await["warnings"], Value::Null);
    assert_eq!(site.progress().problems, [""; 0]);
}

#[tokio::test]
async fn a_file_that_lacks_a_column_is_told_of() {
    let site = Site::new("", "source = { type = 'file', path = '*.csv', settle = '0s' }");
    std::fs::write(site.path("a.csv"), format!("id,at,velocity,note\n{}", lines([1], "10:00:00"))).unwrap();
    let site = site.started();
    settles_at(["speed: velocity"], async || missing(&site)).await;
}

#[tokio::test]
async fn a_json_field_that_is_renamed_or_emptied_is_told_of() {
    for (later, rows, expected) in [
        (r#","velocity":50"#, 1, "speed: velocity"),
        (r#","car":{"speed":50}"#, 1, "speed: car.speed"),
        (r#","speed":null"#, 10, "speed"),
        ("", 10, "speed"),
        (r#","by_plate":{"ABC":50}"#, 10, "speed"),
    ] {
        let site = Site::new("", HTTP).started();
        assert_eq!(warnings(&site, objects(20, r#","speed":50,"colour":"red""#)).await, Value::Null);
        assert_ne!(warnings(&site, objects(rows, &format!(r#","colour":"red"{later}"#))).await, Value::Null);
        assert_eq!(missing(&site), [expected]);
        assert_eq!(warnings(&site, objects(1, r#","speed":50"#)).await, Value::Null);
    }
}

#[tokio::test]
async fn a_field_that_is_renamed_in_the_middle_of_a_stream_is_told_of() {
    let site = Site::new("", "source = { type = 'tcp', listen = '127.0.0.1:0' }").started();
    let mut sender = TcpStream::connect(site.address()).await.unwrap();
    sender.write_all(objects(20, r#","speed":50"#).as_bytes()).await.unwrap();
    settles_at(20_u64, async || site.progress().tally.accepted).await;
    sender.write_all(objects(2, r#","velocity":50"#).as_bytes()).await.unwrap();
    settles_at(["speed: velocity"], async || missing(&site)).await;
}

#[tokio::test]
async fn a_sparse_field_is_no_alarm() {
    let site = Site::new("", HTTP).started();
    for gap in [40, 3, 150, 0, 90, 260, 17, 400] {
        let others = r#","speed":50,"colour":"red""#;
        assert_eq!(warnings(&site, objects(gap + 1, others)).await, Value::Null, "{gap}");
        assert_eq!(warnings(&site, objects(1, &format!(r#"{others},"note":"x""#))).await, Value::Null);
    }
    let site = Site::new("", HTTP).started();
    assert_eq!(warnings(&site, objects(2_000, r#","speed":50,"note":null,"notes":"x""#)).await, Value::Null);
}

#[tokio::test]
async fn a_field_that_only_one_of_two_senders_lacks_stays_missing() {
    let site = Site::new("", HTTP).started();
    for _ in 0..2 {
        warnings(&site, "id,at,note\n1,2025-03-01T10:00:00Z,\n".into()).await;
        site.post(&lines([2], "10:00:00")).await;
    }
    assert_eq!(missing(&site), ["speed"]);
    site.machine.pass_seconds(601);
    site.post(&lines([2], "10:00:00")).await;
    assert_eq!(missing(&site), [""; 0]);
}

#[tokio::test]
async fn a_column_that_one_sender_of_two_has_renamed_stays_missing() {
    let (old, renamed) = (objects(1, ",\"speed\":5"), objects(1, ",\"velocity\":5"));
    for requests in [vec![renamed.clone(), old.clone()], vec![renamed + &old]] {
        let site = Site::new("", HTTP).started();
        warnings(&site, old.repeat(3)).await;
        for body in requests.iter().cycle().take(6) {
            warnings(&site, body.clone()).await;
        }
        assert_eq!(missing(&site), ["speed: velocity"]);
    }
}
