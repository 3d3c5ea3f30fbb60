//! Rules that go on without an unreachable agency.

use std::time::Duration;

use citypro_model::time::{self, Span};
use citypro_testing::settles_at;

use crate::bench::{Bench, UNANSWERED, assignment};

fn go_on(bench: &Bench, rules: &[(&str, &str)]) {
    let mut assignment = assignment(rules);
    assignment.rules[0].go_on_after = Some(Span(Duration::from_millis(50)));
    bench.assign(assignment);
}

/// A heartbeat from the far future never grows stale.
fn fall_silent(bench: &Bench, silent: &[&str]) {
    let heard = |edge: &str| (edge.into(), if silent.contains(&edge) { time::now() } else { i64::MAX });
    bench.runner.note_heartbeats(["police", "north", "south"].map(heard).into());
}

#[tokio::test]
async fn a_copy_runs_ahead_and_the_rule_repeats_only_what_proves_true() {
    let bench = Bench::new();
    let story = async {
        go_on(&bench, &[("going_on", UNANSWERED), ("waiting", UNANSWERED)]);
        fall_silent(&bench, &["south"]);
        bench.send("police", 0, &[(1, 10), (2, 20), (3, 30)], 500).await;
        bench.send("north", 0, &[(3, 35)], 400).await;
        bench.gives("going_on", &[1, 2]).await;
        assert_eq!(bench.published("waiting"), []);

        fall_silent(&bench, &[]);
        bench.send("south", 0, &[(2, 30)], 500).await;
        tokio::join!(bench.gives("going_on", &[1, 2, 1]), bench.gives("waiting", &[1]));
        settles_at(Some(400_000_000), async || bench.load("going_on").map(|load| load.reached.micros())).await;
    };
    bench.run(&[], story).await;
    let results = bench.results("going_on");
    let marks = Vec::from_iter(results.iter().map(|result| result.unconfirmed_until));
    assert_eq!(marks, [Some(400_000_000), Some(400_000_000), None]);
    assert_eq!(results[0].id, results[2].id);
}

#[tokio::test]
async fn with_every_edge_silent_time_follows_the_clock() {
    let bench = Bench::new();
    let story = async {
        go_on(
            &bench,
            &[("count", "SELECT COUNT(*) AS id FROM TUMBLE(police, at, INTERVAL '60' SECOND) GROUP BY window_start")],
        );
        bench.send("police", 0, &[(1, 10), (2, 20)], 59).await;
        fall_silent(&bench, &["police"]);
        bench.gives("count", &[2]).await;
    };
    bench.run(&[], story).await;
    assert!(bench.results("count")[0].unconfirmed_until >= Some(60_000_000));
}
