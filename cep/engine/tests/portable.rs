//! What another engine is given, and the span of time that lets a rule move to it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use citypro_engine::portable::{Cell, Pattern, PortableStep, Reach, Row};
use citypro_engine::{Catalog, Engine, Feed, Output, Plan, Rows, compile};
use citypro_model::time::Watermark;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

const SECOND: i64 = 1_000_000;

fn row(second: i64, n: i64) -> RecordBatch {
    let at: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![second * SECOND]).with_timezone("UTC"));
    RecordBatch::try_from_iter([("at", at), ("n", Arc::new(Int64Array::from(vec![n])))]).unwrap()
}

fn plan(sql: &str) -> Plan {
    let mut catalog = Catalog::default();
    for name in ["a", "b"] {
        catalog.add_feed(Feed {
            name: name.into(),
            schema: row(0, 0).schema(),
            time_column: "at".into(),
            late_horizon: None,
        });
    }
    compile(sql, &catalog).unwrap()
}

fn pattern(clause: &str) -> String {
    format!("SELECT * FROM a MATCH_RECOGNIZE (ORDER BY at MEASURES COUNT(*) AS size {clause})")
}

/// Runs the same rows every time, but only those of these seconds, and ends with that watermark.
fn run(plan: &Plan, seconds: Range<i64>) -> Vec<Output> {
    let (mut engine, mut random, mut outputs) = (Engine::new(), StdRng::seed_from_u64(1), Vec::new());
    engine.add_rule("rule", plan.clone(), None).unwrap();
    for first_sequence in 0..300_i64 {
        let (feed, second) = (["a", "b"][random.random_range(0..2)], first_sequence / 2);
        let batch = &row(second, random.random_range(0..4));
        if seconds.contains(&second) {
            let first_sequence = first_sequence.cast_unsigned();
            outputs.extend(engine.push(feed, Rows { edge: "edge@1", first_sequence, batch, timeliness: None }));
        }
    }
    outputs.extend(["a", "b"].into_iter().flat_map(|feed| engine.advance(feed, Watermark::at(seconds.end * SECOND))));
    outputs
}

fn digests(outputs: &[Output], times: Range<i64>) -> BTreeSet<[u8; 16]> {
    let rows = outputs.iter().flat_map(|output| (0..output.rows.num_rows()).map(move |row| (output, row)));
    rows.filter(|(output, row)| times.contains(&output.time(*row))).map(|(output, row)| output.digest(row)).collect()
}

fn bounded_rules() -> Vec<(String, i64)> {
    let join = "a AS x LEFT JOIN b AS y ON x.n = y.n AND y.at BETWEEN x.at - INTERVAL '2' SECOND AND x.at + INTERVAL '3' SECOND";
    let count = |rows: &str| format!("SELECT COUNT(*) AS total FROM {rows} GROUP BY window_start, window_end");
    vec![
        ("SELECT n FROM a WHERE n > 1 UNION ALL SELECT n FROM b".into(), 0),
        (count("HOP(a, at, INTERVAL '4' SECOND, INTERVAL '12' SECOND)"), 12),
        (format!("SELECT x.n, y.at FROM {join}"), 5),
        (format!("CREATE VIEW v AS SELECT x.at FROM {join}; {}", count("TUMBLE(v, at, INTERVAL '10' SECOND)")), 18),
        ("SELECT n FROM a AS x WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.n = x.n AND b.at BETWEEN x.at AND x.at + INTERVAL '6' SECOND)".into(), 6),
        (pattern("AFTER MATCH SKIP TO NEXT ROW PATTERN (A X* B) WITHIN INTERVAL '9' SECOND DEFINE A AS n = 0, B AS n = 3"), 18),
        (pattern("PATTERN (A B+) WITHIN INTERVAL '7' SECOND DEFINE A AS n = 0, B AS n > 0"), 14),
    ]
}

#[test]
fn a_rule_that_reads_its_span_again_gives_exactly_what_it_had_yet_to_give() {
    for (sql, span) in bounded_rules() {
        let plan = plan(&sql);
        let reach @ Reach { held, back } = plan.portable().unwrap().reach().unwrap();
        assert_eq!(reach.span(), span * SECOND, "{sql}");
        let whole = run(&plan, 0..1000);
        for cut in (40..110).step_by(23) {
            let (before, after) = (i64::MIN..cut * SECOND - held, cut * SECOND - held..i64::MAX);
            let successor = run(&plan, (after.start - back) / SECOND..1000);
            assert_eq!(digests(&run(&plan, 0..cut), before.clone()), digests(&whole, before), "{sql}");
            assert_eq!(digests(&successor, after.clone()), digests(&whole, after.clone()), "{sql}");
            assert!(!digests(&whole, after).is_empty(), "{sql}");
        }
    }
}

#[test]
fn a_rule_that_can_depend_on_rows_of_any_age_has_no_span() {
    for sql in [
        "SELECT COUNT(*) AS n FROM SESSION(a, at, INTERVAL '5' SECOND) GROUP BY window_start, window_end".into(),
        pattern("AFTER MATCH SKIP TO NEXT ROW PATTERN (A B) DEFINE A AS n = 0, B AS n = 1"),
        // Whether a row starts a match or ends one depends on how many came before it.
        pattern("PATTERN (A B) WITHIN INTERVAL '5' SECOND DEFINE A AS n <= 1, B AS n >= 1"),
    ] {
        assert_eq!(plan(&sql).portable().unwrap().reach(), None, "{sql}");
    }
}

