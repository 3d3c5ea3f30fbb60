//! The cluster's status and orders, with workers that are only rows.

use std::collections::BTreeMap;
use std::time::Duration;

use citypro_model::api::Role;
use citypro_model::load::{FeedLoad, Load, Offer, Resources, RuleLoad};
use citypro_model::time::Watermark;
use citypro_store::cluster::workers::Identity;
use serde_json::{Value, json};

use crate::harness::{CALLS, TestCore, heartbeat};

citypro_testing::on_both_databases!(
    an_administrator_steers_the_cluster_and_others_see_only_their_own_rules,
    an_edit_that_would_reset_state_says_so_first,
    a_pinned_rule_runs_in_the_cluster_and_the_status_says_why_it_waits,
);

const ACROSS: &str = "SELECT id FROM calls UNION ALL SELECT id FROM reports";

impl TestCore {
    /// Adds the workers `one` and `two`, and the cluster rule `across`.
    pub async fn with_workers(&self) -> [Identity; 2] {
        self.api.succeed("PUT", "rules/across", json!({ "sql": ACROSS })).await;
        let capacity = Resources { cpu: 2.0, memory: 1e9, network: 1e8 };
        let workers = ["one", "two"].map(|name| Identity {
            name: name.into(),
            incarnation: name.into(),
            engine: "native".into(),
            capacity,
        });
        for worker in &workers {
            worker.join(&mut self.store.pool().acquire().await.unwrap(), Duration::MAX).await.unwrap();
        }
        workers
    }
}

async fn an_administrator_steers_the_cluster_and_others_see_only_their_own_rules(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let (api, [_, two]) = (&core.api, core.with_workers().await);
    assert_eq!(api.get("cluster").await["rules"][0]["worker"], Value::Null);
    for to in ["one", "two"] {
        api.post("cluster/moves", json!({ "rule": "across", "to": to })).await;
    }
    let cost = |cpu| Resources { cpu, ..Resources::default() };
    let (rule, offsets) = (core.assignment(None).await.rules.remove(0).rule, BTreeMap::from([("calls".into(), 0)]));
    let load = Load {
        rules: vec![RuleLoad { rule, cost: Some(cost(0.5)), lag_seconds: 3.0, offsets, reached: Watermark::at(0) }],
        feeds: [("calls".into(), FeedLoad { cost: cost(0.25), rows_per_second: 1.0 })].into(),
        ..Load::default()
    };
    two.report(&mut core.store.pool().acquire().await.unwrap(), &load).await.unwrap();
    let cluster = api.get("cluster").await;
    let [rule, moved] = [&cluster["rules"][0], &cluster["moves"][0]];
    assert_eq!(
        json!([rule["worker"], rule["cost"]["cpu"], rule["lag_seconds"], cluster["imbalance"]]),
        json!(["two", 0.75, 3.0, 0.375])
    );
    assert_eq!([&moved["from"], &moved["to"], &moved["reason"]], ["one", "two", "admin moved it"]);
    assert_eq!(api.get("cluster?worker=one").await["rule_count"], 0);

    let seen = core.user("outsider", &[Role::Operator], &[], &["reports"]).await.get("cluster").await;
    assert!(seen["workers"][1]["rules"] == 1 && !seen.to_string().contains("across"), "{seen}");

    api.succeed("PUT", "cluster/workers/one/drain", Value::Null).await;
    assert_eq!(api.get("cluster").await["workers"][0]["state"], "drained");
    assert!(api.fail(409, "PUT", "cluster/workers/two/drain", Value::Null).await.contains("no other worker"));
    for (status, rule, to, cause) in [
        (409, "across", "one", "is being drained"),
        (404, "across", "twoo", "did you mean `two`?"),
        (404, "acros", "two", "did you mean `across`?"),
    ] {
        assert!(api.fail(status, "POST", "cluster/moves", json!({ "rule": rule, "to": to })).await.contains(cause));
    }
    api.succeed("PUT", "cluster/policy", json!({ "policy": "sctxpf" })).await;
    assert_eq!(api.get("cluster").await["policy"], "sctxpf");
    assert_eq!(api.items("audit?action=move%20rule").await[0]["subject"], "across to two");
}

