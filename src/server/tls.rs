//! How a server is exposed, and the listener that speaks TLS.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::serve::Listener;
use citypro_model::source::Identity;
use clap::Args;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::failure::Failure;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args, Default)]
pub struct Exposure {
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Allow plain HTTP off loopback, because a proxy in front ends TLS
    #[arg(long, conflicts_with = "tls_certificate")]
    pub behind_proxy: bool,
    /// The bearer token that /metrics asks for [default: it answers only this machine, and nobody behind a proxy]
    #[arg(long, value_name = "TOKEN", hide_env_values = true)]
    pub metrics_token: Option<String>,
}

impl Exposure {
    pub fn certificate(&self) -> Option<&Path> {
        self.tls_certificate.as_deref()
    }

    pub fn acceptor(&self, address: SocketAddr) -> Result<Option<TlsAcceptor>, Failure> {
        match self.tls_certificate.clone().zip(self.tls_key.clone()) {
            Some((certificate, key)) => {
                let acceptor = citypro_crypto::tls::acceptor(&Identity { certificate, key }, Path::new(""));
                acceptor.map(Some).map_err(|error| Failure::wrong(format!("{error:#}")))
            }
            None if self.behind_proxy || address.ip().is_loopback() => Ok(None),
            None => Err(Failure::wrong(format!(
                "other machines can reach {address}, so it needs --tls-certificate and --tls-key, or --behind-proxy"
            ))),
        }
    }

    /// Agencies' answers pass between cores, so they get the care that any request does.
    #[cfg(feature = "city")]
    pub fn check_peer(&self, url: &reqwest::Url) -> Result<(), Failure> {
        match url.scheme() {
            "https" => Ok(()),
            "http" if self.behind_proxy || url.host_str().is_some_and(citypro_model::host::is_loopback) => Ok(()),
            _ => Err(Failure::wrong("--peer-url must begin with https://, or with http:// under --behind-proxy")),
        }
    }
}

/// Shakes hands with many peers at once, so that a slow one holds up no other.
pub struct TlsListener<L> {
    socket: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<L> TlsListener<L> {
    pub fn new(socket: L, acceptor: TlsAcceptor) -> Self {
        Self { socket, acceptor, handshakes: JoinSet::new() }
    }
}

impl<L: Listener<Io = TcpStream, Addr = SocketAddr>> Listener for TlsListener<L> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = self.socket.accept() => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
