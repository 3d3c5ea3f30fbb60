//! State that an earlier build saved. If this fails, rules would lose their state in an upgrade: either undo the change,
//! or raise the format's number and run the test with `CITYPRO_SAVE_STATE` set.

use citypro_engine::{Engine, Plan, compile};

use crate::bench::{Bench, lines};

const LATEST_FORMAT: u16 = 2;

/// Each operator that keeps state is in here.
const RULE: &str = "
    SELECT 'hop', COUNT(DISTINCT x) + SUM(x) + AVG(x) FROM HOP(f, ts, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE) GROUP BY window_end
    UNION ALL SELECT 'session', SUM(x) FROM SESSION(f, ts, INTERVAL '1' MINUTE) GROUP BY window_end
    UNION ALL SELECT 'over', MAX(x) OVER (w ROWS 2 PRECEDING) + LAG(x, 2) OVER w FROM f WINDOW w AS (ORDER BY ts)
    UNION ALL SELECT 'join', a.x FROM f AS a JOIN f AS b ON b.ts = a.ts + INTERVAL '40' SECOND
    UNION ALL SELECT 'as of', b.x FROM f AS a ASOF JOIN f AS b MATCH_CONDITION (a.ts > b.ts)
    UNION ALL SELECT 'ticks', EXTRACT(SECOND FROM tick) FROM TICKS(f, ts, INTERVAL '30' SECOND)
    UNION ALL SELECT 'outlook', SURPRISE(COUNT(*)) OVER (ORDER BY window_end) FROM TUMBLE(f, ts, INTERVAL '5' SECOND) GROUP BY window_end
    UNION ALL SELECT 'pattern', n FROM f MATCH_RECOGNIZE (ORDER BY ts MEASURES COUNT(*) AS n PATTERN (A+) DEFINE A AS x >= FIRST(x))";

#[test]
fn state_in_every_format_still_restores() {
    if std::env::var_os("CITYPRO_SAVE_STATE").is_some() {
        std::fs::write(path(LATEST_FORMAT), with_state().engine.save("rule").unwrap()).unwrap();
    }
    for format in 1..=LATEST_FORMAT {
        let saved = std::fs::read(path(format)).unwrap();
        check(|engine, plan| engine.add_rule("rule", plan, Some(&saved)).unwrap());
        check(|engine, plan| engine.resume_rule("rule", plan, Some(&saved)).unwrap());
    }
}

fn path(format: u16) -> String {
    format!("{}/tests/saved_state/format_{format}.bin", env!("CARGO_MANIFEST_DIR"))
}

fn bench() -> Bench {
    Bench::default().feed("f", "x:int", "")
}

fn with_state() -> Bench {
    let mut bench = bench().rule("rule", RULE);
    bench.send("f", "10:00:00,1 | 10:00:10,2 | 10:00:20,3");
    bench
}

fn check(restore: impl FnOnce(&mut Engine, Plan)) {
    let mut restored = bench();
    let plan = compile(RULE, &restored.catalog).unwrap();
    restore(&mut restored.engine, plan);
    let [original, restored] =
        [with_state(), restored].map(|mut bench| lines(&[bench.send("f", "10:00:40,4"), bench.end()].concat()));
    assert_eq!(restored, original);
    assert!(
        ["hop,16.5", "session,10.0", "over,6.0", "join,1.0", "pattern,4.0"]
            .iter()
            .all(|row| restored.contains(&row.to_string())),
        "{restored:?}"
    );
}
