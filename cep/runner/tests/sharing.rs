//! Many rules on one host: coming and going, sharing readers, and being measured.

use std::time::Duration;

use citypro_broker::{Publisher, Topic};
use citypro_model::link::TableVersion;
use citypro_model::{Contract, time};
use citypro_runner::catalog::encode_table;
use citypro_testing::{envelope, eventually, id_and_time_contract, settles_at};

use crate::bench::{Bench, UNANSWERED, assignment};

const ALL: (&str, &str) = ("all", "SELECT id FROM police");
const COUNT: (&str, &str) =
    ("count", "SELECT COUNT(*) AS id FROM TUMBLE(police, at, INTERVAL '60' SECOND) GROUP BY window_start");

#[tokio::test]
async fn a_new_rule_holds_up_no_other_and_shares_their_reader_once_it_is_level() {
    let bench = Bench::new();
    let story = async {
        bench.send("police", 0, &[(1, 10)], 10).await;
        bench.gives("all", &[1]).await;

        let loading = bench.checkpoints.loading.lock().await;
        bench.assign(assignment(&[ALL, COUNT]));
        bench.send("police", 1, &[(2, 20)], 20).await;
        bench.gives("all", &[1, 2]).await;
        drop(loading);
        bench.reaches("count", "police", 2).await;
        assert_eq!(bench.runner.load().readers, 1);

        bench.assign(assignment(&[COUNT]));
        settles_at(None, async || bench.load("all")).await;
        bench.send("police", 2, &[(3, 30)], 60).await;
        bench.gives("count", &[3]).await;
    };
    bench.run(&[ALL], story).await;
    bench.gives("all", &[1, 2]).await;
}

#[tokio::test]
async fn readers_merge_on_an_overloaded_host_before_its_backlog_is_gone() {
    let bench = Bench::with(|settings| settings.cpu_budget = Some(0.01));
    let rows = Vec::from_iter((0..500).map(|id| (id, 10)));
    for number in 0..100 {
        let mut envelope = envelope("police", number * 500, &rows, 10);
        envelope.stamp.clock = envelope.stamp.clock.shifted(-60 * time::MICROS_PER_SECOND);
        bench.broker.publish(&Topic::Feed("police".into()), envelope.encode().unwrap()).await.unwrap();
    }
    let offset = |rule| bench.load(rule).map(|load| load.offsets["police"]);
    let story = async {
        eventually("the first is under way", async || offset("count") > Some(3)).await;
        bench.assign(assignment(&[COUNT, ("later", COUNT.1)]));
        eventually("they share a reader", async || offset("later").is_some() && bench.runner.load().readers == 1).await;
        assert!(offset("later") < Some(100));
    };
    bench.run(&[COUNT], story).await;
}

#[tokio::test]
async fn a_replaced_table_reaches_a_running_rule_and_leaves_its_state() {
    let sql = "SELECT COUNT(*) AS id FROM TUMBLE(police, at, INTERVAL '60' SECOND) WHERE id IN (SELECT id FROM wanted) GROUP BY window_start";
    let with_versions = |versions: &[(i64, i64)]| {
        let contract = Contract::parse(&id_and_time_contract("wanted")).unwrap();
        let versions = versions.iter().map(|&(applies_from, id)| {
            let rows = citypro_formats::read_bytes("wanted", format!("id,at\n{id},0\n").as_bytes(), &contract, None);
            TableVersion {
                applies_from,
                clock_offsets: Default::default(),
                rows: encode_table(&rows.unwrap()[0].rows).unwrap(),
            }
        });
        let mut assignment = assignment(&[("wanted_count", sql), ALL]);
        assignment.definitions.tables.insert("wanted".into(), versions.collect());
        assignment
    };
    let bench = Bench::new();
    let story = async {
        bench.assign(with_versions(&[(i64::MIN, 1)]));
        bench.send("police", 0, &[(1, 10), (2, 10)], 10).await;
        bench.reaches("wanted_count", "police", 1).await;
        let mut replaced = with_versions(&[(i64::MIN, 1), (20_000_000, 2)]);
        replaced.rules.pop();
        bench.assign(replaced);
        settles_at(None, async || bench.load("all")).await;
        bench.send("police", 2, &[(1, 30), (2, 30), (2, 31)], 60).await;
        bench.gives("wanted_count", &[3]).await;
    };
    bench.run(&[], story).await;
}

#[tokio::test]
async fn a_waiting_rule_that_grows_large_leaves_its_backlog_in_the_log() {
    let bench = Bench::with(|settings| settings.holding_bytes = 1);
    let story = async {
        bench.send("police", 0, &[(1, 10)], 10).await;
        settles_at(3, async || bench.runner.load().readers).await;
        bench.send("police", 1, &[(2, 20)], 500).await;
        bench.reaches("all", "police", 2).await;
        assert_eq!(bench.load("unanswered").unwrap().offsets["police"], 1);

        bench.send("north", 0, &[(1, 15)], 500).await;
        bench.send("south", 0, &[], 500).await;
        bench.gives("unanswered", &[2]).await;
    };
    bench.run(&[ALL, ("unanswered", UNANSWERED)], story).await;
}

#[tokio::test]
async fn costs_are_those_of_keeping_up_however_fast_a_backlog_is_read() {
    let bench = Bench::with(|settings| settings.averaging = Duration::from_secs(2));
    let (topic, rows) = (Topic::Feed("police".into()), Vec::from_iter((0..200).map(|id| (id, 10))));
    // Twenty messages that were sent half a second apart.
    for number in 0..20 {
        let mut envelope = envelope("police", number * 200, &rows, 10);
        envelope.stamp.clock = time::Watermark::at(time::now() - (20 - number.cast_signed()) * 500_000);
        bench.broker.publish(&topic, envelope.encode().unwrap()).await.unwrap();
    }
    let story = async {
        bench.reaches("all", "police", 20).await;
        let rate = bench.runner.load().feeds["police"].rows_per_second;
        assert!((40.0..=410.0).contains(&rate), "{rate}");
        eventually("it is measured", async || bench.runner.load().rules.iter().all(|rule| rule.cost.is_some())).await;
        let costs = bench.runner.load().rules.into_iter().map(|load| (load.rule.id, load.cost.unwrap()));
        let costs = std::collections::HashMap::<_, _>::from_iter(costs);
        assert!(costs["all"].cpu > 2.0 * costs["none"].cpu && costs["none"].cpu > 0.0, "{costs:?}");
        assert!(costs["all"].network > 0.0 && costs["none"].network == 0.0, "{costs:?}");
        assert!(costs["count"].memory > 0.0 && costs["all"].memory == 0.0, "{costs:?}");
    };
    bench.run(&[ALL, COUNT, ("none", "SELECT id FROM police WHERE id < 0")], story).await;
}

#[tokio::test]
async fn overload_shows_as_lag_and_drops_nothing() {
    let bench = Bench::with(|settings| settings.cpu_budget = Some(0.001));
    let rows = Vec::from_iter((0..500).map(|id| (id, 10)));
    for number in 0..10 {
        bench.send("police", number * 500, &rows, if number == 9 { 60 } else { 10 }).await;
    }
    let lags = async || bench.load("count").is_some_and(|load| load.lag_seconds > 1.0 && load.offsets["police"] < 10);
    bench.run(&[COUNT], eventually("it lags", lags)).await;

    let unlimited = citypro_runner::Runner::new(bench.broker.clone(), bench.broker.clone(), bench.checkpoints.clone());
    let bench = bench.with_runner(unlimited);
    bench.run(&[COUNT], bench.gives("count", &[5000])).await;
}
