//! What version 0.1.0 left in an edge's folder, spelled as it wrote it.

use redb::TableDefinition;
use serde_json::json;

use super::databases::Database;
use super::registry::kept;
use crate::harness::{HTTP, Site, at};

pub fn with_bookmark(site: Site, column: &str, bookmark: &str) -> Site {
    drop(site.open().unwrap());
    let index = redb::Database::open(site.data().join("feeds/calls/ledger.v1.redb")).unwrap();
    let change = index.begin_write().unwrap();
    let positions = TableDefinition::<&str, &str>::new("positions");
    change.open_table(positions).unwrap().insert(&*format!("database/{column}"), bookmark).unwrap();
    change.commit().unwrap();
    drop(index);
    site.started()
}

#[tokio::test]
async fn its_bookmarks_go_on_from_their_places() {
    let mut database = Database::sqlite().await;
    for id in 1..=5 {
        database.insert(id, &format!("0{id}:00:00")).await;
    }
    let by_id = format!(r#"{{"id":{{"highest":4,"gaps":[{{"first":2,"last":2,"found_at":{}}}]}}}}"#, at("12:00:00"));
    let by_time = r#"{"modified":{"recent":"2025-03-01 03:55:00","settled":"2025-03-01 04:00:00","settling":null,"latest":"2025-03-01 04:00:00"}}"#;
    let by_counter = r#"{"modified":{"recent":null,"settled":"3","settling":null,"latest":"3"}}"#;
    let sites = [
        ("id", "id", &*by_id, vec![2, 5]),
        ("modified", "changed", by_time, vec![5]),
        ("modified", "id", by_counter, vec![4, 5]),
    ]
    .map(|(kind, column, bookmark, unread)| {
        (with_bookmark(database.polled("", &format!("{kind} = '{column}'")), column, bookmark), unread)
    });
    for (site, unread) in &sites {
        site.city.gets_ids(unread.clone()).await;
        site.idles().await;
    }
    database.insert(6, "06:00:00").await;
    for (site, unread) in sites {
        site.city.gets_ids(unread.into_iter().chain([6])).await;
        assert_eq!(site.progress().problems, [""; 0]);
    }
}

#[tokio::test]
async fn its_refused_rows_are_listed_and_sent_again() {
    let site = Site::new("", HTTP);
    drop(site.open().unwrap());
    let refusal = json!({ "received_at": "2025-03-01T11:00:00Z", "input": "body", "line": 2, "field": "speed",
        "reason": "it was over the limit", "header": "id,at,speed", "row": "1,2025-03-01T10:00:00Z,300" });
    std::fs::write(site.data().join("feeds/calls/refused.v1.jsonl"), format!("\n{refusal}")).unwrap();
    assert_eq!(kept(&site)[0].reason, "it was over the limit");
    assert_eq!(site.open().unwrap().resend_refused("calls").await.unwrap().accepted, 1);
    site.started().city.gets_ids([1]).await;
}
