//! What stands between a client and its server. Each gives its own URL.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A way to `url` that is cut while the switch is off.
pub async fn cable(url: &str, switch: &watch::Sender<bool>) -> String {
    forward(vec![url.replace("http://", "").parse().unwrap()], switch.clone()).await
}

/// Gives each connection to the first of `servers` that takes it.
pub async fn balancer(servers: &[SocketAddr]) -> String {
    forward(servers.into(), watch::Sender::new(true)).await
}

async fn forward(servers: Vec<SocketAddr>, switch: watch::Sender<bool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (Ok(mut far), mut switch) = (TcpStream::connect(&servers[..]).await, switch.subscribe()) else {
                continue;
            };
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = switch.wait_for(|is_on| !is_on) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    url
}