async fn an_edit_that_would_reset_state_says_so_first(postgres: Option<String>) {
    let core = TestCore::start(postgres).await;
    let put = async |route: &str, rule: Value| core.api.succeed("PUT", route, rule).await["version"].take();
    let count = "SELECT COUNT(*) AS n FROM TUMBLE(\"odd-calls\", at, INTERVAL '1' MINUTE) GROUP BY window_start";
    put("rules/odd-calls", json!({ "sql": "SELECT at FROM calls WHERE id % 2 = 1" })).await;
    put("rules/count", json!({ "sql": count })).await;
    assert_eq!(put("rules/count", json!({ "sql": count, "description": "Odd calls", "go_on_after": "2m" })).await, 1);

    assert_eq!(put("rules/odd-calls", json!({ "sql": "SELECT at FROM calls WHERE id % 3 = 1" })).await, 2);

    // Stored rows could fill its windows, but these are no longer stored.
    let mut withholding = heartbeat("fire", &[CALLS]);
    withholding["feeds"][0]["is_withheld"] = true.into();
    core.fire.beat(withholding).await;
    let narrower = json!({ "sql": "SELECT at FROM calls WHERE id % 4 = 1" });
    let warning = core.api.fail(409, "PUT", "rules/odd-calls", narrower.clone()).await;
    assert!(
        warning.contains("`count` would lose")
            && warning.contains("each group's totals")
            && warning.contains("reset_state=true"),
        "{warning}"
    );
    assert_eq!(core.api.get("rules/count").await["version"], 2);
    assert_eq!(put("rules/odd-calls?reset_state=true", narrower).await, 3);
    assert_eq!(core.api.get("rules/count").await["version"], 3);
}

async fn a_pinned_rule_runs_in_the_cluster_and_the_status_says_why_it_waits(postgres: Option<String>) {
    let core = TestCore::with_two_agencies(postgres).await;
    let (api, [one, _]) = (&core.api, core.with_workers().await);
    for (rule, cause) in [
        (json!({ "sql": "SELECT LAG(id) OVER (ORDER BY at) FROM calls", "engine": "flink" }), "has OVER"),
        (json!({ "sql": "SELECT id FROM calls", "engine": "flink", "go_on_after": "1m" }), "has `go_on_after`"),
        (json!({ "sql": "SELECT id FROM calls", "engine": "Apache Flink" }), "cannot name an engine"),
    ] {
        assert!(api.fail(400, "PUT", "rules/pinned", rule).await.contains(cause));
    }
    let rule = api.succeed("PUT", "rules/pinned", json!({ "sql": "SELECT id FROM calls", "engine": "flink" })).await;
    assert_eq!(rule["edge"], Value::Null);
    let problem = async || api.get("cluster?rule=pinned").await["rules"][0]["problem"].take();
    assert_eq!(problem().await, "it is pinned to the flink engine, and no such worker is running");

    let far = Identity { name: "far".into(), engine: "flink".into(), ..one };
    far.join(&mut core.store.pool().acquire().await.unwrap(), Duration::MAX).await.unwrap();
    let worker = api.get("cluster").await["workers"][0].take();
    assert_eq!([&worker["state"], &worker["outage"]], ["engine_down", "it is starting"]);
    let rule = core.assignment(None).await.rules.remove(1).rule;
    let offer = async |offer| {
        let load = Load { offer: Some(offer), ..Load::default() };
        far.report(&mut core.store.pool().acquire().await.unwrap(), &load).await.unwrap();
    };
    offer(Offer { refused: vec![(rule.clone(), "it is too hard".into())], slots: 1, ..Offer::default() }).await;
    assert_eq!(problem().await, "it is too hard");
    let order = |to| json!({ "rule": "pinned", "to": to });
    assert!(api.fail(409, "POST", "cluster/moves", order("far")).await.contains("it is too hard"));
    assert!(api.fail(409, "POST", "cluster/moves", order("one")).await.contains("pinned to the flink engine"));

    offer(Offer { accepted: vec![rule], slots: 1, ..Offer::default() }).await;
    api.post("cluster/moves", order("far")).await;
    assert_eq!(problem().await, Value::Null);
    assert!(api.fail(409, "PUT", "cluster/workers/far/drain", Value::Null).await.contains("could take rule `pinned`"));
}
