//! A known key with other values.

use serde_json::json;

use crate::harness::{HTTP, Site, contract};

const FIRST: &str = "1,2025-03-01T10:00:00Z,50,minor\n";
const CHANGED: &str = "1,2025-03-01T10:00:00Z,50,severe\n";

#[tokio::test]
async fn it_is_refused_by_default_even_after_a_crash_while_a_true_repeat_is_not() {
    let mut site = Site::new("key = ['id']", HTTP).started();
    site.post(FIRST).await;
    site.restart();
    assert_eq!(site.post(FIRST).await["repeated"], 1);
    let (status, reply) = site.offer(CHANGED).await;
    assert_eq!((status, &reply["refused"]), (422, &json!(1)));
    assert!(reply["refusals"][0]["reason"].as_str().unwrap().contains("`on_repeat`"), "{reply}");
    assert!(site.progress().refusals.keys().any(|reason| reason.contains("`on_repeat`")));
}

#[tokio::test]
async fn it_is_a_repeat_under_drop_and_where_the_first_values_are_not_known() {
    let mut site = Site::new("key = ['id']\non_repeat = 'drop'", HTTP).started();
    site.post(FIRST).await;
    assert_eq!(site.post(CHANGED).await["repeated"], 1);
    site.city.gets_ids([1]).await;
    site.kill();
    site.settings.feeds[0].contract = contract("key = ['id']");
    site.start();
    assert_eq!(site.post(CHANGED).await["repeated"], 1);
}

#[tokio::test]
async fn a_field_that_is_added_to_the_contract_makes_no_row_differ_from_itself() {
    let fields = "key = ['id']\nfields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }]";
    let mut site = Site::new(fields, HTTP).started();
    site.post(FIRST).await;
    site.city.gets_ids([1]).await;
    site.kill();
    site.settings.feeds[0].contract = contract("key = ['id']");
    site.start();
    assert_eq!(site.post(FIRST).await["repeated"], 1);
}
