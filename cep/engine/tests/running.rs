//! Rules as they run side by side: their state, faults, evidence and shared index.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use citypro_engine::limits::MAX_EVIDENCE;
use citypro_engine::{Engine, EngineError, Rows, compile};
use citypro_model::time::Watermark;

use crate::bench::{Bench, at, lines, table};

const CALLS_BACK: &str = "SELECT * FROM calls MATCH_RECOGNIZE (PARTITION BY number ORDER BY ts MEASURES B.ts AS again
                          PATTERN (A B) WITHIN INTERVAL '60' SECOND DEFINE B AS TRUE)";
const FIVE_IN_A_MINUTE: &str =
    "SELECT COUNT(*), SUM(speed) FROM TUMBLE(cars, ts, INTERVAL '1' MINUTE) GROUP BY window_end HAVING COUNT(*) >= 5";

fn road() -> Bench {
    Bench::default().feed("cars", "speed:int, lanes:float", "")
}

/// A hundred new numbers a second.
fn new_numbers(numbers: std::ops::Range<i64>) -> RecordBatch {
    let times =
        TimestampMicrosecondArray::from_iter_values(numbers.clone().map(|number| at("00:00:00") + number * 10_000));
    RecordBatch::try_from_iter([
        ("ts", Arc::new(times) as ArrayRef),
        ("number", Arc::new(Int64Array::from_iter_values(numbers))),
    ])
    .unwrap()
}

#[test]
fn a_million_unfinished_patterns_leave_no_state_behind() {
    let mut bench = Bench::default().feed("calls", "number:int", "").rule("rule", CALLS_BACK);
    let mut peak = 0;
    for first in (0..1_000_000).step_by(5_000) {
        assert!(bench.send_batch("calls", &new_numbers(first..first + 5_000)).is_empty());
        peak = peak.max(bench.engine.status("rule").unwrap().state_bytes);
    }
    assert!((1 << 20..8 << 20).contains(&peak), "only a minute of numbers is held, and it took {peak} bytes");
    bench.heartbeat("calls", "02:47:45");
    assert_eq!(bench.engine.status("rule").unwrap(), Default::default());
    assert!(bench.engine.save("rule").unwrap().len() < 200);
}

#[test]
fn a_rule_over_its_budget_says_what_it_forgot_and_the_others_go_on() {
    let mut bench = Bench::default().feed("calls", "number:int", "");
    bench.engine = Engine::with_state_budget(100_000);
    let mut bench = bench.rule("greedy", CALLS_BACK).rule("modest", "SELECT number FROM calls WHERE number = 2999");
    assert_eq!(lines(&bench.send_batch("calls", &new_numbers(0..3_000))), ["2999"]);
    assert!(bench.engine.status("greedy").unwrap().state_bytes <= 100_000);
    assert!(bench.engine.take_forgotten("greedy").unwrap().contains(&at("00:00:00")));
    assert_eq!([bench.engine.take_forgotten("greedy"), bench.engine.take_forgotten("modest")], [None, None]);
    assert_eq!(bench.run(&[("calls", "10:00:00,7 | 10:00:30,7")]), ["7,10:00:30"]);
}

#[test]
fn a_bad_cell_costs_one_row_and_a_division_by_zero_one_value_and_neither_stops_a_rule() {
    let mut bench = road()
        .rule("speeding", "SELECT 'speeding', speed FROM cars WHERE speed > 120")
        .rule("per_lane", "SELECT 'per lane', speed / lanes FROM cars");
    let results = bench.send("cars", "10:00:00,80,2 | 10:00:01,fast,2 | 10:00:02,130,0 | 10:00:03,90,3 | 10:00:04,,0");
    assert_eq!(lines(&results), ["per lane,", "per lane,", "per lane,30.0", "per lane,40.0", "speeding,130"]);
    assert_eq!(bench.refused.iter().map(|refusal| refusal.field.as_deref()).collect::<Vec<_>>(), [Some("speed")]);
    let status = bench.engine.status("per_lane").unwrap();
    assert_eq!((status.faults, status.last_fault.unwrap(), status.degraded), (1, "Divide by zero error".into(), None));
    assert_eq!(bench.engine.status("speeding").unwrap().faults, 0);
}

