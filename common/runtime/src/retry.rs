//! Keeps a task going through the outages of what it depends on.

use std::fmt::Display;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A failure this long after the last one is a new outage.
const HEALTHY_SPELL: Duration = Duration::from_secs(60);

/// Pauses that lengthen while failures go on. An outage is logged once, not at every try.
#[derive(Debug)]
pub struct Backoff {
    task: String,
    pause: Duration,
    last_failure: Option<(Instant, String)>,
}

impl Backoff {
    pub fn new(task: impl Into<String>) -> Self {
        Self { task: task.into(), pause: SHORTEST_PAUSE, last_failure: None }
    }

    pub async fn after(&mut self, error: impl Display) {
        if let Some(error) = self.note_failure(error) {
            tracing::warn!("{}: {error}; trying again", self.task);
        }
        tokio::time::sleep(self.pause).await;
    }

    /// As [`Self::after`], for a failure that will last until someone acts.
    pub async fn after_refusal(&mut self, error: impl Display) {
        if let Some(error) = self.note_failure(error) {
            tracing::error!("{}: {error}; trying again", self.task);
        }
        tokio::time::sleep(self.pause).await;
    }

    /// Sets the next pause, and gives the error's text unless that has just been logged.
    fn note_failure(&mut self, error: impl Display) -> Option<String> {
        let error = without_echo(&format!("{error:#}"));
        let earlier = self.last_failure.take().filter(|(at, _)| at.elapsed() < HEALTHY_SPELL);
        self.pause = if earlier.is_some() { LONGEST_PAUSE.min(self.pause * 2) } else { SHORTEST_PAUSE };
        self.last_failure = Some((Instant::now(), error.clone()));
        earlier.is_none_or(|(_, earlier)| earlier != error).then_some(error)
    }
}

/// Some libraries end an error's text with its cause, and a printed chain of causes then ends with it twice.
pub fn without_echo(chain: &str) -> String {
    let mut causes = Vec::from_iter(chain.split(": "));
    let echo_in = |causes: &[&str]| {
        (1..=causes.len() / 2).map(|echo| causes.len() - echo).find(|&at| causes[..at].ends_with(&causes[at..]))
    };
    while let Some(at) = echo_in(&causes) {
        causes.truncate(at);
    }
    causes.join(": ")
}

/// Runs `attempt` until it succeeds. `stop` drops it wherever it is, so it must be as safe to drop as to crash.
pub async fn keep_trying<F, E>(task: impl Into<String>, stop: &CancellationToken, mut attempt: impl FnMut() -> F)
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    let mut backoff = Backoff::new(task);
    let attempts = async {
        while let Err(error) = attempt().await.map_err(|error| format!("{error:#}")) {
            backoff.after(error).await;
        }
    };
    stop.run_until_cancelled(attempts).await;
}
