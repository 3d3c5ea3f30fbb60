//! A contract that widens a field, or drops one, while rows are stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use citypro_testing::settles_at;
use serde_json::json;

use crate::harness::{HEADER, HTTP, Site, contract, lines};

fn with_fields(settings: &str, more: &str) -> citypro_model::Contract {
    contract(&format!(
        "{settings}\nfields = [{{ name = 'id', type = 'int' }}, {{ name = 'at', type = 'timestamp' }}, {more}]"
    ))
}

const WIDENED: &str = "{ name = 'speed', type = 'float' }, { name = 'note', type = 'text' }";
const WITHOUT_NOTE: &str = "{ name = 'speed', type = 'int' }";

#[tokio::test]
async fn a_row_from_before_a_field_was_widened_is_still_a_repeat_and_a_changed_one_is_not() {
    for (on_repeat, outcome) in [("refuse", "refused"), ("update", "accepted"), ("drop", "repeated")] {
        let key = format!("key = ['id']\non_repeat = '{on_repeat}'");
        let mut site = Site::new(&key, HTTP).started();
        site.post(&lines([1], "10:00:00")).await;
        site.city.gets_ids([1]).await;
        site.post(&lines([2], "10:00:00")).await;
        site.kill();
        site.settings.feeds[0].contract = with_fields(&key, WIDENED);
        site.start();
        assert_eq!(site.post(&lines([1, 2], "10:00:00")).await["repeated"], 2, "{on_repeat}");
        assert_eq!(site.offer("1,2025-03-01T10:00:00Z,50.5,\n").await.1[outcome], 1, "{on_repeat}");
    }
}

#[tokio::test]
async fn a_rule_keeps_its_state_and_reads_the_new_type_before_the_core_has_heard_of_it() {
    let sql = "SELECT COUNT(*) AS calls FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) GROUP BY window_start, window_end";
    let mut site = Site::new("", HTTP)
        .with_rule("count", sql)
        .with_rule("fast", "SELECT id FROM calls WHERE speed > 49")
        .started();
    site.post(&lines([1], "10:00:00")).await;
    settles_at([json!({ "id": 1 })], async || site.city.results()).await;
    site.kill();
    site.city.is_core_down.store(true, SeqCst);
    site.settings.feeds[0].contract = with_fields("", "{ name = 'speed', type = 'float' }");
    site.start();
    site.post("2,2025-03-01T10:00:01Z,49.5,\n3,2025-03-01T10:05:00Z,1,\n").await;
    let results = async || std::collections::BTreeSet::from_iter(site.city.results().iter().map(ToString::to_string));
    settles_at(
        [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"calls":2}"#]
            .map(String::from)
            .into_iter()
            .collect::<std::collections::BTreeSet<_>>(),
        results,
    )
    .await;
    site.city.is_core_down.store(false, SeqCst);
    site.city.gets_ids(1..=3).await;
}

#[tokio::test]
async fn a_dropped_field_leaves_the_keys_known_is_not_sent_from_the_cache_and_cannot_return_as_another_type() {
    let mut site = Site::new("key = ['id']", &format!("{HTTP}\nbatch_interval = '1h'")).started();
    site.post("1,2025-03-01T10:00:00Z,50,private\n").await;
    site.kill();
    site.settings.feeds[0].batch_interval = Duration::from_millis(10);
    site.settings.feeds[0].contract = with_fields("key = ['id']", WITHOUT_NOTE);
    site.start();
    assert_eq!(site.post(&lines([1, 2], "10:00:00")).await["repeated"], 1);
    site.city.gets_ids([1, 2]).await;
    assert_eq!(site.city.column("note"), [json!(null), json!(null)]);
    site.kill();
    site.settings.feeds[0].contract = with_fields("key = ['id']", "{ name = 'note', type = 'int' }");
    assert!(format!("{:#}", site.open().err().unwrap()).contains("field `note` cannot change its type"));
}

#[tokio::test]
async fn a_polled_list_with_no_key_repeats_no_row_after_either_change() {
    let rows = Arc::new(AtomicUsize::new(2));
    let served = rows.clone();
    let list = move || std::future::ready(format!("{HEADER}{}", lines(1..=served.load(SeqCst) as i64, "10:00:00")));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let source =
        format!("source = {{ type = 'url', url = 'http://{}/', interval = '50ms' }}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(list))).into_future());
    let mut site = Site::new("", &source).started();
    site.city.gets_ids(1..=2).await;
    for (last, fields) in [(3, WIDENED), (4, "{ name = 'speed', type = 'float' }")] {
        site.kill();
        rows.store(last, SeqCst);
        site.settings.feeds[0].contract = with_fields("", fields);
        site.start();
        site.city.gets_ids(1..=last as i64).await;
    }
}
