//! What the two commands print, and how they exit.

use super::{Run, citypro, folder_with};

fn run(arguments: &str) -> Run {
    let folder = folder_with(&[
        (
            "cars.toml",
            "feed = 'cars'\ntime = 'ts'\nfields = [{ name = 'ts', type = 'timestamp' }, { name = 'speed', type = 'int' }]",
        ),
        (
            "cars.csv",
            "ts,speed\n2025-03-04 10:01:00,130\n2025-03-04 10:00:00,0\n2025-03-04 10:01:00,fast\n2025-03-04 10:01:00,90\n",
        ),
        ("more.csv", "ts,speed\n2025-03-04 10:00:30,50\n"),
        ("fast.sql", "SELECT speed FROM cars WHERE speed > 120"),
        ("pace.sql", "SELECT 3600 / speed AS pace FROM cars"),
        (
            "order.sql",
            "SELECT LISTAGG(speed, ' ') AS speeds FROM TUMBLE(cars, ts, INTERVAL '1' HOUR) GROUP BY window_end",
        ),
        ("wrong.sql", "-- A slip.\nSELECT sped FROM cars"),
    ]);
    citypro(folder.path(), arguments, &[])
}

const CARS: &str = "--input cars=cars.csv --contract cars.toml";

#[test]
fn files_are_ordered_by_time_with_ties_in_file_order_unless_played_as_they_arrived() {
    assert_eq!(
        run(&format!("replay order.sql {CARS} --input cars=more.csv")).succeeded().rows,
        "{\"speeds\":\"0 50 130 90\"}\n"
    );
    let live = run(&format!("replay order.sql {CARS} --as-arrived")).succeeded();
    assert_eq!(live.rows, "{\"speeds\":\"130 90\"}\n");
    assert!(live.report.contains("late rows of `cars`: 1"), "{}", live.report);
}

#[test]
fn a_refused_row_and_a_fault_are_reported_while_both_rules_run() {
    let both = run(&format!("replay fast.sql pace.sql {CARS}")).succeeded();
    assert!(
        both.report.contains("line 4, field speed") && both.report.contains("rule `pace` took values"),
        "{}",
        both.report
    );
    assert!(both.rows.contains("{\"_rule\":\"fast\",\"speed\":130}"), "{}", both.rows);
    assert_eq!(both.values_of("pace"), ["27", "40", "null"]);
    assert_eq!(run(&format!("replay fast.sql {CARS} --strict")).status, 1);
}

#[test]
fn a_feed_needs_no_contract() {
    assert_eq!(run("replay pace.sql --input cars=more.csv --output csv").succeeded().rows, "pace\n72\n");
}

#[test]
fn a_rule_over_its_budget_fails_the_replay() {
    let starved = run(&format!("replay order.sql {CARS} --state-budget 0"));
    assert!(starved.status == 1 && starved.report.contains("over its budget"), "{}", starved.report);
}

#[test]
fn a_wrong_call_exits_with_2_and_says_what_to_add() {
    for (arguments, advice) in [
        ("replay fast.sql --contract cars.toml --input car=cars.csv", "did you mean `cars`?"),
        ("replay fast.sql --contract cars.toml --input other=more.csv", "add --input cars=FILE"),
        ("replay fast.sql --input cars.csv", "then `=`"),
        ("replay absent.sql --input cars=more.csv", "absent.sql"),
        ("check fast.sql", "--contract"),
    ] {
        let Run { status, report, .. } = run(arguments);
        assert!(status == 2 && report.contains(advice), "{arguments}: {report}");
    }
}

#[test]
fn check_describes_the_good_rules_and_points_into_the_wrong_one() {
    let Run { status, rows, report } = run("check fast.sql wrong.sql order.sql --contract cars.toml");
    assert_eq!(status, 2);
    assert!(rows.starts_with("fast: valid\n  reads  cars\n  gives  speed\n  runs   on every edge"), "{rows}");
    assert!(rows.contains("each group's totals until its window closes"), "{rows}");
    assert_eq!(
        report,
        "error: wrong.sql, line 2, column 8: no field `sped` in `cars`; did you mean `speed`?\n    SELECT sped FROM cars\n           ^\n"
    );
}
