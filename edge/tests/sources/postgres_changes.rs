//! Logical replication, against PostgreSQL.

use std::time::Duration;

use citypro_broker::envelope::Change::{Delete, Insert, Update};
use citypro_edge::{Trial, pgoutput, try_source};
use citypro_model::source::Source;
use citypro_testing::{eventually, setting, settles_at};
use serde_json::json;

use super::databases::{Database, versions};
use super::keeps_every_row_once;
use super::relay::Relay;
use crate::harness::{HTTP, Site, at, noise};

const SLOTS: &str = "FROM pg_replication_slots WHERE database = current_database()";

pub fn capturing_at(url: &str, contract: &str, settings: &str) -> Site {
    let source = format!("source = {{ type = 'postgres_changes', url = '{url}', interval = '50ms', {settings} }}");
    Site::new(&format!("key = ['id']\non_repeat = 'update'\n{contract}"), &source)
}

fn capturing(database: &Database, table: &str) -> Site {
    capturing_at(&database.url, "", &format!("table = '{table}'"))
}

async fn following(database: &Database) -> Site {
    once_following(capturing(database, "calls")).await
}

/// Long enough to be stored out of line, so an update that leaves it alone does not log it.
fn large_text(seed: i64) -> String {
    noise(seed, 20_000).replace('\\', "/")
}

