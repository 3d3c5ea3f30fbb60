//! The quick ways to key state and to share a feed give what the plain ways do.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use citypro_engine::{Engine, Output, compile};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::bench::{Bench, at, lines};

const SECOND: i64 = 1_000_000;

struct Call {
    time: i64,
    /// Stands for a number, a text and a float.
    key: Option<i64>,
    is_opening: bool,
}

/// Of every length that keys are copied or compared differently at, and alike but for one byte.
fn text_of(key: i64) -> String {
    let padding = "é".repeat(key as usize % 12);
    if key % 2 == 0 { format!("{padding}{key}") } else { format!("{padding}{key}{padding}") }
}

fn calls() -> Bench {
    Bench::default().feed("calls", "number:int, name:text, share:float, opens:int", "lateness = '0s'")
}

fn send(bench: &mut Bench, calls: &[Call]) -> Vec<Output> {
    let keys = || calls.iter().map(|call| call.key);
    let columns: [(&str, ArrayRef); 5] = [
        ("ts", Arc::new(TimestampMicrosecondArray::from_iter_values(calls.iter().map(|call| call.time)))),
        ("number", Arc::new(keys().collect::<Int64Array>())),
        ("name", Arc::new(keys().map(|key| key.map(text_of)).collect::<StringArray>())),
        ("share", Arc::new(keys().map(|key| key.map(|key| -(key as f64))).collect::<Float64Array>())),
        ("opens", Arc::new(Int64Array::from_iter_values(calls.iter().map(|call| call.is_opening.into())))),
    ];
    bench.send_batch("calls", &RecordBatch::try_from_iter(columns).unwrap())
}

/// Bursts of many keys between lulls of few, so that slots are used again and given back. Nulls are rare, so that a
/// key meets batches with and without them.
fn bursts(dice: &mut StdRng) -> Vec<Call> {
    let mut time = at("00:00:00");
    let call = |row: usize| {
        let (keys, gap) = if row % 4_000 < 3_000 { (5_000, 1_000) } else { (4, SECOND) };
        time += dice.random_range(1..=gap);
        Call {
            time,
            key: dice.random_bool(0.998).then(|| dice.random_range(0..keys)),
            is_opening: dice.random_bool(0.7),
        }
    };
    (0..9_000).map(call).collect()
}

/// Sends batches of random sizes, and now and then moves the rule to a new engine.
fn stream(sql: &str, mut rest: &[Call], dice: &mut StdRng) -> Vec<String> {
    let (mut bench, mut outputs) = (calls().rule("rule", sql), Vec::new());
    while let Some(batch) = rest.split_off(..dice.random_range(1..400).min(rest.len())).filter(|rows| !rows.is_empty())
    {
        outputs.extend(send(&mut bench, batch));
        if dice.random_bool(0.05) {
            let saved = std::mem::replace(&mut bench.engine, Engine::new()).save("rule").unwrap();
            bench.engine.add_rule("rule", compile(sql, &bench.catalog).unwrap(), Some(&saved)).unwrap();
        }
    }
    outputs.extend(bench.end());
    lines(&outputs)
}

#[test]
fn groups_and_patterns_agree_with_a_plain_model_under_any_type_of_key() {
    let spell = |key: Option<i64>| key.map(|key| key.to_string()).unwrap_or_default();
    for (seed, key) in (0..).zip(["number", "name", "share", "name, number"]) {
        let dice = &mut StdRng::seed_from_u64(seed);
        let (rows, mut counts, mut waiting, mut matches) = (bursts(dice), BTreeMap::new(), BTreeMap::new(), Vec::new());
        for call in &rows {
            *counts.entry((call.time / (60 * SECOND), call.key)).or_insert(0) += 1;
            let openings: &mut Vec<i64> = waiting.entry(call.key).or_default();
            if call.is_opening {
                openings.push(call.time);
            } else {
                let lengths = openings.drain(..).rev().take_while(|time| call.time - time < 30 * SECOND).zip(2..);
                matches.extend(lengths.map(|(_, length)| format!("{},{length}", spell(call.key))));
            }
        }
        let mut groups: Vec<_> = counts.iter().map(|((_, key), count)| format!("{},{count}", spell(*key))).collect();
        groups.sort();
        matches.sort();
        assert!(groups.len() > 1_000 && matches.len() > 1_000);

        let sql = format!(
            "SELECT MIN(number), COUNT(*) FROM TUMBLE(calls, ts, INTERVAL '1' MINUTE) GROUP BY window_end, {key}"
        );
        assert_eq!(stream(&sql, &rows, dice), groups, "{sql}");
        let sql = format!(
            "SELECT who, length FROM calls MATCH_RECOGNIZE (PARTITION BY {key} ORDER BY ts
               MEASURES FIRST(A.number) AS who, COUNT(*) AS length AFTER MATCH SKIP TO NEXT ROW
               PATTERN (A+ B) WITHIN INTERVAL '30' SECOND DEFINE A AS opens = 1, B AS opens = 0)"
        );
        assert_eq!(stream(&sql, &rows, dice), matches, "{sql}");
    }
}

