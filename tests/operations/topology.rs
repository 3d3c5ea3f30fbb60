//! The Compose file's city, with its scripts and its files, as processes.

use std::fs;
use std::path::Path;
use std::process::Command;

use citypro_testing::{Api, settles_at, web_client};
use serde_json::{Value, json};

use super::{backend, with};
use crate::process::{PASSWORD, Server, citypro, outcome};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and S3 storage"]
async fn files_in_two_agencies_inboxes_raise_an_alert_over_tls_with_three_workers() {
    let (folder, mut backend) = (tempfile::tempdir().unwrap(), backend().await);
    let (here, source) = (folder.path(), Path::new(env!("CARGO_MANIFEST_DIR")).join("docker"));
    let succeed = |command: &mut Command| assert_eq!(outcome(command.current_dir(here)).0, 0, "{command:?}");
    succeed(Command::new("cp").arg("-r").args(["city", "prepare"].map(|part| source.join(part))).arg("."));
    succeed(&mut Command::new(here.join("prepare")));
    backend.push(("CITYPRO_BROKER_SETTINGS", "city/kafka.properties".into()));

    let tls = [("CITYPRO_TLS_CERTIFICATE", "secrets/core.pem"), ("CITYPRO_TLS_KEY", "secrets/core.key")];
    let core = Server::from_command(with(citypro(here, "core city/city.toml"), &backend).envs(tls));
    let _workers = ["a", "b", "c"]
        .map(|data| Server::from_command(with(citypro(here, "cep"), &backend).env("CITYPRO_DATA", data)));
    let binaries = Path::new(env!("CARGO_BIN_EXE_citypro")).parent().unwrap();
    let _edges = ["police", "fire"].map(|agency| {
        let mut enrol = Command::new(source.join("enrol"));
        enrol.arg(core.url()).arg(here.join("secrets/core.pem")).arg(agency).env("CITYPRO_DATA", here.join(agency));
        enrol.env("PATH", format!("{}:{}", binaries.display(), citypro_testing::setting("PATH")));
        succeed(enrol.env("CITYPRO_ADMIN_PASSWORD", PASSWORD));
        Server::from_command(citypro(here, &format!("edge city/city.toml --name {agency}")).env("CITYPRO_DATA", agency))
    });

    let last = "9,2025-03-01T11:00:00Z\n";
    fs::write(
        here.join("city/inbox/calls/a.csv"),
        format!("call_id,at\n1,2025-03-01T10:00:00Z\n2,2025-03-01T10:01:00Z\n{last}"),
    )
    .unwrap();
    fs::write(here.join("city/inbox/dispatches/a.csv"), format!("call_id,at\n1,2025-03-01T10:02:00Z\n{last}")).unwrap();
    let certificate = reqwest::Certificate::from_pem(&fs::read(here.join("secrets/core.pem")).unwrap()).unwrap();
    let api =
        Api::sign_in_with(web_client().tls_certs_only([certificate]).build().unwrap(), core.url(), PASSWORD).await;
    let titles =
        async || Value::from_iter(api.items("alerts?rule=unanswered").await.iter().map(|alert| alert["title"].clone()));
    settles_at(json!(["Nobody was sent to call 2"]), titles).await;
    settles_at(json!([[3]]), async || api.query("SELECT COUNT(*) FROM emergency_calls").await).await;
    assert_eq!(api.get("cluster").await["workers"].as_array().unwrap().len(), 3);
}
