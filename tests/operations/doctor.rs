use std::fs;
use std::path::Path;

use citypro_testing::Api;
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{backend, with};
use crate::process::{Server, citypro, enrol_edge, outcome};

/// Its exit status, and the line about `subject` with single spaces.
fn finding(command: &mut std::process::Command, subject: &str) -> (i32, String) {
    let (status, report, _) = outcome(command);
    let line = report.lines().find(|line| line.split_whitespace().nth(1) == Some(subject));
    (status, Vec::from_iter(line.unwrap_or_else(|| panic!("{report}")).split_whitespace()).join(" "))
}

async fn core_with_enrolled_edge(folder: &Path) -> (Server, Api) {
    let core = Server::start(folder, "core --data centre");
    let api = core.api().await;
    api.post("agencies", serde_json::json!({ "name": "fire" })).await;
    enrol_edge(folder, &api, "fire", "fire").await;
    (core, api)
}

#[test]
fn it_names_a_wrong_certificate_disk_file_broker_or_database() {
    let (folder, key) = (tempfile::tempdir().unwrap(), KeyPair::generate().unwrap());
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    for (name, from, until) in [("good", 2020, 2999), ("old", 2020, 2021), ("early", 2998, 2999)] {
        let mut wanted = CertificateParams::default();
        (wanted.not_before, wanted.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        write(name, wanted.self_signed(&key).unwrap().pem());
    }
    write("key", key.serialize_pem());
    write("other", KeyPair::generate().unwrap().serialize_pem());
    write("empty.toml", String::new());
    write("city.toml", "[[feeds]]\nagency = 'fire'\ncontract = 'absent.toml'".into());
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (flags, subject, status, words) in [
        ("--tls-certificate good --tls-key key".into(), "certificate", 0, "holds until 2999-01-01"),
        ("--tls-certificate old --tls-key key".into(), "certificate", 1, "expired on 2021-01-01"),
        ("--tls-certificate early --tls-key key".into(), "certificate", 1, "not valid before 2998"),
        ("--tls-certificate good --tls-key other".into(), "certificate", 1, "does not go with its key"),
        ("--data key".into(), "disk", 1, "cannot be written to"),
        ("--data absent".into(), "data", 0, "no server has run in absent"),
        ("empty.toml".into(), "file", 0, "can be read"),
        ("city.toml".into(), "file", 1, "absent.toml"),
        (format!("--broker kafka://{closed}"), "broker", 1, "the listeners that Kafka advertises"),
        (format!("--database postgres://a:secret@{closed}/b"), "database", 1, "refused"),
    ] {
        let found = finding(&mut citypro(folder.path(), &format!("doctor {flags}")), subject);
        assert!(found.0 == status && found.1.contains(words) && !found.1.contains("secret"), "{flags}: {found:?}");
    }
    assert!(!folder.path().join("citypro-data").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn at_an_edge_it_checks_the_core_and_its_clock() {
    let folder = tempfile::tempdir().unwrap();
    let (core, api) = core_with_enrolled_edge(folder.path()).await;
    let look = || finding(&mut citypro(folder.path(), "doctor"), "core");
    assert!(look().1.starts_with("ok core this machine's clock agrees"), "{:?}", look());
    drop(core);
    assert!(look().1.contains("refused"), "{:?}", look());

    let stand_in = tokio::net::TcpListener::bind(api.url.trim_start_matches("http://")).await.unwrap();
    tokio::spawn(async move {
        let (mut socket, _) = stand_in.accept().await.unwrap();
        assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
        let reply = "HTTP/1.1 401 Unauthorized\r\ndate: Sat, 01 Mar 2025 10:00:00 GMT\r\ncontent-length: 0\r\n\r\n";
        socket.write_all(reply.as_bytes()).await.unwrap();
    });
    let (status, line) = look();
    assert!(status == 1 && line.contains("s ahead of"), "{line}");
}

#[tokio::test(flavor = "multi_thread")]
async fn at_an_edge_it_names_a_key_that_is_revoked_or_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let (_core, api) = core_with_enrolled_edge(folder.path()).await;
    let look = || finding(&mut citypro(folder.path(), "doctor"), "key");
    assert_eq!(look(), (0, "ok key the core trusts the key of edge `fire`".into()));

    api.post("edges/fire/revoke", serde_json::Value::Null).await;
    let (status, line) = look();
    assert!(status == 1 && line.contains("edges/fire") && line.contains("revoked"), "{line}");

    fs::write(folder.path().join("citypro-data/edges/fire/credentials.v1.json"), "{").unwrap();
    let (status, line) = look();
    assert!(status == 1 && line.contains("is damaged"), "{line}");
}

#[tokio::test]
#[ignore = "needs Kafka, PostgreSQL and S3 storage"]
async fn it_passes_real_servers_and_leaves_the_database_empty() {
    let (folder, backend) = (tempfile::tempdir().unwrap(), backend().await);
    for (subject, words) in
        [("storage", "ok"), ("clock", "agrees"), ("broker", ""), ("database", "it is empty"), ("database", "fsync")]
    {
        let (status, line) = finding(&mut with(citypro(folder.path(), "doctor"), &backend), subject);
        assert!(status == 0 && line.contains(words), "{line}");
    }
}
