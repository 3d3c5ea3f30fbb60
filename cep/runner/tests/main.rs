//! Tests of `citypro-runner`: rules over a real log, with several edges and feeds.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use citypro_broker::envelope::{Change, Mark};
use citypro_broker::{EmbeddedBroker, Envelope, Publisher, Topic, results};
use citypro_model::Contract;
use citypro_model::link::{AssignedRule, Assignment, FeedDefinition};
use citypro_model::position::Stamp;
use citypro_model::result::RuleVersion;
use citypro_model::timekeeper::Timeliness;
use citypro_runner::{Checkpoints, Runner};
use citypro_testing::settles_at;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const UNANSWERED: &str = "SELECT id FROM police WHERE NOT EXISTS (
    SELECT 1 FROM fire WHERE fire.id = police.id AND fire.at BETWEEN police.at AND police.at + INTERVAL '60' SECOND)";

#[derive(Default)]
struct Memory(Mutex<HashMap<RuleVersion, Bytes>>);

#[async_trait]
impl Checkpoints for Memory {
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>> {
        Ok(self.0.lock().unwrap().get(rule).cloned())
    }

    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()> {
        self.0.lock().unwrap().extend(checkpoints);
        Ok(())
    }
}

fn contract(feed: &str) -> String {
    format!(
        "feed = '{feed}'\ntime = 'at'\nfields = [{{ name = 'id', type = 'int' }}, {{ name = 'at', type = 'timestamp', format = 'epoch_s' }}]"
    )
}

struct Bench {
    broker: Arc<EmbeddedBroker>,
    checkpoints: Arc<Memory>,
    _folder: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            broker: Arc::new(EmbeddedBroker::open(folder.path(), 1 << 20).unwrap()),
            checkpoints: Arc::default(),
            _folder: folder,
        }
    }

    /// `rows` are pairs of id and second. Fire has two edges, `north` and `south`.
    async fn send(&self, edge: &str, first_sequence: u64, rows: &[(i64, i64)], watermark_seconds: i64) {
        let feed = if edge == "police" { "police" } else { "fire" };
        let csv: String = rows.iter().map(|(id, second)| format!("{id},{second}\n")).collect();
        let chunks = citypro_formats::read_bytes(
            "rows",
            format!("id,at\n{csv}").as_bytes(),
            &Contract::parse(&contract(feed)).unwrap(),
            None,
        );
        let stamp = Stamp {
            edge: edge.into(),
            generation: 1,
            first_sequence,
            watermark: watermark_seconds * 1_000_000,
            clock: 0,
        };
        let marks =
            vec![Mark { timeliness: Timeliness::OnTime, change: Change::Insert, received_at: 0, load: 0 }; rows.len()];
        let envelope = Envelope { rows: chunks.unwrap().remove(0).rows, marks, ..Envelope::empty(stamp) };
        self.broker.publish(&Topic::Feed(feed.into()), envelope.encode().unwrap()).await.unwrap();
    }

    /// Runs the rules until `until` ends, and then stops them in good order.
    async fn run(&self, rules: &[(&str, &str)], until: impl Future) -> Runner {
        let mut assignment = Assignment::default();
        for (feed, edges) in [("police", vec!["police".into()]), ("fire", vec!["north".into(), "south".into()])] {
            assignment.definitions.feeds.insert(feed.into(), FeedDefinition { contract: contract(feed), edges });
        }
        for &(name, sql) in rules {
            assignment.definitions.rules.insert(name.into(), sql.into());
            assignment.rules.push(AssignedRule {
                name: name.into(),
                rule: RuleVersion { id: name.into(), version: 1 },
                start: BTreeMap::new(),
            });
        }
        let (runner, stop) =
            (Runner::new(self.broker.clone(), self.broker.clone(), self.checkpoints.clone()), CancellationToken::new());
        let (_assign, assignments) = watch::channel(Some(Arc::new(assignment)));
        tokio::join!(runner.run(assignments, &stop), async {
            until.await;
            stop.cancel();
        });
        runner
    }

    /// The id and the row of each result of a rule, repeats and all.
    fn published(&self, rule: &str) -> Vec<(String, String)> {
        let messages = self.broker.log(&Topic::Alerts).unwrap().reader(0).read().unwrap();
        let all = messages.iter().flat_map(|message| results::decode(&message.payload).unwrap());
        all.filter(|result| result.rule.id == rule).map(|result| (result.id, result.data.text().to_owned())).collect()
    }

    async fn gives(&self, rule: &str, ids: &[i64]) {
        let expected = Vec::from_iter(ids.iter().map(|id| format!("{{\"id\":{id}}}")));
        settles_at(expected, async || Vec::from_iter(self.published(rule).into_iter().map(|(_, row)| row))).await;
    }
}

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
    let runner = bench
        .run(&[("all", "SELECT id FROM police"), ("wrong", "SELECT idd FROM police")], bench.gives("all", &[1, 2, 3]))
        .await;
    let reasons: Vec<_> = runner.reports().into_iter().map(|report| report.health.degraded.unwrap()).collect();
    assert!(reasons[0].starts_with("3 rows of `police` were lost") && reasons[1].contains("idd"), "{reasons:?}");
    assert_eq!(runner.needs_from("police"), 4);
}

#[tokio::test]
async fn a_rule_whose_checkpoint_is_ruined_reads_again_and_its_results_keep_their_ids() {
    let (bench, rules) = (Bench::new(), [("all", "SELECT id FROM police")]);
    bench.send("police", 0, &[(1, 10), (1, 10)], 0).await;
    bench.run(&rules, bench.gives("all", &[1, 1])).await;
    bench.checkpoints.0.lock().unwrap().values_mut().for_each(|state| *state = state.slice(..5));
    bench.run(&rules, bench.gives("all", &[1, 1, 1, 1])).await;
    let published = bench.published("all");
    assert!(published[..2] == published[2..] && published[0] != published[1], "{published:?}");
}
