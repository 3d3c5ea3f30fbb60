//! The dialect, as an analyst's query meets it.

#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test may")]

mod admission;
mod limits;
mod memory;
mod time_formats;

use arrow::util::display::array_value_to_string;
use citypro_sql::{plan_query, session_state};
use datafusion::common::Result;
use datafusion::prelude::SessionContext;

/// The first row's cells.
async fn ask(sql: &str) -> Result<Vec<String>> {
    let context = SessionContext::new_with_state(session_state());
    let batches = context.execute_logical_plan(plan_query(&context.state(), sql).await?).await?.collect().await?;
    Ok(batches[0].columns().iter().map(|column| array_value_to_string(column, 0)).collect::<Result<_, _>>()?)
}

#[tokio::test]
async fn timestampdiff_counts_whole_units_towards_zero() {
    let sql = "SELECT TIMESTAMPDIFF(MINUTE, a, b), TIMESTAMPDIFF(DAY, b, a), TIMESTAMPDIFF(MONTH, a, b), TIMESTAMPDIFF(SECOND, a, NULL)
               FROM (SELECT TIMESTAMP '2025-01-15 12:00:00' AS a, TIMESTAMP '2025-03-15 11:59:59' AS b)";
    assert_eq!(ask(sql).await.unwrap(), ["84959", "-58", "1", ""]);
    assert!(ask("SELECT TIMESTAMPDIFF(FORTNIGHT, NULL, NULL)").await.unwrap_err().to_string().contains("not a unit"));
}

#[tokio::test]
async fn a_date_plus_hours_keeps_them() {
    let sql = "SELECT d + INTERVAL '22' HOUR, INTERVAL '1' MINUTE + d, d - INTERVAL '1' HOUR, TIMESTAMPADD(HOUR, 3, d),
                      d + INTERVAL '2' DAY, TIMESTAMPADD(MONTH, 1, d) FROM (SELECT DATE '2025-03-01' AS d)";
    let times = ["2025-03-01T22:00:00", "2025-03-01T00:01:00", "2025-02-28T23:00:00", "2025-03-01T03:00:00"];
    assert_eq!(ask(sql).await.unwrap(), [&times[..], &["2025-03-03", "2025-04-01"]].concat());
}

#[tokio::test]
async fn a_distance_is_metres_on_the_sphere_and_crosses_the_date_line() {
    let sql = "SELECT ROUND(ST_Distance(ST_Point(0, 0), ST_Point(0, 90)), 1), ST_DWithin(ST_Point(179.9995, 0), ST_Point(-179.9995, 0), 112),
                      ST_X(ST_Point(1.5, NULL)), ST_Y(ST_Point(1.5, 2))";
    assert_eq!(ask(sql).await.unwrap(), ["10007557.2", "true", "", "2.0"]);
}

#[tokio::test]
async fn a_zone_contains_neither_its_outline_nor_its_holes_whichever_way_they_run() {
    for hole in ["[[1,1],[3,1],[3,3],[1,3],[1,1]]", "[[1,1],[1,3],[3,3],[3,1],[1,1]]"] {
        let zone = format!(
            r#"ST_GeomFromGeoJSON('{{"type":"Polygon","coordinates":[[[0,0],[4,0],[4,4],[0,4],[0,0]],{hole}]}}')"#
        );
        let tests = ["0.5, 1", "2, 2", "0, 2", "5, 2"].map(|point| format!("ST_Contains({zone}, ST_Point({point}))"));
        assert_eq!(ask(&format!("SELECT {}", tests.join(", "))).await.unwrap(), ["true", "false", "false", "false"]);
    }
    let broken = ask("SELECT ST_Contains(ST_GeomFromGeoJSON('{}'), ST_Point(0, 0))").await;
    assert!(broken.unwrap_err().to_string().contains("not a GeoJSON geometry"));
}

