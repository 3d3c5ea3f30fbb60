//! When `LEAD` gives its rows. The law's tests check what they hold.

use citypro_engine::compile;

use crate::bench::{Bench, lines};

fn bench(sql: &str) -> Bench {
    Bench::default().feed("f", "k:text, x:int", "lateness = '0s'").rule("rule", sql)
}

#[test]
fn a_row_waits_through_any_silence_for_its_next_until_the_input_ends() {
    let mut bench = bench("SELECT k, x, LEAD(x, 1, -1) OVER (PARTITION BY k ORDER BY ts) FROM f");
    assert!(bench.send("f", "10:00:00,p,1 | 10:00:01,q,2").is_empty());
    assert!(bench.heartbeat("f", "20:00:00").is_empty());
    assert_eq!(lines(&bench.send("f", "20:00:01,q,3 | 20:00:02,r,4")), ["q,2,3"]);
    assert_eq!(lines(&bench.end()), ["p,1,-1", "q,3,-1", "r,4,-1"]);
}

#[test]
fn a_partition_with_a_time_among_its_keys_ends_by_the_watermark() {
    let mut bench = bench("SELECT x, LEAD(x, 1, -1) OVER (PARTITION BY k, FLOOR(ts TO HOUR) ORDER BY ts) FROM f");
    assert!(bench.send("f", "10:00:00,p,1").is_empty());
    assert!(bench.heartbeat("f", "10:59:00").is_empty());
    assert_eq!(lines(&bench.heartbeat("f", "11:00:01")), ["1,-1"]);
    assert_eq!(bench.engine.status("rule").unwrap().state_bytes, 0);
}

#[test]
fn a_late_row_bears_on_results_of_any_age_unless_partitions_end() {
    let catalog = bench("SELECT x FROM f").catalog;
    let plan = |keys: &str| {
        let sql = format!("SELECT x FROM f QUALIFY LEAD(x) OVER (PARTITION BY {keys} ORDER BY ts) IS NULL");
        compile(&sql, &catalog).unwrap()
    };
    let (endless, hourly) = (plan("k").dependence(), plan("k, FLOOR(ts TO HOUR)").dependence());
    assert_eq!((endless.back, endless.ahead, endless.is_monotonic), (None, None, false));
    assert!(hourly.back.is_some() && hourly.ahead.is_some());
    assert!(plan("k").can_fire_for_lack_of("f"));
}
