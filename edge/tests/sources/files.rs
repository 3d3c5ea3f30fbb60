//! The watched folder.

use std::fs;
use std::time::{Duration, SystemTime};

use citypro_edge::{Order, Request, Target, Trial, try_source};
use citypro_model::time::Watermark;
use citypro_testing::settles_at;
use serde_json::Value;

use super::{Provider, json_lines, keeps_every_row_once};
use crate::harness::{HEADER, Site, contract, lines, noise};

fn watching(settings: &str) -> Site {
    let site = Site::new("", &format!("source = {{ type = 'file', path = 'in', {settings} }}"));
    fs::create_dir(site.path("in")).unwrap();
    site
}

/// Whole at once, and last changed `age` ago.
fn put(site: &Site, name: &str, content: impl AsRef<[u8]>, age: Duration) {
    fs::write(site.path("staged"), content).unwrap();
    fs::File::open(site.path("staged")).unwrap().set_modified(SystemTime::now() - age).unwrap();
    fs::rename(site.path("staged"), site.path("in").join(name)).unwrap();
}

fn put_rows(site: &Site, name: &str, ids: impl IntoIterator<Item = i64>) {
    put(site, name, format!("{HEADER}{}", lines(ids, "10:00:00")), Duration::from_secs(3600));
}

struct Exporter(u32);

impl Provider for Exporter {
    async fn give(&mut self, site: &Site, rows: &[Value]) {
        self.0 += 1;
        put(site, &format!("{}.jsonl", self.0), json_lines(rows), Duration::ZERO);
    }
}

#[tokio::test]
async fn it_keeps_every_row_once() {
    keeps_every_row_once(watching("settle = '0s'"), Exporter(0)).await;
}

#[tokio::test]
async fn a_file_that_may_be_half_written_is_waited_for() {
    let site = watching("settle = '10m'").started();
    let minutes = |count: u64| Duration::from_secs(60 * count);
    put(&site, "fresh.csv", format!("{HEADER}{}", lines([2], "10:00:00")), minutes(1));
    put(&site, "mid_line.csv", format!("{HEADER}3,2025-03-01T10:00:00Z,1"), minutes(20));
    put_rows(&site, "upload.csv.part", [9]);
    put_rows(&site, "settled.csv", [1]);
    site.city.gets_ids([1]).await;
    put_rows(&site, "fresh.csv", [2]);
    put(&site, "mid_line.csv", format!("{HEADER}3,2025-03-01T10:00:00Z,130,\n"), minutes(20));
    settles_at([50, 50, 130], async || site.city.column("speed")).await;
}

#[tokio::test]
async fn a_grown_file_gives_its_new_rows_a_renamed_one_none_and_a_replaced_one_all() {
    let site = watching("").started();
    put_rows(&site, "a.csv", [1, 2]);
    site.city.gets_ids(1..=2).await;
    put_rows(&site, "a.csv", [1, 2, 3]);
    site.city.gets_ids(1..=3).await;
    put_rows(&site, "archived.csv", [1, 2, 3]);
    put_rows(&site, "b.csv", [4]);
    site.city.gets_ids(1..=4).await;
    put_rows(&site, "a.csv", [5, 6, 7, 8]);
    site.city.gets_ids(1..=8).await;
    assert_eq!(site.progress().tally.received, 8);
}

#[tokio::test]
async fn a_file_that_cannot_be_read_stops_no_other_and_keeps_a_complete_feed_open_until_it_is_mended() {
    let site = watching("complete = true");
    put_rows(&site, "good.csv", [1]);
    put(&site, "bad.csv", "id,when\n2,noon\n", Duration::ZERO);
    let site = site.started();
    site.has_problem("Files that cannot be read: 1").await;
    site.city.gets_ids([1]).await;
    assert!(site.city.watermark() < i64::MAX);
    put_rows(&site, "bad.csv", [2]);
    settles_at(i64::MAX, async || site.city.watermark()).await;
    assert_eq!((site.city.column("id").len(), site.progress().problems), (2, vec![]));
}

