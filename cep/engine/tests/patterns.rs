//! The parts of `MATCH_RECOGNIZE` that the random patterns leave out. Rows are letters, a second apart.

use crate::bench::{Bench, lines};

const LETTERS: &str = "DEFINE A AS letter = 'a', B AS letter = 'b', C AS letter = 'c'";

fn bench(select: &str, clause: &str) -> Bench {
    let sql = format!("SELECT {select} FROM rows MATCH_RECOGNIZE (ORDER BY ts {clause})");
    Bench::default().feed("rows", "n:int, letter:text", "lateness = '0s'").rule("rule", &sql)
}

fn rows(letters: &str) -> String {
    let row = |(n, letter): (usize, char)| format!("{:02}:{:02}:{:02},{n},{letter}", n / 3_600, n / 60 % 60, n % 60);
    letters.chars().enumerate().map(row).collect::<Vec<_>>().join("|")
}

fn run(select: &str, clause: &str, letters: &str) -> Vec<String> {
    bench(select, clause).run(&[("rows", &rows(letters))])
}

#[test]
fn excluded_rows_count_in_measures_and_are_not_given() {
    let clause = format!(
        "MEASURES RUNNING COUNT(*) AS nth, FINAL LAST(B.n) AS b ALL ROWS PER MATCH PATTERN (A {{- B+ -}} C) {LETTERS}"
    );
    assert_eq!(run("letter, nth, b", &clause, "xabbc"), ["a,1,3", "c,4,3"]);
}

#[test]
fn a_subset_gathers_its_variables_rows() {
    let clause = format!(
        "MEASURES SUM(U.n) AS total, COUNT(U.*) AS size, CLASSIFIER(U) AS latest, FIRST(U.n, 1) AS second_n
         AFTER MATCH SKIP TO LAST U PATTERN ((A|C) B+ (A|C)) SUBSET U = (A, C) {LETTERS}"
    );
    assert_eq!(run("*", &clause, "abbcba"), ["3,2,C,3", "8,2,A,5"]);
}

#[test]
fn empty_matches_and_unmatched_rows_are_given_as_asked() {
    let run = |option: &str, pattern: &str| {
        let clause = format!(
            "MEASURES MATCH_NUMBER() AS nth, CLASSIFIER() AS label ALL ROWS PER MATCH {option} PATTERN ({pattern}) DEFINE a AS letter = 'a'"
        );
        run("n, nth, label", &clause, "xaax")
    };
    assert_eq!(run("", "a*"), ["0,1,", "1,2,A", "2,2,A", "3,3,"]);
    assert_eq!(run("OMIT EMPTY MATCHES", "a*"), ["1,2,A", "2,2,A"]);
    assert_eq!(run("WITH UNMATCHED ROWS AFTER MATCH SKIP TO NEXT ROW", "a{2}"), ["0,,", "1,1,A", "2,1,A", "3,,"]);
}

#[test]
fn permute_prefers_its_orders_lexicographically() {
    let clause = "MEASURES LISTAGG(CLASSIFIER(), '') AS labels PATTERN (PERMUTE(A, B, C)) DEFINE A AS n <> 0";
    assert_eq!(run("*", clause, "xxxxxx"), ["ABC", "BAC"]);
}

#[test]
fn a_match_waits_for_the_row_that_next_reads() {
    let mut bench = bench(
        "*",
        "MEASURES NEXT(A.letter, 2) AS later, PREV(A.letter) AS earlier PATTERN (A) DEFINE A AS letter = 'a'",
    );
    assert!(bench.send("rows", "10:00:00,0,x | 10:00:01,1,a | 10:00:02,2,y").is_empty());
    assert!(bench.heartbeat("rows", "10:30:00").is_empty());
    assert_eq!(lines(&bench.send("rows", "11:00:00,3,z | 11:00:01,4,a")), ["z,x"]);
    assert_eq!(lines(&bench.end()), [",z"]);
}

#[test]
fn a_greedy_match_is_given_when_within_runs_out() {
    let mut bench = bench("*", "MEASURES COUNT(*) AS size PATTERN (A+) WITHIN INTERVAL '10' SECOND");
    bench.send("rows", "10:00:00,0,a | 10:00:01,1,a");
    assert!(bench.heartbeat("rows", "10:00:09.999").is_empty());
    assert_eq!(lines(&bench.heartbeat("rows", "10:00:10")), ["2"]);
}