#[test]
fn an_overflow_or_a_bad_cast_is_a_fault_and_a_guarded_row_is_not() {
    /// As CSV spells a row of one null.
    const NULL: &str = "\"\"";
    let rows = "10:00:00,9223372036854775807,1 | 10:00:01,0,1e30 | 10:00:02,5,2";
    for (sql, expected, faults) in [
        ("SELECT speed + 1 FROM cars", &[NULL, "1", "6"][..], 1),
        ("SELECT CAST(lanes AS INT) FROM cars", &[NULL, "1", "2"], 1),
        ("SELECT speed FROM cars WHERE speed <> 0 AND 10 / speed = 2", &["5"], 0),
        ("SELECT SUM(speed) FROM TUMBLE(cars, ts, INTERVAL '1' HOUR) GROUP BY window_end", &[NULL], 1),
        (
            "SELECT SUM(speed) OVER (ORDER BY ts ROWS 1 PRECEDING) FROM cars WHERE speed > 0",
            &[NULL, "9223372036854775807"],
            1,
        ),
        (
            "SELECT SUM(10 / speed) FILTER (WHERE speed > 0), COUNT(*) FROM TUMBLE(cars, ts, INTERVAL '1' HOUR) GROUP BY window_end",
            &["2,3"],
            0,
        ),
    ] {
        let mut bench = road().rule("rule", sql);
        assert_eq!(bench.run(&[("cars", rows)]), expected, "{sql}");
        assert_eq!(bench.engine.status("rule").unwrap().faults, faults, "{sql}");
    }
}

#[test]
fn state_survives_new_comments_and_a_new_field_but_not_a_new_threshold() {
    let mut before = road().rule("rule", FIVE_IN_A_MINUTE);
    before.send("cars", "10:00:00,1,1 | 10:00:10,2,1 | 10:00:20,3,1");
    let saved = before.engine.save("rule").unwrap();

    let mut after = Bench::default().feed("cars", "plate:text, speed:int, lanes:float", "");
    let edited = |sql: &str| compile(sql, &after.catalog).unwrap();
    let (same, changed) = (
        edited(&format!("-- Queues.\n{}", FIVE_IN_A_MINUTE.replace("GROUP", "\n group"))),
        edited(&FIVE_IN_A_MINUTE.replace('5', "6")),
    );
    assert_ne!(same.fingerprint(), changed.fingerprint());
    assert!(matches!(after.engine.add_rule("rule", changed, Some(&saved)), Err(EngineError::ChangedPlan)));
    after.engine.add_rule("rule", same, Some(&saved)).unwrap();
    assert_eq!(after.run(&[("cars", "10:00:30,a,4,1 | 10:00:40,b,5,1")]), ["5,15"]);
}

#[test]
fn rules_that_differ_only_in_brackets_or_a_constant_have_different_fingerprints() {
    let selected = ["speed - (lanes - 1)", "speed - lanes - 1", "ST_Point(1, 2)", "ST_Point(1, 2.0000001)", "'1'", "1"];
    let fingerprint = |expr| compile(&format!("SELECT {expr} AS x FROM cars"), &road().catalog).unwrap().fingerprint();
    assert_eq!(std::collections::BTreeSet::from(selected.map(fingerprint)).len(), selected.len());
}

#[test]
fn damaged_or_newer_state_is_refused() {
    let mut bench = road().rule("rule", FIVE_IN_A_MINUTE);
    bench.send("cars", "10:00:00,1,1 | 10:00:10,2,1");
    let (saved, plan) = (bench.engine.save("rule").unwrap(), compile(FIVE_IN_A_MINUTE, &bench.catalog).unwrap());
    for index in 0..saved.len() {
        let mut flipped = saved.clone();
        flipped[index] ^= 2;
        let error = Engine::new().add_rule("rule", plan.clone(), Some(&flipped)).unwrap_err();
        assert_eq!(matches!(error, EngineError::UnknownFormat(_)), index == 4 || index == 5);
        assert!(Engine::new().add_rule("rule", plan.clone(), Some(&saved[..index])).is_err());
    }
}

