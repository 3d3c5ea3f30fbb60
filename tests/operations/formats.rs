//! A core refuses what a later release has left, and says which file that is.

use std::fs;

use citypro_testing::eventually;

use crate::process::{Server, citypro, outcome};

#[tokio::test]
async fn a_later_key_checkpoint_event_file_or_database_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let core = folder.path().join("citypro-data/core");
    let refusal = |command: &str| {
        let (status, _, said) = outcome(&mut citypro(folder.path(), command));
        assert!(status != 0 && said.contains("newer CityPro"), "{command}: {said}");
        said
    };
    let (server, checkpoint) = (Server::start(folder.path(), "up"), core.join("audit-checkpoint.json"));
    server.api().await;
    eventually("the audit log is signed", async || checkpoint.exists()).await;
    assert_eq!(server.terminate(), Some(0));

    fs::rename(core.join("identity.v1.key"), core.join("identity.v2.key")).unwrap();
    assert!(refusal("up --listen 127.0.0.1:0").contains("identity.v2.key"));
    fs::rename(core.join("identity.v2.key"), core.join("identity.v1.key")).unwrap();

    fs::write(folder.path().join("copy"), r#"{"format": 2, "of": "another shape"}"#).unwrap();
    assert!(refusal("audit verify --checkpoint copy").contains("checkpoint copy"));

    let store = citypro_store::Store::connect_sqlite(&core.join("citypro.sqlite")).await.unwrap();
    let listing = "INSERT INTO agencies VALUES ('fire');
                   INSERT INTO feeds (name, agency, contract, contract_version) VALUES ('calls', 'fire', '', 1);
                   INSERT INTO event_files (path, feed, day, level, row_count, byte_count, earliest, latest, first_received, moved_rows)
                   VALUES ('calls/a.v3.parquet', 'calls', 0, 0, 0, 0, 0, 0, 0, 0)";
    sqlx::raw_sql(listing).execute(store.pool()).await.unwrap();
    assert!(refusal("up --listen 127.0.0.1:0").contains("calls/a.v3.parquet"));

    sqlx::raw_sql("UPDATE _sqlx_migrations SET version = 999 WHERE version = 1").execute(store.pool()).await.unwrap();
    assert!(refusal("backup saved").contains("schema version 999"));
}
