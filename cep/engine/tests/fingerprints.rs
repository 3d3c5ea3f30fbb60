//! What a rule's state is known by. A pinned value that changes may restart rules in an upgrade, so find out why first.

use citypro_engine::{EngineError, compile};

use crate::bench::{Bench, table};

fn calls() -> Bench {
    Bench::default().feed("calls", "id:int, zone:text, level:float", "").table("zones", table("zone:text", "north"))
}

#[test]
fn a_fingerprint_is_the_same_in_every_build() {
    let rules = [
        "SELECT id, UPPER(zone) || '!' AS shout FROM calls WHERE level > 2.5 AND zone LIKE 'n%' AND id IS NOT NULL",
        "SELECT CASE WHEN id > 1 THEN ts + INTERVAL '5' SECOND END AS due, ST_Point(1, 2) AS place FROM calls JOIN zones USING (zone)",
        "SELECT zone, AVG(level) AS mean FROM HOP(calls, ts, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE) GROUP BY window_end, zone",
        "SELECT LAG(id) OVER (PARTITION BY zone ORDER BY ts) AS earlier FROM calls",
        "SELECT a.id FROM calls a JOIN calls b ON b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' MINUTE AND b.level > a.level",
        "SELECT n FROM calls MATCH_RECOGNIZE (ORDER BY ts MEASURES COUNT(*) AS n PATTERN (A B+) DEFINE B AS id > A.id)",
    ];
    let pinned = [
        "e2f47369372f580522e23be0f92bd3eb",
        "5fe92ed6ebc59d7ee8881f0529100bf5",
        "d32c234bfb2d862613762e3bb0432759",
        "be8eaf8185b929c1613cdbb5291f98c7",
        "44d90578e7f973e09020fbfddb2f5e4e",
        "7126ebb38aa93f5ab727a586b2a77438",
    ];
    assert_eq!(rules.map(|sql| compile(sql, &calls().catalog).unwrap().fingerprint()), pinned);
}

/// The second stands for the first as another version of DataFusion might plan it, with one more step.
#[test]
fn a_rule_resumes_its_state_under_other_expressions_but_not_under_other_windows() {
    let count = |minutes: u32, having: &str| {
        let sql =
            format!("SELECT COUNT(*) FROM TUMBLE(calls, ts, INTERVAL '{minutes}' MINUTE) GROUP BY window_end {having}");
        compile(&sql, &calls().catalog).unwrap()
    };
    let (mut before, mut after) = (calls(), calls());
    before.engine.add_rule("rule", count(1, ""), None).unwrap();
    before.send("calls", "10:00:00,1,a,1 | 10:00:10,2,a,1 | 10:00:20,3,a,1");
    let saved = before.engine.save("rule").unwrap();

    assert!(matches!(after.engine.resume_rule("rule", count(2, ""), Some(&saved)), Err(EngineError::ChangedPlan)));
    after.engine.resume_rule("rule", count(1, "HAVING COUNT(*) > 0"), Some(&saved)).unwrap();
    assert_eq!(after.run(&[("calls", "10:00:30,4,a,1")]), ["4"]);
}