#[tokio::test]
async fn a_scan_that_is_killed_half_way_is_finished_with_each_row_once() {
    let mut site = Site::new("", "source = { type = 'file', path = '*.csv', complete = true }\ncache_mib = 1");
    let row = |id: i64| format!("{id},2025-03-01T10:{:02}:{:02}Z,50,{}\n", id / 600, id / 10 % 60, noise(id, 200));
    let seconds_backwards = (0..1000).rev().flat_map(|second| second * 10..second * 10 + 10);
    fs::write(site.path("rows.csv"), format!("{HEADER}{}", seconds_backwards.map(row).collect::<String>())).unwrap();
    site.city.is_down.store(true, std::sync::atomic::Ordering::SeqCst);
    site.start();
    site.has_problem("held back").await;
    assert!((1..10_000).contains(&site.progress().tally.accepted));
    site.city.is_down.store(false, std::sync::atomic::Ordering::SeqCst);
    site.restart();
    settles_at(Some(Watermark::END), async || site.progress().watermark).await;
    site.city.gets_ids(0..10_000).await;
    assert_eq!(site.progress().tally.late, 0);
}

#[tokio::test]
async fn a_file_that_was_read_under_a_wrong_contract_is_reloaded_in_its_place() {
    let mut site = watching("");
    site.settings.feeds[0].contract = contract("key = ['id']");
    put(&site, "local.csv", format!("{HEADER}1,2025-03-01 10:00:00,50,\n"), Duration::from_secs(60));
    put_rows(&site, "other.csv", [2]);
    site.start();
    site.city.gets_ids([1, 2]).await;
    site.kill();
    site.settings.feeds[0].contract = contract("key = ['id']\ntimezone = 'Asia/Beirut'");
    let reload = Order::local(Request::Reload(Target::File(site.path("in/local.csv"))), "a clerk").unwrap();
    site.open().unwrap().carry_out("calls", &reload).await.unwrap();
    site.start();
    settles_at(["2025-03-01T10:00:00Z", "2025-03-01T08:00:00Z"], async || site.city.column("at")).await;
    assert_eq!(site.city.column("id"), [2, 1]);
}

#[tokio::test]
async fn a_trial_previews_rows_and_names_a_path_that_matches_nothing() {
    let site = watching("");
    let trial = || try_source(&site.settings.feeds[0], Duration::from_secs(60));
    assert!(trial().await.unwrap_err().to_string().starts_with("no file matches"));
    put(&site, "a.csv", format!("{HEADER}{}2,never,50,\n", lines([1], "10:00:00")), Duration::from_secs(60));
    let Trial::Read { rows, refused, .. } = trial().await.unwrap() else { panic!("it listens") };
    assert_eq!((rows.num_rows(), refused[0].line), (1, 3));
}

#[tokio::test]
async fn a_file_that_grows_and_is_renamed_between_scans_gives_only_its_new_rows() {
    let mut site = watching("").started();
    put_rows(&site, "a.csv", [1, 2]);
    site.city.gets_ids(1..=2).await;
    site.kill();
    put_rows(&site, "a-old.csv", [1, 2, 3]);
    put_rows(&site, "a.csv", [4]);
    site.start();
    site.city.gets_ids(1..=4).await;
}

#[tokio::test]
async fn half_a_line_that_was_taken_for_whole_is_taken_back_when_the_rest_comes() {
    let site = watching("").started();
    let half = format!("{HEADER}{}2,2025-03-01T10:00:00Z,50,sec", lines([1], "10:00:00"));
    put(&site, "a.csv", &half, Duration::from_secs(60));
    settles_at([Value::Null, "sec".into()], async || site.city.column("note")).await;
    put(&site, "a.csv", format!("{half}ond half\n"), Duration::from_secs(60));
    settles_at([Value::Null, "second half".into()], async || site.city.column("note")).await;
}

