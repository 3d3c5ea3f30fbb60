//! `EXPECTED`, `SURPRISE` and `FORECAST`. With `--nocapture`, these print the figures in the reference.

use chrono::{DateTime, TimeDelta, Utc};
use citypro_demo::{Demo, Feed, Incident, IncidentKind};
use serde_json::Value;

use super::{citypro, folder_with, repository};

fn time(value: &Value) -> DateTime<Utc> {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn a_surge_of_callers_is_found_with_few_false_alarms() {
    const DAYS: i64 = 7;
    let demo = Demo::new(7);
    let start: DateTime<Utc> = "2025-03-03T00:00:00Z".parse().unwrap();
    let (warm, end) = (start + TimeDelta::days(2), start + TimeDelta::days(2 + DAYS));
    let feed = Feed::EmergencyCalls;
    let calls = feed.document(&demo.simulation().rows(feed, start..end));
    let folder = folder_with(&[("calls.jsonl", &calls), ("calls.toml", feed.contract())]);
    let rule = repository("examples/rules/unusual_calls.sql").display().to_string();
    let mut alerts =
        citypro(folder.path(), "replay --input emergency_calls=calls.jsonl --contract calls.toml", &[rule]).objects();
    alerts.retain(|alert| time(&alert["window_end"]) >= warm);

    let delay = |alert: &Value, incident: &Incident| {
        let seconds = (time(&alert["window_end"]) - incident.time).num_seconds();
        (alert["district"] == incident.district && (0..=240).contains(&seconds)).then_some(seconds)
    };
    let planted = demo.simulation().incidents(warm..end);
    let found = |kind| {
        let incidents: Vec<_> = planted.iter().filter(|incident| incident.kind == kind).collect();
        let mut delays: Vec<_> = incidents
            .iter()
            .filter_map(|incident| alerts.iter().filter_map(|alert| delay(alert, incident)).min())
            .collect();
        delays.sort_unstable();
        println!(
            "{kind:?}: {} of {} found, median {:?} s",
            delays.len(),
            incidents.len(),
            delays.get(delays.len() / 2)
        );
        delays.len() as f64 / incidents.len() as f64
    };
    let [leaks, ..] =
        [IncidentKind::GasLeak, IncidentKind::BuildingFire, IncidentKind::Shooting, IncidentKind::Collision].map(found);
    let false_alarms =
        alerts.iter().filter(|alert| planted.iter().all(|incident| delay(alert, incident).is_none())).count();
    println!("{} alerts in {DAYS} days, {false_alarms} with no planted incident", alerts.len());
    assert!(leaks >= 0.9 && false_alarms as i64 <= 2 * DAYS);
}

#[test]
fn a_count_is_judged_by_its_own_hour_and_silent_windows_count_as_zero() {
    // Three weeks of 20 calls in the hour from noon and none at other times, then 20 at noon and 20 at midnight.
    let start: DateTime<Utc> = "2025-03-03T12:00:00Z".parse().unwrap();
    let hours = (0..=21).map(|day| day * 24).chain([21 * 24 + 12]);
    let times = hours.flat_map(|hour| (0..20).map(move |minute| start + TimeDelta::minutes(60 * hour + minute)));
    let calls: String = times.map(|time| time.to_rfc3339() + "\n").collect();
    let rule = "SELECT EXPECTED(COUNT(*)) OVER w AS expected, SURPRISE(COUNT(*)) OVER w AS surprise,
                       FORECAST(COUNT(*), INTERVAL '12' HOUR) OVER w AS forecast
                FROM TUMBLE(calls, ts, INTERVAL '1' HOUR) GROUP BY window_end WINDOW w AS (ORDER BY window_end)";
    let folder = folder_with(&[("calls.csv", &format!("ts\n{calls}")), ("rule.sql", rule)]);
    let rows = citypro(folder.path(), "replay rule.sql --input calls=calls.csv", &[]).objects();
    let [first, .., noon, midnight] = &rows[..] else { panic!("{rows:?}") };
    let number = |row: &Value, name: &str| row[name].as_f64().unwrap();
    assert!(first["surprise"].is_null(), "there is no answer without a day of history");
    assert!((12.0..=20.0).contains(&number(noon, "expected")) && number(noon, "surprise") < 1.0, "{noon}");
    assert!(number(midnight, "expected") < 1.0 && number(midnight, "surprise") > 3.0, "{midnight}");
    assert!(
        number(noon, "forecast") < 1.0 && (12.0..=20.0).contains(&number(midnight, "forecast")),
        "{noon} {midnight}"
    );
}
