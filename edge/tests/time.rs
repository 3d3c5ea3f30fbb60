//! Watermarks, lateness and the clock.

use citypro_model::lateness::Timeliness::{self, Late, OnTime, WithinHorizon};
use citypro_testing::settles_at;
use serde_json::json;

use crate::harness::{HEADER, HTTP, Site, at, lines};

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
    site.machine.set_clock("10:02:00");
    site.post(&lines([11], "10:02:00")).await;
    settles_at([minute("10:00", 10)], async || site.city.results()).await;
}

#[tokio::test]
async fn a_late_row_is_sent_marked_and_counted_and_reopens_no_window() {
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
    assert_eq!((marks, site.progress().tally.late), (vec![OnTime, OnTime, OnTime, OnTime, WithinHorizon, OnTime], 1));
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
    site.machine.set_clock("2025-03-08T12:01:05Z");
    settles_at(at("2025-03-08T12:01:00Z"), async || site.city.watermark()).await;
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
    let site = Site::new("late_horizon = '1h'", HTTP).started();
    site.post(&filed_late).await;
    site.has_problem("`late_horizon`").await;
    assert_eq!(site.progress().tally.back_fill(), 19);

    let mended = Site::new("late_horizon = '7d'", HTTP).with_rule("all", "SELECT id FROM calls").started();
    mended.post(&filed_late).await;
    settles_at(20, async || mended.city.results().len()).await;
    mended.city.gets_ids(0..20).await;
    assert_eq!(
        (mended.city.received("calls").rows[1].1.timeliness, mended.progress().problems),
        (WithinHorizon, vec![])
    );
}

const FILES: &str = "source = { type = 'file', path = '*.csv', settle = '0s' }";

/// The time of day that is so many seconds after ten.
fn after_ten(seconds: i64) -> String {
    format!("{}:{:02}:{:02}", 10 + seconds / 3_600, seconds / 60 % 60, seconds % 60)
}

async fn last_timeliness(site: &Site, id: i64) -> Timeliness {
    settles_at(Some(json!(id)), async || site.city.column("id").pop()).await;
    site.city.received("calls").rows.pop().unwrap().1.timeliness
}

#[tokio::test]
async fn a_row_ahead_of_the_clock_makes_no_right_row_late() {
    let site = Site::new("", HTTP).with_clock("10:00:00").started();
    site.post(&lines([0], "10:09:00")).await;
    assert_eq!(site.post(&lines(1..=20, "09:59:59")).await["late"], 0);
    site.reaches_watermark("09:59:55").await;
}

#[tokio::test]
async fn by_default_time_follows_the_clock_after_recent_rows_despite_a_straggler_and_a_restart() {
    let mut site = Site::new("", HTTP).with_rule("count", PER_MINUTE).with_clock("10:00:10").started();
    site.post(&lines([1], "10:00:10")).await;
    site.machine.set_clock("10:01:06");
    settles_at([minute("10:00", 1)], async || site.city.results()).await;
    site.machine.set_clock("11:00:05");
    site.reaches_watermark("11:00:00").await;
    assert_eq!(site.post(&lines([2], "10:30:00")).await["within_horizon"], 1);
    site.restart();
    site.post("").await;
    site.machine.set_clock("11:01:05");
    site.reaches_watermark("11:01:00").await;
}

#[tokio::test]
async fn by_default_a_feed_with_no_rows_yet_follows_the_clock_once_a_rule_waits_and_still_takes_old_history() {
    for source in [HTTP, FILES, "source = { type = 'tail', path = 'calls.csv' }"] {
        let site = Site::new("", source).with_clock("2026-03-01T10:00:00Z");
        std::fs::write(site.path("calls.csv"), HEADER).unwrap();
        let site = site.started();
        site.idles().await;
        site.machine.set_clock("2026-03-01T10:01:05Z");
        site.idles().await;
        assert_eq!(site.progress().watermark, None);
        site.city.awaited_feeds.lock().unwrap().insert("calls".into());
        site.reaches_watermark("2026-03-01T10:01:00Z").await;
        let history = format!("{}2,2025-09-01T00:00:00Z,50,\n", lines([1], "10:00:00"));
        if source == HTTP {
            site.post(&history).await;
        }
        std::fs::write(site.path("calls.csv"), format!("{HEADER}{history}")).unwrap();
        site.city.gets_ids(1..=2).await;
        assert!(site.city.received("calls").rows.iter().all(|(_, mark)| mark.timeliness == WithinHorizon));
    }
}

#[tokio::test]
async fn by_default_history_is_never_overtaken_by_the_clock_however_long_its_sender_pauses() {
    let mut site = Site::new("", HTTP).with_clock("23:00:00").started();
    for hour in 0..2 {
        assert_eq!(site.post(&lines([hour], &format!("0{hour}:00:00"))).await["late"], 0);
        site.restart();
        site.post("").await;
        site.machine.pass_seconds(600);
        site.idles().await;
    }
    assert_eq!(site.city.watermark(), at("00:59:55"));
}

