//! The growing file.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use citypro_testing::settles_at;
use serde_json::Value;

use super::{Provider, json_lines, keeps_every_row_once};
use crate::harness::{HEADER, Site, lines};

fn tailing() -> Site {
    Site::new("", "source = { type = 'tail', path = 'calls.log' }")
}

fn append(site: &Site, name: &str, text: &str) {
    File::options().create(true).append(true).open(site.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

fn begin(site: &Site, ids: impl IntoIterator<Item = i64>) {
    append(site, "calls.log", &format!("{HEADER}{}", lines(ids, "10:00:00")));
}

struct Logger;

impl Provider for Logger {
    async fn give(&mut self, site: &Site, rows: &[Value]) {
        append(site, "calls.log", &json_lines(rows));
    }
}

#[tokio::test]
async fn it_keeps_every_row_once() {
    keeps_every_row_once(tailing(), Logger).await;
}

#[tokio::test]
async fn half_a_line_is_waited_for_even_across_a_kill() {
    let mut site = tailing();
    append(&site, "calls.log", &format!("{HEADER}{}2,2025-03-01T10:00:00Z,1", lines([1], "10:00:00")));
    site.start();
    site.city.gets_ids([1]).await;
    site.restart();
    append(&site, "calls.log", "30,\n");
    settles_at([50, 130], async || site.city.column("speed")).await;
}

#[tokio::test]
async fn rows_written_around_a_rotation_all_arrive() {
    let site = tailing().started();
    begin(&site, [1]);
    site.city.gets_ids([1]).await;
    fs::rename(site.path("calls.log"), site.path("calls.log.1")).unwrap();
    append(&site, "calls.log.1", &lines([2], "10:00:00"));
    begin(&site, [3]);
    site.city.gets_ids(1..=3).await;

    fs::copy(site.path("calls.log"), site.path("calls-20250301.log")).unwrap();
    append(&site, "calls-20250301.log", &lines([4], "10:00:00"));
    File::create(site.path("calls.log")).unwrap();
    begin(&site, 5..=7);
    site.city.gets_ids(1..=7).await;
}

#[tokio::test]
async fn two_rotations_while_the_edge_is_away_lose_nothing() {
    let mut site = tailing().started();
    begin(&site, [1]);
    site.city.gets_ids([1]).await;
    site.kill();
    append(&site, "calls.log", &lines([2], "10:00:00"));
    for (hours, name, next) in [(1, "calls.log.2", 3), (2, "calls.log.1", 4)] {
        File::open(site.path("calls.log"))
            .unwrap()
            .set_modified(SystemTime::now() + Duration::from_secs(3600 * hours))
            .unwrap();
        fs::rename(site.path("calls.log"), site.path(name)).unwrap();
        begin(&site, [next]);
    }
    File::open(site.path("calls.log"))
        .unwrap()
        .set_modified(SystemTime::now() + Duration::from_secs(3600 * 3))
        .unwrap();
    site.start();
    site.city.gets_ids(1..=4).await;
    site.restart();
    append(&site, "calls.log", &lines([5], "10:00:00"));
    site.city.gets_ids(1..=5).await;
}

#[tokio::test]
async fn half_a_line_that_a_rotation_leaves_behind_is_refused() {
    let site = tailing().started();
    append(&site, "calls.log", "id,at,speed\n1,2025-03-01T10:00:00Z,50\n2,2025-03-01T10:00:00Z,9");
    site.city.gets_ids([1]).await;
    fs::rename(site.path("calls.log"), site.path("calls.log.1")).unwrap();
    begin(&site, [3]);
    site.city.gets_ids([1, 3]).await;
    assert_eq!(site.progress().tally.refused, 1);
}
