//! Polled tables whose ids or times go back, and those with many holes in their ids.

use std::ops::RangeInclusive;

use citypro_testing::{eventually, settles_at};

use super::databases::Database;
use super::relay::Relay;
use crate::harness::Site;

/// Their speed tells one filling of the table from another.
fn inserting(ids: RangeInclusive<i64>, time: &str, speed: i64) -> String {
    let rows = Vec::from_iter(ids.map(|id| format!("({id}, '2025-03-01 {time}', '{speed}')")));
    format!("INSERT INTO calls (id, at, speed) VALUES {}", rows.join(", "))
}

async fn relayed(database: &Database, contract: &str, settings: &str) -> (Relay, Site) {
    let relay = Relay::to(&database.url).await;
    let source = format!("source = {{ type = 'database', url = '{}', interval = '50ms', {settings} }}", relay.url);
    (relay, Site::new(contract, &source).started())
}

async fn ids_that_start_again_are_read_and_reported(mut database: Database) {
    database.run(&inserting(1..=40, "10:00:00", 1)).await;
    let mut site = database.polled("", "id = 'id'").started();
    let mut expected = Vec::from_iter(1..=40);
    site.city.gets_ids(expected.clone()).await;
    // Fewer rows than before, as many, and more.
    for (last, time) in [(10, "10:01:00"), (10, "10:02:00"), (50, "10:03:00")] {
        site.kill();
        database.run(&format!("DELETE FROM calls; {}", inserting(1..=last, time, 1))).await;
        site.start();
        expected.extend(1..=last);
        site.city.gets_ids(expected.clone()).await;
        site.has_problem("ids have gone back").await;
    }
}

async fn after_a_restore_only_the_ids_that_were_given_out_again_are_read(mut database: Database) {
    database.run(&inserting(1..=60, "10:00:00", 1)).await;
    let mut site = database.polled("key_horizon = '1s'", "id = 'id'").started();
    site.city.gets_ids(1..=60).await;
    site.kill();
    site.machine.pass_seconds(60);
    database.run(&format!("DELETE FROM calls WHERE id > 55; {}", inserting(56..=62, "10:01:00", 2))).await;
    site.start();
    site.city.gets_ids((1..=60).chain(56..=62)).await;
}

async fn deleting_and_editing_rows_reads_none_again(mut database: Database) {
    database.run(&inserting(1..=60, "10:00:00", 1)).await;
    let mut site = database.polled("key_horizon = '1s'", "id = 'id'").started();
    site.city.gets_ids(1..=60).await;
    for (next, change) in (61..).zip([
        "UPDATE calls SET speed = '2'",
        "DELETE FROM calls WHERE id > 58",
        "DELETE FROM calls WHERE id > 20 OR id < 5",
        "DELETE FROM calls",
    ]) {
        site.kill();
        site.machine.pass_seconds(60);
        database.run(&format!("{change}; {}", inserting(next..=next, "10:01:00", 1))).await;
        site.start();
        site.city.gets_ids(1..=next).await;
        assert!(site.progress().problems.is_empty(), "{change}");
    }
}

async fn the_hour_that_a_local_clock_repeats_is_read(mut database: Database) {
    database.run("CREATE TABLE local_calls (id INT, at VARCHAR(30), changed TIMESTAMP NULL)").await;
    let settings = "modified = 'changed', query = 'SELECT * FROM local_calls'";
    // The second's contract says nothing of the zone that the column is in.
    let mut sites = ["timezone = 'America/New_York'", ""].map(|zone| database.polled(zone, settings).started());
    for (id, time) in (1..).zip(["01:59:50", "01:00:10", "01:40:00", "02:10:00"]) {
        database
            .run(&format!("INSERT INTO local_calls VALUES ({id}, '2025-03-01T10:00:00Z', '2024-11-03 {time}')"))
            .await;
        for site in &sites {
            site.city.gets_ids(1..=id).await;
            site.machine.pass_seconds(1200);
        }
        if id == 2 {
            assert!(sites[0].progress().problems.is_empty());
            sites[1].has_problem("times that had gone back").await;
            sites.iter_mut().for_each(Site::restart);
        }
    }
}

/// Each row's stamp is `step` above the last.
fn stamping(ids: RangeInclusive<i64>, first: i64, step: i64) -> String {
    let rows = ids.zip(0..).map(|(id, nth)| format!("({id}, '2025-03-01T10:00:00Z', {})", first + nth * step));
    format!("INSERT INTO stamped VALUES {}", Vec::from_iter(rows).join(", "))
}

/// Once the counter has settled, so that no poll reads its old rows.
async fn counted(database: &mut Database) -> Site {
    database.run("CREATE TABLE stamped (id INT, at VARCHAR(30), stamp BIGINT)").await;
    database.run(&stamping(1..=40, 101, 1)).await;
    let site = database.polled("", "modified = 'stamp', query = 'SELECT * FROM stamped'").started();
    site.city.gets_ids(1..=40).await;
    site.machine.pass_seconds(7200);
    site.idles().await;
    site
}

