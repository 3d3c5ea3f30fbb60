//! Spellings and functions that the random rules leave out.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray};
use citypro_model::schema::shape_fields;

use crate::bench::{Bench, csv, table};

const FIELDS: &str = "k:text, x:int, price:decimal, place:point";
const ROWS: &str = "10:00:00,p,1,0.10,POINT (0 0.5) | 10:00:30,q,,0.20,POINT (2 2) | 10:00:40,p,3,0.10, | 10:01:10,p,8,1.00,POINT (4.001 1)";

fn run(sql: &str) -> Vec<String> {
    let square =
        r#"{"type":"Polygon","coordinates":[[[-1,0],[4,0],[4,4],[-1,4],[-1,0]],[[1,1],[3,1],[3,3],[1,3],[1,1]]]}"#;
    let outlines = StringArray::from(vec![square, r#"{"type":"LineString","coordinates":[[2,1],[2,5]]}"#]);
    let zones = RecordBatch::try_from_iter([
        ("name", Arc::new(StringArray::from(vec!["ring", "road"])) as ArrayRef),
        ("geometry", Arc::new(StructArray::new(shape_fields(), vec![Arc::new(outlines)], None))),
    ]);
    let bench = Bench::default().feed("f", FIELDS, "").table("zones", zones.unwrap());
    let mut bench = bench.table("t", table("k:text, n:int", "p,1 | p,2 | z,3")).rule("rule", sql);
    let results = bench.run(&[("f", ROWS)]);
    assert_eq!(bench.engine.status("rule").unwrap().last_fault, None);
    results
}

fn per_minute(select: &str) -> Vec<String> {
    run(&format!("SELECT {select} FROM TUMBLE(f, ts, INTERVAL '1' MINUTE) GROUP BY window_start"))
}

#[test]
fn decimals_are_summed_exactly() {
    assert_eq!(per_minute("SUM(price) * 10 = 4, SUM(DISTINCT price) > 0.29"), ["false,true", "true,true"]);
}

#[test]
fn ordered_aggregates_follow_event_time() {
    let select = "LISTAGG(k, '>'), FIRST_VALUE(x), LAST_VALUE(ST_X(place)) IGNORE NULLS, BOOL_OR(x > 2), window_end";
    assert_eq!(per_minute(select), ["p,8,4.001,true,10:02:00", "p>q>p,1,2.0,true,10:01:00"]);
}

#[test]
fn an_approximate_percentile_is_within_half_a_percent_in_little_memory() {
    let sql = "SELECT APPROX_PERCENTILE(x, 0.9), PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY x)
               FROM TUMBLE(f, ts, INTERVAL '1' HOUR) GROUP BY window_end";
    let rows = (0..=20_000).map(|n| format!("10:00:00,{}", n * 7)).collect::<Vec<_>>().join("|");
    let approximate_only = sql.replace("PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY x)", "0");
    let mut bench = Bench::default().feed("f", "x:int", "").rule("both", sql).rule("small", &approximate_only);
    bench.send("f", &rows);
    bench.heartbeat("f", "10:30:00");
    assert!(bench.engine.status("small").unwrap().state_bytes < 100_000);
    let result = crate::bench::lines(&bench.end()[..1]).remove(0);
    let (approximate, exact) = result.split_once(',').unwrap();
    assert_eq!(exact, "126000.0");
    assert!((approximate.parse::<f64>().unwrap() / 126_000.0 - 1.0).abs() < 0.004, "{approximate}");
}

#[test]
fn a_distinct_count_and_a_deviation_can_slide() {
    let sql = "SELECT ts, COUNT(DISTINCT k) OVER w, ROUND(STDDEV_POP(x) OVER w, 1) FROM f
               WINDOW w AS (ORDER BY ts RANGE BETWEEN INTERVAL '35' SECOND PRECEDING AND CURRENT ROW)";
    assert_eq!(run(sql), ["10:00:00,1,0.0", "10:00:30,2,0.0", "10:00:40,2,0.0", "10:01:10,1,2.5"]);
}

#[test]
fn a_rounded_time_can_stand_for_a_window() {
    assert_eq!(run("SELECT FLOOR(ts TO MINUTE) AS began, COUNT(*) n FROM f GROUP BY 1 HAVING n > 1"), ["10:00:00,3"]);
    assert_eq!(run("SELECT DISTINCT date_bin(INTERVAL '1' HOUR, ts), k FROM f"), ["10:00:00,p", "10:00:00,q"]);
}

#[test]
fn hopping_windows_give_the_same_from_slices_as_from_copies_of_each_row() {
    let hops = |filter: &str| {
        run(&format!(
            "SELECT window_start, LISTAGG(k, ''), LAST_VALUE(x), SUM(price) = 0.4, APPROX_PERCENTILE(x, 1)
             FROM HOP(f, ts, INTERVAL '20' SECOND, INTERVAL '1' MINUTE, INTERVAL '5' SECOND) {filter} GROUP BY window_start"
        ))
    };
    assert!(hops("").contains(&"09:59:45,pqp,3,true,3.0".into()));
    assert_eq!(hops(""), hops("WHERE window_end > ts"));
}

#[test]
fn windows_take_an_offset_and_named_arguments() {
    let sql = "SELECT window_start, COUNT(*) FROM TABLE(TUMBLE(DATA => TABLE f, TIMECOL => DESCRIPTOR(ts),
               SIZE => INTERVAL '1' MINUTE, OFFSET => INTERVAL '35' SECOND)) GROUP BY window_start";
    assert_eq!(run(sql), ["09:59:35,2", "10:00:35,2"]);
}

