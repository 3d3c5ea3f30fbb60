//! A fault makes its own expression null, and nothing else.

use crate::bench::Bench;

const ROWS: &str = "10:00:00,1,4,2,false | 10:00:01,2,6,0,true | 10:00:02,3,1,0,false";

#[test]
fn a_fault_is_null_in_every_form_of_rule() {
    let pattern = |measure: &str, condition: &str| {
        format!(
            "SELECT * FROM calls MATCH_RECOGNIZE (ORDER BY ts MEASURES B.id AS id, {measure} AS x
             AFTER MATCH SKIP TO NEXT ROW PATTERN (A B) WITHIN INTERVAL '1' MINUTE DEFINE B AS {condition})"
        )
    };
    let cases: [(&str, &[&str]); 13] = [
        ("SELECT id, hurt / units FROM calls WHERE severe", &["2,"]),
        ("SELECT id FROM calls WHERE hurt / units > 1 OR severe", &["1", "2"]),
        ("SELECT id FROM calls WHERE NOT (hurt / units > 1 AND severe)", &["1", "3"]),
        ("SELECT id FROM calls WHERE hurt / units IS NULL", &["2", "3"]),
        ("SELECT id, COALESCE(hurt / units, -1) FROM calls", &["1,2", "2,-1", "3,-1"]),
        ("SELECT CASE WHEN hurt / units > 1 THEN 'many' ELSE 'few' END FROM calls", &["few", "few", "many"]),
        (
            "SELECT COUNT(*), SUM(hurt), AVG(hurt / units) FROM TUMBLE(calls, ts, INTERVAL '1' HOUR) GROUP BY window_end",
            &["3,11,2.0"],
        ),
        (
            "SELECT COUNT(*), SUM(hurt + 9223372036854775000) FROM TUMBLE(calls, ts, INTERVAL '1' HOUR) GROUP BY window_end",
            &["3,"],
        ),
        ("SELECT COUNT(*) OVER (ORDER BY ts), SUM(hurt / units) OVER (ORDER BY ts) FROM calls", &["1,2", "2,2", "3,2"]),
        (
            "SELECT a.id, b.id FROM calls a JOIN calls b ON b.ts = a.ts + INTERVAL '1' SECOND
             AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND AND (a.hurt / b.units > 1 OR b.severe)",
            &["1,2"],
        ),
        (&pattern("A.hurt / B.units", "A.hurt / B.units > 1 OR B.severe"), &["2,"]),
        (&pattern("0", "A.hurt * 9223372036854775807 > B.hurt OR B.severe"), &["2,0"]),
        (&pattern("SUM(hurt + 9223372036854775000)", "B.severe"), &["2,"]),
    ];
    for (sql, expected) in cases {
        let mut bench =
            Bench::default().feed("calls", "id:int, hurt:int, units:int, severe:bool", "").rule("rule", sql);
        assert_eq!(bench.run(&[("calls", ROWS)]), expected, "{sql}");
        let status = bench.engine.status("rule").unwrap();
        assert!(status.faults > 0 && status.degraded.is_none(), "{sql}: {status:?}");
    }
}