#[tokio::test]
async fn a_scan_that_is_killed_half_way_gives_each_revision_once() {
    let mut site = Site::new(
        "key = ['id']\non_repeat = 'update'",
        "source = { type = 'file', path = '*.csv', complete = true }\ncache_mib = 1",
    );
    for (name, version) in [("a.csv", 0), ("b.csv", 0), ("c.csv", 1)] {
        let row = |id: i64| {
            format!("{id},2025-03-01T10:{:02}:{:02}Z,{version},{}\n", id / 60, id % 60, noise(id + version * 9999, 400))
        };
        fs::write(site.path(name), format!("{HEADER}{}", (0..3000).map(row).collect::<String>())).unwrap();
    }
    site.city.is_down.store(true, std::sync::atomic::Ordering::SeqCst);
    site.start();
    site.has_problem("held back").await;
    site.city.is_down.store(false, std::sync::atomic::Ordering::SeqCst);
    site.restart();
    settles_at(i64::MAX, async || site.city.watermark()).await;
    assert!(site.city.column("speed") == [0, 1].repeat(3000));
}

#[tokio::test]
async fn wide_rows_are_sorted_on_disk_when_they_outgrow_the_memory() {
    let site = watching("complete = true");
    let row = |id: i64| format!("{id},2025-03-01T10:{:02}:{:02}Z,50,{}\n", id / 60, id % 60, "x".repeat(100_000));
    put(&site, "wide.csv", format!("{HEADER}{}", (0..1200).rev().map(row).collect::<String>()), Duration::ZERO);
    let site = site.started();
    settles_at(Some(Watermark::END), async || site.progress().watermark).await;
    assert_eq!((site.progress().tally.accepted, site.progress().tally.late), (1200, 0));
}

#[tokio::test]
async fn a_watched_folder_that_goes_away_is_a_failing_source_until_it_is_back() {
    let site = Site::new("", "source = { type = 'file', path = 'drop', settle = '0s' }");
    fs::create_dir(site.path("drop")).unwrap();
    fs::write(site.path("drop/a.csv"), format!("{HEADER}{}", lines([1], "10:00:00"))).unwrap();
    let site = site.started();
    site.city.gets_ids([1]).await;
    fs::rename(site.path("drop"), site.path("gone")).unwrap();
    site.has_problem("source is failing").await;
    fs::rename(site.path("gone"), site.path("drop")).unwrap();
    settles_at(None::<u64>, async || site.progress().source_failing_seconds).await;
}

#[tokio::test]
async fn a_scan_is_sorted_by_an_event_time_that_is_computed() {
    let site = Site::new(crate::contracts::COMPUTED_TIME, "source = { type = 'file', path = 'in' }");
    fs::create_dir(site.path("in")).unwrap();
    let xml = "<calls><call id='2' written='114-03-01 18:00:00'/><call id='3' written='never'/>\
               <call id='1' written='099-03-01 18:00:00'/></calls>";
    put(&site, "calls.xml", xml, Duration::from_secs(3600));
    let site = site.started();
    settles_at([1, 2], async || site.city.column("id")).await;
    settles_at(1, async || site.progress().tally.refused).await;
}

#[tokio::test]
async fn a_shapefile_is_one_input_and_is_read_again_when_only_its_attributes_change() {
    let site = watching("");
    let one_null_shape =
        [&[0, 0, 0x27, 0x0a][..], &[0; 23], &[56], &[0; 72], &[0, 0, 0, 1, 0, 0, 0, 2], &[0; 4]].concat();
    let column = |name: &str, width: u8| [format!("{name:\0<11}C").as_bytes(), &[0, 0, 0, 0, width], &[0; 15]].concat();
    let header = [&[3, 0, 0, 0, 1, 0, 0, 0, 97, 0, 22, 0][..], &[0; 20], &column("id", 1), &column("at", 20)].concat();
    let attributes = |id: u8| [&header, format!("\r {id}2025-03-01T10:00:00Z").as_bytes()].concat();
    put(&site, "calls.dbf", attributes(1), Duration::from_secs(3600));
    put(&site, "calls.cpg", "UTF-8", Duration::from_secs(3600));
    put(&site, "calls.shp", one_null_shape, Duration::from_secs(3600));
    let site = site.started();
    site.city.gets_ids([1]).await;
    put(&site, "calls.dbf", attributes(2), Duration::from_secs(1800));
    site.city.gets_ids([1, 2]).await;
    assert_eq!((site.progress().tally.received, site.progress().problems), (2, vec![]));
}
