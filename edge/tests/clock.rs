//! A system clock that is wrong.

use citypro_model::time::Watermark;
use citypro_testing::settles_at;

use crate::harness::{HTTP, Site, at, lines};

const DAY: i64 = 86_400;

/// Rows go on being on time and rightly dated, and time goes on following the clock, also after a restart.
async fn goes_on_as_before(mut site: Site) {
    for (id, time, watermark) in [(8, "10:05:05", "10:05:00"), (9, "10:06:05", "10:06:00")] {
        site.post("").await;
        site.machine.set_clock(time);
        site.reaches_watermark(watermark).await;
        assert_eq!(site.post(&lines([id], time)).await["late"], 0);
        settles_at(Some(at(time)), async || site.city.received("calls").rows.pop().map(|(_, mark)| mark.received_at))
            .await;
        assert_eq!(site.city.received("calls").position.clock(&["agency".into()]), Watermark::at(at(time)));
        assert_eq!(site.progress().clock, Some(at(time)));
        site.restart();
    }
}

#[tokio::test]
async fn a_clock_that_is_a_day_wrong_for_a_moment_changes_nothing() {
    for (settings, error) in [("", DAY), ("progress = 'clock'", DAY), ("", -DAY)] {
        let site = Site::new(settings, HTTP).with_clock("10:00:00").started();
        site.post(&lines([1], "10:00:00")).await;
        site.machine.misset_clock(error);
        site.machine.pass_seconds(3);
        site.reaches_watermark("09:59:58").await;
        assert_eq!(site.post(&lines([2], "10:00:03")).await["late"], 0);
        site.machine.misset_clock(0);
        goes_on_as_before(site).await;
    }
}

#[tokio::test]
async fn a_clock_that_is_a_day_wrong_at_a_start_changes_nothing() {
    let files = "source = { type = 'file', path = '*.csv' }";
    let site = Site::new("progress = 'clock'", files).with_clock("10:00:00");
    site.machine.misset_clock(DAY);
    let site = site.started();
    site.idles().await;
    site.machine.misset_clock(0);
    site.idles().await;
    site.machine.set_clock("10:01:05");
    site.reaches_watermark("10:01:00").await;

    for (error, has_run) in [(DAY, false), (DAY, true), (-DAY, true)] {
        let mut site = Site::new("", HTTP).with_clock("10:00:00");
        if has_run {
            site.start();
            site.post(&lines([1], "10:00:00")).await;
            site.kill();
        }
        site.machine.misset_clock(error);
        site.start();
        site.machine.pass_seconds(3);
        assert_eq!(site.post(&lines([2], "10:00:03")).await["late"], 0);
        site.machine.misset_clock(0);
        site.idles().await;
        goes_on_as_before(site).await;
    }
}

#[tokio::test]
async fn a_clock_that_stays_wrong_is_not_followed_while_the_rows_say_otherwise() {
    let site = Site::new("", HTTP).with_clock("09:00:00").started();
    site.post(&lines([1], "09:00:00")).await;
    site.machine.misset_clock(DAY);
    for time in ["09:05:00", "09:10:00", "09:15:00", "09:20:00"] {
        site.machine.set_clock(time);
        assert_eq!(site.post(&lines([1], time)).await["late"], 0);
    }
    site.machine.misset_clock(0);
    goes_on_as_before(site).await;
}

#[tokio::test]
async fn a_clock_that_is_put_right_is_followed_once_the_rows_agree() {
    for error in [-3_600, DAY] {
        let site = Site::new("progress = 'data'", HTTP).with_clock("10:00:00");
        site.machine.misset_clock(error);
        let site = site.started();
        site.machine.set_clock("10:01:00");
        site.post(&lines([1], "08:00:00")).await;
        site.machine.misset_clock(0);
        site.post(&lines([2], "10:01:00")).await;
        site.machine.set_clock("10:02:00");
        site.post(&lines([3], "10:02:00")).await;
        assert_eq!(site.progress().clock, Some(at("10:02:00")));
        site.reaches_watermark("10:01:55").await;
    }
}