pub async fn once_following(site: Site) -> Site {
    let site = site.started();
    eventually("it follows the slot", async || site.progress().retained_bytes.is_some()).await;
    site
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_keeps_every_row_once() {
    let database = Database::postgres().await;
    keeps_every_row_once(capturing(&database, "public.calls"), database).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn existing_rows_come_first_and_updates_and_deletes_are_revisions() {
    let mut database = Database::postgres().await;
    database.insert(1, "11:00:00").await;
    let mut site = following(&database).await;
    let note = large_text(1);
    database.run(&format!("UPDATE calls SET note = '{note}'; UPDATE calls SET speed = '60'")).await;
    settles_at([json!(null), json!(note), json!(note)], async || site.city.column("note")).await;
    site.kill();
    database.run("UPDATE calls SET id = 2; BEGIN; DELETE FROM calls; ROLLBACK").await;
    database.run("UPDATE calls SET id = 3").await;
    database.run("DELETE FROM calls").await;
    site.start();
    let expected = json!([[1, 50], [1, 50], [1, 60], [1, null], [3, 60], [3, null]]);
    let changes = [Insert, Update, Update, Delete, Insert, Delete];
    let expected =
        expected.as_array().unwrap().iter().zip(changes).map(|(row, change)| (row[0].clone(), row[1].clone(), change));
    settles_at(expected.collect::<Vec<_>>(), async || versions(&site)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_commits_out_of_order_and_a_very_large_transaction_arrive_once() {
    let mut database = Database::postgres().await;
    let (mut site, mut slow) = (following(&database).await, database.other_session().await);
    slow.run("BEGIN").await;
    slow.insert(1, "11:00:00").await;
    database.insert(2, "11:00:00").await;
    site.city.gets_ids([2]).await;
    slow.run("INSERT INTO calls (id, at) SELECT generate_series(3, 15000), '2025-03-01 10:00:00'; COMMIT").await;
    eventually("some have been taken", async || site.progress().tally.accepted > 1).await;
    site.restart();
    database.insert(15_001, "11:00:00").await;
    site.city.gets_ids([2, 1].into_iter().chain(3..=15_001)).await;
    assert_eq!(site.progress().tally.repeated, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_slot_advances_while_only_other_tables_are_written_and_goes_with_its_source() {
    let mut database = Database::postgres().await;
    let mut site = following(&database).await;
    database.run("CREATE TABLE busy AS SELECT md5(n::text) FROM generate_series(1, 200000) AS n").await;
    let written = database.number("SELECT (pg_current_wal_lsn() - '0/0')::int8").await;
    eventually("the server may drop that log", async || {
        database.run("CHECKPOINT").await;
        database.number(&format!("SELECT (restart_lsn - '0/0')::int8 {SLOTS}")).await >= written
    })
    .await;
    assert!(site.edge().metrics().iter().any(|sample| sample.name == "citypro_edge_retained_bytes"));
    assert_eq!(site.progress().tally.received, 0);

    site.kill();
    site.settings.feeds[0].source = Site::new("", HTTP).settings.feeds[0].source.clone();
    site.start();
    settles_at(0, async || {
        database.number(&format!("SELECT (SELECT count(*) {SLOTS}) + count(*) FROM pg_publication")).await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_trial_leaves_no_slot_and_a_table_that_capture_would_break_is_refused() {
    let mut database = Database::postgres().await;
    let tables = "CREATE TABLE keyless (id INT); CREATE TABLE deferred (id INT PRIMARY KEY DEFERRABLE);
        CREATE TABLE split (id INT) PARTITION BY LIST (id); ALTER TABLE split REPLICA IDENTITY FULL;
        CREATE TABLE part PARTITION OF split DEFAULT;
        CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE heir () INHERITS (parent)";
    database.run(tables).await;
    let trial = async |table| try_source(&capturing(&database, table).settings.feeds[0], Duration::from_secs(60)).await;
    trial("calls").await.unwrap();
    for table in ["keyless", "deferred", "split"] {
        assert!(format!("{:#}", trial(table).await.unwrap_err()).contains("it has no primary key"), "{table}");
    }
    assert!(format!("{:#}", trial("parent").await.unwrap_err()).contains("other tables inherit from it"));
    assert!(format!("{:#}", trial("absent").await.unwrap_err()).contains("there is no such table"));
    assert_eq!(database.number(&format!("SELECT count(*) {SLOTS}")).await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_publication_that_lacks_the_table_is_refused() {
    let mut database = Database::postgres().await;
    database.run("CREATE PUBLICATION shared").await;
    let mut feed = capturing(&database, "calls").settings.feeds[0].clone();
    let Source::PostgresChanges(settings) = &mut feed.source else { unreachable!() };
    settings.publication = Some("shared".into());
    let error = try_source(&feed, Duration::from_secs(60)).await.unwrap_err();
    assert!(format!("{error:#}").contains("no publication `shared` that has it"), "{error:#}");
    database.run("ALTER PUBLICATION shared ADD TABLE calls").await;
    try_source(&feed, Duration::from_secs(60)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_its_slot_is_dropped_or_its_table_replaced_it_says_so_and_reads_the_table_again() {
    let mut database = Database::postgres().await;
    let mut site = following(&database).await;
    site.kill();
    eventually("the edge's connection has ended", async || {
        database.number(&format!("SELECT count(*) {SLOTS} AND active")).await == 0
    })
    .await;
    database.run(&format!("SELECT pg_drop_replication_slot(slot_name) {SLOTS}")).await;
    database.insert(1, "11:00:00").await;
    site.start();
    site.city.gets_ids([1]).await;
    site.has_problem("some changes may be missing").await;

    let replacing =
        "CREATE TABLE next (LIKE calls INCLUDING ALL); INSERT INTO next (id, at) VALUES (2, '2025-03-01 10:00:00');
                     DROP TABLE calls; ALTER TABLE next RENAME TO calls";
    database.run(replacing).await;
    site.city.gets_ids([1, 2]).await;
    database.insert(3, "11:00:00").await;
    site.city.gets_ids([1, 2, 3]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nothing_that_the_publication_leaves_out_is_read() {
    let mut database = Database::postgres().await;
    database.run("CREATE PUBLICATION shared FOR TABLE calls (id, at, speed) WHERE (id <> 2)").await;
    let insert = |ids| {
        format!("INSERT INTO calls (id, at, speed, note) SELECT unnest(ARRAY[{ids}]), '2025-03-01', '50', 'secret'")
    };
    database.run(&insert("1, 2")).await;
    let site = capturing_at(&database.url, "", "table = 'calls', publication = 'shared'");
    let Trial::Read { rows, .. } = try_source(&site.settings.feeds[0], Duration::from_secs(60)).await.unwrap() else {
        unreachable!()
    };
    assert_eq!((rows.num_rows(), rows["note"].null_count()), (1, 1));
    let site = once_following(site).await;
    database.run(&insert("3")).await;
    site.city.gets_ids([1, 3]).await;
    assert_eq!(site.city.column("note"), [json!(null), json!(null)]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_an_update_brings_within_the_publication_has_its_large_values() {
    let mut database = Database::postgres().await;
    database.run("CREATE PUBLICATION shared FOR TABLE calls WHERE (id <> 2)").await;
    database.run(&format!("INSERT INTO calls (id, at, note) VALUES (2, '2025-03-01', '{}')", large_text(2))).await;
    let site = once_following(capturing_at(&database.url, "", "table = 'calls', publication = 'shared'")).await;
    database.run("UPDATE calls SET id = 3").await;
    site.city.gets_ids([3]).await;
    assert!(site.city.column("note") == [large_text(2)]);
}

const PARTITIONED: &str =
    "CREATE TABLE split (id INT, at TIMESTAMPTZ, speed INT, note TEXT, district TEXT) PARTITION BY LIST (district);
    CREATE TABLE east PARTITION OF split (PRIMARY KEY (id)) FOR VALUES IN ('east');
    CREATE TABLE west PARTITION OF split (PRIMARY KEY (id)) FOR VALUES IN ('west')";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_point_is_longitude_first_whether_it_is_polled_read_or_captured() {
    const FIELDS: &str = "fields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' },
        { name = 'place', type = 'point' }, { name = 'lon', type = 'float', sql = 'ST_X(place)' }]";
    let mut database = Database::postgres().await;
    database.run("CREATE TABLE places (id int PRIMARY KEY, at timestamptz, place point)").await;
    database.run("INSERT INTO places VALUES (1, '2025-03-01', point(35.5, 33.9))").await;
    let polled = database.polled(FIELDS, "id = 'id', query = 'SELECT * FROM places'").started();
    let captured = once_following(capturing_at(&database.url, FIELDS, "table = 'places'")).await;
    captured.city.gets_ids([1]).await;
    database.run("INSERT INTO places VALUES (2, '2025-03-01', point(-0.1, 51.5))").await;
    for site in [polled, captured] {
        site.city.gets_ids([1, 2]).await;
        assert_eq!(site.city.column("lon"), [35.5, -0.1]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_update_keeps_its_own_large_value_where_only_the_partitions_have_keys() {
    let mut database = Database::postgres().await;
    database.run(PARTITIONED).await;
    for (seed, id, district) in [(1, 1, "east"), (2, 2, "east"), (3, 1, "west"), (4, 2, "west")] {
        database
            .run(&format!("INSERT INTO split VALUES ({id}, '2025-03-01', 50, '{}', '{district}')", large_text(seed)))
            .await;
    }
    let site = once_following(capturing_at(&database.url, "", "table = 'split', skip_existing = true")).await;
    database.run("UPDATE split SET speed = 60 WHERE id = 2 AND district = 'west'").await;
    site.city.gets_ids([2]).await;
    assert!(site.city.column("note") == [large_text(4)]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_rows_of_a_partition_that_is_attached_arrive_even_if_the_edge_was_away() {
    let mut database = Database::postgres().await;
    database.run(&format!("{PARTITIONED}; INSERT INTO split VALUES (9, '2025-03-01', 50, '', 'east')")).await;
    let mut site = once_following(capturing_at(&database.url, "", "table = 'split', skip_existing = true")).await;
    let attach = |id: i64| {
        format!(
            "INSERT INTO north VALUES ({id}, '2025-03-01', 50, '', 'north');
             ALTER TABLE split ATTACH PARTITION north FOR VALUES IN ('north')"
        )
    };
    database.run(&format!("CREATE TABLE north (LIKE east INCLUDING ALL); {}", attach(1))).await;
    site.city.gets_ids([1]).await;
    site.kill();
    database.run(&format!("ALTER TABLE split DETACH PARTITION north; {}", attach(2))).await;
    site.start();
    site.city.gets_ids([1, 2]).await;
    database.run("UPDATE split SET speed = 60 WHERE id = 2").await;
    site.city.gets_ids([1, 2, 2]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_whose_key_is_past_its_horizon_is_still_updated_and_deleted() {
    let mut database = Database::postgres().await;
    let site = once_following(capturing_at(&database.url, "key_horizon = '1m'", "table = 'calls'")).await;
    database.insert(1, "11:00:00").await;
    for (versions_so_far, change) in [(1, "UPDATE calls SET speed = '60'"), (2, "DELETE FROM calls")] {
        settles_at(versions_so_far, async || versions(&site).len()).await;
        site.machine.pass_seconds(3600);
        site.idles().await;
        database.run(change).await;
    }
    settles_at([Insert, Update, Delete], async || {
        Vec::from_iter(versions(&site).into_iter().map(|(.., change)| change))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_change_is_timed_by_its_commit_so_an_outage_misses_no_deadline() {
    let mut database = Database::postgres().await;
    let rule = "SELECT c.id FROM calls c WHERE NOT EXISTS (SELECT 1 FROM calls_changes a
        WHERE a.id = c.id AND a._changed_at BETWEEN c.at AND c.at + INTERVAL '1' MINUTE)";
    let mut site = once_following(capturing(&database, "calls").with_rule("not_arrived", rule)).await;
    // The edge's clock stands at noon, far from the server's, and the deadline is three seconds later.
    database.run("INSERT INTO calls (id, at) VALUES (1, '2025-03-01 11:59:03'), (2, '2025-03-01 11:59:03')").await;
    site.city.gets_ids([1, 2]).await;
    site.kill();
    database.run("UPDATE calls SET speed = '0' WHERE id = 1").await;
    database.run("SELECT pg_sleep(5)").await;
    site.machine.pass_seconds(5);
    site.start();
    site.city.gets_ids([1, 2, 1]).await;
    assert!(site.city.received("calls").rows[2].1.received_at <= at("12:00:00"));
    settles_at([json!({ "id": 2 })], async || {
        site.machine.pass_seconds(1);
        site.city.results()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_frozen_server_is_reported_and_capture_goes_on_once_it_answers() {
    let mut database = Database::postgres().await;
    let relay = Relay::to(&database.url).await;
    let source = format!(
        "source = {{ type = 'database', url = '{}', interval = '50ms', table = 'calls', id = 'id' }}",
        relay.url
    );
    let polling = Site::new("", &source).started();
    let capture = once_following(capturing_at(&relay.url, "", "table = 'calls'")).await;
    database.insert(1, "11:00:00").await;
    for site in [&capture, &polling] {
        site.city.gets_ids([1]).await;
    }
    relay.is_frozen.send_replace(true);
    for site in [&capture, &polling] {
        eventually("it is reported", async || site.progress().source_failing_seconds.is_some()).await;
    }
    database.insert(2, "11:00:00").await;
    relay.is_frozen.send_replace(false);
    for site in [&capture, &polling] {
        site.city.gets_ids([1, 2]).await;
        settles_at(None, async || site.progress().source_failing_seconds).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_peeks_only_when_the_log_has_grown_and_leaves_no_lines_in_the_servers_log() {
    let mut database = Database::postgres().await;
    let relay = Relay::to(&database.url).await;
    let site = once_following(capturing_at(&relay.url, "", "table = 'calls'")).await;
    for id in 1..=5 {
        database.insert(id, "11:00:00").await;
        site.city.gets_ids(1..=id).await;
    }
    relay.passes("pg_current_wal_flush_lsn", 40).await;
    let requests = relay.requests();
    let mut log_ends = Vec::from_iter(requests.split("peek_binary_changes").skip(1).map(|call| call.split(',').nth(1)));
    let peeks = log_ends.len();
    log_ends.dedup();
    assert!(peeks >= 5 && log_ends.len() == peeks, "{peeks} peeks, up to {log_ends:?}");

    let slot = requests.split("peek_binary_changes").nth(1).unwrap().split('\'').nth(1).unwrap();
    let log = std::fs::read(setting("CITYPRO_TEST_POSTGRES_LOG")).unwrap();
    assert!(!String::from_utf8_lossy(&log).contains(&format!("decoding for slot \"{slot}\"")));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_with_no_more_than_replication_and_the_published_columns_can_capture() {
    let (mut database, role) = (Database::postgres().await, citypro_testing::unique_name());
    let grants = format!("CREATE ROLE {role} LOGIN REPLICATION; GRANT SELECT (id, at) ON calls TO {role}");
    database.run(&format!("{grants}; CREATE PUBLICATION shared FOR TABLE calls (id, at)")).await;
    database.insert(1, "11:00:00").await;
    let url = database.url.replace("citypro@", &format!("{role}@"));
    let site = once_following(capturing_at(&url, "", "table = 'calls', publication = 'shared'")).await;
    database.insert(2, "11:00:00").await;
    site.city.gets_ids([1, 2]).await;
}

#[test]
fn a_replication_message_that_is_cut_anywhere_is_malformed() {
    let update = b"U\0\0\0\x07K\0\x01t\0\0\0\x011N\0\x03t\0\0\0\x012nu";
    let text = |text: &str| pgoutput::Value::Text(text.into());
    let new = vec![text("2"), pgoutput::Value::Null, pgoutput::Value::Unchanged];
    assert_eq!(
        pgoutput::decode(update),
        Ok(pgoutput::Message::Update { relation: 7, old: Some(vec![text("1")]), new })
    );
    assert!((0..update.len()).all(|length| pgoutput::decode(&update[..length]).is_err()));
}
