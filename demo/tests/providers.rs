use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::Result;
use axum::http::StatusCode;
use axum::routing::post;
use chrono::{DateTime, TimeDelta, Utc};
use citypro_demo::{Demo, Feed};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

/// Stands in for each feed's source. One that takes HTTP answers its first request with `first_reply`.
async fn listen(
    first_reply: StatusCode,
) -> Result<(BTreeMap<String, std::net::SocketAddr>, Vec<UnboundedReceiver<String>>)> {
    let (mut sources, mut received) = (BTreeMap::new(), Vec::new());
    for feed in Feed::ALL {
        let (listener, (lines, receiver)) = (TcpListener::bind("127.0.0.1:0").await?, mpsc::unbounded_channel());
        sources.insert(feed.name().to_owned(), listener.local_addr()?);
        received.push(receiver);
        match feed {
            Feed::CallRecords | Feed::TrafficReadings => tokio::spawn(take_tcp(listener, lines)),
            _ => tokio::spawn(take_http(listener, lines, first_reply)),
        };
    }
    Ok((sources, received))
}

async fn take_tcp(listener: TcpListener, lines: UnboundedSender<String>) -> Result<()> {
    let mut socket = BufReader::new(listener.accept().await?.0).lines();
    while let Some(line) = socket.next_line().await? {
        lines.send(line)?;
    }
    Ok(())
}

async fn take_http(listener: TcpListener, lines: UnboundedSender<String>, first_reply: StatusCode) -> Result<()> {
    let is_first = Arc::new(AtomicBool::new(true));
    let take = move |body: String| async move {
        if is_first.swap(false, Ordering::Relaxed) {
            return first_reply;
        }
        body.lines().try_for_each(|line| lines.send(line.to_owned())).map_or(StatusCode::GONE, |()| StatusCode::OK)
    };
    Ok(axum::serve(listener, axum::Router::new().route("/", post(take))).await?)
}

#[tokio::test]
async fn after_a_restart_each_feed_resumes_with_its_next_row_even_if_its_edge_is_busy_at_first() {
    let now: DateTime<Utc> = SystemTime::now().into();
    let (stored, demo) = (now - TimeDelta::hours(1), Demo::new(3));
    let unsent = stored + TimeDelta::microseconds(1)..now;
    let expected = Feed::ALL.map(|feed| feed.document(&demo.simulation().rows(feed, unsent.clone())));
    let ((sources, mut received), stop) =
        (listen(StatusCode::SERVICE_UNAVAILABLE).await.unwrap(), CancellationToken::new());
    let running = tokio::spawn(demo.run(sources, Some(stored), stop.clone()));

    for (expected, lines) in expected.iter().zip(&mut received) {
        for line in expected.lines() {
            assert_eq!(lines.recv().await.unwrap(), line);
        }
    }
    stop.cancel();
    running.await.unwrap().unwrap();
}

#[tokio::test]
async fn rows_that_an_edge_refuses_for_good_end_the_demo_with_the_reason() {
    let (sources, _received) = listen(StatusCode::BAD_REQUEST).await.unwrap();
    let error = Demo::new(3).run(sources, None, CancellationToken::new()).await.unwrap_err();
    assert!(error.to_string().contains("400 Bad Request"), "{error}");
}