async fn a_counter_that_starts_again_is_read_and_reported(mut database: Database) {
    let mut site = counted(&mut database).await;
    for (last, change) in [
        // Restored, and then short of where it was; restored, and past it; begun anew, and past it by other stamps.
        (42, format!("DELETE FROM stamped WHERE id > 10; {}", stamping(41..=42, 111, 1))),
        (50, format!("DELETE FROM stamped WHERE id > 8; {}", stamping(43..=50, 109, 1))),
        (53, format!("DELETE FROM stamped; {}", stamping(51..=53, 1, 70))),
    ] {
        site.kill();
        database.run(&change).await;
        site.start();
        site.city.gets_ids(1..=last).await;
        site.has_problem("counter has gone back").await;
        site.machine.pass_seconds(7200);
        site.idles().await;
    }
}

async fn changes_and_deletes_are_not_taken_for_a_counters_new_start(mut database: Database) {
    let mut site = counted(&mut database).await;
    site.kill();
    let changes = "DELETE FROM stamped WHERE id > 35 OR id < 3; UPDATE stamped SET stamp = 150 WHERE id IN (3, 35)";
    database.run(&format!("{changes}; {}", stamping(41..=41, 151, 1))).await;
    site.start();
    settles_at(43, async || site.progress().tally.accepted).await;
    database.run("UPDATE stamped SET stamp = 152 WHERE id = 3").await;
    settles_at(44, async || site.progress().tally.accepted).await;
    site.idles().await;
    assert_eq!(site.progress().problems, [""; 0]);
}

macro_rules! on {
    ($database:ident, #[$ignore:meta]) => {
        on!($database, #[$ignore], ids_that_start_again_are_read_and_reported, deleting_and_editing_rows_reads_none_again,
            after_a_restore_only_the_ids_that_were_given_out_again_are_read, the_hour_that_a_local_clock_repeats_is_read,
            a_counter_that_starts_again_is_read_and_reported, changes_and_deletes_are_not_taken_for_a_counters_new_start);
    };
    ($database:ident, #[$ignore:meta], $($test:ident),+) => {
        mod $database {
            $(#[tokio::test] #[$ignore] async fn $test() { super::$test(super::Database::$database().await).await })+
        }
    };
}

on!(sqlite, #[cfg(test)]);
on!(postgres, #[ignore = "needs PostgreSQL"]);
on!(mariadb, #[ignore = "needs MariaDB"]);

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_truncated_table_is_read_again_only_if_it_gets_other_rows() {
    let mut database = Database::postgres().await;
    database.run("ALTER TABLE calls ALTER id ADD GENERATED ALWAYS AS IDENTITY").await;
    let adding =
        |speed| format!("INSERT INTO calls (at, speed) SELECT '2025-03-01', {speed} FROM generate_series(1, 10)");
    database.run(&[adding(1), adding(1), adding(1)].join("; ")).await;
    let (relay, site) = relayed(&database, "key_horizon = '1s'", "table = 'calls', id = 'id'").await;
    site.city.gets_ids(1..=30).await;
    site.machine.pass_seconds(60);
    let truncating = "TRUNCATE calls RESTART IDENTITY".to_owned();
    for step in [truncating.clone(), adding(1), adding(1), adding(1), truncating] {
        database.run(&step).await;
        relay.passes(">=", 15).await;
        assert_eq!(site.progress().tally.received, 30);
    }
    database.run(&adding(2)).await;
    site.city.gets_ids((1..=30).chain(1..=10)).await;
    site.has_problem("ids have gone back").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_a_query_stamps_with_the_present_are_not_taken_for_new_ones() {
    let mut database = Database::postgres().await;
    database.run(&inserting(1..=3, "10:00:00", 1)).await;
    let query = "SELECT id, date_trunc('second', now()) - INTERVAL '100 years' AS at FROM calls";
    let (relay, site) = relayed(&database, "", &format!("id = 'id', query = \"{query}\"")).await;
    relay.passes(">=", 60).await;
    database.run(&inserting(4..=4, "10:00:00", 1)).await;
    site.city.gets_ids(1..=4).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn old_holes_in_the_ids_do_not_make_a_poll_read_the_table_and_are_still_watched() {
    let mut database = Database::postgres().await;
    let rows = "SELECT n, '2025-03-01' FROM generate_series(1, 20000) n WHERE n % 50 <> 0";
    database.run(&format!("INSERT INTO calls (id, at) {rows}; ANALYZE calls")).await;
    let (relay, site) = relayed(&database, "", "table = 'calls', id = 'id'").await;
    settles_at(19_600, async || site.progress().tally.accepted).await;
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'calls'";
    eventually("the server has counted the first poll", async || database.number(read).await >= 19_600).await;
    let before = database.number(read).await;
    relay.passes(">=", 50).await;
    assert!(database.number(read).await - before < 19_600);
    database.run(&inserting(50..=50, "10:00:00", 1)).await;
    settles_at(19_601, async || site.progress().tally.accepted).await;
}
