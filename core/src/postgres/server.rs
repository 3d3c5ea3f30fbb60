//! Accepts clients.

use std::sync::Arc;
use std::time::Duration;

use pgwire::api::ConnectionManager;
use pgwire::tokio::{TlsAcceptor, process_socket};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::session::Session;
use crate::identity::Authenticator;
use crate::query::Queries;

const MAX_CONNECTIONS: usize = 200;

/// With `tls`, a client that does not use it is refused before it sends a password.
pub async fn serve(
    authenticator: Arc<Authenticator>,
    queries: Arc<Queries>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    stop: CancellationToken,
) {
    let (cancellers, places) = (Arc::new(ConnectionManager::new()), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let mut connections = JoinSet::new();
    let accepting = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((socket, peer)) = listener.accept().await else {
                // Such as when the process is out of files.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let session = Session::new(authenticator.clone(), queries.clone(), peer.ip());
            let connection = Connection::new(session, queries.city.zone(), cancellers.clone(), tls.is_some());
            let tls = tls.clone();
            connections.spawn(async move {
                process_socket(socket, tls, connection.clone()).await.ok();
                connection.close().await;
                drop(place);
            });
            while connections.try_join_next().is_some() {}
        }
    };
    stop.run_until_cancelled(accepting).await;
}
