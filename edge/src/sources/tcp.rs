//! Rows on a socket.
//!
//! If the source has a token, the first line is `Bearer TOKEN`. With `acknowledge`, the edge writes `ok N` each time
//! the connection's first N rows are on disk. It writes `error: CAUSE` before it closes a connection.
//!
//! A sender that dies closes its socket just as one that has finished does, so only a line end shows that a row is whole.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use citypro_formats::StreamReader;
use citypro_model::source::Listening;
use citypro_runtime::blocking;
use futures::FutureExt;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Source;
use super::listener::{Connection, GREETING_TIMEOUT, Listener};
use super::pulse::{Presence, Pulse};
use crate::delivery::Delivery;
use crate::feed::Feed;

/// Each delivery costs a sync and several changes of thread, whatever its size.
const READ_BYTES: usize = 1 << 20;
const MAX_TOKEN_LINE_BYTES: u64 = 4096;

type Socket = BufReader<Box<dyn Connection>>;

struct Arrival<'a> {
    delivery: Delivery,
    is_cut_short: bool,
    _presence: Presence<'a>,
}

pub struct Tcp {
    listener: Listener,
    acknowledges: bool,
}

impl Tcp {
    pub fn open(settings: &Listening, folder: &Path) -> anyhow::Result<Self> {
        Ok(Self { listener: Listener::bind(settings, folder)?, acknowledges: settings.acknowledge })
    }

    async fn check_token(&self, socket: &mut Socket) -> anyhow::Result<()> {
        let mut line = Vec::new();
        if self.listener.wants_token() {
            timeout(GREETING_TIMEOUT, socket.take(MAX_TOKEN_LINE_BYTES).read_until(b'\n', &mut line)).await.ok();
        }
        ensure!(self.listener.admits(&line), "the first line must be `Bearer TOKEN`, with this feed's token");
        Ok(())
    }

    async fn receive(
        &self,
        socket: &mut Socket,
        peer: SocketAddr,
        feed: &Arc<Feed>,
        pulse: &Pulse,
    ) -> anyhow::Result<()> {
        self.check_token(socket).await?;
        let _connected = pulse.connected();
        let ((incoming, mut outgoing), (queue, mut queued)) = (tokio::io::split(socket), mpsc::channel(1));
        let saving = async {
            let mut saved = 0;
            while let Some(Arrival { delivery, is_cut_short, _presence }) = queued.recv().await {
                let receipt = feed.deliver(delivery).await;
                // The sender must send it again, so it is not acknowledged.
                ensure!(!is_cut_short, "the last row has no line end, and was not saved");
                pulse.saved(&receipt);
                saved += receipt.tally.received;
                if self.acknowledges {
                    say(&mut outgoing, &format!("ok {saved}")).await?;
                }
            }
            anyhow::Ok(())
        };
        // A fault in reading waits until the rows before it are saved.
        let reading = Self::read(incoming, peer, feed, pulse, queue).map(Ok);
        tokio::try_join!(reading, saving)?.0
    }

    /// Parses the next rows while the last are being synced.
    async fn read<'a>(
        mut incoming: impl AsyncRead + Unpin,
        peer: SocketAddr,
        feed: &Feed,
        pulse: &'a Pulse,
        queue: mpsc::Sender<Arrival<'a>>,
    ) -> anyhow::Result<()> {
        let input = format!("the connection from {peer}");
        let (mut reader, mut bytes) = (StreamReader::new(feed.contract(), feed.previous_time())?, Vec::new());
        let mut failure = None;
        // Waiting for room first lets rows gather in the socket, so a slow disk gets fewer and larger records.
        while let Ok(room) = queue.reserve().await {
            bytes.clear();
            bytes.reserve(READ_BYTES);
            // After a failure there is one more round, which accounts for any half of a row.
            if failure.is_none() {
                failure = incoming.read_buf(&mut bytes).await.and_then(|_| gather(&mut incoming, &mut bytes)).err();
            }
            let (has_ended, _presence) = (bytes.is_empty(), pulse.arriving());
            let chunk;
            (chunk, reader, bytes) =
                blocking(move || (if has_ended { reader.cut_off() } else { reader.push(&bytes) }, reader, bytes)).await;
            let delivery = Delivery::from_chunk(feed.contract(), &input, chunk?);
            if delivery.received() > 0 {
                room.send(Arrival { is_cut_short: has_ended && delivery.tags.is_empty(), delivery, _presence });
            }
            if has_ended {
                break;
            }
        }
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }
}

#[async_trait]
impl Source for Tcp {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let pulse = &Pulse::new(feed);
        let serving = self.listener.serve("error: too many connections\n", |connection, peer| async move {
            let mut socket = BufReader::new(connection);
            if let Err(error) = self.receive(&mut socket, peer, feed, pulse).await {
                tracing::warn!("`{}` closed a connection: {error:#}", feed.name());
                tracing::debug!("that connection was from {peer}");
                say(&mut socket, &format!("error: {error:#}")).await.ok();
            }
            timeout(GREETING_TIMEOUT, socket.shutdown()).await.ok();
        });
        tokio::try_join!(serving, pulse.beat()).map(drop)
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.listener.address)
    }
}

/// Adds what has already come. One read may give only a part of that, and under TLS always does.
fn gather(incoming: &mut (impl AsyncRead + Unpin), bytes: &mut Vec<u8>) -> io::Result<()> {
    while (1..READ_BYTES).contains(&bytes.len())
        && let Some(1..) = incoming.read_buf(bytes).now_or_never().transpose()?
    {}
    Ok(())
}

async fn say(socket: &mut (impl AsyncWrite + Unpin), line: &str) -> anyhow::Result<()> {
    let write = async {
        socket.write_all(format!("{line}\n").as_bytes()).await?;
        socket.flush().await
    };
    Ok(timeout(GREETING_TIMEOUT, write).await.context("the sender does not read its acknowledgements")??)
}
