//! What a rule may do with a pseudonym.

use citypro_engine::compile;

use crate::bench::{Bench, table};

fn pseudonym(key: &str, letter: &str) -> String {
    format!("{key}~{}", letter.repeat(43))
}

fn city() -> Bench {
    let mut bench = Bench::default()
        .feed("calls", "phone:text, called:text, note:text", "")
        .feed("cards", "phone:text", "")
        .table("watched", table("phone:text", &pseudonym("tel", "a")))
        .table("unconverted", table("phone:text", &format!("{}|555", pseudonym("tel", "a"))))
        .table("empty", table("phone:text", "555").slice(0, 0));
    for (feed, column, key) in [("calls", "phone", "tel"), ("calls", "called", "tel"), ("cards", "phone", "bank")] {
        bench.catalog.mark_pseudonym(feed, column, key);
    }
    bench.catalog.add_rule("callers", "SELECT ts, phone AS who FROM calls");
    bench
}

fn in_full(sql: &str) -> String {
    sql.replace("$tel", &format!("'{}'", pseudonym("tel", "a")))
        .replace("$bank", &format!("'{}'", pseudonym("bank", "a")))
        .replace("$hours", "TUMBLE(calls, ts, INTERVAL '1' HOUR) GROUP BY window_end")
        .replace("$pattern", "calls MATCH_RECOGNIZE (ORDER BY ts")
}

#[test]
fn a_misuse_is_refused_at_its_place_however_far_the_pseudonym_has_come() {
    const PLAIN: &str = "compares a pseudonym under key `tel` with a plain value";
    const OTHER_KEY: &str = "key `tel` with a pseudonym under key `bank`";
    let catalog = city().catalog;
    for (marked, cause) in [
        ("SELECT 1 FROM calls WHERE note = 'x' AND @phone = '555'", PLAIN),
        ("SELECT 1 FROM calls WHERE @phone <> note", PLAIN),
        ("SELECT 1 FROM (SELECT MAX_BY(phone, ts) AS p FROM $hours) WHERE @p = '555'", PLAIN),
        ("SELECT 1 FROM calls QUALIFY @LEAD(phone) OVER (ORDER BY ts) = '555'", PLAIN),
        (
            "SELECT 1 FROM $pattern MEASURES MAX(CASE CLASSIFIER() WHEN 'A' THEN phone END) AS p PATTERN (A)) WHERE @p = '555'",
            PLAIN,
        ),
        ("SELECT 1 FROM calls WHERE @phone IN ($tel, '555')", PLAIN),
        ("SELECT 1 FROM calls WHERE @phone = $bank", OTHER_KEY),
        ("SELECT 1 FROM calls WHERE @note = $tel", "a plain value with a pseudonym"),
        ("SELECT 1 FROM calls WHERE @phone NOT IN (SELECT phone FROM unconverted)", PLAIN),
        ("SELECT 1 FROM calls JOIN cards USING (ts, @phone)", OTHER_KEY),
        ("SELECT 1 FROM calls a ASOF JOIN cards b MATCH_CONDITION (a.ts >= b.ts) ON @a.phone = b.phone", OTHER_KEY),
        (
            "SELECT 1 FROM calls a WHERE NOT EXISTS (SELECT 1 FROM cards WHERE ts = a.ts AND @a.phone = phone)",
            OTHER_KEY,
        ),
        ("SELECT 1 FROM calls WHERE @phone LIKE '+961%'", "`LIKE` cannot read a pseudonym"),
        ("SELECT 1 FROM calls WHERE @phone < called", "`<` cannot read"),
        ("SELECT CAST(@phone AS BIGINT) FROM calls", "`CAST` cannot read"),
        ("SELECT @UPPER(phone) FROM calls", "`UPPER` cannot read"),
        ("SELECT @LISTAGG(phone) FROM $hours", "`LISTAGG` cannot read"),
        ("SELECT @COALESCE(phone, 'none') FROM calls", "`COALESCE` mixes"),
        ("SELECT @CASE WHEN note = 'x' THEN phone ELSE note END FROM calls", "`CASE` mixes"),
        ("SELECT @CASE phone WHEN '555' THEN 1 END FROM calls", PLAIN),
        ("SELECT @LAG(phone, 1, 'none') OVER (ORDER BY ts) FROM calls", "`LAG` mixes"),
        ("SELECT phone FROM calls UNION ALL @SELECT phone FROM cards", "`phone` in UNION ALL mixes"),
        ("SELECT 1 FROM (SELECT NULL AS p FROM cards UNION ALL SELECT phone FROM calls) WHERE @p = '5'", PLAIN),
        ("CREATE VIEW v AS SELECT COALESCE(phone, called) AS p FROM calls; SELECT 1 FROM v WHERE @p = '5'", PLAIN),
        ("CREATE FUNCTION f(p TEXT) RETURNS TEXT RETURN p; SELECT 1 FROM calls WHERE f(@phone) = '5'", PLAIN),
        ("SELECT 1 FROM callers WHERE @who = '555'", PLAIN),
        ("SELECT 1 FROM $hours HAVING @MAX(phone) FILTER (WHERE note = 'x') = '5'", PLAIN),
        ("SELECT 1 FROM calls QUALIFY @LAG(phone) OVER (ORDER BY ts) = note", PLAIN),
        ("SELECT 1 FROM calls QUALIFY @MIN(phone) OVER (ORDER BY ts) = note", PLAIN),
        ("SELECT 1 FROM $pattern PATTERN (A B) DEFINE B AS @A.phone = B.note)", PLAIN),
        ("SELECT 1 FROM $pattern PATTERN (A B) DEFINE B AS @PREV(phone) = note)", PLAIN),
        ("SELECT 1 FROM $pattern MEASURES MAX(A.phone) AS p PATTERN (A+) DEFINE A AS TRUE) WHERE @p = '5'", PLAIN),
    ] {
        let marked = in_full(marked);
        let error = compile(&marked.replace('@', ""), &catalog).map(drop).expect_err(&marked);
        assert!(error.message.contains(cause) && error.suggestion.is_some(), "{marked}\n{error}");
        assert_eq!(error.column, marked.find('@').unwrap() as u64 + 1, "{marked}\n{error}");
    }
}

