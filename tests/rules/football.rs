//! The DEBS 2013 queries on the scripted match.

use std::collections::BTreeMap;

use super::{citypro, repository};

const KICK_OFF: &str = "2013-01-01T15:";

fn results(rule: &str, helper: &str) -> Vec<String> {
    let arguments = format!(
        "replay {rule}.sql {helper}.sql --strict --table legs=legs.csv --input positions=positions.csv \
         --contract positions.toml --input referee=referee.csv --contract referee.toml"
    );
    let rows = citypro(&repository("examples/debs-2013"), &arguments, &[]).values_of(rule);
    rows.iter().map(|row| row.replace(KICK_OFF, "").replace('Z', "")).collect()
}

#[test]
fn each_players_running_is_cut_into_spans_of_one_intensity() {
    let spans = [
        "A1 medium 00:04 5.0 20.0",
        "A1 sprint 00:09 1.0 7.0",
        "A1 standing 00:00 4.0 0.0",
        "B1 standing 00:00 14.0 0.0",
        "B1 trot 00:14 2.0 4.0",
    ];
    assert_eq!(results("running", "players"), spans);
}

#[test]
fn possession_ends_at_anothers_hit_the_touchline_or_a_stoppage() {
    let spells =
        ["A1 00:01 4.0 2 hit", "A2 00:11 0.6 1 out", "A2 00:18 0.6 1 out", "B1 00:05 3.0 1 out", "B1 00:13 0.6 1 stop"];
    assert_eq!(results("possession", "hits"), spells);
}

#[test]
fn only_a_kick_that_is_on_target_is_a_shot() {
    assert_eq!(results("shots", "hits"), ["A2 00:11 0.55 26.0"]);
}

#[test]
fn the_heat_map_gives_every_seconds_totals_for_the_minute_before() {
    let place = |player: &str, second: f64| match player {
        "A1" => (20.0, 4.0 * (second - 4.0).clamp(0.0, 5.0) + 7.0 * (second - 9.0).clamp(0.0, 1.0)),
        "A2" => (26.0, 22.0),
        _ => (30.0 + 2.0 * (second - 14.0).clamp(0.0, 2.0), 10.0),
    };
    let mut totals = BTreeMap::new();
    // A step counts for the cell in which it starts, at the time at which it ends.
    for (player, step) in ["A1", "A2", "B1"].into_iter().flat_map(|player| (1..100).map(move |step| (player, step))) {
        let (x, y) = place(player, f64::from(step - 1) / 5.0);
        let cell = ((x / 52.5 * 8.0).floor(), ((y + 34.0) / 68.0 * 13.0).floor());
        for end in step / 5 + 1..=step / 5 + 60 {
            *totals.entry(format!("{:02}:{:02} {player} {} {}", end / 60, end % 60, cell.0, cell.1)).or_insert(0) +=
                200;
        }
    }
    let mut expected: Vec<_> = totals.iter().map(|(key, ms)| format!("{key} {ms}")).collect();
    expected.sort();
    assert_eq!(results("heat_map", "players"), expected);
}