#[test]
fn results_that_cross_the_wire_keep_their_digests_and_evidence() {
    for (sql, _) in bounded_rules() {
        let plan = plan(&sql);
        for own in run(&plan, 0..40) {
            let sent = serde_json::from_str(&serde_json::to_string(&own.portable_rows()).unwrap()).unwrap();
            let theirs = plan.portable().unwrap().output(&plan, "rule", sent).unwrap();
            let marks = |output: &Output| {
                Vec::from_iter((0..own.rows.num_rows()).map(|row| (output.digest(row), output.evidence(row))))
            };
            assert_eq!((marks(&theirs), &theirs.rows), (marks(&own), &own.rows), "{sql}");
        }
    }
}

#[test]
fn a_result_that_does_not_fit_its_rule_is_an_error() {
    let (plan, origin) = (plan("SELECT n FROM a"), "a edge@1 0000000000000001 #0000000000000000");
    let take = |origin: &str, cells| plan.portable().unwrap().output(&plan, "rule", vec![Row(0, origin.into(), cells)]);
    assert!(take(origin, vec![Cell::Int(1)]).is_ok());
    for (origin, cells) in
        [(origin, vec![]), (origin, vec![Cell::Bool(true)]), (" #0", vec![Cell::Null]), ("a b z #0", vec![Cell::Null])]
    {
        assert!(take(origin, cells).unwrap_err().to_string().contains("a result's"));
    }
}

#[test]
fn a_sequence_is_read_back_with_its_repeats_and_what_each_term_excludes() {
    let sql = pattern(
        "PATTERN (A B* C{2,3}? D? E{2,} F) DEFINE A AS n IN (1, 2), B AS n > 2 AND n < 9, C AS n <> 2, D AS n >= 9 OR n = 0, F AS n = 2",
    );
    let PortableStep::Pattern(Pattern { terms, .. }) = plan(&sql).portable().unwrap().root.step else { panic!() };
    let terms = Vec::from_iter(terms.iter().map(|term| json!([term.min, term.max, term.is_greedy, term.excludes])));
    let expected = json!([
        [1, 1, true, [1, 3]],
        [0, null, true, [3, 5]],
        [2, 3, false, [5]],
        [0, 1, true, [5]],
        [2, null, true, []],
        [1, 1, true, []]
    ]);
    assert_eq!(json!(terms), expected);
}

#[test]
fn a_rule_with_no_portable_form_says_what_keeps_it() {
    for (sql, cause) in [
        ("SELECT LAG(n) OVER (ORDER BY at) FROM a".into(), "OVER"),
        ("SELECT LEAD(n) OVER (ORDER BY at) FROM a".into(), "LEAD"),
        ("SELECT MAX_BY(at, n) FROM TUMBLE(a, at, INTERVAL '1' HOUR) GROUP BY window_end".into(), "MAX_BY"),
        ("SELECT * FROM a MATCH_RECOGNIZE (ORDER BY at MEASURES MIN_BY(at, n) AS m PATTERN (X Y) DEFINE X AS n > 0)".into(), "MIN_BY"),
        ("SELECT * FROM a MATCH_RECOGNIZE (ORDER BY at MEASURES SUM(n * MATCH_NUMBER()) AS m PATTERN (X Y) DEFINE X AS n > 0)".into(), "MATCH_NUMBER"),
        ("SELECT POWER(n, 0.5) FROM a".into(), "`POWER`"),
        ("SELECT at + INTERVAL '1' MONTH FROM a".into(), "months"),
        (
            "SELECT COUNT(*) FROM TUMBLE(a, at, INTERVAL '1' DAY, 'Europe/Berlin') GROUP BY window_end".into(),
            "time zone",
        ),
        (pattern("PATTERN (A (B | C)) DEFINE A AS n = 1"), "alternatives"),
        (pattern("PATTERN ((A B)+ C) DEFINE A AS n = 1"), "groups"),
    ] {
        let refusal = plan(&sql).portable().unwrap_err().to_string();
        assert!(refusal.starts_with("only the native engine has") && refusal.contains(cause), "{refusal}");
    }
}

/// An engine that is written against protocol 1 reads exactly this.
#[test]
fn the_wire_form_of_a_plan_does_not_drift() {
    let plan = plan("SELECT n FROM a WHERE n > 5").portable().unwrap();
    let (n, int) = (&plan.results[0].name, "int");
    let scan = json!({ "step": "scan", "feed": "a", "inputs": [],
        "columns": [{ "name": n, "value": { "op": "column", "name": "n", "type": int } }] });
    let arguments = json!([{ "op": "literal", "value": 5, "type": int }, { "op": "column", "name": n, "type": int }]);
    let root = json!({ "step": "filter", "condition": { "op": "less", "type": "bool", "arguments": arguments }, "inputs": [scan] });
    let feeds = json!([{ "name": "a", "fields": [{ "name": "n", "type": int }] }]);
    assert_eq!(json!(plan), json!({ "feeds": feeds, "root": root, "results": [{ "name": n, "type": int }] }));
}