#[test]
fn a_pattern_that_would_make_backtracking_explode_gets_through_a_long_run() {
    let letters = format!("{}cab", "a".repeat(20_000));
    let clause = "MEASURES COUNT(*) AS size PATTERN (((A|A)+)* B) DEFINE A AS letter = 'a', B AS letter = 'b'";
    assert_eq!(run("*", clause, &letters), ["2"]);
}

#[test]
fn a_pattern_with_too_many_futures_meets_its_budget_and_says_so() {
    let clause = "MEASURES COUNT(*) AS size PATTERN ((A|B)+ C) DEFINE C AS LISTAGG(A.n) = 'never'";
    let mut bench = bench("*", clause);
    assert!(bench.run(&[("rows", &rows(&"x".repeat(14)))]).is_empty());
    assert!(bench.engine.status("rule").unwrap().degraded.unwrap().contains("over 2000 ways"));
}

#[test]
fn a_window_on_a_matchs_start_stays_open_while_the_match_may_come() {
    let sql = "CREATE VIEW stays AS SELECT * FROM rows MATCH_RECOGNIZE (ORDER BY ts MEASURES A.ts AS began
                 PATTERN (A X*? B) DEFINE A AS letter = 'a', B AS letter = 'b');
               SELECT window_start, COUNT(*) FROM TUMBLE(stays, began, INTERVAL '1' MINUTE) GROUP BY window_start";
    let mut bench = Bench::default().feed("rows", "letter:text", "").rule("rule", sql);
    assert!(bench.send("rows", "10:00:00,a | 10:00:10,b | 10:00:20,a | 10:05:00,x").is_empty());
    assert_eq!(lines(&bench.send("rows", "10:06:00,b | 10:07:00,x")), ["10:00:00,2"]);
}

#[test]
fn rows_of_one_time_follow_a_second_key_and_else_their_arrival() {
    let labels = |order: &str| {
        let mut bench = bench("*", &format!("{order} MEASURES LISTAGG(letter, '') AS letters PATTERN (X+)"));
        bench.run(&[("rows", "10:00:00,1,c | 10:00:00,3,a | 10:00:00,2,b")])
    };
    assert_eq!([labels(""), labels(", n DESC")], [["cab"], ["abc"]]);
}

#[test]
fn match_rowtime_is_the_last_rows_time_and_can_be_windowed() {
    let sql = "CREATE VIEW pairs AS SELECT * FROM doors MATCH_RECOGNIZE (
                   ORDER BY ts MEASURES MATCH_ROWTIME() AS at PATTERN (A B) DEFINE B AS event = 'forced');
               SELECT window_end, MAX(at) FROM TUMBLE(pairs, at, INTERVAL '1' MINUTE) GROUP BY window_end";
    let mut bench = Bench::default().feed("doors", "event:text", "").rule("pairs", sql);
    assert_eq!(bench.run(&[("doors", "10:00:50,denied|10:01:10,forced|10:02:00,denied")]), ["10:02:00,10:01:10"]);
}

#[test]
fn an_expression_over_a_row_reads_its_classifier_and_its_matchs_number() {
    let clause = format!(
        "MEASURES LISTAGG(letter || CLASSIFIER(), '-') AS steps, SUM(B.n * MATCH_NUMBER()) AS weighed,
                  FIRST(LOWER(CLASSIFIER(U)) || n) AS opening, LISTAGG(CLASSIFIER(), '') FILTER (WHERE n > 0) AS later
         PATTERN (A B+ C?) SUBSET U = (B, C) {LETTERS}"
    );
    assert_eq!(run("*", &clause, "abbabc"), ["aA-bB-bB,3,b1,BB", "aA-bB-cC,8,b4,ABC"]);
}

#[test]
fn a_condition_counts_the_rows_of_a_classifier() {
    let clause = "MEASURES LISTAGG(CLASSIFIER(), '') AS labels PATTERN (A B+)
                  DEFINE B AS SUM(CASE CLASSIFIER() WHEN 'B' THEN 1 ELSE 0 END) <= MAX(MATCH_NUMBER())";
    assert_eq!(run("*", clause, "xxxxxxxxx"), ["AB", "ABB", "ABBB"]);
}
