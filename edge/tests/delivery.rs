//! From the cache to the broker, through outages and repeats.

use std::sync::atomic::Ordering::SeqCst;

use citypro_broker::Topic;
use citypro_broker::envelope::Change::{Insert, Update};
use citypro_testing::{eventually, settles_at};
use serde_json::json;

use crate::harness::{HEADER, HTTP, Site, lines, noise, reply};

const FAST: &str = "SELECT id FROM calls WHERE speed > 120";

async fn has_its_rules(site: &Site) {
    eventually("the rule runs", async || {
        site.city.last_heartbeat.lock().unwrap().as_ref().is_some_and(|beat| !beat.rules.is_empty())
    })
    .await;
}

#[tokio::test]
async fn an_edge_that_starts_cut_off_runs_its_rules_and_sends_the_alert_before_the_rows() {
    let mut site = Site::new("", HTTP).with_rule("fast", FAST).started();
    has_its_rules(&site).await;
    site.city.is_down.store(true, SeqCst);
    site.restart();
    for start in (0..100_000).step_by(20_000) {
        site.post(&lines(start..start + 20_000, "10:00:00")).await;
    }
    site.post("100000,2025-03-01T10:00:00Z,130,\n").await;
    let alerts = site.data().join("cache/citypro.alerts/00000000000000000000.v1.log");
    eventually("the rule has run while cut off", async || std::fs::metadata(&alerts).unwrap().len() > 0).await;

    site.city.is_down.store(false, SeqCst);
    settles_at(0, async || site.progress().backlog).await;
    assert_eq!((&site.city.messages.lock().unwrap()[0].0, site.progress().tally.accepted), (&Topic::Alerts, 100_001));
    assert_eq!(site.city.results(), [json!({ "id": 100_000 })]);
    assert!(site.city.column("id") == (0..=100_000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_rule_keeps_its_state_through_a_kill() {
    let sql = "SELECT COUNT(*) AS calls FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) GROUP BY window_start, window_end";
    let mut site = Site::new("", &format!("{HTTP}\ncache_mib = 1")).with_rule("count", sql).started();
    site.post(&format!("0,2025-03-01T10:00:00Z,50,{}\n{}", noise(0, 300_000), lines(1..3, "10:00:01"))).await;
    let first_segment = site.data().join("cache/citypro.feed.calls/00000000000000000000.v1.log");
    eventually("only the rule's checkpoint knows the first rows", async || !first_segment.exists()).await;
    site.post(&lines([3], "10:00:02")).await;
    site.restart();
    site.post(&format!("{}{}", lines([4], "10:00:03"), lines([5], "10:02:00"))).await;
    settles_at([json!({ "calls": 5 })], async || site.city.results()).await;
}

#[tokio::test]
async fn alerts_do_not_wait_for_the_batch_interval() {
    let site = Site::new("", &format!("{HTTP}\nbatch_interval = '3h'")).with_rule("fast", FAST).started();
    site.post("1,2025-03-01T10:00:00Z,130,\n").await;
    settles_at([json!({ "id": 1 })], async || site.city.results()).await;
    assert_eq!((site.city.column("id").len(), site.progress().backlog), (0, 1));
}

#[tokio::test]
async fn a_request_that_is_sent_again_with_more_rows_gives_each_once_even_if_two_are_equal() {
    let mut site = Site::new("", HTTP).started();
    let ids = [1, 2, 3, 3, 5, 6, 7, 8, 9, 10, 11, 12];
    for (count, accepted) in [(10, 10), (12, 2)] {
        let body = format!("{HEADER}{}", lines(ids[..count].to_vec(), "10:00:00"));
        assert_eq!(reply(site.request().header("Idempotency-Key", "shift-7").body(body)).await.1["accepted"], accepted);
        site.restart();
    }
    site.city.gets_ids(ids).await;
}

#[tokio::test]
async fn a_lost_acknowledgement_from_the_broker_doubles_nothing() {
    let site = Site::new("", HTTP).started();
    site.city.loses_acknowledgements.store(true, SeqCst);
    site.post(&lines([1, 2, 3, 3, 5, 6, 7, 8, 9, 10], "10:00:00")).await;
    settles_at(10, async || site.city.column("id").len()).await;
    site.post(&lines(11..=12, "10:00:00")).await;
    site.city.loses_acknowledgements.store(false, SeqCst);
    settles_at(0, async || site.progress().backlog).await;
    assert_eq!(site.city.column("id"), [1, 2, 3, 3, 5, 6, 7, 8, 9, 10, 11, 12]);
    assert!(site.city.messages.lock().unwrap().len() > 1);
}

#[tokio::test]
async fn a_large_batch_is_split_and_a_row_too_large_to_send_is_set_aside_with_its_size() {
    let site = Site::new("", HTTP).started();
    let row = |id, bytes| format!("{id},2025-03-01T10:00:00Z,50,{}\n", noise(id, bytes));
    site.post(&(0..50).map(|id| row(id, 100_000)).collect::<String>()).await;
    let reply = site.post(&(row(99, 2_000_000) + &row(50, 10))).await;
    assert_eq!(reply["refusals"][0]["reason"], "the row has 2000000 bytes, and the limit is 524288");
    site.city.gets_ids(0..=50).await;
}

#[tokio::test]
async fn rows_wait_until_the_core_takes_their_contract() {
    let site = Site::new("", HTTP);
    site.city.refused_feeds.lock().unwrap().insert("calls".into(), "it is another agency's".into());
    let site = site.started();
    site.post(&lines([1], "10:00:00")).await;
    let reported_backlog = || Some(site.city.last_heartbeat.lock().unwrap().as_ref()?.feeds[0].progress.backlog);
    site.city.last_heartbeat.lock().unwrap().take();
    settles_at(Some(1), async || reported_backlog()).await;
    assert_eq!(site.city.messages.lock().unwrap().len(), 0);
    site.city.refused_feeds.lock().unwrap().clear();
    site.city.gets_ids([1]).await;
}

#[tokio::test]
async fn a_key_is_remembered_for_its_horizon_and_no_longer() {
    let mut site = Site::new("key = ['id']\nkey_horizon = '30m'", HTTP).started();
    site.post(&lines([1], "10:00:00")).await;
    site.restart();
    site.machine.set_clock("12:29:00");
    assert_eq!(site.post(&lines([1], "10:00:00")).await["repeated"], 1);
    site.machine.set_clock("12:31:00");
    assert_eq!(site.post(&lines([1], "10:00:00")).await["accepted"], 1);
}

#[tokio::test]
async fn a_row_is_revised_however_old_its_key_until_its_retention_has_passed() {
    let site = Site::new("key = ['id']\non_repeat = 'update'\nkey_horizon = '30m'\nretention = '2h'", HTTP).started();
    for (clock, speed) in [("12:00:00", 50), ("13:00:00", 60), ("16:00:00", 70)] {
        site.machine.set_clock(clock);
        site.idles().await;
        site.post(&format!("1,2025-03-01T10:00:00Z,{speed},\n")).await;
    }
    settles_at([Insert, Update, Insert], async || {
        Vec::from_iter(site.city.received("calls").rows.iter().map(|(_, mark)| mark.change))
    })
    .await;
}

#[tokio::test]
async fn rules_see_the_first_version_of_a_row_and_rules_on_its_changes_see_each_revision() {
    let mut site = Site::new("key = ['id']\non_repeat = 'update'", HTTP)
        .with_rule("first", "SELECT speed AS first FROM calls")
        .with_rule("revised", "SELECT speed AS revised, _changed_at FROM calls_changes")
        .started();
    site.post("1,2025-03-01T10:00:00Z,50,\n").await;
    site.restart();
    assert_eq!(site.post("1,2025-03-01T10:00:00Z,50,\n1,2025-03-01T10:00:00Z,60,\n").await["repeated"], 1);
    settles_at([json!({ "first": 50 }), json!({ "revised": 60, "_changed_at": "2025-03-01T12:00:00Z" })], async || {
        site.city.results()
    })
    .await;
    settles_at([Insert, Update], async || {
        Vec::from_iter(site.city.received("calls").rows.iter().map(|(_, mark)| mark.change))
    })
    .await;
}
