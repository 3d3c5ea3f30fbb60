//! The San Francisco example's report, against DuckDB on the exports themselves.

use citypro_testing::{setting, settles_at};
use serde_json::json;

use super::repository::duckdb;
use crate::process::Server;
use crate::public_data::example;

#[tokio::test]
#[ignore = "needs public data"]
async fn response_times_equal_duckdbs() {
    let example = example();
    let up = Server::start(example.path(), "up city.toml");
    let api = up.api().await;
    settles_at(14_170, async || api.feed("fire_calls").await["stored"].clone()).await;
    let request = json!({ "purpose": "a test", "parameters": { "from": "2020-04-12", "to": "2020-04-19" } });
    let ours = api.post("reports/response_times", request).await["tables"][0]["data"]["rows"].take();

    let exports = format!("{}/san-francisco/fire_calls*.csv", setting("CITYPRO_PUBLIC_DATA"));
    let figures = |period: &str| {
        format!(
            "COUNT(*) FILTER ({period}), MEDIAN(minutes) FILTER ({period}), QUANTILE_CONT(minutes, 0.9) FILTER ({period})"
        )
    };
    let theirs = duckdb(&format!(
        r#"WITH units AS (
               SELECT DISTINCT ON (RowID) RowID, "Incident Number" AS incident, Priority, NULLIF("Neighborhooods - Analysis Boundaries", 'None') AS area,
                   STRPTIME("Received DtTm", '%m/%d/%Y %I:%M:%S %p') AS called, STRPTIME("On Scene DtTm", '%m/%d/%Y %I:%M:%S %p') AS arrived
               FROM read_csv('{exports}', all_varchar = true, filename = true) ORDER BY RowID, filename DESC
           ), firsts AS (
               SELECT DISTINCT ON (incident) *, EPOCH(arrived - called) / 60 AS minutes FROM units
               WHERE arrived >= called AND called >= '2020-04-05' AND called < '2020-04-19' ORDER BY incident, arrived, RowID
           )
           SELECT area, Priority, {}, {} FROM firsts GROUP BY ALL ORDER BY 1, 2"#,
        figures("called >= '2020-04-12'"),
        figures("called < '2020-04-12'")
    ));
    let (ours, theirs) = (ours.as_array().unwrap(), theirs.as_array().unwrap());
    assert!(ours.len() == theirs.len() && ours.len() > 100, "{} rows, and DuckDB has {}", ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(theirs) {
        let agree = |column: usize| match (ours[column].as_f64(), theirs[column].as_f64()) {
            // The report rounds to two places.
            (Some(one), Some(other)) => (one - other).abs() <= 0.005_001,
            _ => ours[column] == theirs[column],
        };
        assert!((0..8).all(agree), "{ours} is not {theirs}");
    }
}