#[test]
fn a_plan_says_which_of_its_columns_are_pseudonyms() {
    let catalog = city().catalog;
    for (sql, keys) in [
        ("SELECT * FROM calls WHERE phone IN ($tel, NULL) AND called <> phone AND phone IS NOT NULL", "- tel tel -"),
        ("SELECT phone, COUNT(DISTINCT called), MAX(called), MAX(note) FROM $hours, phone", "tel - tel -"),
        (
            "SELECT LAG(called) OVER w, COUNT(phone) OVER w FROM calls WINDOW w AS (PARTITION BY phone ORDER BY ts)",
            "tel -",
        ),
        ("SELECT NULLIF(phone, called), CASE WHEN note = 'x' THEN phone END, phone = called FROM calls", "tel tel -"),
        ("SELECT w.phone, e.phone FROM calls JOIN watched w USING (phone) LEFT JOIN empty e USING (phone)", "tel -"),
        ("SELECT a.phone, b.phone FROM calls a JOIN cards b USING (ts)", "tel bank"),
        ("SELECT who FROM callers UNION ALL SELECT called FROM calls", "tel"),
        (
            "SELECT * FROM $pattern MEASURES A.phone AS p, COUNT(B.phone) AS n PATTERN (A B) DEFINE B AS phone = A.called)",
            "tel -",
        ),
    ] {
        let plan = compile(&in_full(sql), &catalog).unwrap_or_else(|error| panic!("{sql}\n{error}"));
        let found = Vec::from_iter(plan.pseudonym_keys().iter().map(|key| key.as_deref().unwrap_or("-")));
        assert_eq!(found.join(" "), keys, "{sql}");
    }
}

#[test]
fn a_converted_list_finds_its_callers() {
    let rows = format!("10:00:00,{},,watched|10:00:01,{},,other", pseudonym("tel", "a"), pseudonym("tel", "b"));
    let mut bench = city().rule("hit", "SELECT note FROM calls WHERE phone IN (SELECT phone FROM watched)");
    assert_eq!(bench.run(&[("calls", &rows)]), ["watched"]);
}
