//! Workers that run, in one process.

use std::time::Duration;

use citypro_broker::signing;
use citypro_crypto::keys::SigningKey;
use citypro_store::cluster::{checkpoints, workers};
use citypro_telemetry::exposition;
use citypro_testing::{envelope, eventually, registry, settles_at};

use crate::site::{Site, topic};

const COUNT: &str = "SELECT COUNT(*) AS n FROM TUMBLE(calls, at, INTERVAL '60' SECOND) GROUP BY window_start";

citypro_testing::on_both_databases!(a_rule_takes_its_state_through_a_drain_and_a_stop);

async fn a_rule_takes_its_state_through_a_drain_and_a_stop(postgres: Option<String>) {
    let site = Site::new(postgres).await;
    let _first = site.start("first", None);
    site.add_rule("count", COUNT).await;
    site.send(0, &[(1, 10), (2, 20)], 20).await;
    let rule = site.rules().await.remove(0).rule;
    eventually("it is saved", async || {
        checkpoints::load(&mut *site.connection().await, &rule).await.unwrap().is_some()
    })
    .await;
    // A successor that started over would now count no rows.
    sqlx::query("UPDATE rule_versions SET start = $1")
        .bind(r#"{"calls": {"offset": 1000, "edges": {}}}"#)
        .execute(site.store.pool())
        .await
        .unwrap();

    let second = site.start("second", None);
    workers::set_draining(&mut *site.connection().await, "first", true).await.unwrap();
    settles_at(["second"], async || site.workers_of_rules().await).await;
    assert_eq!(site.reasons().await, ["its worker is being drained"]);
    site.send(2, &[(3, 30)], 30).await;

    let _third = site.start("third", None);
    second.stop.cancel();
    second.task.await.unwrap().unwrap();
    settles_at(["third"], async || site.workers_of_rules().await).await;
    assert_eq!(site.reasons().await[0], "its worker has gone");
    site.send(3, &[(4, 40)], 60).await;
    eventually("the window closes", async || !site.results().is_empty()).await;
    assert!(site.results().iter().all(|row| row == r#"{"n":4}"#), "{:?}", site.results());
}

#[tokio::test(flavor = "multi_thread")]
async fn rules_see_only_rows_that_the_feeds_own_edge_has_signed() {
    let (site, [stranger, bank]) = (Site::new(None).await, [(); 2].map(|()| SigningKey::generate().unwrap()));
    registry::add_edge(&mut *site.connection().await, "bank", &bank.public()).await;
    site.add_rule("all", "SELECT id FROM calls").await;
    let (context, row) = (topic().to_string(), |edge, id| envelope(edge, 0, &[(id, 10)], 900).encode().unwrap());
    site.publish(row("police", 1)).await;
    site.publish(signing::sign(&stranger, &context, &row("police", 2))).await;
    site.publish(signing::sign(&bank, &context, &row("police", 3))).await;
    site.publish(signing::sign(&bank, &context, &row("bank", 4))).await;
    site.publish(signing::sign(&site.key, "citypro.feed.other", &row("police", 5))).await;
    site.send(0, &[(6, 10)], 10).await;

    let started = site.start("only", None);
    settles_at([r#"{"id":6}"#], async || site.results()).await;
    let metrics = exposition(started.worker.metrics());
    for (reason, count) in [("unsigned", 1), ("unknown_key", 1), ("not_the_owner", 2), ("altered", 1)] {
        assert!(metrics.contains(&format!("reason=\"{reason}\"}} {count}")), "{metrics}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_worker_takes_load_from_one_that_is_measured_to_be_busy() {
    let site = Site::new(None).await;
    let _small = site.start("small", Some(0.01));
    for number in 0..6 {
        site.add_rule(&format!("count{number}"), COUNT).await;
    }
    settles_at(["small"; 6], async || site.workers_of_rules().await).await;
    let _large = site.start("large", Some(1.0));
    let keep_sending = async {
        for message in 0.. {
            site.send(message * 100, &[(1, 10); 100], 10).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let has_moved = async || site.reasons().await.iter().any(|reason| reason.contains("% of its CPU"));
    tokio::select! {
        () = keep_sending => {}
        () = eventually("a rule has moved for its load", has_moved) => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_that_its_worker_cannot_run_is_offered_to_each_other_once() {
    let site = Site::new(None).await;
    let _workers = ["first", "second"].map(|name| site.start(name, None));
    site.add_rule("wrong", "SELECT idd FROM calls").await;
    let declined = async || {
        let loads = workers::loads(&mut *site.connection().await).await.unwrap();
        loads.values().filter(|load| !load.declined.is_empty()).count()
    };
    settles_at(2, declined).await;
    assert_eq!(site.reasons().await, ["its worker cannot run it"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_worker_of_the_same_name_ends_the_first() {
    let site = Site::new(None).await;
    let first = site.start("twin", None);
    site.add_rule("all", "SELECT id FROM calls").await;
    settles_at(["twin"], async || site.workers_of_rules().await).await;
    let _second = site.start("twin", None);
    assert!(first.task.await.unwrap().unwrap_err().to_string().contains("another worker has joined as `twin`"));
    site.send(0, &[(1, 10)], 10).await;
    settles_at([r#"{"id":1}"#], async || site.results()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_whose_state_its_worker_cannot_reach_says_so_and_goes_on_where_it_can_be() {
    let site = Site::new(None).await;
    let first = site.start_with_storage("first");
    site.add_rule("neighbour", "SELECT id AS seen FROM calls WHERE id = 7").await;
    // The watermark has not passed them, so they are all its state.
    site.add_rule("held", "SELECT id FROM calls QUALIFY ROW_NUMBER() OVER (ORDER BY at) = 30001").await;
    for first in (0..30_000).step_by(5_000) {
        site.send(first as u64, &Vec::from_iter((first..first + 5_000).map(|id| (id << 40, 10))), 0).await;
    }
    let in_files = async || checkpoints::kept_in_files(&mut *site.connection().await).await.unwrap();
    eventually("its state is in a file", async || in_files().await.iter().any(|rule| rule.id == "held")).await;
    let has_read_all = async || {
        let load = workers::loads(&mut *site.connection().await).await.unwrap().remove("first").unwrap_or_default();
        load.rules.iter().filter(|rule| rule.offsets["calls"] == 6).count() == 2
    };
    eventually("both have read every row", has_read_all).await;
    first.stop.cancel();
    first.task.await.unwrap().unwrap();
    site.broker.log(&topic()).unwrap().expire(Duration::ZERO).unwrap();

    let _bare = site.start("bare", None);
    site.send(30_000, &[(7, 20)], 100).await;
    settles_at([r#"{"seen":7}"#], async || site.results()).await;
    let health = async || {
        let query =
            sqlx::query_scalar::<_, String>("SELECT COALESCE(health, '') FROM rule_versions WHERE rule = 'held'");
        query.fetch_one(&mut *site.connection().await).await.unwrap()
    };
    eventually("it says why it has stopped", async || health().await.contains("its worker has no --storage")).await;

    let _third = site.start_with_storage("third");
    settles_at([r#"{"seen":7}"#, r#"{"id":7}"#], async || site.results()).await;
    eventually("it is well again", async || health().await.contains(r#""is_stopped":false"#)).await;
}
