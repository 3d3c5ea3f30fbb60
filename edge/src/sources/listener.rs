//! What the HTTP and TCP sources share: the socket, TLS, the token and the limit on connections.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use citypro_crypto::tls;
use citypro_model::source::Listening;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::settings::reveal;

/// For each source. An edge with three of them stays within the usual limit of 1,024 open files.
pub const MAX_CONNECTIONS: usize = 256;
/// How long a peer may take over a handshake, a header or its token.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

pub trait Connection: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Connection for T {}

pub struct Listener {
    socket: std::net::TcpListener,
    pub address: SocketAddr,
    token: Option<blake3::Hash>,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub fn bind(settings: &Listening, folder: &Path) -> anyhow::Result<Self> {
        let listen = settings.listen;
        let token = settings.token.as_ref().map(|token| reveal(token, folder)).transpose().context("`token`")?;
        ensure!(token.as_ref().is_none_or(|token| !token.is_empty()), "`token` is empty");
        ensure!(
            token.is_some() || listen.ip().is_loopback(),
            "other machines can reach {listen}, so the source needs a token: add token = {{ env = \"NAME\" }}"
        );
        ensure!(
            settings.tls.is_some() || settings.behind_proxy || listen.ip().is_loopback(),
            "other machines can reach {listen}, so the source needs `tls`, or behind_proxy = true if a proxy ends TLS"
        );
        let tls = settings.tls.as_ref().map(|identity| tls::acceptor(identity, folder)).transpose()?;
        let socket = std::net::TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            token: token.map(|token| blake3::hash(token.as_bytes())),
            tls,
        })
    }

    pub fn wants_token(&self) -> bool {
        self.token.is_some()
    }

    /// `authorization` is `Bearer TOKEN`. Hashes are compared in constant time.
    pub fn admits(&self, authorization: &[u8]) -> bool {
        let offered = authorization.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        self.token.is_none_or(|token| offered.is_some_and(|(_, offered)| blake3::hash(offered.trim_ascii()) == token))
    }

    /// Serves connections until it is dropped, which closes them. One over the limit is told `busy`.
    pub async fn serve<F: Future<Output = ()>>(
        &self,
        busy: &str,
        serve: impl Fn(Box<dyn Connection>, SocketAddr) -> F,
    ) -> anyhow::Result<()> {
        let socket = TcpListener::from_std(self.socket.try_clone()?)?;
        let (serve, mut connections) = (&serve, FuturesUnordered::new());
        loop {
            let accepted = tokio::select! {
                accepted = socket.accept() => accepted,
                Some(()) = connections.next() => continue,
            };
            match accepted {
                Ok((stream, peer)) if connections.len() < MAX_CONNECTIONS => connections.push(async move {
                    if let Some(connection) = self.secure(stream).await {
                        serve(connection, peer).await;
                    }
                }),
                // Through the standard socket, since tokio's would wait to learn that it can be written to.
                Ok((stream, _)) => {
                    _ = stream.into_std().and_then(|mut stream| std::io::Write::write(&mut stream, busy.as_bytes()))
                }
                // Out of file descriptors, perhaps. The connections that are open go on.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn secure(&self, stream: TcpStream) -> Option<Box<dyn Connection>> {
        stream.set_nodelay(true).ok()?;
        // Otherwise a sender that loses power would count as connected for ever.
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
        SockRef::from(&stream).set_tcp_keepalive(&probes).ok()?;
        let Some(tls) = &self.tls else { return Some(Box::new(stream)) };
        Some(Box::new(timeout(GREETING_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?))
    }
}
