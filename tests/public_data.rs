//! The San Francisco example on that city's real exports.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use citypro_testing::{Api, new_postgres, setting, settles_at};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Server, citypro, outcome, start_edge};

const FIRE_EXPORTS: [&str; 2] = ["data/fire_calls_2020-04-02_to_14.csv", "data/fire_calls_2020-04-07_to_20.csv"];
const POLICE_EXPORT: &str = "data/police_incidents_spring_2019_and_2020.csv";

pub fn example() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["city.toml", "fire_calls.toml", "police_incidents.toml", "reports", "rules"] {
        symlink(
            Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/san-francisco").join(name),
            folder.path().join(name),
        )
        .unwrap();
    }
    symlink(Path::new(&setting("CITYPRO_PUBLIC_DATA")).join("san-francisco"), folder.path().join("data")).unwrap();
    folder
}

fn pairs(rows: impl IntoIterator<Item = Value>) -> Vec<String> {
    let pair = |row: Value| {
        Value::from_iter(["fire_row", "police_row", "received_at", "occurred_at"].map(|column| row[column].clone()))
    };
    let mut pairs: Vec<_> = rows.into_iter().map(|row| pair(row).to_string()).collect();
    pairs.sort();
    pairs
}

fn parse_lines(text: &str) -> impl Iterator<Item = Value> {
    text.lines().map(|line| line.parse().unwrap())
}

/// JSON Lines of the pairs, as computed without CityPro.
fn expected_pairs() -> Vec<String> {
    let expected = pairs(parse_lines(&fs::read_to_string(setting("CITYPRO_SAN_FRANCISCO_PAIRS")).unwrap()));
    assert_eq!(expected.len(), 147);
    expected
}

async fn has_every_pair_and_row_once(api: &Api) {
    let state = |feed: &Value| json!([feed["state"], feed["stored"], feed["missing"]]);
    // The fire calls' 106 revisions are stored beside their first versions.
    settles_at([json!(["complete", 14_170, 0]), json!(["complete", 7648, 0])], async || {
        Vec::from_iter(api.items("feeds").await.iter().map(state))
    })
    .await;
    let results = async || {
        api.items("results?purpose=test&rule=fire_near_police&limit=1000")
            .await
            .into_iter()
            .map(|mut result| result["data"].take())
    };
    settles_at(expected_pairs(), async || pairs(results().await)).await;
    let incidents: BTreeSet<_> = results().await.map(|row| row["incident_number"].to_string()).collect();
    let alerts = api.items("alerts?rule=fire_near_police&limit=1000").await;
    assert_eq!(
        (alerts.len(), alerts.iter().map(|alert| alert["count"].as_u64().unwrap()).sum()),
        (incidents.len(), 147)
    );
    assert_eq!(api.query("SELECT COUNT(*) FROM fire_calls").await, json!([[14_064]]));
}

async fn has_read_to_the_end(worker: &Server) {
    citypro_testing::eventually("the rule has checkpointed at the end", async || {
        worker.page("/metrics").await.1.contains("citypro_cep_lag_seconds{rule=\"fire_near_police\"} 0\n")
    })
    .await;
}

#[test]
#[ignore = "needs public data"]
fn replay_gives_the_known_pairs() {
    let [early, later] = FIRE_EXPORTS;
    let inputs =
        format!("--input fire_calls={early} --input fire_calls={later} --input police_incidents={POLICE_EXPORT}");
    let arguments = format!(
        "replay rules/fire_near_police.sql --contract fire_calls.toml --contract police_incidents.toml {inputs}"
    );
    let (status, rows, report) = outcome(&mut citypro(example().path(), &arguments));
    assert_eq!((status, pairs(parse_lines(&rows))), (0, expected_pairs()), "{report}");
}

#[tokio::test]
#[ignore = "needs public data"]
async fn up_gives_the_known_pairs_through_kills_and_shows_the_later_exports_values() {
    let example = example();
    let up = Server::start(example.path(), "up city.toml");
    let api = up.api().await;
    citypro_testing::eventually("it is under way", async || api.feed("fire_calls").await["stored"] != 0).await;
    drop(up);
    for _ in 0..2 {
        let up = Server::start(example.path(), "up city.toml");
        has_read_to_the_end(&up).await;
        has_every_pair_and_row_once(&up.api().await).await;
    }

    let mut latest = BTreeMap::new();
    for export in FIRE_EXPORTS {
        let rows = outcome(&mut citypro(example.path(), &format!("read {export} --contract fire_calls.toml"))).1;
        latest.extend(
            parse_lines(&rows).map(|row| (row["row_id"].to_string(), json!([row["row_id"], row["hospital_at"]]))),
        );
    }
    let up = Server::start(example.path(), "up city.toml");
    let api = up.api().await;
    assert!(
        api.query("SELECT row_id, hospital_at FROM fire_calls ORDER BY row_id").await
            == Value::from_iter(latest.into_values())
    );
    assert_eq!(api.get("layers/police_districts").await["features"].as_array().unwrap().len(), 10);
}

