//! Where questions wait for their edges, and answers for their queries. It is in memory: both end with the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use citypro_model::question::{Content, Part, Poll, PollReply, Question};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::error::Result;
use crate::peers;

/// Shorter than the idle limit of any usual proxy.
const LONGEST_POLL: Duration = Duration::from_secs(20);
/// An edge polls again at once, and after a failure within a second.
const LONGEST_ABSENCE: Duration = Duration::from_secs(5);
/// An edge that is working says so every 2 seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

type Received = (Part, Option<RecordBatch>);

#[derive(Clone)]
pub struct Exchange {
    state: Arc<watch::Sender<State>>,
    started: Instant,
}

#[derive(Default)]
struct State {
    open: HashMap<String, Open>,
    /// By edge: how many of its polls are waiting, and when one last began or ended.
    listeners: HashMap<String, (usize, Instant)>,
}

struct Open {
    edge: String,
    question: Question,
    parts: mpsc::Sender<Received>,
}

/// Dropping it cancels the question.
pub struct Awaited {
    exchange: Exchange,
    id: String,
    edge: String,
    parts: mpsc::Receiver<Received>,
    next_number: u64,
}

struct Listening<'a>(&'a Exchange, &'a str);

impl Default for Exchange {
    fn default() -> Self {
        Self { state: Arc::default(), started: Instant::now() }
    }
}

impl Exchange {
    pub fn put(&self, edge: &str, question: Question) -> Awaited {
        let ((sender, parts), id) = (mpsc::channel(1), question.id.clone());
        self.state.send_modify(|state| {
            _ = state.open.insert(id.clone(), Open { edge: edge.to_owned(), question, parts: sender })
        });
        Awaited { exchange: self.clone(), edge: edge.to_owned(), id, parts, next_number: 0 }
    }

    /// A question is given again until the edge says that it knows it, so a reply that is lost loses nothing.
    /// It says nothing of the questions that `other_cores` have asked.
    pub async fn poll(&self, edge: &str, poll: &Poll, other_cores: &[String]) -> PollReply {
        let _listening = Listening::begin(self, edge);
        let news = |state: &State| {
            let unknown = state.open.iter().filter(|(id, open)| open.edge == edge && !poll.known.contains(*id));
            let ended = poll.known.iter().filter(|id| state.open.get(*id).is_none_or(|open| open.edge != edge));
            let ended = ended.filter(|id| !peers::is_asked_by(other_cores, id));
            PollReply {
                questions: unknown.map(|(_, open)| open.question.clone()).collect(),
                ended: ended.cloned().collect(),
            }
        };
        let mut changes = self.state.subscribe();
        let waited = timeout(LONGEST_POLL, changes.wait_for(|state| news(state) != PollReply::default())).await;
        waited.ok().and_then(Result::ok).map(|state| news(&state)).unwrap_or_default()
    }

    /// Waits until the query has room for the part. False if no query waits for it from this edge.
    pub async fn deliver(&self, edge: &str, received: Received) -> bool {
        let parts = self
            .state
            .borrow()
            .open
            .get(&received.0.question)
            .filter(|open| open.edge == edge)
            .map(|open| open.parts.clone());
        let Some(parts) = parts else { return false };
        parts.send(received).await.is_ok()
    }

    fn is_absent(&self, edge: &str) -> bool {
        let (waiting, since) = self.state.borrow().listeners.get(edge).copied().unwrap_or((0, self.started));
        waiting == 0 && since.elapsed() > LONGEST_ABSENCE
    }

    fn count_listeners(&self, edge: &str, change: isize) {
        self.state.send_if_modified(|state| {
            let waiting = state.listeners.get(edge).map_or(0, |(waiting, _)| *waiting);
            state.listeners.insert(edge.to_owned(), (waiting.saturating_add_signed(change), Instant::now()));
            false
        });
    }
}

impl<'a> Listening<'a> {
    fn begin(exchange: &'a Exchange, edge: &'a str) -> Self {
        exchange.count_listeners(edge, 1);
        Self(exchange, edge)
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.count_listeners(self.1, -1);
    }
}

impl Awaited {
    /// The error goes on from the edge's name.
    pub async fn next(&mut self) -> Result<(Content, Option<RecordBatch>), &'static str> {
        const LOOK_EVERY: Duration = Duration::from_millis(500);
        let since = Instant::now();
        loop {
            match timeout(LOOK_EVERY, self.parts.recv()).await {
                Ok(Some((part, rows))) if part.number == self.next_number => {
                    self.next_number += 1;
                    return Ok((part.content, rows));
                }
                Ok(_) => return Err("broke off its answer"),
                Err(_) if self.exchange.is_absent(&self.edge) => return Err("is not connected"),
                Err(_) if since.elapsed() > LONGEST_SILENCE => return Err("has stopped answering"),
                Err(_) => {}
            }
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.exchange.state.send_modify(|state| _ = state.open.remove(&self.id));
    }
}
