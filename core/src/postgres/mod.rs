//! PostgreSQL's wire protocol, read-only, for `psql`, drivers and BI tools.
//!
//! A statement is the dialect's own SQL, and runs as any query does: with the same grants, purpose and audit. Only
//! what clients say to a real server about their session, and ask of its catalogue, is imitated.

mod catalog;
mod connection;
mod rewriting;
mod session;
mod values;

use std::sync::Arc;
use std::time::Duration;

use pgwire::api::ConnectionManager;
use pgwire::tokio::{TlsAcceptor, process_socket};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::connection::Connection;
use crate::Core;

const MAX_CONNECTIONS: usize = 200;
/// Clients choose their catalogue queries by it.
const SERVER_VERSION: &str = "14.0";

impl Core {
    /// With `tls`, a client that does not use it is refused before it sends a password.
    pub async fn serve_postgres(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let (cancellers, places) = (Arc::new(ConnectionManager::new()), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let mut connections = JoinSet::new();
        let accepting = async {
            while let Ok(place) = places.clone().acquire_owned().await {
                let Ok((socket, peer)) = listener.accept().await else {
                    // Such as when the process is out of files.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let (connection, tls) =
                    (Connection::new(self.clone(), peer.ip(), cancellers.clone(), tls.is_some()), tls.clone());
                connections.spawn(async move {
                    process_socket(socket, tls, connection.clone()).await.ok();
                    connection.close().await;
                    drop(place);
                });
                while connections.try_join_next().is_some() {}
            }
        };
        self.stop.run_until_cancelled(accepting).await;
    }
}
