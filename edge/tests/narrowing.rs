//! Which of the core's contracts an edge takes by itself.

use std::sync::atomic::Ordering::SeqCst;

use citypro_edge::Journal;
use citypro_testing::{eventually, settles_at};

use crate::harness::{HTTP, Site, contract};
use crate::privacy::{PHONES, SECRET, keys, pseudonyms};

const OWN: &str = "filter = 'id < 100'";

fn approve(site: &Site, settings: &str) -> String {
    let text = contract(settings).to_toml();
    site.city.approved_contracts.lock().unwrap().insert("calls".into(), text.clone());
    text
}

fn adopted(site: &Site) -> Option<String> {
    site.city.last_heartbeat.lock().unwrap().as_ref()?.feeds[0].adopted.clone()
}

/// By the third heartbeat, the edge has had time to act on the reply to the first.
async fn hears_the_core(site: &Site) {
    for _ in 0..3 {
        eventually("a heartbeat", async || site.city.last_heartbeat.lock().unwrap().take().is_some()).await;
    }
}

fn rows(rows: &[(i64, &str)]) -> String {
    rows.iter().map(|(id, note)| format!("{id},2025-03-01T10:00:00Z,50,{note}\n")).collect()
}

#[tokio::test]
async fn a_stricter_filter_is_taken_at_once_and_outlasts_a_restart_and_an_edit_of_the_agencys_file() {
    let mut site = Site::new(OWN, HTTP).started();
    let approved = approve(&site, "filter = \"id < 100 AND note <> 'medical'\"");
    settles_at(Some(approved), async || adopted(&site)).await;
    site.post(&rows(&[(1, "fire"), (2, "medical")])).await;
    let entries = Journal::in_folder(&site.data()).read().unwrap();
    assert!(entries.iter().any(|entry| entry.action == "narrow contract" && entry.detail.contains("medical")));

    site.city.approved_contracts.lock().unwrap().clear();
    site.settings.feeds[0].contract = contract("filter = 'id < 200'");
    site.restart();
    site.post(&rows(&[(3, "medical"), (150, "fire")])).await;
    site.city.gets_ids([1, 150]).await;
}

#[tokio::test]
async fn a_contract_that_lets_anything_more_out_is_not_taken() {
    let site = Site::new(OWN, HTTP).started();
    for wider in ["", "filter = 'id < 100 OR id > 0'"] {
        approve(&site, wider);
        hears_the_core(&site).await;
    }
    site.post(&rows(&[(150, "fire"), (1, "fire")])).await;
    site.city.gets_ids([1]).await;
    assert_eq!(adopted(&site), None);
}

#[tokio::test]
async fn rows_that_were_cached_before_a_field_became_private_leave_as_pseudonyms() {
    let mut site = Site::new(&PHONES.replace(", pseudonym = 'phones', phone_country = 961", ""), HTTP);
    site.settings.feeds[0].keys = keys(SECRET);
    site.city.is_down.store(true, SeqCst);
    site.start();
    site.post("1,2025-03-01T10:00:00Z,50,03 123 456\n2,never,50,03999999\n").await;
    site.settings.feeds[0].contract = contract(PHONES);
    site.restart();
    site.city.is_down.store(false, SeqCst);
    settles_at([pseudonyms(961, SECRET).make("+9613123456")], async || site.city.column("note")).await;
    assert!(!citypro_testing::any_file_holds(&site.data(), "03999999"));
}