#[test]
fn a_rule_made_again_under_its_name_starts_from_nothing() {
    let mut bench = road().rule("rule", FIVE_IN_A_MINUTE);
    bench.send("cars", "10:00:00,1,1 | 10:00:01,1,1 | 10:00:02,1,1 | 10:00:03,1,1");
    assert!(bench.engine.remove_rule("rule"));
    assert!(bench.rule("rule", FIVE_IN_A_MINUTE).run(&[("cars", "10:00:04,1,1")]).is_empty());
}

#[test]
fn a_replaced_table_applies_from_its_event_time() {
    let list = |rows| table("speed:int, note:text", rows);
    let mut bench =
        road().table("list", list("1,old")).rule("rule", "SELECT ts, note FROM cars JOIN list USING (speed)");
    bench.engine.replace_table("list", list("1,new | 2,added"), at("10:00:02")).unwrap();
    let error = bench.engine.replace_table("list", table("speed:float, note:text", "1.5,x"), 0).unwrap_err();
    assert!(error.to_string().contains("column `speed`"), "{error}");
    assert_eq!(
        bench.run(&[("cars", "10:00:00,2,1 | 10:00:02,1,1 | 10:00:01,1,1 | 10:00:03,2,1")]),
        ["10:00:01,old", "10:00:02,new", "10:00:03,added"]
    );
}

#[test]
fn a_result_has_its_place_and_cites_its_rows_up_to_the_cap() {
    let sql = "SELECT ST_Point(35.5, AVG(lanes)) FROM TUMBLE(cars, ts, INTERVAL '1' MINUTE) WHERE speed > 0 GROUP BY window_end";
    let mut bench = road().rule("rule", sql);
    bench.send("cars", &format!("10:00:00,0,1 | {}", ["10:00:01,1,33.5"; 40].join("|")));
    let output = bench.end().remove(0);
    assert_eq!(output.place(0), Some((35.5, 33.5)));
    let cited: Vec<_> = output.evidence(0).into_iter().map(|row| (row.feed, row.sequence)).collect();
    assert_eq!(cited, (1..=MAX_EVIDENCE as u64).map(|sequence| ("cars".into(), sequence)).collect::<Vec<_>>());
}

#[test]
fn a_sliding_result_cites_the_rows_of_its_frame() {
    let sql = "SELECT ts FROM cars QUALIFY COUNT(*) OVER (ORDER BY ts RANGE INTERVAL '10' SECOND PRECEDING) = 3";
    let mut bench = road().rule("rule", sql);
    let outputs = bench.send("cars", "10:00:00,1,1 | 10:00:20,1,1 | 10:00:25,1,1 | 10:00:30,1,1 | 10:09:00,1,1");
    assert_eq!(outputs[0].evidence(0).iter().map(|row| row.sequence).collect::<Vec<_>>(), [3, 2, 1]);
}

#[test]
fn a_row_behind_the_watermark_is_counted_and_reopens_nothing() {
    let mut bench = road().rule("rule", &FIVE_IN_A_MINUTE.replace('5', "1"));
    bench.heartbeat("cars", "11:00:00");
    let batch = &table("ts:timestamp, speed:int", "10:00:00,1");
    bench.engine.push("cars", Rows { edge: "edge", first_sequence: 0, batch, timeliness: None });
    assert!(bench.end().is_empty());
    assert_eq!(bench.engine.status("rule").unwrap().faults, 1);
}

