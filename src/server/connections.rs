//! Serves HTTP, and closes a connection that falls silent, so that idle peers cannot use up the process's files.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{ConnectInfo, Request};
use axum::middleware::map_request;
use axum::serve::Listener;
use futures::{StreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// For a request's head, which includes the wait between requests, and for each piece of its body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Once it is stopped, it finishes the requests that have begun.
pub async fn serve(mut listener: impl Listener<Addr = SocketAddr>, routes: Router, stop: CancellationToken) {
    let service = TowerToHyperService::new(routes.layer(map_request(with_body_timeout)));
    let mut connections = JoinSet::new();
    while let Some((socket, peer)) = stop.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT);
        let service = service.clone();
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            service.call(request)
        });
        let connection = builder.serve_connection(TokioIo::new(socket), service);
        let stop = stop.clone();
        connections.spawn(async move {
            let mut connection = pin!(connection);
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                connection.await.ok();
            }
        });
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn with_body_timeout(request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    request.map(|body| {
        Body::from_stream(stream::try_unfold(body.into_data_stream(), async |mut pieces| {
            let piece = timeout(READ_TIMEOUT, pieces.next()).await.map_err(axum::Error::new)?.transpose()?;
            Ok::<_, axum::Error>(piece.map(|piece| (piece, pieces)))
        }))
    })
}
