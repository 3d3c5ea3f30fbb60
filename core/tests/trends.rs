//! Feeds' and rules' figures over time.

use citypro_model::api::Role;
use citypro_model::city::AlertSettings;
use citypro_model::time::{MICROS_PER_SECOND, now};
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore, TestEdge, city, heartbeat};
use crate::news::{id, news};

citypro_testing::on_both_databases!(
    each_row_is_counted_once_across_restarts_repeats_edges_and_a_new_cache,
    a_time_with_no_report_is_a_gap_and_old_samples_go,
    a_rules_alerts_are_counted_for_those_who_may_see_them,
);

const MINUTE: i64 = 60 * MICROS_PER_SECOND;
const PERIODS: [&str; 4] = ["hour", "day", "week", "month"];

/// A report of an edge's tally, in which one row in ten is refused and another filtered out.
struct Report {
    edge: &'static str,
    generation: u64,
    received: u64,
    last_minute: u64,
}

const FIRST: Report = Report { edge: "fire", generation: 1, received: 100, last_minute: 100 };

impl Report {
    async fn send(self, edge: &TestEdge) {
        let Self { generation, received, .. } = self;
        let (mut beat, clock) = (heartbeat(self.edge, &[CALLS]), received as i64 * MINUTE);
        let progress = &mut beat["feeds"][0]["progress"];
        for (name, tenths) in [("received", 10), ("accepted", 8), ("refused", 2), ("filtered", 1), ("late", 3)] {
            progress["tally"][name] = json!(received / 10 * tenths);
        }
        progress["accepted"] = json!({ "generation": generation, "sequence": 0 });
        progress["rows_last_minute"] = json!(self.last_minute);
        progress["clock"] = json!(clock);
        progress["watermark"] = json!(clock - 7 * MICROS_PER_SECOND);
        progress["latest_delay"] = json!(received as i64 * 10_000);
        edge.beat(beat).await;
    }
}

async fn figures(core: &TestCore, period: &str) -> Vec<Value> {
    let trend = core.api.get(&format!("feeds/calls/trend?period={period}")).await;
    let points = trend["points"].as_array().unwrap().iter();
    points.map(|point| point["figures"].clone()).filter(|figures| !figures.is_null()).collect()
}

fn total(points: &[Value], figure: &str) -> u64 {
    points.iter().map(|point| point[figure].as_u64().unwrap()).sum()
}

/// As if all that is stored had been reported this much earlier.
async fn age(core: &TestCore, by: i64) {
    for sql in
        ["UPDATE feed_samples SET start = start - $1", "UPDATE feed_baselines SET reported_at = reported_at - $1"]
    {
        sqlx::query(sql).bind(by).execute(&mut *core.store.writer().await.unwrap()).await.unwrap();
    }
}

async fn each_row_is_counted_once_across_restarts_repeats_edges_and_a_new_cache(postgres: Option<String>) {
    let mut core = TestCore::start(postgres).await;
    assert!(figures(&core, "hour").await.is_empty());
    FIRST.send(&core.fire).await;
    FIRST.send(&core.fire).await;
    core.restart(city()).await;
    Report { received: 300, ..FIRST }.send(&core.fire).await;
    // One that was overtaken on its way.
    Report { received: 200, ..FIRST }.send(&core.fire).await;
    Report { received: 400, ..FIRST }.send(&core.fire).await;
    Report { generation: 2, received: 50, ..FIRST }.send(&core.fire).await;
    let station = core.edge("station", "fire").await;
    // Its rows from before the core kept figures are of no known time.
    Report { edge: "station", received: 90_000, last_minute: 0, ..FIRST }.send(&station).await;
    Report { edge: "station", received: 90_050, ..FIRST }.send(&station).await;

    for period in PERIODS {
        let points = figures(&core, period).await;
        assert_eq!(["received", "refused", "late"].map(|figure| total(&points, figure)), [500, 50, 150], "{period}");
        let longest = |figure| points.iter().filter_map(|point| point[figure].as_f64()).reduce(f64::max);
        assert_eq!(["delay_seconds", "watermark_lag_seconds"].map(longest), [Some(900.5), Some(7.0)], "{period}");
    }
    let stranger = core.user("stranger", &[Role::Operator], &[], &[]).await;
    stranger.fail(404, "GET", "feeds/calls/trend", Value::Null).await;
    core.api.fail(404, "GET", "feeds/none/trend", Value::Null).await;
    core.api.fail(400, "GET", "feeds/calls/trend?period=ever", Value::Null).await;
}

async fn a_time_with_no_report_is_a_gap_and_old_samples_go(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    FIRST.send(&core.fire).await;
    age(&core, 6 * 60 * MINUTE).await;
    Report { received: 5_100, last_minute: 10, ..FIRST }.send(&core.fire).await;
    let points = figures(&core, "day").await;
    assert_eq!(Vec::from_iter(points.iter().map(|point| &point["received"])), [100, 0]);
    assert_eq!(points[1]["delay_seconds"], Value::Null);
    let trend = core.api.get("feeds/calls/trend?period=day").await;
    assert_eq!((trend["points"].as_array().unwrap().len(), &trend["unreported"]), (96, &json!(5_000)));

    age(&core, 32 * 24 * 60 * MINUTE).await;
    let began = now();
    Report { received: 5_100, ..FIRST }.send(&core.fire).await;
    let starts: Vec<i64> =
        sqlx::query_scalar("SELECT start FROM feed_samples").fetch_all(core.store.pool()).await.unwrap();
    assert!(starts.len() == 2 && starts.iter().all(|start| *start > began - 60 * MINUTE), "{starts:?}");
}

async fn a_rules_alerts_are_counted_for_those_who_may_see_them(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let notes = ["smoke", "flood", "gas", "old", "secret", "smoke"];
    core.report(&Vec::from_iter((0..).zip(notes).map(|(number, note)| news(&rule, number, note, "")))).await;
    core.api.post(&format!("alerts/{}/resolve", id(1)), json!({ "outcome": "false" })).await;
    let mut writer = core.store.writer().await.unwrap();
    let aging = sqlx::query("UPDATE alerts SET raised_at = raised_at - $1 WHERE title = 'old'");
    aging.bind(3 * 60 * MINUTE).execute(&mut *writer).await.unwrap();
    // As if an earlier version had read another feed too.
    let widening = sqlx::query(r#"UPDATE alerts SET feeds = '["calls","reports"]' WHERE title = 'secret'"#);
    widening.execute(&mut *writer).await.unwrap();
    drop(writer);

    for (period, raised) in PERIODS.into_iter().zip([3, 4, 4, 4]) {
        let trend = core.api.get(&format!("rules/noted/trend?period={period}")).await;
        let points = trend["points"].as_array().unwrap();
        assert_eq!([total(points, "raised"), total(points, "false_alarms")], [raised, 1], "{period}");
    }
    let stranger = core.user("stranger", &[Role::Operator], &[], &[]).await;
    stranger.fail(404, "GET", "rules/noted/trend", Value::Null).await;
    // Its feed's agency sees the rule, but not its alerts.
    let chief = core.user("chief", &[Role::Operator, Role::AgencyAdministrator], &["fire"], &[]).await;
    chief.fail(403, "GET", "rules/noted/trend", Value::Null).await;
    assert_eq!(core.api.items("audit?actor=chief&outcome=refused&feed=calls").await.len(), 1);
}