#[tokio::test]
#[ignore = "needs public data, Kafka and PostgreSQL"]
async fn separate_processes_on_kafka_and_postgres_give_the_known_pairs_through_kills() {
    let (example, broker) = (example(), format!("--broker kafka://{}", setting("CITYPRO_TEST_KAFKA")));
    let (folder, database) = (example.path(), new_postgres().await);
    let backend = format!("{broker} --database {database}");
    for round in 0..3 {
        let core = Server::start(folder, &format!("core city.toml {backend}"));
        // In the last round the worker has lost its state, and gives every result again.
        if round == 2 {
            let store = citypro_store::Store::postgres(&database).await.unwrap();
            let forgetting = sqlx::query("UPDATE placements SET state = NULL WHERE state IS NOT NULL");
            assert!(forgetting.execute(store.pool()).await.unwrap().rows_affected() > 0);
        }
        let (api, worker) = (core.api().await, Server::start(folder, &format!("cep {backend}")));
        let _edges =
            (start_edge(folder, &api, "fire", &broker).await, start_edge(folder, &api, "police", &broker).await);
        if round == 0 {
            citypro_testing::eventually("it is under way", async || api.feed("fire_calls").await["stored"] != 0).await;
        } else {
            has_read_to_the_end(&worker).await;
            has_every_pair_and_row_once(&api).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs public data"]
async fn police_reports_sent_as_they_were_filed_give_every_pair_within_the_default_horizon() {
    let example = example();
    let (path, city) =
        (example.path().join("city.toml"), fs::read_to_string(example.path().join("city.toml")).unwrap());
    let file_source = r#"{ type = "file", path = "data/police_incidents*.csv", complete = true }"#;
    assert!(city.contains(file_source));
    fs::remove_file(&path).unwrap();
    fs::write(&path, city.replace(file_source, r#"{ type = "http", listen = "127.0.0.1:0" }"#)).unwrap();
    assert!(!fs::read_to_string(example.path().join("police_incidents.toml")).unwrap().contains("late"));

    let export = fs::read_to_string(example.path().join(POLICE_EXPORT)).unwrap();
    let mut lines: Vec<_> = export.lines().collect();
    let (header, reports) = lines.split_first_mut().unwrap();
    let cell = |line: &str, column: usize| line.split(',').nth(column).unwrap().to_owned();
    let time = |line: &str, column| {
        chrono::NaiveDateTime::parse_from_str(&cell(line, column), "%Y/%m/%d %I:%M:%S %p").unwrap()
    };
    reports.sort_by_cached_key(|line| time(line, 5));
    let (mut latest, mut late, mut within_horizon) = (chrono::NaiveDateTime::MIN, BTreeSet::new(), BTreeSet::new());
    for line in reports.iter() {
        latest = latest.max(time(line, 0));
        late.extend((latest - time(line, 0) > chrono::TimeDelta::minutes(15)).then(|| cell(line, 6)));
        within_horizon.extend((latest - time(line, 0) <= chrono::TimeDelta::days(7)).then(|| cell(line, 6)));
    }
    let is_of = |rows: &BTreeSet<String>, pair: &String| {
        rows.contains(pair.parse::<Value>().unwrap()[1].to_string().trim_matches('"'))
    };
    let mut expected = expected_pairs();
    expected.retain(|pair| is_of(&within_horizon, pair));
    let of_late_rows = expected.iter().filter(|pair| is_of(&late, pair)).count();
    println!("{} pairs are within the horizon, and {of_late_rows} of those have a late row", expected.len());
    assert!(of_late_rows > 0);

    let up = Server::start(example.path(), "up city.toml");
    for some in reports.chunks(100) {
        up.post_rows("police_incidents", format!("{header}\n{}", some.join("\n"))).await;
    }
    let api = up.api().await;
    let results =
        async || api.items("results?purpose=test&limit=1000").await.into_iter().map(|mut own| own["data"].take());
    settles_at(expected, async || pairs(results().await)).await;
}
