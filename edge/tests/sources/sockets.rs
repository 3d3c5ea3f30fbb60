//! The HTTP and TCP sources.

use citypro_edge::kept_refusals;
use citypro_testing::{settles_at, web_client};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{AVRO_SCHEMA, Provider, avro_row, json_lines, keeps_every_row_once};
use crate::harness::{HEADER, HTTP, Site, at, lines, reply};

const TCP: &str = "source = { type = 'tcp', listen = '127.0.0.1:0', acknowledge = true }";

struct Poster;

impl Provider for Poster {
    const KEEPS_ROWS: bool = false;

    async fn give(&mut self, site: &Site, rows: &[Value]) {
        assert_eq!(reply(site.request().body(json_lines(rows))).await.0, 200);
    }
}

struct Streamer;

impl Provider for Streamer {
    const KEEPS_ROWS: bool = false;

    async fn give(&mut self, site: &Site, rows: &[Value]) {
        assert!(converse(site, json_lines(rows).as_bytes()).await.ends_with(&format!("ok {}\n", rows.len())));
    }
}

/// Sends, closes its own half, and gives all that the edge said.
async fn converse(site: &Site, bytes: &[u8]) -> String {
    let (mut socket, mut said) = (TcpStream::connect(site.address()).await.unwrap(), String::new());
    socket.write_all(bytes).await.unwrap();
    socket.shutdown().await.unwrap();
    socket.read_to_string(&mut said).await.ok();
    said
}

#[tokio::test]
async fn http_keeps_every_row_once() {
    keeps_every_row_once(Site::new("", HTTP), Poster).await;
}

#[tokio::test]
async fn tcp_keeps_every_row_once() {
    keeps_every_row_once(Site::new("", TCP), Streamer).await;
}

#[tokio::test]
async fn both_take_avro() {
    let schema = apache_avro::Schema::parse_str(AVRO_SCHEMA).unwrap();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new()).unwrap();
    writer.extend([avro_row(1), avro_row(2)]).unwrap();
    let avro = writer.into_inner().unwrap();
    let (http, tcp) = (Site::new("", HTTP).started(), Site::new("", TCP).started());
    reply(http.request().body(avro.clone())).await;
    assert_eq!(converse(&tcp, &avro).await, "ok 2\n");
    tokio::join!(http.city.gets_ids([1, 2]), tcp.city.gets_ids([1, 2]));
}

#[tokio::test]
async fn tcp_waits_for_the_rest_of_a_line_and_never_acknowledges_half_of_one() {
    let site = Site::new("", TCP).started();
    let mut socket = BufReader::new(TcpStream::connect(site.address()).await.unwrap());
    let mut said = String::new();
    for piece in
        [format!("{HEADER}{}2,2025-03-01T10:00:00Z,1", lines([1], "10:00:00")), "30,\n3,2025-03-01T10:00:00Z,1".into()]
    {
        socket.write_all(piece.as_bytes()).await.unwrap();
        socket.read_line(&mut said).await.unwrap();
    }
    socket.shutdown().await.unwrap();
    socket.read_to_string(&mut said).await.unwrap();
    assert_eq!(said, "ok 1\nok 2\nerror: the last row has no line end, and was not saved\n");
    settles_at([50, 130], async || site.city.column("speed")).await;
}

#[tokio::test]
async fn tcp_time_follows_the_clock_only_while_a_sender_is_connected() {
    let site = Site::new("progress = 'clock'", TCP).with_clock("10:00:00").started();
    converse(&site, format!("{HEADER}{}", lines([1], "10:00:00")).as_bytes()).await;
    site.machine.set_clock("10:10:05");
    for _ in 0..3 {
        settles_at(true, async || site.city.last_heartbeat.lock().unwrap().take().is_some()).await;
    }
    assert_eq!(site.city.watermark(), at("09:59:55"));
    let _sender = TcpStream::connect(site.address()).await.unwrap();
    settles_at(at("10:10:00"), async || site.city.watermark()).await;
}

