//! The stored files: on S3, by time, and as DuckDB reads them.

use std::fs;
use std::process::Command;

use citypro_testing::{Api, setting, settles_at, unique_name};
use serde_json::{Value, json};

use super::{SIGHTINGS, Town, asking, write};
use crate::process::{Server, citypro, outcome};

/// The rows of DuckDB's answer.
pub fn duckdb(sql: &str) -> Value {
    let script = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))";
    let (status, rows, report) = outcome(Command::new(setting("CITYPRO_TEST_PYTHON")).args(["-c", script, sql]));
    assert_eq!(status, 0, "{report}");
    rows.parse().unwrap()
}

async fn stored(api: &Api) -> Value {
    api.feed("sightings").await["stored"].take()
}

#[tokio::test]
#[ignore = "needs S3 storage"]
async fn rows_on_s3_are_merged_and_survive_kills_once_each() {
    let folder = tempfile::tempdir().unwrap();
    let city = "[[feeds]]\nagency = 'police'\ncontract = 'sightings.toml'\nbatch_interval = '10ms'\nsource = { type = 'http', listen = '127.0.0.1:0' }";
    write(folder.path(), &[("city.toml", city), ("sightings.toml", SIGHTINGS)]);
    let arguments = format!("up city.toml --storage s3://citypro/{}", unique_name());
    let command = |secret: &str| {
        let mut command = citypro(folder.path(), &arguments);
        command
            .env("AWS_ENDPOINT", setting("CITYPRO_TEST_S3"))
            .envs([("AWS_ALLOW_HTTP", "true"), ("NO_PROXY", "127.0.0.1")]);
        command.envs([("AWS_ACCESS_KEY_ID", "citypro"), ("AWS_SECRET_ACCESS_KEY", secret)]);
        command
    };
    let (status, _, error) = outcome(command("wrong").args(["--listen", "127.0.0.1:0"]));
    assert!(status == 1 && error.contains("cannot use s3://citypro") && !error.contains("wrong"), "{error}");

    for start in (0..24).step_by(6) {
        let up = Server::from_command(&mut command("sesame"));
        let api = up.api().await;
        for row in start..start + 6 {
            settles_at(row, async || stored(&api).await).await;
            assert_eq!(api.query("SELECT COUNT(DISTINCT plate) FROM sightings").await, json!([[row]]));
            up.post_rows("sightings", format!("at,plate\n2025-03-01 10:{row:02},P{row}")).await;
        }
    }
    let up = Server::from_command(&mut command("sesame"));
    let api = up.api().await;
    settles_at(json!([[24, 24]]), async || api.query("SELECT COUNT(*), COUNT(DISTINCT plate) FROM sightings").await)
        .await;
    let mut database =
        super::connect(&format!("sqlite://{}/citypro-data/core/citypro.sqlite", folder.path().display())).await;
    let merged =
        sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM event_files WHERE level > 0").fetch_one(&mut database).await;
    assert!(merged.unwrap() > 0 && !folder.path().join("citypro-data/core/events").exists());

    drop(up);
    let (status, _, error) = outcome(&mut citypro(folder.path(), "up city.toml --listen 127.0.0.1:0"));
    assert!(status == 1 && error.contains("is not in the storage"), "{error}");
}

#[tokio::test]
#[ignore = "needs DuckDB"]
async fn duckdb_reads_the_files_as_they_are() {
    let town = Town::start("", &[]).await;
    for minute in 0..12 {
        town.sight(&format!("2025-03-01 10:{minute:02},P{},\"37.7,-122.{minute}\"", minute % 5)).await;
    }
    let files = format!("{}/citypro-data/core/events/sightings/*/*.parquet", town.folder.path().display());
    let rows =
        format!("(SELECT DISTINCT ON (_origin, _sequence) * FROM read_parquet('{files}', union_by_name = true))");
    let theirs = duckdb(&format!(
        r#"SELECT plate, COUNT(*), MIN(place.lon), MAX(EPOCH("at")) FROM {rows} GROUP BY 1 ORDER BY 1"#
    ));
    assert_eq!(theirs.as_array().unwrap().len(), 5);
    assert_eq!(town.api.query("SELECT plate, COUNT(*), MIN(ST_X(place)), MAX(EXTRACT(EPOCH FROM at)) FROM sightings GROUP BY 1 ORDER BY 1").await, theirs);
}

#[tokio::test]
async fn a_query_for_one_hour_opens_no_other_days_files_even_where_rows_are_revised() {
    let revised = "feed = 'calls'\ntime = 'at'\nkey = ['id']\non_repeat = 'update'
        fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }, { name = 'note', type = 'text' }]";
    let more = "[[feeds]]\nagency = 'police'\ncontract = 'calls.toml'\nbatch_interval = '10ms'\nsource = { type = 'http', listen = '127.0.0.1:0' }";
    let town = Town::start(more, &[("calls.toml", revised)]).await;
    town.sight("2025-01-01T10:00:00Z,P1,\n2025-06-01T10:00:00Z,P2,").await;
    let first = "1,2025-01-01T10:00:00Z,old\n2,2025-06-01T10:00:00Z,new\n3,2025-06-01T10:30:00Z,misdated";
    for (rows, stored) in [
        (first, 3),
        ("1,2025-01-01T10:00:00Z,revised\n2,2025-06-01T10:00:00Z,revised\n3,2025-09-01T10:30:00Z,moved", 6),
    ] {
        town.server.post_rows("calls", format!("id,at,note\n{rows}")).await;
        settles_at(stored, async || town.api.feed("calls").await["stored"].clone()).await;
    }
    for feed in ["sightings", "calls"] {
        fs::remove_dir_all(town.folder.path().join(format!("citypro-data/core/events/{feed}/2025-01-01"))).unwrap();
        town.api.fail(503, "POST", "query", asking(&format!("SELECT * FROM {feed}"))).await;
    }
    let hours = [
        "at BETWEEN '2025-06-01T10:00:00Z' AND '2025-06-01T11:00:00Z'",
        "at >= DATE '2025-06-01' AND at < DATE '2025-06-02'",
    ];
    for hour in hours {
        assert_eq!(
            town.api.query(&format!("SELECT plate FROM sightings WHERE {hour}")).await,
            json!([["P2"]]),
            "{hour}"
        );
        assert_eq!(
            town.api.query(&format!("SELECT id, note FROM calls WHERE {hour}")).await,
            json!([[2, "revised"]]),
            "{hour}"
        );
    }
    for lately in [
        "at > now() - INTERVAL '1' HOUR",
        "at >= CURRENT_DATE",
        "CAST(at AS DATE) = CURRENT_DATE",
        "at >= DATE_TRUNC('day', now())",
    ] {
        assert_eq!(town.api.query(&format!("SELECT note FROM calls WHERE {lately}")).await, json!([]), "{lately}");
    }
}
