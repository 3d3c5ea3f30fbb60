//! Tests of `citypro-cluster`.

#![allow(clippy::unwrap_used)]

use citypro_cluster::{FencedCheckpoints, Lease};
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_runner::Checkpoints;
use citypro_store::{Store, files};

citypro_testing::on_both_databases!(a_worker_that_has_lost_its_lease_cannot_commit_a_checkpoint);

async fn a_worker_that_has_lost_its_lease_cannot_commit_a_checkpoint(postgres: Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    let store = match postgres {
        Some(url) => Store::postgres(&url).await.unwrap(),
        None => Store::sqlite(&folder.path().join("db")).await.unwrap(),
    };
    sqlx::query("INSERT INTO rules VALUES ('r', 'rule', 'rule', 1, '{}', 0)").execute(store.pool()).await.unwrap();
    let (files, rule) =
        (files::in_folder(&folder.path().join("state")).unwrap(), RuleVersion { id: "r".into(), version: 1 });
    let take_over = async |worker, now| {
        let lease = Lease::acquire(&store, worker, now).await.unwrap();
        lease.map(|lease| FencedCheckpoints::new(store.clone(), files.clone(), lease))
    };

    let first = take_over("first", time::now()).await.unwrap();
    first.save(vec![(rule.clone(), "one".into())]).await.unwrap();
    assert!(take_over("second", time::now()).await.is_none());

    let second = take_over("second", time::now() + 60 * time::MICROS_PER_SECOND).await.unwrap();
    assert!(first.save(vec![(rule.clone(), "stale".into())]).await.is_err());
    assert_eq!(second.load(&rule).await.unwrap().unwrap(), "one");
    second.save(vec![(rule.clone(), "two".into())]).await.unwrap();
    assert_eq!(second.load(&rule).await.unwrap().unwrap(), "two");
    assert_eq!(second.load(&RuleVersion { version: 2, ..rule }).await.unwrap(), None);
}