#[tokio::test]
async fn a_token_is_required_off_loopback_and_checked_when_set() {
    let exposed = Site::new("", "source = { type = 'http', listen = '0.0.0.0:0' }");
    assert!(format!("{:#}", exposed.open().err().unwrap()).contains("needs a token"));
    let unencrypted = Site::new("", "source = { type = 'tcp', listen = '0.0.0.0:0', token = 'sesame' }");
    assert!(format!("{:#}", unencrypted.open().err().unwrap()).contains("needs `tls`"));

    let body = format!("{HEADER}{}", lines([1], "10:00:00"));
    let http = Site::new("", "source = { type = 'http', listen = '127.0.0.1:0', token = { file = 'token' } }");
    std::fs::write(http.path("token"), "sesame\r\n").unwrap();
    let http = http.started();
    assert_eq!(reply(http.request().body(body.clone())).await.0, 401);
    assert_eq!(reply(http.request().bearer_auth("sesam").body(body.clone())).await.0, 401);
    assert_eq!(reply(http.request().bearer_auth("sesame").body(body.clone())).await.0, 200);

    let tcp = Site::new("", &TCP.replace(" }", ", token = 'sesame' }")).started();
    assert!(converse(&tcp, body.as_bytes()).await.starts_with("error: the first line must be `Bearer TOKEN`"));
    assert_eq!(converse(&tcp, format!("Bearer sesame\r\n{body}").as_bytes()).await, "ok 1\n");
    assert_eq!((http.progress().tally.received, tcp.progress().tally.received), (1, 1));
}

#[tokio::test]
async fn both_speak_tls_when_given_a_certificate() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [http, tcp] = [HTTP, TCP].map(|source| {
        let site = Site::new("", &source.replace(" }", ", tls = { certificate = 'c.pem', key = 'k.pem' } }"));
        std::fs::write(site.path("c.pem"), identity.cert.pem()).unwrap();
        std::fs::write(site.path("k.pem"), identity.signing_key.serialize_pem()).unwrap();
        site.started()
    });
    let body = format!("{HEADER}{}", lines([1], "10:00:00"));
    assert!(http.request().body(body.clone()).send().await.is_err());
    let client =
        web_client().tls_certs_only([reqwest::Certificate::from_der(identity.cert.der()).unwrap()]).build().unwrap();
    assert_eq!(reply(client.post(format!("https://{}/", http.address())).body(body.clone())).await.0, 200);

    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::CryptoProvider::get_default().unwrap().clone());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let socket = TcpStream::connect(tcp.address()).await.unwrap();
    let connecting =
        tokio_rustls::TlsConnector::from(std::sync::Arc::new(config)).connect(tcp.address().ip().into(), socket);
    let mut socket = BufReader::new(connecting.await.unwrap());
    socket.write_all(body.as_bytes()).await.unwrap();
    assert_eq!(socket.lines().next_line().await.unwrap().unwrap(), "ok 1");
}

#[tokio::test]
async fn http_refuses_quickly_and_clearly_what_it_cannot_take() {
    let site = Site::new("", HTTP).started();
    let (status, refusal) = reply(site.request().body("id,when\n1,2025-03-01\n")).await;
    assert!(status == 400 && refusal["error"].as_str().unwrap().contains("\"at\""), "{refusal}");
    assert_eq!(reply(site.request().header("Origin", "https://example.org").body("")).await.0, 403);
    assert_eq!(reply(site.request().body("id,at,speed,note1,2025-03-01T10:00:00Z,50,")).await.0, 400);
    let mut socket = BufReader::new(TcpStream::connect(site.address()).await.unwrap());
    socket.write_all(b"POST / HTTP/1.1\r\nHost: edge\r\nContent-Length: 40000000\r\n\r\n").await.unwrap();
    assert!(socket.lines().next_line().await.unwrap().unwrap().contains("413"));
    assert_eq!(site.progress().tally.received, 0);
}

#[tokio::test]
async fn a_connection_over_the_limit_is_told_so_and_the_others_go_on() {
    let site = Site::new("", TCP).started();
    let mut open = Vec::new();
    for _ in 0..256 {
        open.push(BufReader::new(TcpStream::connect(site.address()).await.unwrap()));
    }
    assert_eq!(converse(&site, b"").await, "error: too many connections\n");
    open[0].write_all(format!("{HEADER}{}", lines([1], "10:00:00")).as_bytes()).await.unwrap();
    site.city.gets_ids([1]).await;
}

