//! A city that has lost its database, or is half restored, does not start as an empty one.

use std::fs;
use std::process::Command;

use citypro_testing::{eventually, new_postgres};
use serde_json::json;

use super::{Town, cut};
use crate::operations::{backend, with};
use crate::process::{Server, citypro, outcome};

const UP: &str = "up city.toml --listen 127.0.0.1:0";

#[tokio::test(flavor = "multi_thread")]
async fn an_emptied_cut_or_deleted_sqlite_file_is_refused_until_it_is_back() {
    let town = Town::new();
    let (up, api) = town.start().await;
    town.store_two_days(&up, &api).await;
    drop(up);
    let [file, log] = ["", "-wal"].map(|end| town.path(&format!("citypro-data/core/citypro.sqlite{end}")));
    let is_refused = |words: &str| {
        for command in [UP, "doctor", "backup copy", "audit verify"] {
            town.fail(command, &format!("citypro.sqlite is {words}"));
        }
        town.fail(UP, "`citypro restore`");
    };

    // After a kill, the write-ahead log has most of the database, and must outlast the refusals.
    let good = fs::read(&file).unwrap();
    cut(&file, |_| 0);
    is_refused("missing or empty");
    fs::remove_file(&file).unwrap();
    is_refused("missing or empty");
    assert!(!file.exists());
    fs::write(&file, good).unwrap();

    let database = town.database().await;
    sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(database.pool()).await.unwrap();
    database.pool().close().await;
    let good = fs::read(&file).unwrap();
    for kept in [good.len() - 1, good.len() / 2, 4096, 1] {
        fs::write(&file, &good[..kept]).unwrap();
        is_refused("cut short or damaged");
    }
    fs::remove_file(&file).unwrap();
    fs::remove_file(log).ok();
    town.database().await.migrated().await.unwrap().pool().close().await;
    is_refused("missing or empty");

    for end in ["-wal", "-shm"] {
        fs::remove_file(town.path(&format!("citypro-data/core/citypro.sqlite{end}"))).ok();
    }
    fs::write(&file, good).unwrap();
    let (up, api) = town.start().await;
    assert_eq!(api.query("SELECT COUNT(*) FROM calls").await, json!([[5]]));

    // This time the write-ahead log has only a few of the pages.
    drop(up);
    cut(&file, |bytes| bytes / 2);
    is_refused("cut short or damaged");
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_starts_on_a_killed_restore_and_it_can_be_run_again() {
    let town = Town::new();
    let (up, api) = town.start().await;
    let file = town.store_two_days(&up, &api).await;
    town.succeed("backup copy");
    drop(up);
    fs::remove_dir_all(town.path("citypro-data")).unwrap();

    // A pipe in a file's place holds the restore there: first as it checks the backup, and then as it copies.
    let pipe = town.path("copy/events").join(file);
    let good = fs::read(&pipe).unwrap();
    fs::remove_file(&pipe).unwrap();
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    for passes_the_check in [false, true] {
        let mut restore = citypro(town.folder.path(), "restore copy").spawn().unwrap();
        let writer = fs::File::options().write(true).open(&pipe).unwrap();
        if passes_the_check {
            fs::write(&pipe, &good).unwrap();
            drop(writer);
            eventually("it is copying", async || town.stored("").exists()).await;
        }
        town.fail("restore copy", "another restore");
        restore.kill().unwrap();
        restore.wait().unwrap();
        for command in [UP, "edge city.toml --name police --listen 127.0.0.1:0", "doctor", "backup other"] {
            town.fail(command, "run the same `citypro restore` again");
        }
    }
    fs::remove_file(&pipe).unwrap();
    fs::write(&pipe, good).unwrap();
    town.succeed("restore copy");
    let (_up, api) = town.start().await;
    assert_eq!(api.query("SELECT COUNT(*) FROM calls").await, json!([[5]]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_restore_that_was_killed_after_it_had_filled_postgresql_can_be_run_again() {
    let (town, url) = (Town::new(), new_postgres().await);
    let (up, api) = town.start().await;
    town.store_two_days(&up, &api).await;
    town.succeed("backup copy");
    let restore = format!("restore copy --data new --database {url}");
    town.succeed(&restore);

    let id = citypro_store::Store::connect_postgres(&url).await.unwrap().settled("restored by").await.unwrap().unwrap();
    fs::write(town.path("new/restore-unfinished"), "1").unwrap();
    assert!(town.run(&restore).1.contains("a core has used this database"));
    fs::write(town.path("new/restore-unfinished"), id.split_once(' ').unwrap().1).unwrap();
    town.succeed(&restore);
    let up = Server::start(town.folder.path(), &format!("up city.toml --data new --database {url}"));
    assert_eq!(up.api().await.query("SELECT COUNT(*) FROM calls").await, json!([[5]]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and S3 storage"]
async fn an_empty_postgresql_is_refused_by_a_core_whose_folder_or_storage_has_been_used() {
    let (folder, first) = (tempfile::tempdir().unwrap(), backend().await);
    let core = Server::from_command(&mut with(citypro(folder.path(), "core"), &first));
    core.api().await;
    let checkpoint = folder.path().join("citypro-data/core/audit-checkpoint.json");
    eventually("the audit log is signed", async || checkpoint.exists()).await;
    drop(core);
    for (data, used) in [("citypro-data", "citypro-data"), ("new", "this --storage")] {
        let mut command = with(citypro(folder.path(), &format!("core --data {data} --listen 127.0.0.1:0")), &first);
        let (status, _, said) = outcome(command.env("CITYPRO_DATABASE", new_postgres().await));
        assert!(status == 1 && said.contains(&format!("a core has already used {used}")), "{said}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edge_that_cannot_open_its_files_exits_as_one_that_may_be_restarted() {
    let town = Town::new();
    drop(town.start().await);
    let notebook = town.path("citypro-data/edges/police/notebook.v1.redb");
    fs::remove_file(&notebook).unwrap();
    fs::create_dir(notebook).unwrap();
    town.fail("up city.toml --listen 127.0.0.1:0", "notebook.v1.redb");
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_finds_a_key_that_is_empty_or_missing() {
    let town = Town::new();
    drop(town.start().await);
    town.succeed("doctor");
    let key = town.path("citypro-data/core/identity.v1.key");
    fs::write(&key, "").unwrap();
    town.fail("doctor", "copy it from a backup");
    fs::remove_file(key).unwrap();
    town.fail("doctor", "identity.v1.key is missing");
}
