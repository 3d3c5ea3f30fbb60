//! A rule over its budget keeps the keys that are in use.

use citypro_engine::Engine;

use crate::bench::{Bench, at, lines};

const BUDGET: u64 = 120_000;

/// Number 0 calls every ten seconds, and each other number once.
fn flooded(sql: &str) -> Vec<String> {
    let mut bench = Bench::default().feed("calls", "number:int, last:bool", "");
    bench.engine = Engine::with_state_budget(BUDGET);
    let mut bench = bench.rule("rule", sql);
    let mut outputs = Vec::new();
    for first in (0..2_000).step_by(20) {
        let row = |second: i64| {
            let number = if second % 10 == 0 { 0 } else { second };
            format!("10:{:02}:{:02},{number},false", second / 60, second % 60)
        };
        outputs.extend(bench.send("calls", &Vec::from_iter((first..first + 20).map(row)).join("|")));
        assert!(bench.engine.status("rule").unwrap().state_bytes <= BUDGET, "{sql}");
    }
    outputs.extend(bench.send("calls", "10:33:20,0,true | 10:33:20,1,true | 10:33:20,1999,true"));
    outputs.extend(bench.end());
    let forgotten = bench.engine.take_forgotten("rule").unwrap_or_else(|| panic!("nothing was evicted: {sql}"));
    assert!(forgotten.contains(&at("10:00:01")), "{sql}");
    assert_eq!(bench.engine.status("rule").unwrap().degraded, None);
    lines(&outputs)
}

#[test]
fn every_operator_with_keys_drops_the_idlest_and_keeps_the_busy_and_the_recent() {
    let counts = ["0,201", "1,1", "1999,2"];
    let grouped = |windows: &str| {
        format!(
            "SELECT number, COUNT(*) FROM {windows} GROUP BY number, window_start, window_end HAVING COUNT(*) FILTER (WHERE last) > 0"
        )
    };
    assert_eq!(flooded(&grouped("TUMBLE(calls, ts, INTERVAL '1' HOUR)")), counts);
    assert_eq!(
        flooded(&grouped("TABLE(SESSION(TABLE calls PARTITION BY number, DESCRIPTOR(ts), INTERVAL '1' HOUR))")),
        counts
    );
    let hops = flooded(&grouped("TABLE(HOP(TABLE calls, DESCRIPTOR(ts), INTERVAL '30' MINUTE, INTERVAL '1' HOUR))"));
    assert_eq!(hops, ["0,201", "0,21", "1,1", "1,1", "1999,2", "1999,2"]);
    let sliding = "SELECT number, n FROM (SELECT number, last, COUNT(*) OVER (PARTITION BY number ORDER BY ts
                   RANGE BETWEEN INTERVAL '1' HOUR PRECEDING AND CURRENT ROW) AS n FROM calls) WHERE last";
    assert_eq!(flooded(sliding), counts);
    let pattern = "SELECT * FROM calls MATCH_RECOGNIZE (PARTITION BY number ORDER BY ts MEASURES COUNT(*) AS n
                   PATTERN (A* B) WITHIN INTERVAL '1' HOUR DEFINE A AS NOT last, B AS last)";
    assert_eq!(flooded(pattern), counts);
}

#[test]
fn joins_drop_the_rows_of_the_idlest_keys() {
    let sides =
        "CREATE VIEW early AS SELECT * FROM calls WHERE NOT last; CREATE VIEW final AS SELECT * FROM calls WHERE last;";
    let pairs = flooded(&format!(
        "{sides} SELECT a.number FROM early a JOIN final b ON a.number = b.number
         AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR"
    ));
    assert_eq!(pairs, [vec!["0"; 200], vec!["1999"]].concat());
    let latest = flooded(&format!(
        "{sides} SELECT b.number, a.ts FROM final b ASOF JOIN early a MATCH_CONDITION (b.ts >= a.ts) ON a.number = b.number"
    ));
    assert_eq!(latest, ["0,10:33:10", "1,", "1999,10:33:19"]);
}

#[test]
fn rows_that_wait_for_the_watermark_go_oldest_first() {
    let mut bench = Bench::default().feed("calls", "number:int", "lateness = '1d'");
    bench.engine = Engine::with_state_budget(10_000);
    let mut bench = bench
        .rule("rule", "SELECT MIN(number), MAX(number) FROM TUMBLE(calls, ts, INTERVAL '1' HOUR) GROUP BY window_end");
    let rows = (0..1_000).map(|second| format!("10:{:02}:{:02},{second}", second / 60, second % 60));
    let results = bench.run(&[("calls", &Vec::from_iter(rows).join("|"))]);
    let forgotten = bench.engine.take_forgotten("rule").unwrap();
    let first_kept = (forgotten.end() - at("10:00:00")) / 1_000_000 + 1;
    assert_eq!(*forgotten.start(), at("10:00:00"));
    assert_eq!(results, [format!("{first_kept},999")]);
    assert!(first_kept < 900);
}
