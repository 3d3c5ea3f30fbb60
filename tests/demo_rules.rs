//! The simulated city's rules, replayed over its rows and held against the incidents that were planted in them.

use std::fs;
use std::process::Command;

use chrono::{DateTime, TimeDelta, Utc};
use citypro_demo::{Demo, Feed, Incident, IncidentKind};
use serde_json::Value;

/// Whether a result of the incident's rule holds a time within it, and its place if the result has one.
fn is_about(result: &Value, incident: &Incident) -> bool {
    let mut times = result.as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str()?.parse().ok());
    let is_near = |axis: usize, degrees: f64| {
        result["location"]["coordinates"][axis].as_f64().is_none_or(|found| (found - degrees).abs() < 0.003)
    };
    result["_rule"] == incident.kind.rule()
        && times.any(|time: DateTime<Utc>| (0..180).contains(&(time - incident.time).num_seconds()))
        && is_near(0, incident.place.lon)
        && is_near(1, incident.place.lat)
}

#[test]
fn the_rules_find_every_planted_incident_and_little_else() {
    let (demo, folder) = (Demo::new(1), tempfile::tempdir().unwrap());
    demo.write_city(folder.path()).unwrap();
    let start: DateTime<Utc> = "2025-03-07T08:00:00Z".parse().unwrap();
    let (end, margin) = (start + TimeDelta::hours(12), TimeDelta::minutes(10));
    let mut replay = Command::new(env!("CARGO_BIN_EXE_citypro"));
    replay.current_dir(folder.path()).args([
        "replay",
        "--strict",
        "--table=sensitive_sites=layers/sensitive_sites.geojson",
    ]);
    replay.args(IncidentKind::ALL.map(|kind| format!("rules/{}.sql", kind.rule())));
    for feed in Feed::ALL {
        let (name, rows) = (feed.name(), demo.simulation().rows(feed, start - margin..end + margin));
        fs::write(folder.path().join(name), feed.document(&rows)).unwrap();
        replay.args([format!("--input={name}={name}"), format!("--contract=contracts/{name}.toml")]);
    }
    let output = replay.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let results: Vec<Value> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();

    let planted = demo.simulation().incidents(start..end);
    for kind in IncidentKind::ALL {
        assert!(planted.iter().any(|incident| incident.kind == kind), "no {kind:?} was planted");
    }
    for incident in &planted {
        assert!(results.iter().any(|result| is_about(result, incident)), "no rule found {incident:?}");
    }
    let with_margins = demo.simulation().incidents(start - margin * 2..end + margin);
    let others =
        results.iter().filter(|result| !with_margins.iter().any(|incident| is_about(result, incident))).count();
    println!("{} incidents, {} results, {others} about nothing that was planted", planted.len(), results.len());
    assert!(others * 10 < results.len(), "{others} of {}", results.len());
}
