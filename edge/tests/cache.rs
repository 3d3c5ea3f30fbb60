//! The cache under crashes, damage and a full disk.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use citypro_model::link::{Acknowledgement, MissingRows};
use citypro_testing::{eventually, settles_at};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{HTTP, Site, copy_folder, lines, noise, segments};

const INDEX: &str = "feeds/calls/ledger.v1.redb";
const ROW_COUNT: &str = "feeds/calls/row-count.v1.txt";

/// A killed edge whose cache holds rows 0 to 99, unsent, in a record each. Gives where each record ends.
async fn hundred_unsent_records() -> (Site, Vec<usize>) {
    let mut site = Site::new("key = ['id']", HTTP);
    site.city.is_down.store(true, SeqCst);
    site.start();
    let mut ends = Vec::new();
    for id in 0..100 {
        site.post(&lines([id], "10:00:00")).await;
        ends.push(fs::metadata(&segments(&site.data())[0]).unwrap().len() as usize);
    }
    site.kill();
    // A start and a stop sync the index, as the edge does by itself every second.
    drop(site.open().unwrap());
    site.city.is_down.store(false, SeqCst);
    (site, ends)
}

fn damage(site: &Site, change: impl FnOnce(&mut Vec<u8>)) {
    let path = segments(&site.data()).pop().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn a_last_record_that_is_cut_in_half_is_the_only_loss_and_is_reported() {
    let (site, ends) = hundred_unsent_records().await;
    damage(&site, |bytes| bytes.truncate((ends[98] + ends[99]) / 2));
    let site = site.started();
    site.city.gets_ids(0..99).await;
    settles_at(["Row 99 was lost to damage in the edge's cache."], async || site.progress().problems).await;
    assert_eq!(site.city.received("calls").missing, 1);
}

#[tokio::test]
async fn rows_that_go_with_the_cache_are_counted_though_the_ledger_was_never_synced() {
    let mut site = Site::new("key = ['id']", HTTP);
    site.city.is_down.store(true, SeqCst);
    drop(site.open().unwrap());
    let index = fs::read(site.data().join(INDEX)).unwrap();
    site.start();
    site.post(&lines(0..4, "10:00:00")).await;
    site.kill();
    fs::write(site.data().join(INDEX), index).unwrap();
    segments(&site.data()).into_iter().for_each(|path| fs::remove_file(path).unwrap());
    site.city.is_down.store(false, SeqCst);
    site.start();
    site.post(&lines([4], "10:00:00")).await;
    site.city.gets_ids([4]).await;
    assert_eq!(site.city.received("calls").missing, 4);
}

#[tokio::test]
async fn a_flipped_byte_costs_one_record_which_its_sender_can_give_again() {
    let (site, ends) = hundred_unsent_records().await;
    damage(&site, |bytes| bytes[ends[49] - 100] ^= 1);
    let site = site.started();
    site.city.gets_ids((0..49).chain(50..100)).await;
    settles_at(["Row 49 was lost to damage in the edge's cache."], async || site.progress().problems).await;
    assert_eq!(site.post(&lines(0..100, "10:00:00")).await["accepted"], 1);
}

#[tokio::test]
async fn a_missing_segment_that_was_delivered_is_no_loss() {
    let mut site = Site::new("", HTTP).started();
    site.post(&lines(0..100, "10:00:00")).await;
    settles_at(0, async || site.progress().backlog).await;
    site.city.is_down.store(true, SeqCst);
    let sent = site.city.messages.lock().unwrap().len();
    site.kill();
    drop(site.open().unwrap());
    segments(&site.data()).into_iter().for_each(|path| fs::remove_file(path).unwrap());
    site.city.is_down.store(false, SeqCst);
    site.start();
    site.post(&lines([100], "10:00:00")).await;
    site.city.gets_ids(0..=100).await;
    assert!(site.city.messages.lock().unwrap().len() > sent);
    assert_eq!(site.city.received("calls").missing, 0);
}

#[tokio::test]
async fn a_ruined_ledger_is_made_anew_from_the_cache() {
    let (site, _) = hundred_unsent_records().await;
    for file in [INDEX, "notebook.v1.redb"] {
        fs::write(site.data().join(file), noise(1, 50_000)).unwrap();
    }
    let site = site.started();
    assert_eq!(site.post(&lines(99..=100, "10:00:00")).await["repeated"], 1);
    site.city.gets_ids(0..=100).await;
    assert_eq!((site.progress().tally.accepted, site.city.received("calls").missing), (101, 0));
}

#[tokio::test]
async fn a_second_edge_on_the_folder_is_refused() {
    let mut site = Site::new("", HTTP).started();
    assert!(site.open().err().unwrap().to_string().contains("in use by another CityPro process"));
    site.kill();
    site.settings.name = "other".into();
    assert!(site.open().err().unwrap().to_string().contains("belongs to edge `agency`"));
}

#[tokio::test]
async fn files_of_a_later_release_are_left_alone() {
    let mut site = Site::new("", HTTP).started();
    site.kill();
    let own = ["credentials.v2.json", "cipher.v2", "notebook.v2.redb", "log.v2.jsonl", "cache/citypro.alerts/0.v2.log"];
    let of_feed = ["feeds/calls/ledger.v2.redb", "feeds/calls/refused.older.v10.jsonl", "feeds/calls/contract.v2.toml"];
    for name in own.into_iter().chain(of_feed) {
        fs::write(site.data().join(name), "").unwrap();
        let error = format!("{:#}", site.open().err().unwrap());
        assert!(error.contains(&format!("{name} was written by a newer CityPro")), "{error}");
        fs::remove_file(site.data().join(name)).unwrap();
    }
    fs::create_dir(site.data().join("cache/citypro.feed.v2")).unwrap();
    site.open().unwrap();

    fs::create_dir(site.data().join("requests")).unwrap();
    fs::write(site.data().join("requests/a.v2.json"), "").unwrap();
    assert!(citypro_edge::Requests::in_folder(&site.data()).list().unwrap_err().to_string().contains("newer CityPro"));
}

/// Offers 2 MB with the broker down and room for less, then lets the broker return.
async fn is_held_back_and_drains_unaided(site: Site, cause: &str) {
    let site = site.with_rule("fast", "SELECT id FROM calls WHERE speed > 100").started();
    eventually("the rule is assigned", async || {
        site.city.last_heartbeat.lock().unwrap().as_ref().is_some_and(|beat| !beat.rules.is_empty())
    })
    .await;
    site.city.is_down.store(true, SeqCst);
    let row = |id| format!("{id},2025-03-01T10:00:00Z,130,{}\n", noise(id, 100_000));
    let mut saved = 0;
    let refusal = loop {
        match site.offer(&row(saved)).await {
            (200, _) => saved += 1,
            (status, reply) => break (status, reply["error"].as_str().unwrap().contains(cause)),
        }
    };
    assert!((1..20).contains(&saved) && refusal == (503, true), "{saved} saved, then {refusal:?}");
    assert_eq!(site.progress().tally.received, saved as u64);
    site.has_problem("held back").await;
    let alerts = site.data().join("cache/citypro.alerts/00000000000000000000.v1.log");
    let last_alert = format!("{{\"id\":{}}}", saved - 1);
    eventually("alerts have room", async || String::from_utf8_lossy(&fs::read(&alerts).unwrap()).contains(&last_alert))
        .await;

    site.city.is_down.store(false, SeqCst);
    for id in saved..20 {
        settles_at(200, async || site.offer(&row(id)).await.0).await;
    }
    site.city.gets_ids(0..20).await;
    settles_at(20, async || site.city.results().len()).await;
}

#[tokio::test]
async fn a_nearly_full_disk_holds_the_sender_back() {
    let site = Site::new("", HTTP);
    site.machine.disk_bytes.store(1_000_000, SeqCst);
    is_held_back_and_drains_unaided(site, "disk is nearly full").await;
}

#[tokio::test]
async fn a_full_cache_holds_the_sender_back() {
    is_held_back_and_drains_unaided(Site::new("", &format!("{HTTP}\ncache_mib = 1")), "cache is full").await;
}

/// The model is a list of the distinct ids that were acknowledged. A delivery writes the cache and then the index, so a
/// crash in it leaves any part of its record, and an index from before it.
#[tokio::test]
async fn after_a_crash_at_any_write_every_acknowledged_row_arrives_once_and_in_order() {
    for seed in 0..6 {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut site, mut model) = (Site::new("key = ['id']", HTTP).started(), Vec::new());
        for _ in 0..25 {
            let ids: Vec<i64> = (0..random.random_range(1..6)).map(|_| random.random_range(0..80)).collect();
            site.city.loses_acknowledgements.store(random.random_bool(0.2), SeqCst);
            match random.random_range(0..6) {
                0 => site.restart(),
                1 => crash_while_taking(&mut site, &ids, random.random()).await,
                _ => {}
            }
            site.post(&lines(ids.clone(), "10:00:00")).await;
            for id in ids {
                if !model.contains(&id) {
                    model.push(id);
                }
            }
        }
        site.city.loses_acknowledgements.store(false, SeqCst);
        site.city.gets_ids(model.clone()).await;
        let tally = site.progress().tally;
        assert_eq!(
            (tally.accepted, tally.received),
            (model.len() as u64, tally.accepted + tally.repeated),
            "seed {seed}"
        );
        assert_eq!(site.city.received("calls").missing, 0, "seed {seed}");
    }
}

