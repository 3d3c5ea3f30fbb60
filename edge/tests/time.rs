//! Watermarks, lateness and the clock.

use citypro_model::timekeeper::Timeliness::{Late, OnTime, WithinHorizon};
use citypro_testing::settles_at;
use serde_json::json;

use crate::harness::{HTTP, Site, at, lines};

const CLOCK: &str = "progress = 'clock'";
const PER_MINUTE: &str = "SELECT window_start, COUNT(*) AS calls FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) GROUP BY window_start, window_end";

fn minute(start: &str, calls: u32) -> serde_json::Value {
    json!({ "window_start": format!("2025-03-01T{start}:00Z"), "calls": calls })
}

#[tokio::test]
async fn a_window_closes_at_the_first_heartbeat_past_its_end_and_lateness() {
    let site = Site::new(CLOCK, HTTP)
        .with_rule("three", &format!("{PER_MINUTE} HAVING COUNT(*) >= 3"))
        .with_clock("10:00:00")
        .started();
    for (id, time) in [(1, "10:00:10"), (2, "10:00:20"), (3, "10:00:30")] {
        site.machine.set_clock(time);
        site.post(&lines([id], time)).await;
    }
    site.machine.set_clock("10:01:04");
    settles_at(at("10:00:59"), async || site.city.watermark()).await;
    assert_eq!(site.city.results().len(), 0);
    site.machine.set_clock("10:01:06");
    settles_at([minute("10:00", 3)], async || site.city.results()).await;
}

#[tokio::test]
async fn a_connected_feed_that_has_never_had_a_row_still_moves_time() {
    let site = Site::new(CLOCK, HTTP).with_clock("10:00:00").started();
    site.post("").await;
    site.machine.set_clock("10:01:05");
    settles_at(at("10:01:00"), async || site.city.watermark()).await;
}

#[tokio::test]
async fn a_row_stamped_tomorrow_is_set_aside_and_spoils_no_other() {
    let site = Site::new("", HTTP).with_rule("count", PER_MINUTE).with_clock("10:00:00").started();
    let (status, reply) = site.offer("0,2025-03-02T10:00:00Z,50,\n").await;
    assert_eq!((status, &reply["refusals"][0]["field"]), (422, &json!("at")));
    assert!(reply["refusals"][0]["reason"].as_str().unwrap().contains("ahead of the edge's clock"), "{reply}");
    assert_eq!(site.post(&lines(1..=10, "10:00:01")).await["late"], 0);
    site.post(&lines([11], "10:02:00")).await;
    settles_at([minute("10:00", 10)], async || site.city.results()).await;
}

#[tokio::test]
async fn a_late_row_is_sent_marked_and_counted_and_no_rule_sees_it() {
    let mut site = Site::new("lateness = '10s'", HTTP).with_rule("count", PER_MINUTE).started();
    for (id, time) in (1..).zip(["10:00:50", "10:01:05", "10:00:55", "10:01:20"]) {
        site.post(&lines([id], time)).await;
    }
    site.restart();
    site.post(&lines([5], "10:00:58")).await;
    site.post(&lines([6], "10:02:10")).await;
    settles_at([minute("10:00", 2), minute("10:01", 2)], async || site.city.results()).await;
    site.city.gets_ids(1..=6).await;
    let marks: Vec<_> = site.city.received("calls").rows.iter().map(|(_, mark)| mark.timeliness).collect();
    assert_eq!((marks, site.progress().tally.late), (vec![OnTime, OnTime, OnTime, OnTime, Late, OnTime], 1));
}

#[tokio::test]
async fn a_backlog_is_not_made_late_by_the_clock() {
    let site = Site::new(CLOCK, HTTP).with_clock("23:00:00").started();
    for hour in 0..3 {
        site.post(&lines([hour], &format!("0{hour}:00:00"))).await;
        // The sender pauses for far longer than the lateness, and the edge's heartbeats go on meanwhile.
        site.machine.set_clock(&format!("23:0{}:{}0", (hour + 1) / 3, (hour + 1) % 3 * 2));
        site.city.last_heartbeat.lock().unwrap().take();
        for _ in 0..2 {
            settles_at(true, async || site.city.last_heartbeat.lock().unwrap().take().is_some()).await;
        }
    }
    assert_eq!((site.progress().tally.late, site.city.watermark()), (0, at("01:59:55")));
    site.machine.set_clock("23:05:05");
    settles_at(at("23:05:00"), async || site.city.watermark()).await;
}

#[tokio::test]
async fn last_weeks_unsorted_files_have_no_late_rows_on_a_feed_that_follows_the_clock() {
    let site = Site::new(CLOCK, "source = { type = 'file', path = '*.csv', settle = '0s' }")
        .with_clock("2025-03-08T12:00:05Z");
    std::fs::write(
        site.path("a.csv"),
        format!("id,at,speed,note\n{}{}", lines([4], "13:00:00"), lines([2], "11:00:00")),
    )
    .unwrap();
    std::fs::write(
        site.path("b.csv"),
        format!("id,at,speed,note\n{}{}", lines([3], "12:00:00"), lines([1], "10:00:00")),
    )
    .unwrap();
    let site = site.started();
    settles_at(at("2025-03-08T12:00:00Z"), async || site.city.watermark()).await;
    assert_eq!((site.city.column("id"), site.progress().tally.late), ([1, 2, 3, 4].map(Into::into).to_vec(), 0));
}

#[tokio::test]
async fn a_live_feed_flows_through_the_hour_that_occurs_twice_even_across_a_restart() {
    let mut site = Site::new("timezone = 'America/Los_Angeles'", HTTP).with_clock("2025-11-03T00:00:00Z").started();
    for (id, time) in (1..).zip(["00:50", "01:30", "01:55", "01:05", "01:30", "02:05"]) {
        assert_eq!(site.post(&format!("{id},2025-11-02 {time}:00,50,\n")).await["late"], 0, "at {time}");
        site.restart();
    }
    let expected = ["07:50", "08:30", "08:55", "09:05", "09:30", "10:05"].map(|time| format!("2025-11-02T{time}:00Z"));
    settles_at(expected, async || site.city.column("at")).await;
}

#[tokio::test]
async fn an_agency_whose_rows_are_mostly_late_is_told_which_setting_mends_that() {
    let filed_late = format!("{}{}", lines([0], "11:00:00"), lines(1..20, "05:00:00"));
    let site = Site::new("", HTTP).started();
    site.post(&filed_late).await;
    site.has_problem("`late_horizon`").await;

    let mended = Site::new("late_horizon = '7d'", HTTP).with_rule("all", "SELECT id FROM calls").started();
    mended.post(&filed_late).await;
    settles_at(20, async || mended.city.results().len()).await;
    mended.city.gets_ids(0..20).await;
    assert_eq!(
        (mended.city.received("calls").rows[1].1.timeliness, mended.progress().problems),
        (WithinHorizon, vec![])
    );
}
