//! Rules on San Francisco's fire calls and police reports.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Run, citypro, folder_with, repository};

fn data(file: &str) -> PathBuf {
    Path::new(&std::env::var("CITYPRO_PUBLIC_DATA").unwrap()).join("san-francisco").join(file)
}

fn on_fire_calls(sql: &str) -> Vec<Value> {
    let files = ["fire_calls_2020-04-02_to_14.csv", "fire_calls_2020-04-07_to_20.csv"];
    let mut paths = files.map(|file| format!("--input=fire_calls={}", data(file).display())).to_vec();
    paths.push(format!("--contract={}", repository("examples/san-francisco/fire_calls.toml").display()));
    citypro(folder_with(&[("rule.sql", sql)]).path(), "replay rule.sql", &paths).objects()
}

#[test]
#[ignore = "needs CITYPRO_PUBLIC_DATA"]
fn early_warning_is_seldom_surprised_by_ordinary_hours_of_fire_calls() {
    let hours = on_fire_calls(
        "SELECT neighborhood, window_end, COUNT(DISTINCT incident_number) AS incidents,
                EXPECTED(COUNT(DISTINCT incident_number), 'America/Los_Angeles') OVER w AS expected,
                SURPRISE(COUNT(DISTINCT incident_number), 'America/Los_Angeles') OVER w AS surprise
         FROM TUMBLE(fire_calls, received_at, INTERVAL '1' HOUR) GROUP BY neighborhood, window_end
         WINDOW w AS (PARTITION BY neighborhood ORDER BY window_end) QUALIFY surprise IS NOT NULL",
    );
    let over = |least: f64| hours.iter().filter(|hour| hour["surprise"].as_f64() >= Some(least)).collect::<Vec<_>>();
    println!(
        "{} neighbourhood-hours with calls; surprise 2: {}, 3: {}, 4: {}",
        hours.len(),
        over(2.0).len(),
        over(3.0).len(),
        over(4.0).len()
    );
    over(3.0).iter().for_each(|hour| println!("{hour}"));
    // The data spans about 41 neighbourhoods by 18 days, in which chance alone would give up to 18 of these.
    assert!(hours.len() > 3_000 && over(3.0).len() <= 18);
}

#[test]
#[ignore = "needs CITYPRO_PUBLIC_DATA"]
fn the_forecast_of_fire_calls_beats_repeating_the_last_hour_or_yesterday() {
    let hours = on_fire_calls(
        "CREATE VIEW hours AS SELECT window_end, COUNT(DISTINCT incident_number) AS n
           FROM TUMBLE(fire_calls, received_at, INTERVAL '1' HOUR) GROUP BY window_end;
         CREATE VIEW outlooks AS SELECT *, FORECAST(n, INTERVAL '1' HOUR, 'America/Los_Angeles') OVER (ORDER BY window_end) AS next
           FROM hours;
         SELECT n, LAG(next) OVER w AS forecast, LAG(n) OVER w AS last_hour, LAG(n, 24) OVER w AS yesterday
         FROM outlooks WINDOW w AS (ORDER BY window_end) QUALIFY forecast IS NOT NULL",
    );
    let mean = |of: &dyn Fn(&Value) -> f64| hours.iter().map(of).sum::<f64>() / hours.len() as f64;
    let error = |guess: &str| mean(&|hour| (hour[guess].as_f64().unwrap() - hour["n"].as_f64().unwrap()).abs());
    let [forecast, last_hour, yesterday] = ["forecast", "last_hour", "yesterday"].map(error);
    println!("{} hours of {:.1} incidents", hours.len(), mean(&|hour| hour["n"].as_f64().unwrap()));
    println!("mean error: forecast {forecast:.2}, last hour {last_hour:.2}, yesterday {yesterday:.2}");
    assert!(forecast < last_hour.min(yesterday));
}

#[test]
#[ignore = "needs CITYPRO_PUBLIC_DATA"]
fn police_reports_filed_late_pair_with_fire_calls_only_within_a_late_horizon() {
    let example = repository("examples/san-francisco");
    let as_json = |contract: &str, file: &str| {
        citypro(&example, &format!("read --contract {contract}"), &[data(file).display().to_string()]).objects()
    };
    let in_order_of = |mut rows: Vec<Value>, field: &str| {
        rows.sort_by(|a, b| a[field].as_str().cmp(&b[field].as_str()));
        rows.iter().map(|row| format!("{row}\n")).collect::<String>()
    };
    let fire = in_order_of(as_json("fire_calls.toml", "fire_calls_2020-04-02_to_14.csv"), "received_at");
    let police =
        in_order_of(as_json("police_incidents.toml", "police_incidents_spring_2019_and_2020.csv"), "reported_at");
    let replay = |police_settings: &str, flags: &str| -> Run {
        let contract = |feed: &str, time: &str, settings: &str| {
            let fields = format!("{{ name = '{time}', type = 'timestamp' }}, {{ name = 'location', type = 'point' }}");
            format!("feed = '{feed}'\ntime = '{time}'\n{settings}\nfields = [{fields}]")
        };
        let rule = "SELECT received_at FROM fire JOIN police ON ST_DWithin(fire.location, police.location, 300)
                    AND occurred_at BETWEEN received_at - INTERVAL '10' MINUTE AND received_at + INTERVAL '10' MINUTE";
        let folder = folder_with(&[
            ("fire.jsonl", &fire),
            ("police.jsonl", &police),
            ("fire.toml", &contract("fire", "received_at", "")),
            ("police.toml", &contract("police", "occurred_at", police_settings)),
            ("rule.sql", rule),
        ]);
        let inputs = "--input fire=fire.jsonl --input police=police.jsonl --contract fire.toml --contract police.toml";
        citypro(folder.path(), &format!("replay rule.sql --output count {inputs} {flags}"), &[]).succeeded()
    };
    let pairs = |run: &Run| run.rows.trim().parse::<u32>().unwrap();
    let (sorted, patient, impatient) = (
        replay("", ""),
        replay("late_horizon = '400d'", "--as-arrived"),
        replay("late_horizon = '0s'", "--as-arrived"),
    );
    println!(
        "pairs: {} sorted, {} within the horizon, {} with none",
        pairs(&sorted),
        pairs(&patient),
        pairs(&impatient)
    );
    assert!(pairs(&patient) == pairs(&sorted) && pairs(&impatient) < pairs(&sorted));
    assert!(
        impatient.report.contains("Most rows are back-fill") && impatient.report.contains("Raise `late_horizon`"),
        "{}",
        impatient.report
    );
    assert!(!patient.report.contains("Most rows are back-fill"));
}
