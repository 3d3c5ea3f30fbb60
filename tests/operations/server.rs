//! What a server refuses to start without, and which connections it will not keep.

use std::fs;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::process::{Server, citypro, outcome};

#[tokio::test]
async fn a_core_whose_key_is_missing_refuses_to_start_until_it_is_back() {
    let folder = tempfile::tempdir().unwrap();
    drop(Server::start(folder.path(), "up"));
    let key = folder.path().join("citypro-data/core/identity.v1.key");
    let secret = fs::read(&key).unwrap();
    fs::remove_file(&key).unwrap();
    let (status, _, said) = outcome(&mut citypro(folder.path(), "up --listen 127.0.0.1:0"));
    assert!(status == 1 && said.contains("identity.v1.key is missing") && !key.exists(), "{said}");
    fs::write(&key, secret).unwrap();
    Server::start(folder.path(), "up").api().await;
}

#[tokio::test]
async fn a_connection_that_falls_silent_is_closed_and_a_live_stream_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let up = Server::start(folder.path(), "up");
    let mut stream = up.api().await.request("GET", "alerts/stream").send().await.unwrap();
    let closes_after = async |sent: &str| {
        let mut socket = TcpStream::connect(up.url().trim_start_matches("http://")).await.unwrap();
        socket.write_all(sent.as_bytes()).await.unwrap();
        let mut reply = Vec::new();
        assert!(
            tokio::time::timeout(Duration::from_secs(120), socket.read_to_end(&mut reply)).await.is_ok(),
            "{sent:?}"
        );
    };
    let streaming = async { while stream.chunk().await.unwrap().is_some() {} };
    let silent = [
        "",
        "GET /healthz HT",
        "GET /healthz HTTP/1.1\r\nhost: core\r\n\r\n",
        "POST /api/v1/login HTTP/1.1\r\nhost: core\r\ncontent-length: 9\r\n\r\n{",
    ];
    tokio::select! {
        () = streaming => panic!("the live stream was closed"),
        _ = futures::future::join_all(silent.map(closes_after)) => {}
    }
}
