//! Stands between an edge and PostgreSQL, to see what is asked, and to make the server seem frozen.

use std::sync::{Arc, Mutex};

use citypro_testing::eventually;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Relay {
    pub url: String,
    /// Connections stay open, and no request gets through.
    pub is_frozen: watch::Sender<bool>,
    requests: Arc<Mutex<Vec<u8>>>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let relay = Self { url, is_frozen: watch::Sender::new(false), requests: Arc::default() };
        let (is_frozen, requests) = (relay.is_frozen.clone(), relay.requests.clone());
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let (mut from_edge, mut to_edge) = near.into_split();
                let (mut from_server, mut to_server) = TcpStream::connect(&server).await.unwrap().into_split();
                let (mut is_frozen, requests) = (is_frozen.subscribe(), requests.clone());
                tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_edge).await });
                tokio::spawn(async move {
                    let mut piece = vec![0; 1 << 16];
                    while let Ok(length @ 1..) = from_edge.read(&mut piece).await {
                        is_frozen.wait_for(|is_frozen| !is_frozen).await.map(drop).ok();
                        requests.lock().unwrap().extend(&piece[..length]);
                        to_server.write_all(&piece[..length]).await.ok();
                    }
                });
            }
        });
        relay
    }

    pub fn requests(&self) -> String {
        String::from_utf8_lossy(&self.requests.lock().unwrap()).into_owned()
    }

    /// Waits for this many more requests that hold `text`.
    pub async fn passes(&self, text: &str, times: usize) {
        let count = || self.requests().matches(text).count();
        let wanted = count() + times;
        eventually(text, async || count() >= wanted).await;
    }
}
