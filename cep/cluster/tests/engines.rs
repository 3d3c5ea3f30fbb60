//! A native worker beside one with another engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use citypro_cluster::OtherEngine;
use citypro_model::load::Load;
use citypro_store::cluster::fitness::Fitness;
use citypro_store::cluster::workers;
use citypro_testing::{eventually, registry, settles_at};

use crate::site::{Site, Started};
use crate::stand_in::{Mood, StandIn, plan};

const HOP: &str =
    "SELECT COUNT(*) AS n FROM HOP(calls, at, INTERVAL '10' SECOND, INTERVAL '30' SECOND) GROUP BY window_end";
const SESSIONS: &str =
    "SELECT COUNT(*) AS n FROM SESSION(calls, at, INTERVAL '5' SECOND) GROUP BY window_start, window_end";
const ALL: &str = "SELECT id FROM calls";

citypro_testing::on_both_databases!(a_rule_moves_both_ways_by_replaying_its_span_and_gives_each_result_once_in_effect);

/// The workers `near`, which is native, and `far`, whose engine is `other`.
struct Pair {
    site: Site,
    engine: StandIn,
    _workers: [Started; 2],
}

impl Pair {
    async fn new(postgres: Option<String>) -> Self {
        let (site, engine) = (Site::new(postgres).await, StandIn::default());
        let other = OtherEngine { name: "other".into(), launcher: Arc::new(engine.clone()) };
        let pair =
            Self { _workers: [site.start("near", None), site.start_with("far", None, Some(other))], site, engine };
        eventually("the engine is up", async || pair.load().await.offer.is_some()).await;
        pair
    }

    async fn add_rule(&self, name: &str, sql: &str, pin: Option<&str>) {
        self.engine.learn(name, sql);
        let mut transaction = self.site.store.write_briefly().await.unwrap();
        registry::add_rule(&mut transaction, name, sql, &["calls"], 1).await;
        let span = plan(sql).portable().ok().and_then(|portable| portable.reach()).map(|reach| reach.span());
        let update = sqlx::query("UPDATE rule_versions SET replay_span = $2 WHERE rule = $1");
        update.bind(name).bind(span).execute(&mut *transaction).await.unwrap();
        registry::pin_rule(&mut transaction, name, pin).await;
        transaction.commit().await.unwrap();
    }

    async fn pin(&self, name: &str, engine: Option<&str>) {
        registry::pin_rule(&mut *self.site.connection().await, name, engine).await;
    }

    async fn loads(&self) -> std::collections::HashMap<String, Load> {
        workers::loads(&mut *self.site.connection().await).await.unwrap()
    }

    async fn load(&self) -> Load {
        self.loads().await.remove("far").unwrap_or_default()
    }

    /// One row in each of the ten seconds that end at `until`.
    async fn send(&self, until: i64) {
        let rows = Vec::from_iter((until - 10..until).map(|second| (second, second)));
        self.site.send((until - 10).cast_unsigned(), &rows, until).await;
    }

    async fn reaches(&self, worker: &str, seconds: i64) {
        let reached =
            async || Vec::from_iter(self.loads().await[worker].rules.iter().map(|rule| rule.reached.micros()));
        settles_at([seconds * 1_000_000], reached).await;
    }

    /// What the core would store: each id once.
    fn stored(&self) -> Vec<String> {
        let by_id = BTreeMap::from_iter(
            self.site.full_results().into_iter().map(|result| ((result.time, result.id), result.data)),
        );
        by_id.values().map(|row| row.text().into()).collect()
    }

    /// Why `far` cannot have each rule.
    async fn obstacles(&self) -> Vec<String> {
        let (loads, rules) = (self.loads().await, self.site.rules().await);
        let (fitness, members) =
            (Fitness::new(&loads, &rules), workers::list(&mut *self.site.connection().await).await.unwrap());
        rules
            .iter()
            .map(|rule| fitness.obstacle(rule, &members[0]).map_or("none".into(), |obstacle| obstacle.to_string()))
            .collect()
    }
}