#[test]
fn the_windows_of_two_views_join_on_their_bounds() {
    let sql = "WITH n AS (SELECT k, window_start, window_end, COUNT(*) AS n FROM TUMBLE(f, ts, INTERVAL '1' MINUTE) GROUP BY ALL)
               SELECT now.k, earlier.n, now.n FROM n AS now LEFT JOIN n AS earlier ON earlier.k = now.k AND earlier.window_end = now.window_start";
    assert_eq!(run(sql), ["p,,2", "p,2,1", "q,,1"]);
}

#[test]
fn a_hole_is_outside_its_zone_and_a_distance_reaches_a_shapes_edge() {
    assert_eq!(run("SELECT ts, name FROM zones, f WHERE ST_Contains(geometry, place)"), ["10:00:00,ring"]);
    let near =
        "SELECT ts, name, ROUND(ST_Distance(place, geometry)) FROM f JOIN zones ON ST_DWithin(place, geometry, 200)";
    assert_eq!(run(near), ["10:00:00,ring,0.0", "10:00:30,road,0.0", "10:01:10,ring,111.0"]);
}

#[test]
fn tables_can_be_grouped_and_joined_before_the_look_up() {
    let sql = "SELECT x, total FROM f JOIN (SELECT a.k, SUM(a.n * b.n) AS total FROM t AS a JOIN t AS b USING (k) GROUP BY a.k) AS sums USING (k)";
    assert_eq!(run(sql), ["1,9", "3,9", "8,9"]);
    assert_eq!(
        run("SELECT ts, x IN (SELECT n FROM t) FROM f"),
        ["10:00:00,true", "10:00:30,", "10:00:40,true", "10:01:10,false"]
    );
    assert_eq!(per_minute("COUNT(*) FILTER (WHERE k IN (SELECT DISTINCT k FROM t))"), ["1", "2"]);
}

#[test]
fn functions_call_one_another_and_take_places() {
    let sql = "CREATE FUNCTION twice(x BIGINT) RETURNS BIGINT RETURN x + x;
               CREATE FUNCTION east(x POINT, k INT) RETURNS DOUBLE RETURN ST_X(x) + twice(twice(k));
               SELECT east(place, x + 1) FROM f WHERE k = 'p'";
    assert_eq!(run(sql), ["\"\"", "40.001", "8.0"]);
}

#[test]
fn a_rules_own_function_outranks_one_of_the_dialect() {
    let sql = "CREATE FUNCTION hour(x BIGINT) RETURNS BIGINT RETURN x * 60;
               SELECT hour(x), MINUTE(ts), TO_CHAR(ts, 'HH24'), SPLIT_INDEX('a/' || k, '/', 1) FROM f WHERE SECOND(ts) = 10";
    assert_eq!(run(sql), ["480,1,10,p"]);
}

#[test]
fn names_match_in_any_case_and_a_bare_null_takes_any_type() {
    let sql = "select TS, null as p from F where X = 1 union all select ts, ST_Y(Place) from f as G where g.x = 8";
    assert_eq!(run(sql), ["10:00:00,", "10:01:10,1.0"]);
}

#[test]
fn a_local_time_stays_local_through_views_groups_and_joins() {
    let view = "CREATE VIEW v AS SELECT ts, x, ts AT TIME ZONE 'Asia/Beirut' AS clock FROM f;";
    for query in [
        "SELECT clock FROM v WHERE x = 1",
        "SELECT MIN(clock) FROM TUMBLE(v, ts, INTERVAL '1' HOUR) GROUP BY window_end, DATE_TRUNC('day', clock)",
        "SELECT b.clock FROM v AS a JOIN v AS b ON a.ts = b.ts AND a.clock = b.clock WHERE a.x = 1 AND a.clock > a.ts",
    ] {
        let mut bench = Bench::default().feed("f", FIELDS, "").rule("rule", &format!("{view} {query}"));
        let outputs = [bench.send("f", ROWS), bench.end()].into_iter().flatten();
        let times = Vec::from_iter(outputs.flat_map(|output| csv(&output.rows).split_off(1)));
        assert!(times.len() == 1 && times[0].ends_with("T12:00:00"), "{query} gave {times:?}");
    }
}

#[test]
fn a_bound_may_be_written_as_a_difference() {
    let pairs = |bound: &str| run(&format!("SELECT a.ts, b.ts FROM f AS a JOIN f AS b ON a.ts < b.ts AND {bound}"));
    assert_eq!(pairs("b.ts - a.ts <= INTERVAL '10' SECOND"), ["10:00:30,10:00:40"]);
    assert_eq!(pairs("ABS(TIMESTAMPDIFF(MINUTE, a.ts, b.ts)) < 1").len(), 5);
}

#[test]
fn max_by_passes_over_null_ranks_and_gives_the_least_value_among_ties() {
    let select = "MAX_BY(k, x), MIN_BY(x, price), MAX_BY(x, price) IS NULL, ST_Y(MIN_BY(place, x)), MAX_BY(k, 1)";
    assert_eq!(per_minute(select), ["p,1,true,0.5,p", "p,8,false,1.0,p"]);
}

#[test]
fn a_time_that_max_by_picks_is_an_event_time() {
    let peaks = "SELECT MAX_BY(ts, x) AS peak FROM TUMBLE(f, ts, INTERVAL '1' MINUTE) GROUP BY window_end";
    assert_eq!(
        run(&format!("SELECT COUNT(*) FROM TUMBLE(({peaks}), peak, INTERVAL '1' HOUR) GROUP BY window_end")),
        ["2"]
    );
}
