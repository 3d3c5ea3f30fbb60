//! `citypro audit`, beside a running core.

use citypro_testing::eventually;
use serde_json::{Value, json};

use crate::process::{Server, citypro, outcome};

#[tokio::test(flavor = "multi_thread")]
async fn a_running_core_signs_its_log_and_a_restored_backup_shows_as_a_cut_tail() {
    let folder = tempfile::tempdir().unwrap();
    let audit = |arguments: &str| outcome(&mut citypro(folder.path(), &format!("audit {arguments}")));
    let (status, _, error) = audit("verify");
    assert!(status == 2 && error.contains("holds no core's database"), "{error}");

    let database = folder.path().join("citypro-data/core/citypro.sqlite");
    let files = || ["sqlite", "sqlite-wal"].map(|ending| database.with_extension(ending));
    drop(Server::start(folder.path(), "core"));
    let backup = files().map(|file| std::fs::read(file).unwrap_or_default());
    let core = Server::start(folder.path(), "core");
    core.api().await.query("SELECT 1").await;
    eventually("every entry is signed", async || audit("verify").1.contains("4 entries, signed up to entry 4")).await;
    let report: Value = serde_json::from_str(&audit("report --output json").1).unwrap();
    assert_eq!(report["queries"], json!([{ "purpose": "a test", "count": 1, "people": 1 }]));
    assert_eq!(audit("report --from 2025-03-02 --to 2025-03-01").0, 2);
    drop(core);

    files().iter().zip(backup).for_each(|(file, bytes)| std::fs::write(file, bytes).unwrap());
    let (status, _, error) = audit("verify");
    assert!(status == 1 && error.contains("it ends at entry 2, and the core signed entry 4"), "{error}");
}