#[test]
fn indexed_rules_give_what_each_would_alone() {
    let conditions = (0..6).flat_map(|n| {
        [
            format!("speed = {n}"),
            format!("speed IN ({n}, 7, 8, 9, NULL) AND lanes = 1"),
            format!("(speed = {n} OR speed = 1) AND lanes > 0"),
            format!("speed > {n} AND speed <= {n} + 2"),
            format!("{n} > lanes"),
            format!("speed = {n} OR lanes = 2"),
            format!("speed NOT IN ({n}, 7, 8, 9)"),
        ]
    });
    let rules: Vec<_> =
        conditions.map(|condition| format!("SELECT '{condition}', ts FROM cars WHERE {condition}")).collect();
    let rows = (0..40)
        .map(|n| format!("10:00:{n:02},{},{}", if n % 11 == 0 { String::new() } else { (n % 9).to_string() }, n % 4));
    let rows = rows.collect::<Vec<_>>().join("|");
    let mut alone: Vec<_> = rules.iter().flat_map(|sql| road().rule("rule", sql).run(&[("cars", &rows)])).collect();
    alone.sort();
    assert!(alone.len() > rules.len(), "the rules should have results to compare");
    assert_eq!(rules.iter().fold(road(), |bench, sql| bench.rule(sql, sql)).run(&[("cars", &rows)]), alone);
}

#[test]
fn a_rule_that_cannot_match_a_row_never_evaluates_it() {
    // The first condition faults on every row that reaches it.
    let rule = |speed: i32| format!("SELECT ts FROM cars WHERE 1 / lanes > 0 AND speed = {speed}");
    let mut bench = (0..200).fold(road(), |bench, speed| bench.rule(&speed.to_string(), &rule(speed)));
    bench.send("cars", "10:00:00,17,0 | 10:00:01,500,0");
    let reached: Vec<_> =
        (0..200).filter(|speed| bench.engine.status(&speed.to_string()).unwrap().faults > 0).collect();
    assert_eq!(reached, [17]);
}

#[test]
fn times_at_the_ends_of_their_range_stop_no_rule() {
    let times = [i64::MIN, i64::MIN + 1, -1, 0, i64::MAX - 2, i64::MAX - 1, i64::MAX];
    let batch = &RecordBatch::try_from_iter([(
        "ts",
        Arc::new(TimestampMicrosecondArray::from(times.to_vec()).with_timezone("UTC")) as ArrayRef,
    )])
    .unwrap();
    for sql in [
        "SELECT COUNT(*) FROM HOP(cars, ts, INTERVAL '1' HOUR, INTERVAL '3' HOUR) GROUP BY window_start",
        "SELECT COUNT(*) FROM HOP(cars, ts, INTERVAL '2' HOUR, INTERVAL '3' HOUR) GROUP BY window_start",
        "SELECT SURPRISE(COUNT(*)) OVER (ORDER BY window_end) FROM TUMBLE(cars, ts, INTERVAL '1' DAY, 'Asia/Tokyo') GROUP BY window_end",
        "SELECT COUNT(*) FROM SESSION(cars, ts, INTERVAL '1' HOUR) GROUP BY window_start",
        "SELECT COUNT(*) OVER (ORDER BY ts RANGE INTERVAL '1' HOUR PRECEDING) FROM cars",
        "SELECT a.ts FROM cars AS a LEFT JOIN cars AS b ON b.ts BETWEEN a.ts - INTERVAL '1' DAY AND a.ts + INTERVAL '1' DAY",
        "SELECT * FROM cars MATCH_RECOGNIZE (ORDER BY ts MEASURES COUNT(*) AS n PATTERN (A+) WITHIN INTERVAL '1' DAY)",
        "SELECT tick FROM TICKS(cars, ts, INTERVAL '1' SECOND)",
        "SELECT date_trunc('week', ts), EXTRACT(YEAR FROM ts), to_char(ts, '%Y'), TIMESTAMPDIFF(YEAR, ts, ts) FROM cars",
    ] {
        let mut bench = road().rule("rule", sql);
        let mut outputs = bench.engine.push("cars", Rows { edge: "edge", first_sequence: 0, batch, timeliness: None });
        outputs.extend(
            [i64::MIN + 1, 0, i64::MAX - 1, i64::MAX]
                .into_iter()
                .flat_map(|time| bench.engine.advance("cars", Watermark::at(time))),
        );
        assert!(!outputs.is_empty(), "{sql}");
    }
}
