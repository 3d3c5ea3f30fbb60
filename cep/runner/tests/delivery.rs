//! What the log may do to messages, and a crash to checkpoints.

use std::sync::atomic::Ordering;

use citypro_broker::{Publisher, Topic};
use citypro_testing::{eventually, settles_at};

use crate::bench::{Bench, UNANSWERED};

#[tokio::test]
async fn a_deadline_waits_for_a_feeds_slowest_edge_and_needs_no_rows_from_it() {
    let (bench, rules) = (Bench::new(), [("unanswered", UNANSWERED), ("fires", "SELECT id FROM fire")]);
    bench.send("police", 0, &[(1, 10), (2, 20)], 500).await;
    bench.send("north", 0, &[(9, 400)], 500).await;
    bench.run(&rules, bench.gives("fires", &[9])).await;
    assert_eq!(bench.published("unanswered"), []);

    bench.send("south", 0, &[(2, 30)], 30).await;
    bench.send("south", 1, &[], 500).await;
    bench.run(&rules, async { tokio::join!(bench.gives("unanswered", &[1]), bench.gives("fires", &[9, 2])) }).await;
}

#[tokio::test]
async fn repeated_and_malformed_messages_change_nothing_and_a_gap_marks_the_rule() {
    let bench = Bench::new();
    bench.send("police", 0, &[(1, 10)], 0).await;
    bench.broker.publish(&Topic::Feed("police".into()), "not an envelope".into()).await.unwrap();
    bench.send("police", 0, &[(1, 10), (2, 10)], 0).await;
    bench.send("police", 5, &[(3, 10)], 0).await;
    bench
        .run(&[("all", "SELECT id FROM police"), ("wrong", "SELECT idd FROM police")], bench.gives("all", &[1, 2, 3]))
        .await;
    let reasons: Vec<_> = bench.runner.reports().into_iter().map(|report| report.health.degraded.unwrap()).collect();
    assert!(reasons[0].starts_with("3 rows of `police` were lost") && reasons[1].contains("idd"), "{reasons:?}");
    assert_eq!(bench.runner.needs_from("police"), 4);
}

#[tokio::test]
async fn a_rule_whose_checkpoint_is_ruined_reads_again_and_its_results_keep_their_ids() {
    let (bench, rules) = (Bench::new(), [("all", "SELECT id FROM police")]);
    bench.send("police", 0, &[(1, 10), (1, 10)], 0).await;
    bench.run(&rules, bench.gives("all", &[1, 1])).await;
    bench.checkpoints.saved.lock().unwrap().values_mut().for_each(|state| *state = state.slice(..5));
    bench.run(&rules, bench.gives("all", &[1, 1, 1, 1])).await;
    let published = bench.published("all");
    assert!(published[..2] == published[2..] && published[0] != published[1], "{published:?}");
    assert!(bench.runner.reports()[0].health.degraded.as_ref().unwrap().contains("has started over"));
}

#[tokio::test]
async fn a_checkpoint_from_a_newer_citypro_is_not_written_over() {
    let (bench, rules) = (Bench::new(), [("all", "SELECT id FROM police")]);
    bench.send("police", 0, &[(1, 10)], 0).await;
    bench.run(&rules, bench.gives("all", &[1])).await;
    bench.checkpoints.saved.lock().unwrap().values_mut().for_each(|state| *state = vec![u8::MAX].into());
    bench.run(&rules, eventually("it is declined", async || !bench.runner.load().declined.is_empty())).await;
    assert!(bench.runner.reports()[0].health.degraded.as_ref().unwrap().contains("newer CityPro"));
    assert!(bench.checkpoints.saved.lock().unwrap().values().all(|state| state[..] == [u8::MAX]));
}

#[tokio::test]
async fn rules_run_on_while_checkpoints_fail_and_are_saved_once_they_can_be() {
    let bench = Bench::new();
    bench.checkpoints.is_failing.store(true, Ordering::Relaxed);
    bench
        .run(&[("all", "SELECT id FROM police")], async {
            bench.send("police", 0, &[(1, 10)], 0).await;
            eventually("a save has failed", async || bench.checkpoints.failures.load(Ordering::Relaxed) > 0).await;
            bench.send("police", 1, &[(2, 10)], 0).await;
            bench.gives("all", &[1, 2]).await;
            assert_eq!(bench.runner.needs_from("police"), 0);
            bench.checkpoints.is_failing.store(false, Ordering::Relaxed);
            settles_at(2, async || bench.runner.needs_from("police")).await;
        })
        .await;
}

#[tokio::test]
async fn state_from_a_newer_engine_is_not_written_over() {
    let (bench, rules) = (Bench::new(), [("all", "SELECT id FROM police")]);
    bench.send("police", 0, &[(1, 10)], 0).await;
    bench.run(&rules, bench.gives("all", &[1])).await;
    let (rule, saved) = bench.checkpoints.saved.lock().unwrap().drain().next().unwrap();
    let (mut newer, magic) = (saved.to_vec(), b"CPRS");
    newer[saved.windows(magic.len()).position(|bytes| bytes == magic).unwrap() + magic.len()] += 1;
    bench.checkpoints.saved.lock().unwrap().insert(rule.clone(), newer.clone().into());
    bench.run(&rules, eventually("it is declined", async || !bench.runner.load().declined.is_empty())).await;
    assert!(bench.runner.reports()[0].health.degraded.as_ref().unwrap().contains("newer CityPro"));
    assert_eq!(bench.checkpoints.saved.lock().unwrap()[&rule], newer);
}