#[test]
fn indexed_rules_give_the_results_ids_and_evidence_that_each_would_alone() {
    let identities = |outputs: Vec<Output>| {
        let of_rows = |output: &Output| -> Vec<_> {
            (0..output.rows.num_rows())
                .map(|row| (output.rule.clone(), output.digest(row), output.evidence(row)))
                .collect()
        };
        outputs.iter().flat_map(of_rows).collect::<Vec<_>>()
    };
    let mut compared = 0;
    for seed in 0..12 {
        let dice = &mut StdRng::seed_from_u64(seed);
        let shapes = [
            "number = A",
            "name = 'T'",
            "share = -A.0",
            "number IN (A, B, NULL)",
            "number IN (A, B) AND number IN (B, 1)",
            "opens = 1 AND (name = 'T' OR name = '0')",
            "number + opens > 2 AND name = 'T'",
            "number IN (0, 1, 2, 3, A)",
        ];
        let shapes: Vec<_> = shapes.sample(dice, 2).collect();
        let mut rule = |number: usize| {
            let [a, b] = [(); 2].map(|()| dice.random_range(0..5));
            let condition = shapes[number % 2].replace("AND", "and").replace('A', &a.to_string());
            let condition = condition.replace('B', &b.to_string()).replace('T', &text_of(a));
            let answer = ["name, share", "COUNT(*) OVER (ORDER BY ts ROWS 2 PRECEDING)"][number / 2 % 2];
            (number.to_string(), format!("SELECT {answer} FROM calls WHERE {condition}"))
        };
        let rules: Vec<_> = (0..12).map(&mut rule).collect();
        // One row in fifty is late.
        let call = |row: i64| {
            let (delay, key) = (if dice.random_bool(0.02) { 5 } else { 0 }, dice.random_range(-1..6));
            Call { time: (row - delay) * SECOND, key: (key >= 0).then_some(key), is_opening: dice.random() }
        };
        let rows: Vec<_> = (0..100).map(call).collect();
        let run = |rules: &[(String, String)]| {
            let mut bench = rules.iter().fold(calls(), |bench, (name, sql)| bench.rule(name, sql));
            let outputs: Vec<_> = rows.chunks(20).flat_map(|rows| send(&mut bench, rows)).collect();
            identities([outputs, bench.end()].concat())
        };
        let (mut together, mut alone) = (run(&rules), rules.chunks(1).flat_map(run).collect::<Vec<_>>());
        together.sort();
        alone.sort();
        assert_eq!(together, alone, "seed {seed}");
        compared += alone.len();
    }
    assert!(compared > 1_000, "only {compared} results were compared");
}

#[test]
fn rules_that_share_their_work_keep_their_own_results_and_faults() {
    let rule =
        |number: i64| format!("SELECT name, 6 / opens FROM calls WHERE number IN ({number}, 9) AND share > -9.5");
    let mut bench = (0..5).fold(calls(), |bench, number| bench.rule(&number.to_string(), &rule(number)));
    let mut time = 0;
    let mut results = |bench: &mut Bench, calls: &[(i64, bool)]| {
        let calls = calls.iter().map(|&(key, is_opening)| {
            time += SECOND;
            Call { time, key: Some(key), is_opening }
        });
        let outputs = send(bench, &calls.collect::<Vec<_>>());
        let of_rule = |output: &Output| (output.rule.to_string(), lines(std::slice::from_ref(output)));
        outputs.iter().map(of_rule).collect::<BTreeMap<_, _>>()
    };
    let line = |key| format!("{},6", text_of(key));

    let given = results(&mut bench, &[(1, true), (9, true), (7, true), (1, true)]);
    assert_eq!((given.len(), &given["0"], &given["1"]), (5, &vec![line(9)], &vec![line(1), line(1), line(9)]));

    let given = results(&mut bench, &[(2, false), (3, true)]);
    assert_eq!(given, BTreeMap::from([("2".into(), vec![format!("{},", text_of(2))]), ("3".into(), vec![line(3)])]));
    assert_eq!([1, 2, 3].map(|rule| bench.engine.status(&rule.to_string()).unwrap().faults), [0, 1, 0]);
}