#[tokio::test]
async fn a_query_can_name_no_file_and_change_nothing() {
    for sql in [
        "SELECT * FROM 'Cargo.toml'",
        "SELECT * FROM generate_series(1, 10)",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'Cargo.toml'",
        "COPY (SELECT 1) TO 'copied.csv'",
        "SELECT 1 INTO t",
        "SET datafusion.execution.batch_size = 1",
    ] {
        assert!(ask(sql).await.is_err(), "{sql}");
    }
}

#[tokio::test]
async fn standard_spellings_mean_what_the_standard_says() {
    let sql = r"SELECT TIMESTAMPADD(QUARTER, n, ts), ts + n * INTERVAL '0.75' DAY, FLOOR(ts TO DAY), CEILING(1.2), MOD(-7, n),
                       '5%\' LIKE '_!%\' ESCAPE '!', '50\' LIKE '_!%\' ESCAPE '!'
                FROM (SELECT TIMESTAMP '2025-01-31 12:00:00' AS ts, 3 AS n)";
    let answers =
        ["2025-10-31T12:00:00Z", "2025-02-02T18:00:00Z", "2025-01-31T00:00:00Z", "2.0", "-1", "true", "false"];
    assert_eq!(ask(sql).await.unwrap(), answers);
}

#[tokio::test]
async fn the_parts_of_a_time_have_functions_of_their_own() {
    let sql = "SELECT YEAR(ts), QUARTER(ts), MONTH(ts), WEEK(ts), DAY(ts), DAYOFMONTH(ts) AS d, DAYOFYEAR(ts), 2 * DAYOFWEEK(ts), DAY_OF_WEEK(ts),
                      HOUR(ts), MINUTE(ts), SECOND(ts), HOUR(ts AT TIME ZONE 'Asia/Beirut')
               FROM (SELECT TIMESTAMP '2025-03-02 23:30:09.75' AS ts)";
    assert_eq!(ask(sql).await.unwrap(), ["2025", "1", "3", "9", "2", "2", "61", "2", "7", "23", "30", "9", "1"]);
    assert!(ask("SELECT HOUR()").await.unwrap_err().to_string().contains("write HOUR(time)"));
}

#[tokio::test]
async fn a_part_of_a_text_that_is_not_there_is_null() {
    let sql = r"SELECT REGEXP_EXTRACT(t, '(\d+)-(x)?', 1), REGEXP_EXTRACT(t, '\d+-'), REGEXP_EXTRACT(t, '(\d+)-(x)?', 2) IS NULL,
                       REGEXP_EXTRACT(t, 'z') IS NULL, SPLIT_INDEX(t, '//', 0), SPLIT_INDEX(t, '/', 1) = '',
                       SPLIT_INDEX(t, '/', 3) IS NULL, SPLIT_INDEX(t, '/', -1) IS NULL, SPLIT_INDEX(NULL, '/', 0) IS NULL
                FROM (SELECT 'é//12-b' AS t)";
    assert_eq!(ask(sql).await.unwrap(), ["12", "12-", "true", "true", "é", "true", "true", "true", "true"]);
    assert!(ask("SELECT REGEXP_EXTRACT('a', '(a)', 2)").await.unwrap_err().to_string().contains("no such group"));
}

#[tokio::test]
async fn max_by_passes_over_null_ranks_and_gives_the_least_value_among_ties() {
    let sql = "SELECT MAX_BY(k, n), MIN_BY(k, n) IS NULL, MAX_BY(k, n) FILTER (WHERE n > 9) IS NULL, MIN_BY(n, k)
               FROM (VALUES ('c', 3), (NULL, 3), ('b', 3), ('a', NULL), ('a', 2), (NULL, 1)) AS t(k, n)";
    assert_eq!(ask(sql).await.unwrap(), ["b", "true", "true", "2"]);
    assert!(ask("SELECT MAX_BY(1)").await.unwrap_err().to_string().contains("what to rank its rows by"));
}