/// `written` is the share of the delivery's record that reaches the disk. A fifth of the time, it all does.
async fn crash_while_taking(site: &mut Site, ids: &[i64], written: f64) {
    site.kill();
    let index = fs::read(site.data().join(INDEX)).unwrap();
    let row_count = fs::read(site.data().join(ROW_COUNT)).unwrap_or_default();
    site.city.is_down.store(true, SeqCst);
    site.start();
    let length = |site: &Site| fs::metadata(segments(&site.data()).pop().unwrap()).unwrap().len() as f64;
    let before = length(site);
    site.post(&lines(ids.to_vec(), "10:00:00")).await;
    site.kill();
    let cut = before + (length(site) - before) * written * 1.25;
    damage(site, |bytes| bytes.truncate(cut as usize));
    fs::write(site.data().join(INDEX), index).unwrap();
    fs::write(site.data().join(ROW_COUNT), row_count).unwrap();
    site.city.is_down.store(false, SeqCst);
    site.start();
}

#[tokio::test]
async fn an_edge_that_is_restored_from_a_backup_loses_no_new_row() {
    let mut site = Site::new("", HTTP).started();
    site.post(&lines(1..=2, "10:00:00")).await;
    site.kill();
    copy_folder(&site.data(), &site.path("backup"));
    site.machine.set_clock("12:01:00");
    site.start();
    site.post(&lines(3..=5, "10:00:00")).await;
    site.city.gets_ids(1..=5).await;
    site.kill();
    fs::remove_dir_all(site.data()).unwrap();
    copy_folder(&site.path("backup"), &site.data());
    site.machine.set_clock("12:02:00");
    site.start();
    site.post(&lines(6..=9, "10:00:00")).await;
    site.city.gets_ids(1..=9).await;
}

#[tokio::test]
async fn rows_that_the_city_lost_and_the_cache_no_longer_has_can_be_given_again() {
    let mut site = Site::new("key = ['id']", HTTP).started();
    site.post(&lines(1..=3, "10:00:00")).await;
    site.city.gets_ids(1..=3).await;
    settles_at(0, async || site.progress().backlog).await;
    let generation = site.city.received("calls").position.edges["agency"].generation;
    // The index is synced before the next row is sent.
    site.post(&lines([4], "10:00:00")).await;
    site.city.gets_ids(1..=4).await;
    site.kill();
    segments(&site.data()).into_iter().for_each(|segment| fs::write(segment, "").unwrap());
    site.start();
    assert_eq!(site.post(&lines(1..=3, "10:00:00")).await["repeated"], 3);

    let of_another_machine = MissingRows { generation: generation - 1, sequences: 0..1 };
    let missing = vec![of_another_machine, MissingRows { generation, sequences: 1..3 }];
    *site.city.acknowledgement.lock().unwrap() = Some(Acknowledgement { missing, ..Default::default() });
    settles_at(2, async || site.post(&lines(1..=3, "10:00:00")).await["accepted"].take()).await;
}