#[tokio::test]
async fn a_line_that_a_close_or_a_reset_cut_is_kept_as_refused_and_its_resend_is_taken() {
    let mut site = Site::new("key = ['id']", &TCP.replace(", acknowledge = true", "")).started();
    let row = |id: i64, speed: &str| format!("id,at,speed\n{id},2025-03-01T10:00:00Z,{speed}");
    assert_eq!(
        converse(&site, row(1, "9").as_bytes()).await,
        "error: the last row has no line end, and was not saved\n"
    );

    let mut socket = TcpStream::connect(site.address()).await.unwrap();
    socket.write_all(row(2, "50\n3,2025-03-01T10:00:00Z,9").as_bytes()).await.unwrap();
    site.city.gets_ids([2]).await;
    socket2::SockRef::from(&socket).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(socket);
    settles_at(2, async || site.progress().tally.refused).await;

    site.kill();
    site.machine.pass_seconds(60);
    assert_eq!(site.open().unwrap().resend_refused("calls").await.unwrap().accepted, 0);
    let kept = kept_refusals(&site.data(), &site.settings.feeds[0], site.settings.cipher).unwrap();
    assert!(kept.len() == 2 && kept.iter().all(|kept| kept.row.ends_with(",9") && kept.reason.contains("cut short")));
    site.start();
    converse(&site, row(1, "950\n3,2025-03-01T10:00:00Z,950\n").as_bytes()).await;
    settles_at([50, 950, 950], async || site.city.column("speed")).await;
}

#[tokio::test]
async fn a_last_line_of_json_needs_no_line_end_if_it_is_whole() {
    let site = Site::new("", TCP).started();
    let whole = r#"{"id": 1, "at": "2025-03-01T10:00:00Z", "speed": 950}"#;
    assert!(converse(&site, &whole.as_bytes()[..whole.len() - 3]).await.starts_with("error"));
    assert_eq!(converse(&site, whole.as_bytes()).await, "ok 1\n");
    settles_at([950], async || site.city.column("speed")).await;
}

#[tokio::test]
async fn nothing_of_a_body_that_is_cut_short_is_saved() {
    let site = Site::new("", HTTP).started();
    let body = format!("{HEADER}{}2,2025-03-01T10:00:00Z,9", lines([1], "10:00:00"));
    for framing in ["Content-Length: 999\r\n\r\n".into(), format!("{CHUNKED}{:x}\r\n", body.len())] {
        assert!(!converse(&site, format!("{POST}{framing}{body}").as_bytes()).await.contains("200 OK"));
    }
    site.post(&lines([3], "10:00:00")).await;
    site.city.gets_ids([3]).await;
}

const POST: &str = "POST / HTTP/1.1\r\nHost: edge\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";

/// Sends this much of a body, and no more.
async fn stall(site: &Site, bytes: usize) -> BufReader<TcpStream> {
    let mut socket = TcpStream::connect(site.address()).await.unwrap();
    socket.write_all(format!("{POST}{CHUNKED}{bytes:x}\r\n").as_bytes()).await.unwrap();
    socket.write_all(&vec![b'\n'; bytes]).await.unwrap();
    BufReader::new(socket)
}

#[tokio::test]
async fn stalled_senders_give_up_their_memory_to_one_that_needs_it() {
    let site = Site::new("", HTTP).started();
    let mut stalled = Vec::new();
    for _ in 0..4 {
        stalled.push(stall(&site, 31 << 20).await);
    }
    site.post(&format!("1,2025-03-01T10:00:00Z,50,{}\n", "x".repeat(400_000))).await;
    assert!(stalled.remove(0).lines().next_line().await.unwrap().unwrap().contains("503"));
}

#[tokio::test]
async fn stalled_senders_hold_neither_the_feeds_time_nor_all_of_its_connections() {
    let site = Site::new("progress = 'clock'", HTTP).with_clock("10:00:00").started();
    site.post(&lines([1], "10:00:00")).await;
    let mut stalled = vec![stall(&site, 10).await];
    site.machine.set_clock("10:10:05");
    let started = std::time::Instant::now();
    site.reaches_watermark("10:10:00").await;

    for _ in 1..256 {
        stalled.push(stall(&site, 10).await);
    }
    let offer = async || site.request().body(format!("{HEADER}{}", lines([2], "10:10:05"))).send().await;
    settles_at(true, async || offer().await.is_ok_and(|reply| reply.status() == 200)).await;
    assert!(started.elapsed().as_secs() < 30, "it waited for them to time out");
}

#[tokio::test]
async fn a_source_that_panics_is_started_again() {
    let site = Site::new("", TCP).started();
    let row = |id| format!("{HEADER}{}", lines([id], "10:00:00"));
    site.machine.panics_once.store(true, std::sync::atomic::Ordering::SeqCst);
    assert_eq!(converse(&site, row(1).as_bytes()).await, "");
    site.has_problem("Its source is failing").await;
    assert_eq!(converse(&site, row(2).as_bytes()).await, "ok 1\n");
    site.city.gets_ids([2]).await;
}
