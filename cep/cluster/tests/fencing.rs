//! What a worker can no longer do once it has been replaced.

use bytes::Bytes;
use citypro_cluster::FencedCheckpoints;
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_runner::Checkpoints;
use citypro_store::files;

use crate::site::Site;

citypro_testing::on_both_databases!(
    a_worker_that_has_lost_a_rule_cannot_write_over_its_successor,
    a_large_checkpoint_leaves_one_file_and_strays_are_swept,
);

/// Moves the rule of this index, and gives the checkpoints of its new worker, which believes that it has every rule.
async fn hand_over(site: &Site, rule: usize, to: &str) -> FencedCheckpoints {
    assert!(site.order(&site.rules().await[rule], to).await);
    let files = files::in_folder(&site.folder.path().join("states")).unwrap();
    let checkpoints = FencedCheckpoints::new(site.store.clone(), Some(files));
    checkpoints
        .hold(site.rules().await.into_iter().filter_map(|rule| Some((rule.rule, rule.placement?.epoch))).collect());
    checkpoints
}

fn version(name: &str) -> RuleVersion {
    RuleVersion { id: name.into(), version: 1 }
}

async fn a_worker_that_has_lost_a_rule_cannot_write_over_its_successor(postgres: Option<String>) {
    let (site, [kept, lost]) = (Site::new(postgres).await, ["kept", "lost"].map(version));
    site.add_rule("kept", "").await;
    site.add_rule("lost", "").await;
    hand_over(&site, 0, "first").await;
    let first = hand_over(&site, 1, "first").await;
    assert_eq!(first.load(&lost).await.unwrap(), None);
    first.save(vec![(lost.clone(), "one\0".into())]).await.unwrap();

    let as_the_first_knew_it = site.rules().await.remove(1);
    let second = hand_over(&site, 1, "second").await;
    first.save(vec![(kept.clone(), "fresh".into()), (lost.clone(), "stale".into())]).await.unwrap();
    assert_eq!(first.fenced(), 1);
    assert_eq!(second.load(&lost).await.unwrap().unwrap(), "one\0");
    assert_eq!(first.load(&kept).await.unwrap().unwrap(), "fresh");
    assert!(!site.order(&as_the_first_knew_it, "third").await);
    assert_eq!(site.workers_of_rules().await, ["first", "second"]);
}

async fn a_large_checkpoint_leaves_one_file_and_strays_are_swept(postgres: Option<String>) {
    let (site, rule) = (Site::new(postgres).await, version("large"));
    let (state, folder) = (|byte: u8| Bytes::from(vec![byte; 300_000]), site.folder.path().join("states"));
    let files = || std::fs::read_dir(&folder).unwrap().count();
    site.add_rule("large", "").await;
    let first = hand_over(&site, 0, "first").await;
    for byte in [1, 2] {
        first.save(vec![(rule.clone(), state(byte))]).await.unwrap();
    }
    let second = hand_over(&site, 0, "second").await;
    first.save(vec![(rule.clone(), state(3))]).await.unwrap();
    assert!(second.load(&rule).await.unwrap() == Some(state(2)) && files() == 1);

    std::fs::write(folder.join("stray.state"), "").unwrap();
    second.sweep(time::now()).await.unwrap();
    assert_eq!(files(), 2);
    second.sweep(time::now() + 7200 * time::MICROS_PER_SECOND).await.unwrap();
    assert!(second.load(&rule).await.unwrap() == Some(state(2)) && files() == 1);
    second.save(vec![(rule.clone(), "small".into())]).await.unwrap();
    assert_eq!(files(), 0);
}
