//! What a wrong rule is told.

use citypro_engine::compile;

use crate::bench::{Bench, table};

fn refusal(sql: &str) -> String {
    let bench = Bench::default().feed("calls", "calling_num:text, ended:timestamp, charge:float, place:point", "");
    let mut catalog = bench.feed("units", "unit:text", "").table("staff", table("phone:text", "555")).catalog;
    catalog.add_rule("ping", "SELECT * FROM pong");
    catalog.add_rule("pong", "SELECT * FROM ping");
    compile(sql, &catalog).map(drop).expect_err(sql).to_string()
}

/// Each case is a rule with `@` at the place of its error, and part of the message.
fn assert_refused(cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(marked, part)| {
        let (message, column) = (refusal(&marked.replace('@', "")), marked.find('@').unwrap() + 1);
        let is_right = message.starts_with(&format!("line 1, column {column}: ")) && message.contains(part);
        (!is_right).then(|| format!("{marked}\n  {message}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn a_misspelt_name_gets_its_place_and_a_suggestion() {
    assert_eq!(
        refusal("-- Long calls.\nSELECT charge\nFROM calls WHERE calling_number = '1'"),
        "line 3, column 18: no field `calling_number` in `calls`; did you mean `calling_num`?"
    );
    assert_refused(&[
        ("CREATE VIEW unread AS SELECT @unitt FROM units; SELECT 1 FROM calls", "did you mean `unit`?"),
        (
            "SELECT @medain(charge) FROM TUMBLE(calls, ts, INTERVAL '1' DAY) GROUP BY window_end",
            "did you mean `median`?",
        ),
        ("SELECT 1 FROM @cals", "did you mean `calls`?"),
        ("SELECT @uper(unit) FROM units", "did you mean `upper`?"),
        ("SELECT @c.charge FROM calls AS a", "nothing in FROM is named `c`"),
        ("SELECT 1 FROM units WHERE unit = @\"E1\"", "single quotes"),
        ("SELECT @ts FROM calls JOIN units ON calls.ts = units.ts", "write `calls.ts` or `units.ts`"),
        ("SELECT 1 FROM TUMBLE(calls, ts, INTERVAL '1' DAY, @'Europe/Berln')", "did you mean `Europe/Berlin`?"),
        ("SELECT 1 FROM calls MATCH_RECOGNIZE (ORDER BY ts PATTERN (UP+) DEFINE @UPP AS TRUE)", "did you mean `UP`?"),
        ("CREATE FUNCTION f(speed INT) RETURNS INT RETURN @sped; SELECT f(1) FROM calls", "did you mean `speed`?"),
    ]);
}

#[test]
fn broken_syntax_is_pointed_at() {
    assert_refused(&[
        ("SELECT 1 FROM calls WHERE (charge > @) AND TRUE", "expected an expression"),
        ("SELECT 1 FROM calls WHERE @(charge > 1", "never closed"),
        ("SELECT 1 FROM calls WHERE calling_num = @'1", "unterminated"),
        ("SELECT 1 FROM calls WHERE calling_num = @‘1’", "plain '"),
        ("SELECT 1 FROM calls; @SELECT 2 FROM calls", "one SELECT"),
        ("SELECT 1 FROM calls MATCH_RECOGNIZE (ORDER BY ts PATTERN (A{3,2@}))", "smaller count first"),
        ("@", "expected the rule's SELECT"),
    ]);
}

#[test]
fn a_wrong_type_is_blamed_on_the_smallest_part() {
    assert_refused(&[
        ("SELECT 1 FROM calls WHERE charge > 1 AND @ts > TRUE", "Timestamp > Boolean"),
        ("SELECT 1 FROM calls WHERE @calling_num IN (112, 140)", "write '112'"),
        ("SELECT @9223372036854775807 + 1 FROM calls", "overflow"),
        ("SELECT 1 FROM calls WHERE @charge", "must be true or false"),
        ("SELECT 1 + @ST_Distance(place, charge) FROM calls", "ST_Distance(place, place)"),
        ("SELECT MAX_BY(charge, @place) OVER (ORDER BY ts) FROM calls", "values that have an order"),
        ("SELECT @MIN_BY(charge) OVER (ORDER BY ts) FROM calls", "what to rank its rows by"),
        ("SELECT SUM(@calling_num) OVER (ORDER BY ts) FROM calls", "needs a number"),
        ("SELECT 1 FROM TUMBLE(calls, ts, INTERVAL @'1' MONTH)", "fixed, positive length"),
        ("SELECT 1 FROM TUMBLE(calls, ts, INTERVAL @'0' SECOND)", "fixed, positive length"),
        ("SELECT ts FROM calls UNION ALL @SELECT unit FROM units", "a timestamp on one side"),
    ]);
}

#[test]
fn a_query_that_could_never_be_final_is_told_how_to_mend_it() {
    assert_refused(&[
        ("SELECT COUNT(*) FROM calls GROUP BY @calling_num", "TUMBLE(feed, ts"),
        ("@SELECT DISTINCT unit FROM units", "never be final"),
        ("SELECT 1 FROM calls JOIN @units ON unit = calling_num", "BETWEEN"),
        ("SELECT 1 FROM calls JOIN @units ON units.ts > calls.ts", "one direction only"),
        ("SELECT 1 FROM calls WHERE NOT EXISTS (@SELECT 1 FROM units WHERE unit = calling_num)", "no bound on time"),
        ("SELECT * FROM calls ORDER BY @charge", "ROW_NUMBER"),
        ("SELECT @RANK() OVER (ORDER BY charge) FROM calls", "window_end"),
        ("SELECT @LEAD(charge) OVER (ORDER BY charge) FROM calls", "ORDER BY ts ascending"),
        ("SELECT COUNT(*) FROM calls GROUP BY @SESSION(ts, INTERVAL '1' HOUR)", "FROM SESSION(feed PARTITION BY"),
        ("SELECT @HOP_END(ts, INTERVAL '1' HOUR, INTERVAL '2' HOUR) FROM calls", "FROM HOP(feed, time, slide"),
        ("SELECT 1 FROM TUMBLE(calls, @ended, INTERVAL '1' HOUR)", "use `ts`"),
        ("SELECT @charge FROM TUMBLE(calls, ts, INTERVAL '1' HOUR) GROUP BY window_end", "FIRST_VALUE(charge)"),
        ("SELECT 1 FROM staff LEFT JOIN @calls ON phone = calling_num", "TICKS"),
        ("SELECT unit FROM units UNION @SELECT unit FROM units", "UNION ALL"),
        ("@SELECT * FROM staff", "reads no feed"),
    ]);
}

#[test]
fn a_rule_can_read_no_clock_dice_file_or_url() {
    assert_refused(&[
        ("SELECT @now() FROM calls", "another answer"),
        ("SELECT 1 FROM calls WHERE ts > @CURRENT_TIMESTAMP", "another answer"),
        ("SELECT 1 FROM calls WHERE @random() < 0.1", "another answer"),
        ("SELECT * FROM @\"rows.csv\"", "no feed, table, view or rule"),
        ("SELECT * FROM @read_csv('https://example.org/rows.csv')", "cannot read this"),
        ("CREATE @EXTERNAL TABLE t STORED AS CSV LOCATION 'rows.csv'; SELECT * FROM t", "creates nothing else"),
        ("@COPY calls TO 'rows.csv'", "expected the rule's SELECT"),
    ]);
}

#[test]
fn a_rule_is_not_told_to_read_itself() {
    let (mut catalog, sql) = (Bench::default().catalog, "SELECT * FROM stolen_cars");
    catalog.add_rule("stolen_car", sql);
    let message = |sql| compile(sql, &catalog).map(drop).unwrap_err().to_string();
    assert!(!message(sql).contains("did you mean"));
    assert!(message("SELECT 1 FROM stolen_cars").contains("did you mean `stolen_car`?"));
}

#[test]
fn a_cycle_of_rules_is_refused() {
    assert_refused(&[("SELECT * FROM @ping", "cycle: ping → pong → ping")]);
}

#[test]
fn sql_past_the_limits_is_refused_before_it_can_exhaust_anything() {
    let doubling = |first: &str, next: &str| {
        let steps: String =
            (1..30).map(|n| next.replace("NEW", &format!("x{n}")).replace("OLD", &format!("x{}", n - 1))).collect();
        format!("{first}{steps}")
    };
    let views = doubling(
        "CREATE VIEW x0 AS SELECT * FROM calls;",
        "CREATE VIEW NEW AS SELECT * FROM OLD UNION ALL SELECT * FROM OLD;",
    );
    let functions = doubling(
        "CREATE FUNCTION x0(v INT) RETURNS INT RETURN v;",
        "CREATE FUNCTION NEW(v INT) RETURNS INT RETURN OLD(v) + OLD(v);",
    );
    let pattern = |pattern: &str| format!("SELECT 1 FROM calls MATCH_RECOGNIZE (ORDER BY ts PATTERN ({pattern}))");
    for (sql, part) in [
        (format!("SELECT 1 FROM calls -- {}", "x".repeat(300_000)), "bytes"),
        (format!("SELECT {}1{} FROM calls", "(".repeat(5_000), ")".repeat(5_000)), "nested"),
        (format!("SELECT {}TRUE FROM calls", "NOT ".repeat(1_000)), "too deeply"),
        (format!("SELECT 1{} FROM calls", "+1".repeat(100_000)), "longer than"),
        (format!("SELECT 1{} FROM calls", "+1".repeat(1_900)), "operators deep"),
        (format!("SELECT 1, 2 FROM calls{}", " UNION ALL SELECT 1, 2 FROM calls".repeat(7_000)), "relations"),
        (format!("{views} SELECT * FROM x29"), "relations"),
        (format!("{functions} SELECT x29(1) FROM calls"), "terms"),
        ("CREATE FUNCTION f(v INT) RETURNS INT RETURN f(v); SELECT f(1) FROM calls".into(), "nested"),
        (format!("SELECT {}charge{} FROM calls", "COALESCE(".repeat(30), ", 1)".repeat(30)), "terms"),
        (format!("SELECT {}charge > 1{} FROM calls", "(".repeat(30), ") BETWEEN FALSE AND TRUE".repeat(30)), "terms"),
        ("SELECT REPEAT(unit, 1000000000) FROM units".into(), "at most 1000"),
        (pattern("(A{1000}){1000}"), "steps"),
        (pattern("((){99999999}){99999999}"), "steps"),
        (pattern("PERMUTE(A, B, C, D, E, F, G, H, I, J, K, L)"), "steps"),
        ("SELECT 1 FROM HOP(calls, ts, INTERVAL '1' SECOND, INTERVAL '1' DAY)".into(), "3600 windows"),
    ] {
        let message = refusal(&sql);
        assert!(message.contains(part), "{sql:.80}: {message}");
    }
}

#[test]
fn a_mangled_rule_is_refused_with_a_position_or_runs_and_never_panics() {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/rules");
    let read = |path: &str| std::fs::read_to_string(format!("{folder}/{path}")).unwrap();
    let page = read("../../docs/rules.md");
    let rules: Vec<_> = page.split("```sql").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let rules: Vec<_> = rules.iter().map(|sql| sql.replace('(', "( ").replace(')', " )").replace(',', " ,")).collect();
    let feeds = ["incidents", "units", "vehicles", "gauges", "doors", "gates"];
    let feeds = feeds.map(|feed| {
        (
            citypro_model::Contract::parse(&read(&format!("feeds/{feed}.toml"))).unwrap(),
            read(&format!("feeds/{feed}.csv")),
        )
    });
    let extremes = [
        "NULL",
        "0",
        "-1",
        "9223372036854775807",
        "'NaN'::DOUBLE",
        "'0'",
        "'999999999'",
        "*",
        "TRUE",
        "ts",
        "location",
    ];

    let (dice, mut accepted) = (&mut rand::rngs::StdRng::seed_from_u64(1), 0);
    for _ in crate::law::seeds(1_500) {
        let mut words: Vec<&str> = rules.choose(dice).unwrap().split_whitespace().collect();
        for _ in 0..dice.random_range(1..=2) {
            let index = dice.random_range(0..words.len());
            words[index] = [*words.choose(dice).unwrap(), extremes.choose(dice).unwrap(), ""].choose(dice).unwrap();
        }
        let sql = words.join(" ");
        let mut bench = feeds.iter().fold(Bench::default(), |bench, (contract, _)| bench.contract(contract.clone()));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| match compile(&sql, &bench.catalog) {
            Err(error) => assert!(error.line == 1 && (1..=sql.len() as u64 + 1).contains(&error.column), "{error}"),
            Ok(plan) => {
                accepted += 1;
                bench.engine.add_rule("rule", plan, None).unwrap();
                feeds.iter().for_each(|(contract, rows)| drop(bench.send_document(&contract.feed, rows.as_bytes())));
                bench.end();
                assert_eq!(bench.engine.status("rule").unwrap().degraded, None);
            }
        }));
        assert!(outcome.is_ok(), "{sql}");
    }
    assert!(accepted > 50, "only {accepted} rules ran");
}

#[test]
fn what_would_fail_for_every_row_is_refused() {
    let shape = "ST_GeomFromGeoJSON(calling_num)";
    let cases = [
        (format!("ST_DWithin({shape}, {shape}, 10)"), "both of these are shapes"),
        (format!("ST_Distance({shape}, {shape})"), "both of these are shapes"),
        (format!("ST_Contains(place, {shape})"), "ST_Contains(shape, point)"),
        ("ST_Contains(ST_GeomFromGeoJSON('POLYGON'), place)".into(), "not a GeoJSON geometry"),
        ("ST_DWithin(place, ST_Point(0, 0), -5)".into(), "negative distance"),
        ("ST_Distance(place, ST_Point(37.77, -122.42))".into(), "longitude first"),
        ("calling_num ~ '(1'".into(), "regex"),
        ("REGEXP_LIKE(calling_num, '[0-')".into(), "regex"),
        ("REGEXP_REPLACE(calling_num, '*', '')".into(), "regex"),
        ("REGEXP_EXTRACT(calling_num, '(1')".into(), "regex"),
        ("REGEXP_EXTRACT(calling_num, '(1)', 2)".into(), "no such group"),
        ("calling_num SIMILAR TO '(1'".into(), "regex"),
        ("DATE_TRUNC('fortnight', ts)".into(), "fortnight"),
        ("DATE_TRUNC(calling_num, ts)".into(), "every row"),
        ("DATE_PART('fortnight', ts)".into(), "fortnight"),
        ("ts AT TIME ZONE 'Europe/Berln'".into(), "Europe/Berln"),
        ("TO_CHAR(ts, '%Q')".into(), "every row"),
        ("TO_CHAR(ts, 'HH:mm')".into(), "minutes are `MI`"),
        ("DATE_FORMAT(ts, 'HH24')".into(), "the hour is `HH`"),
        ("TO_TIMESTAMP(calling_num, '%Q')".into(), "not a format of time"),
        ("SPLIT_PART(calling_num, '-', 0)".into(), "every row"),
        ("charge / 0".into(), "Divide by zero"),
        ("ts > 'yesterday'".into(), "yesterday"),
    ];
    let catalog = Bench::default().feed("calls", "calling_num:text, charge:float, place:point", "").catalog;
    let outcome = |value: &str| compile(&format!("SELECT {value} AS x FROM calls"), &catalog).map(drop);
    let wrong = cases.iter().map(|(value, part)| (value, part, outcome(value).map_err(|error| error.to_string())));
    let wrong = wrong.filter(|(_, part, outcome)| !outcome.as_ref().is_err_and(|message| message.contains(*part)));
    assert_eq!(Vec::from_iter(wrong), []);

    for can_work in [
        &format!("ST_DWithin({shape}, place, 10)"),
        "TO_TIMESTAMP(calling_num, '%d/%m/%Y %H:%M')",
        "TO_DATE(calling_num, '%d.%m.%Y')",
        "CAST(calling_num AS BOOLEAN)",
        "CAST(calling_num AS TIME)",
        "CAST(calling_num AS INTERVAL)",
        "'12' ~ calling_num",
        "1 / (charge - 1)",
        "COALESCE(NULLIF(calling_num, ''), 'none')",
    ] {
        outcome(can_work).unwrap_or_else(|error| panic!("{can_work}: {error}"));
    }
}

#[test]
fn an_anchor_is_not_taken_for_part_of_a_variables_name() {
    for pattern in ["A B$", "A B $", "A$ | B", "^A B"] {
        let sql = format!(
            "SELECT n FROM calls MATCH_RECOGNIZE (ORDER BY ts MEASURES COUNT(*) AS n PATTERN ({pattern}) DEFINE A AS charge > 0)"
        );
        assert!(refusal(&sql).contains("no first or last row to anchor to"), "{pattern}");
    }
}

#[test]
fn a_hop_that_skips_rows_gets_a_warning() {
    let catalog = Bench::default().feed("calls", "k:text", "").catalog;
    let warnings = |slide, size| {
        let sql = format!(
            "SELECT COUNT(*) FROM HOP(calls, ts, INTERVAL '{slide}' MINUTE, INTERVAL '{size}' MINUTE) GROUP BY window_end"
        );
        compile(&sql, &catalog).unwrap().warnings()
    };
    assert!(warnings(10, 1)[0].contains("slide of 10m is longer than its size of 1m"));
    assert!(warnings(1, 10).is_empty() && warnings(5, 5).is_empty());
}
