//! Logical replication, against PostgreSQL.

use std::time::Duration;

use citypro_broker::envelope::Change::{Delete, Insert, Update};
use citypro_edge::{pgoutput, try_source};
use citypro_model::source::Source;
use citypro_testing::{eventually, settles_at};
use serde_json::json;

use super::databases::{Database, versions};
use super::keeps_every_row_once;
use crate::harness::{HTTP, Site, noise};

const SLOTS: &str = "FROM pg_replication_slots WHERE database = current_database()";

fn capturing(database: &Database, table: &str) -> Site {
    let source = format!(
        "source = {{ type = 'postgres_changes', url = '{}', table = '{table}', interval = '50ms' }}",
        database.url
    );
    Site::new("key = ['id']\non_repeat = 'update'", &source)
}

async fn following(database: &Database) -> Site {
    let site = capturing(database, "calls").started();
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
    // Long enough to be stored out of line, so an update that leaves it alone does not log it.
    let note = noise(1, 20_000).replace('\\', "/");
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
