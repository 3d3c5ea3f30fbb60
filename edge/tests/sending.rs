//! Feeds whose rows stay at the agency.

use citypro_testing::{eventually, settles_at};
use serde_json::json;

use crate::harness::{HTTP, Site, lines};

const FAST: &str = "SELECT id FROM calls WHERE speed > 120";

#[tokio::test]
async fn a_feed_that_sends_only_alerts_runs_only_the_rules_that_its_agency_lists() {
    let mut site = Site::new("", &format!("{HTTP}\nsend = 'alerts'"))
        .with_rule("fast", FAST)
        .with_rule("everything", "SELECT * FROM calls")
        .with_rule("chained", "SELECT id AS chained FROM everything");
    site.settings.approved_rules.insert("fast".into(), FAST.into());
    site.settings.approved_rules.insert("everything".into(), "SELECT id FROM calls WHERE false".into());
    site.settings.approved_rules.insert("chained".into(), "SELECT id AS chained FROM everything".into());
    site.start();
    site.post("1,2025-03-01T10:00:00Z,50,secret\n2,2025-03-01T10:00:00Z,130,secret\n").await;
    let stopped_rules = || {
        let reports = site.city.last_heartbeat.lock().unwrap().clone().map(|beat| beat.rules).unwrap_or_default();
        Vec::from_iter(
            reports.into_iter().filter(|report| report.health.degraded.is_some()).map(|report| report.rule.id),
        )
    };
    settles_at(["chained", "everything"], async || stopped_rules()).await;
    settles_at([json!({ "id": 2 })], async || site.city.results()).await;
    assert_eq!(site.city.column("id").len(), 0);

    // Rows of the time when it was withheld stay behind, even those that were still cached.
    site.post(&lines([3], "10:00:00")).await;
    site.kill();
    site.settings.feeds[0].send = citypro_model::source::Sending::Rows;
    site.start();
    site.post(&lines([4], "10:00:00")).await;
    site.city.gets_ids([4]).await;
    eventually("the other rules now run", async || site.city.results().iter().any(|result| result["chained"] == 4))
        .await;
    assert!(!site.city.results().iter().any(|result| result["note"] == "secret" || result["chained"] == 3));
}

#[tokio::test]
async fn a_summary_leaves_as_a_feed_of_its_own_once_and_the_rows_do_not() {
    let mut site = Site::new("", &format!("{HTTP}\nsend = {{ summary = 'per_minute.sql' }}"));
    let sql = "SELECT window_end, COUNT(*) AS calls, AVG(speed) AS speed FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) GROUP BY window_start, window_end";
    std::fs::write(site.path("per_minute.sql"), sql).unwrap();
    site.start();
    site.post(&(lines(1..=3, "10:00:10") + &lines([4], "10:01:10"))).await;
    eventually("the first window has left", async || !site.city.received("per_minute").rows.is_empty()).await;
    site.restart();
    site.post(&lines([5], "10:05:00")).await;
    let window = |end, calls| json!({ "window_end": format!("2025-03-01T{end}:00Z"), "calls": calls, "speed": 50.0 });
    let summaries = async || Vec::from_iter(site.city.received("per_minute").rows.into_iter().map(|(row, _)| row));
    settles_at([window("10:01", 3), window("10:02", 1)], summaries).await;
    assert_eq!(site.city.column("id").len(), 0);
}

#[test]
fn a_summary_that_would_pass_rows_through_is_refused() {
    let site = Site::new("", &format!("{HTTP}\nsend = {{ summary = 'all.sql' }}"));
    for sql in ["SELECT * FROM calls", "SELECT at AS window_end, note FROM calls"] {
        std::fs::write(site.path("all.sql"), sql).unwrap();
        assert!(format!("{:#}", site.open().err().unwrap()).contains("a summary must group by a window"), "{sql}");
    }
}

#[tokio::test]
async fn another_rules_result_overtakes_a_storm_on_a_slow_line() {
    let site = Site::new("", HTTP).with_rule("fast", FAST).with_rule("storm", "SELECT speed, id FROM calls").started();
    site.city.holds_long_messages.send_replace(true);
    site.post(&lines(0..3_000, "10:00:00")).await;
    site.post("-1,2025-03-01T10:00:00Z,130,\n").await;
    eventually("it is sent", async || site.city.results().contains(&json!({ "id": -1 }))).await;
    assert!(site.city.results().len() < 1_500);

    site.city.holds_long_messages.send_replace(false);
    settles_at(3_002, async || site.city.results().len()).await;
}
