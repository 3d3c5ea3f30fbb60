//! A panic in any of a runner's tasks ends the runner, and a crash is held only against a rule that keeps causing it.

use std::fs;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::{BrokerError, Publisher, Subscriber, Subscription, Topic};
use citypro_runner::Runner;
use citypro_testing::eventually;
use futures::FutureExt;

use crate::bench::Bench;

const RULES: [(&str, &str); 1] = [("all", "SELECT id FROM police")];

struct Buggy;

#[async_trait]
impl Subscriber for Buggy {
    async fn subscribe(&self, _: &Topic, _: u64) -> Result<Subscription, BrokerError> {
        panic!("a bug in reading")
    }
}

#[async_trait]
impl Publisher for Buggy {
    async fn publish(&self, _: &Topic, _: Bytes) -> Result<(), BrokerError> {
        panic!("a bug in publishing")
    }
}

#[tokio::test]
async fn a_panic_in_reading_or_in_publishing_ends_the_runner() {
    for is_in_reading in [true, false] {
        let bench = Bench::new();
        let (broker, checkpoints) = (bench.broker.clone(), bench.checkpoints.clone());
        let bench = bench.with_runner(match is_in_reading {
            true => Runner::new(Arc::new(Buggy), broker, checkpoints),
            false => Runner::new(broker, Arc::new(Buggy), checkpoints),
        });
        bench.send("police", 0, &[(1, 10)], 0).await;
        let running = bench.run(&RULES, eventually("it has ended", async || false));
        let panic = AssertUnwindSafe(running).catch_unwind().await.unwrap_err();
        assert!(panic.downcast_ref::<String>().is_none_or(|message| !message.contains("not yet")));
    }
}

/// The test leaves the file that a kill in the middle of each step would.
#[tokio::test]
async fn a_rule_that_is_killed_often_at_steps_which_it_then_completes_is_never_set_aside() {
    let (bench, folder) = (Bench::new(), tempfile::tempdir().unwrap());
    let runner = Runner::new(bench.broker.clone(), bench.broker.clone(), bench.checkpoints.clone());
    let bench = bench.with_runner(runner.with_crash_log(folder.path().join("rule")));
    let (steps, hash) =
        (folder.path().join("rule-steps.v1.jsonl"), blake3::hash(format!("0 {}", RULES[0].1).as_bytes()));
    let edition = format!("{} {}", crate::bench::assignment(&RULES).rules[0].rule, &hash.to_hex()[..16]);
    let slot = format!("{:512}", serde_json::json!({ "edition": edition, "work": "starting" }).to_string());
    for id in 0..4 {
        fs::write(&steps, slot.repeat(2)).unwrap();
        bench.send("police", id as u64, &[(id, 10)], 0).await;
        bench.run(&RULES, bench.gives("all", &Vec::from_iter(0..=id))).await;
        assert!(!steps.exists());
    }
    fs::write(&steps, slot.repeat(3)).unwrap();
    bench.run(&RULES, eventually("it is set aside", async || bench.runner.reports()[0].health.is_stopped)).await;
}