fn counts(counts: impl IntoIterator<Item = u32>) -> Vec<String> {
    counts.into_iter().map(|count| format!(r#"{{"n":{count}}}"#)).collect()
}

async fn a_rule_moves_both_ways_by_replaying_its_span_and_gives_each_result_once_in_effect(postgres: Option<String>) {
    let pair = Pair::new(postgres).await;
    pair.add_rule("hop", HOP, Some("native")).await;
    for until in (10..=60).step_by(10) {
        pair.send(until).await;
        pair.reaches("near", until).await;
    }

    pair.pin("hop", Some("other")).await;
    pair.reaches("far", 60).await;
    assert_eq!(pair.engine.seen(), Vec::from_iter(30..60));
    assert_eq!(pair.site.reasons().await, ["it is pinned to the other engine"]);
    for until in [70, 80] {
        pair.send(until).await;
        pair.reaches("far", until).await;
    }
    eventually("its cost there is known", async || {
        pair.load().await.rules[0].cost.is_some_and(|cost| cost.memory == 4096.0)
    })
    .await;

    pair.pin("hop", Some("native")).await;
    settles_at(0, async || pair.load().await.rules.len()).await;
    pair.send(90).await;
    pair.reaches("near", 90).await;
    assert_eq!(pair.stored(), counts([10, 20, 30, 30, 30, 30, 30, 30, 30]));
    assert!(pair.site.results().len() > 9, "a window on the boundary is given by both engines, under one id");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rules_of_an_engine_that_dies_or_stalls_go_elsewhere_and_the_move_says_why() {
    let cases = [
        (Mood::Dead, "its worker's engine is down: the stand-in has died"),
        (Mood::Silent, "its worker's engine is down: it stalled, and was silent for 4s"),
        (Mood::Stuck, "its worker's engine cannot run it: it stalled, and took no rows for 4s"),
    ];
    let trials = cases.map(async |(mood, reason)| {
        let pair = Pair::new(None).await;
        pair.add_rule("hop", HOP, Some("other")).await;
        pair.send(10).await;
        pair.reaches("far", 10).await;
        pair.pin("hop", None).await;
        pair.engine.feel(mood);
        pair.send(20).await;
        pair.reaches("near", 20).await;
        assert_eq!((pair.site.reasons().await, pair.stored()), (vec![reason.into()], counts([10, 20])));
    });
    futures::future::join_all(trials).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_with_no_bound_never_leaves_its_engine_and_starts_there_again_from_its_beginning() {
    let pair = Pair::new(None).await;
    pair.add_rule("sessions", SESSIONS, Some("other")).await;
    for until in [10, 20] {
        pair.send(until).await;
        pair.reaches("far", until).await;
    }
    pair.pin("sessions", Some("native")).await;
    pair.engine.feel(Mood::Dead);
    // This one is placed in a round that has seen the engine down.
    eventually("the engine is down", async || pair.load().await.outage.is_some()).await;
    pair.add_rule("none", "SELECT id FROM calls WHERE id < 0", None).await;
    settles_at(["near", "far"], async || pair.site.workers_of_rules().await).await;

    pair.engine.feel(Mood::Working);
    pair.site.send(20, &[(20, 20)], 60).await;
    settles_at(counts([21]), async || pair.stored()).await;
    assert!(pair.site.reasons().await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_engine_is_given_only_the_rules_that_it_has_accepted_and_has_slots_for() {
    let pair = Pair::new(None).await;
    let pattern =
        "SELECT * FROM calls MATCH_RECOGNIZE (ORDER BY at MEASURES A.id AS id PATTERN (A) DEFINE A AS id > 0)";
    pair.add_rule("lag", "SELECT LAG(id) OVER (ORDER BY at) FROM calls", None).await;
    pair.add_rule("pattern", pattern, None).await;
    pair.add_rule("sessions", SESSIONS, None).await;
    let expected = [
        "only the native engine has OVER and PREV",
        "the stand-in has no patterns",
        "it can depend on rows of any age, so it runs on another engine only if it is pinned there",
    ];
    settles_at(expected, async || pair.obstacles().await).await;
    settles_at(["near"; 3], async || pair.site.workers_of_rules().await).await;

    for number in 0..4 {
        pair.add_rule(&format!("x{number}"), ALL, Some("other")).await;
    }
    settles_at(3, async || pair.load().await.rules.len()).await;
    eventually("the last waits", async || pair.obstacles().await.contains(&"the engine has no free slot".into())).await;
    assert_eq!(pair.site.workers_of_rules().await[3..], ["far"; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn balancing_takes_a_rule_off_an_engine_that_is_measured_to_be_overloaded() {
    let pair = Pair::new(None).await;
    // Each rule is said to need over half of the machine.
    pair.engine.charge(std::thread::available_parallelism().unwrap().get() as f64 * 0.6);
    for name in ["one", "two"] {
        pair.add_rule(name, ALL, Some("other")).await;
    }
    settles_at(["far"; 2], async || pair.site.workers_of_rules().await).await;
    for name in ["one", "two"] {
        pair.pin(name, None).await;
    }
    let keep_sending = async {
        for until in (10..).step_by(10) {
            pair.send(until).await;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    let has_moved = async || pair.site.reasons().await.iter().any(|reason| reason.contains("% of its CPU"));
    tokio::select! {
        () = keep_sending => {}
        () = eventually("a rule has moved for its load", has_moved) => {}
    }
    assert!(pair.site.workers_of_rules().await.contains(&"near".into()));
}
