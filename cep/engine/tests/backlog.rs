//! Many edges' rows that fall due at once come out as they would a few at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::Int64Type;
use citypro_engine::{Engine, Output, Rows, compile};
use citypro_model::time::Watermark;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::bench::Bench;

/// First heard from in another order than that of their names.
const EDGES: [&str; 4] = ["north", "east", "west", "centre"];
const ROWS_PER_EDGE: usize = 20_000;

/// Each edge's times. Many are equal, within an edge and across them.
fn times() -> [Vec<i64>; 4] {
    let dice = &mut StdRng::seed_from_u64(1);
    [3, 2, 2, 8].map(|longest_gap| {
        let step = |time: &mut i64, _| {
            *time += dice.random_range(0..longest_gap);
            Some(*time)
        };
        (0..ROWS_PER_EDGE).scan(0, step).collect()
    })
}

fn number(edge: usize, row: usize) -> i64 {
    (edge * ROWS_PER_EDGE + row) as i64
}

/// Gives the watermarks only after every row. Halfway through the rows, the rule moves to a new engine.
fn run(sql: &str, watermarks: impl Iterator<Item = i64>) -> Vec<Output> {
    let mut bench = Bench::default().feed("calls", "number:int", "").rule("rule", sql);
    let mut outputs = Vec::new();
    for (edge, times) in times().iter().enumerate() {
        for (first, times) in (0..).step_by(7_000).zip(times.chunks(7_000)) {
            let numbers = (first..first + times.len()).map(|row| number(edge, row));
            let columns: [(&str, ArrayRef); 2] = [
                ("ts", Arc::new(TimestampMicrosecondArray::from(times.to_vec()))),
                ("number", Arc::new(Int64Array::from_iter_values(numbers))),
            ];
            let batch = &RecordBatch::try_from_iter(columns).unwrap();
            let rows = Rows { edge: EDGES[edge], first_sequence: first as u64, batch, timeliness: None };
            outputs.extend(bench.engine.push("calls", rows));
        }
        if edge == 1 {
            let saved = std::mem::replace(&mut bench.engine, Engine::new()).save("rule").unwrap();
            bench.engine.add_rule("rule", compile(sql, &bench.catalog).unwrap(), Some(&saved)).unwrap();
        }
    }
    outputs.extend(
        watermarks
            .map(Watermark::at)
            .chain([Watermark::END])
            .flat_map(|watermark| bench.engine.advance("calls", watermark)),
    );
    outputs
}

#[test]
fn a_backlog_is_handed_on_in_pieces_by_time_then_edge_then_arrival() {
    let mut expected = Vec::new();
    for (edge, times) in times().iter().enumerate() {
        expected.extend(times.iter().enumerate().map(|(row, time)| (*time, EDGES[edge], number(edge, row))));
    }
    expected.sort_unstable();

    let outputs = run("SELECT number, COUNT(*) OVER (ORDER BY ts ROWS 1 PRECEDING) FROM calls", [].into_iter());
    let numbers = outputs.iter().flat_map(|output| output.rows.column(0).as_primitive::<Int64Type>().values());
    assert!(numbers.eq(expected.iter().map(|(.., number)| number)));
    assert!(outputs.iter().all(|output| output.rows.num_rows() < expected.len() / 2));
}

#[test]
fn a_backlog_of_pairs_keeps_its_ids_and_evidence() {
    let sql = "SELECT a.number, LAG(b.number) OVER (ORDER BY a.ts) FROM calls a
               JOIN calls b ON a.number = b.number AND a.ts = b.ts WHERE a.number % 2 = 0";
    let identities = |outputs: Vec<Output>| {
        let of_rows = |output: &Output| {
            Vec::from_iter((0..output.rows.num_rows()).map(|row| (output.digest(row), output.evidence(row))))
        };
        Vec::from_iter(outputs.iter().flat_map(of_rows))
    };
    let at_once = identities(run(sql, [].into_iter()));
    assert_eq!(at_once.len(), EDGES.len() * ROWS_PER_EDGE / 2);
    assert!(at_once == identities(run(sql, (0..80_000).step_by(1_000))));
}
