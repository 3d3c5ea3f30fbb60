//! A runner on two lanes, over a real log. `police` has one edge, and `fire` has two: `north` and `south`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::{EmbeddedBroker, Publisher, Topic, results};
use citypro_model::link::{AssignedRule, Assignment, FeedDefinition};
use citypro_model::load::RuleLoad;
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_runner::{Checkpoints, Runner, Settings};
use citypro_testing::{envelope, id_and_time_contract, settles_at};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub const UNANSWERED: &str = "SELECT id FROM police WHERE NOT EXISTS (
    SELECT 1 FROM fire WHERE fire.id = police.id AND fire.at BETWEEN police.at AND police.at + INTERVAL '60' SECOND)";

#[derive(Default)]
pub struct Memory {
    pub saved: Mutex<HashMap<RuleVersion, Bytes>>,
    pub is_failing: AtomicBool,
    pub failures: AtomicU32,
    /// Loading waits while this is held.
    pub loading: tokio::sync::Mutex<()>,
}

#[async_trait]
impl Checkpoints for Memory {
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>> {
        let _loading = self.loading.lock().await;
        Ok(self.saved.lock().unwrap().get(rule).cloned())
    }

    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()> {
        if self.is_failing.load(Ordering::Relaxed) {
            self.failures.fetch_add(1, Ordering::Relaxed);
            anyhow::bail!("the disk is full");
        }
        self.saved.lock().unwrap().extend(checkpoints);
        Ok(())
    }
}

pub struct Bench {
    pub broker: Arc<EmbeddedBroker>,
    pub checkpoints: Arc<Memory>,
    pub runner: Runner,
    assignments: watch::Sender<Option<Arc<Assignment>>>,
    _folder: tempfile::TempDir,
}

pub fn assignment(rules: &[(&str, &str)]) -> Assignment {
    let mut assignment = Assignment::default();
    for (feed, edges) in [("police", vec!["police".into()]), ("fire", vec!["north".into(), "south".into()])] {
        assignment
            .definitions
            .feeds
            .insert(feed.into(), FeedDefinition { contract: id_and_time_contract(feed), edges });
    }
    for &(name, sql) in rules {
        assignment.definitions.rules.insert(name.into(), sql.into());
        let rule = RuleVersion { id: name.into(), version: 1 };
        assignment.rules.push(AssignedRule::new(name.into(), rule));
    }
    assignment
}

impl Bench {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let (lanes, checkpoint_interval) = (2.try_into().unwrap(), Duration::from_millis(100));
        let mut settings = Settings { lanes, checkpoint_interval, ..Settings::default() };
        adjust(&mut settings);
        let (folder, checkpoints) = (tempfile::tempdir().unwrap(), Arc::<Memory>::default());
        let broker = Arc::new(EmbeddedBroker::open(folder.path(), 1 << 20).unwrap());
        let runner = Runner::new(broker.clone(), broker.clone(), checkpoints.clone()).with_settings(settings);
        Self { broker, checkpoints, runner, assignments: watch::Sender::default(), _folder: folder }
    }

    pub fn with_runner(self, runner: Runner) -> Self {
        Self { runner, ..self }
    }

    /// `rows` are pairs of id and second.
    pub async fn send(&self, edge: &str, first_sequence: u64, rows: &[(i64, i64)], watermark_seconds: i64) {
        let topic = Topic::Feed(if edge == "police" { "police" } else { "fire" }.into());
        let message = envelope(edge, first_sequence, rows, watermark_seconds).encode().unwrap();
        self.broker.publish(&topic, message).await.unwrap();
    }

    pub fn assign(&self, assignment: Assignment) {
        self.assignments.send_replace(Some(Arc::new(assignment)));
    }

    /// Runs the rules until `until` ends, and then stops them in good order.
    pub async fn run(&self, rules: &[(&str, &str)], until: impl Future) {
        let stop = CancellationToken::new();
        self.assign(assignment(rules));
        tokio::join!(self.runner.run(self.assignments.subscribe(), &stop), async {
            until.await;
            stop.cancel();
        });
    }

    /// Repeats and all.
    pub fn results(&self, rule: &str) -> Vec<RuleResult> {
        let messages = self.broker.log(&Topic::Alerts).unwrap().reader(0).read().unwrap();
        let all = messages.iter().flat_map(|message| results::decode(&message.payload).unwrap());
        all.filter(|result| result.rule.id == rule).collect()
    }

    /// The id and the row of each.
    pub fn published(&self, rule: &str) -> Vec<(String, String)> {
        self.results(rule).into_iter().map(|result| (result.id, result.data.text().to_owned())).collect()
    }

    pub async fn gives(&self, rule: &str, ids: &[i64]) {
        let expected = Vec::from_iter(ids.iter().map(|id| format!("{{\"id\":{id}}}")));
        settles_at(expected, async || Vec::from_iter(self.published(rule).into_iter().map(|(_, row)| row))).await;
    }

    pub fn load(&self, rule: &str) -> Option<RuleLoad> {
        self.runner.load().rules.into_iter().find(|load| load.rule.id == rule)
    }

    pub async fn reaches(&self, rule: &str, feed: &str, offset: u64) {
        settles_at(Some(offset), async || self.load(rule).map(|load| load.offsets[feed])).await;
    }
}
