//! A rule that would take too much memory gets a fault, or is stopped. Its neighbours go on.

use citypro_engine::EngineError;

use crate::bench::{Bench, lines};

#[global_allocator]
static ALLOCATOR: citypro_memory::Metered = citypro_memory::Metered;

fn calls() -> Bench {
    Bench::default().feed("calls", "id:int, phone:text", "")
}

#[test]
fn a_value_that_would_be_too_large_is_a_fault_of_its_row_even_if_it_is_constant() {
    for (inner, expected) in [("phone", ["1,0", "2,"]), ("'x'", ["1,", "2,"])] {
        let sql = format!("SELECT id, LENGTH(REPEAT(REPEAT(REPEAT({inner}, 1000), 1000), 1000)) FROM calls");
        let mut bench = calls().rule("rule", &sql.replace("phone", "REPLACE(phone, 'none', '')"));
        assert_eq!(bench.run(&[("calls", "10:00:00,1,none | 10:00:01,2,x")]), expected);
        let status = bench.engine.status("rule").unwrap();
        assert!(status.last_fault.unwrap().contains("over 16 MiB") && !status.is_stopped);
    }
}

#[test]
fn a_rule_that_needs_too_much_for_one_batch_is_stopped_and_gives_none_of_it() {
    let phone = "5".repeat(4_000);
    let rows = Vec::from_iter((0..1_000).map(|id| format!("10:{:02}:{:02},{id},{phone}", id / 60, id % 60))).join("|");
    let constant = format!("SELECT phone || '{0}', '{0}' || phone FROM calls", "x".repeat(100_000));
    for sql in [
        "SELECT REPEAT(phone, 1000) FROM calls",
        "SELECT STRING_AGG(phone, ',') OVER (ORDER BY ts) FROM calls",
        "SELECT a.phone, b.phone FROM calls a JOIN calls b ON b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR",
        &constant,
    ] {
        let mut bench = calls().rule("greedy", sql).rule("modest", "SELECT id FROM calls WHERE id = 7");
        assert_eq!(lines(&[bench.send("calls", &rows), bench.end()].concat()), ["7"], "{sql:.99}");
        let status = bench.engine.status("greedy").unwrap();
        assert!(status.is_stopped && status.degraded.unwrap().contains("256 MiB"), "{sql:.99}");
        assert!(matches!(bench.engine.save("greedy"), Err(EngineError::Stopped(_))));
    }
}

#[test]
fn a_large_value_that_is_only_measured_is_made_a_few_rows_at_a_time() {
    let rows = Vec::from_iter((0..100).map(|id| format!("10:00:00,{id},{}", "5".repeat(4_000)))).join("|");
    let mut bench = calls().rule("rule", "SELECT id FROM calls WHERE OCTET_LENGTH(REPEAT(phone, 1000)) = id * 1000000");
    assert_eq!(bench.run(&[("calls", &rows)]), ["4"]);
    assert_eq!(bench.engine.status("rule").unwrap().faults, 0);
}