#[tokio::test]
async fn a_row_beyond_the_horizon_is_back_fill_and_a_horizon_of_zero_lets_none_count() {
    for (settings, time, expected) in [
        ("", "2025-02-23T10:00:00Z", WithinHorizon),
        ("", "2025-02-22T09:00:00Z", Late),
        ("late_horizon = '0s'", "2025-03-01T09:59:54Z", Late),
    ] {
        let site = Site::new(settings, HTTP).started();
        site.post(&format!("{}2,{time},50,\n", lines([1], "10:00:00"))).await;
        assert_eq!(last_timeliness(&site, 2).await, expected, "{time}");
    }
}

#[tokio::test]
async fn rows_with_a_steady_delay_or_a_coarse_time_are_not_made_late_by_the_clock() {
    let coarse = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp', coarsen = '1h' }]";
    for (settings, delay, watermark) in
        [("", 120, "10:09:00"), ("lateness = '2s'", 120, "10:09:00"), (coarse, 0, "09:59:55")]
    {
        let site = Site::new(settings, HTTP).with_clock(&after_ten(delay)).started();
        for id in 0..2 {
            assert_eq!(site.post(&lines([id], &after_ten(id * 300))).await["late"], 0, "{settings}");
            site.machine.pass_seconds(300);
            site.idles().await;
        }
        assert!(site.city.watermark() >= at(watermark), "{settings}");
        assert_eq!(site.post(&lines([2], "10:10:00")).await["late"], 0, "{settings}");
    }
}

#[tokio::test]
async fn files_that_each_cover_the_last_five_minutes_have_no_late_rows() {
    let site = Site::new("", FILES).with_clock("10:05:00").started();
    for file in 0..3 {
        let rows = (file * 5..file * 5 + 5).map(|minute| lines([minute], &after_ten(minute * 60)));
        std::fs::write(site.path(&format!("{file}.csv")), format!("{HEADER}{}", String::from_iter(rows))).unwrap();
        site.city.gets_ids(0..file * 5 + 5).await;
        site.machine.pass_seconds(300);
        site.reaches_watermark(&after_ten(file * 300 + 295)).await;
    }
    assert_eq!((site.progress().tally.late, site.lateness()), (0, 305));
}

#[tokio::test]
async fn lateness_grows_for_two_senders_outlasts_a_restart_and_shrinks_again() {
    let mut site = Site::new("", HTTP).with_clock("10:01:00").started();
    for second in 60..80 {
        site.machine.set_clock(&after_ten(second));
        site.post(&lines([0], &after_ten(second))).await;
        site.post(&lines([1], &after_ten(second - 30))).await;
    }
    assert_eq!(site.lateness(), 45);
    site.restart();
    assert_eq!(site.lateness(), 45);
    for second in [100, 130] {
        site.machine.set_clock(&after_ten(second));
        site.post(&lines([0], &after_ten(second))).await;
        assert_eq!(site.post(&lines([1], &after_ten(second - 30))).await["late"], 0);
    }
    for second in (160..1_960).step_by(30) {
        site.machine.set_clock(&after_ten(second));
        site.post(&lines([0, 1], &after_ten(second))).await;
    }
    assert_eq!(site.lateness(), 5);
}

#[tokio::test]
async fn neither_rare_stragglers_nor_one_late_batch_raise_the_lateness() {
    let site = Site::new("", HTTP).with_clock("10:10:00").started();
    site.post(&lines([0], "10:10:00")).await;
    site.post(&lines(0..20, "10:07:00")).await;
    assert_eq!(site.lateness(), 5);

    let site = Site::new("", HTTP).with_clock("10:10:00").started();
    for second in 600..630 {
        site.machine.set_clock(&after_ten(second));
        site.post(&format!("{}{}", lines(0..99, &after_ten(second)), lines([99], &after_ten(second - 180)))).await;
    }
    assert_eq!((site.lateness(), site.progress().tally.within_horizon), (5, 30));
}

#[tokio::test]
async fn a_backlog_that_comes_in_many_scans_delays_no_deadline_once_rows_are_prompt_again() {
    let site = Site::new("", FILES).with_clock("10:00:00").started();
    let write = |id: i64, time: &str| {
        std::fs::write(site.path(&format!("{id}.csv")), format!("{HEADER}{}", lines([id], time))).unwrap();
    };
    for (id, time, clock) in [
        (0, "10:00:00", "10:00:00"),
        (1, "11:00:00", "16:00:00"),
        (2, "12:00:00", "16:00:00"),
        (3, "13:00:00", "16:00:00"),
        (4, "16:00:00", "16:00:00"),
    ] {
        site.machine.set_clock(clock);
        site.idles().await;
        write(id, time);
        site.city.gets_ids(0..=id).await;
    }
    site.machine.set_clock("16:05:00");
    site.reaches_watermark("16:04:00").await;
}
