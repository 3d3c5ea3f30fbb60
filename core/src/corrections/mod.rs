//! Makes a rule's results those of the rows that it missed: late ones, those whose state it evicted, those that the log
//! had lost, and those that a version left unread when it was replaced.
//!
//! ```text
//! host ─ progress, with gaps ─► gaps ─ once the rows are stored ─► spans ─► the rule again ─► compare ─► alerts
//! ```
//!
//! Only results that the live pass has already given are compared, so the two never race. A span stays until the live
//! pass is beyond all that it bears on. Each step can be repeated, so a crash loses nothing.

mod compare;
mod filling;
mod job;
mod queue;
mod recompute;
mod span;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use citypro_model::result::RuleVersion;
use citypro_runtime::retry::Backoff;
use citypro_sql::QueryAdmission;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

pub use self::compare::Change;
use self::job::{Job, Mark};
pub use self::queue::{ask, note_gaps, note_results_lost, note_rows_passed_over, waiting_since};
pub use self::span::Span;
use crate::Core;

const POLL: Duration = Duration::from_millis(500);
/// A job that would read more rows than this goes in a lane of its own, and holds up no small one.
const MOST_ROWS_OF_SMALL_JOB: u64 = 2_000_000;
/// So does one that only follows up a span which may stay for good, if the last took longer than this.
const LONGEST_SMALL_FOLLOW_UP: Duration = Duration::from_millis(500);
/// A lane rests this many times as long as it has worked, so a steady trickle of late rows takes a fifth of its time.
const REST_PER_WORK: u32 = 4;
/// But small jobs wait no longer than this, however busy the machine is, since alerts wait with them.
const LONGEST_SMALL_REST: Duration = Duration::from_secs(8);
/// How often a span is followed up while the live pass is still within it, and no new one has come.
const FOLLOW_UP_EVERY: Duration = Duration::from_secs(5);

/// What corrections share with the rest of the core.
pub struct Corrector {
    for_corrections: QueryAdmission,
    for_filling: QueryAdmission,
    /// The feeds whose watermarks a correction is waiting for, which are then stored without delay.
    awaited_feeds: Mutex<BTreeSet<String>>,
    /// Of the last job of each version that still has spans.
    attempts: Mutex<HashMap<RuleVersion, Attempt>>,
}

#[derive(Clone)]
enum Attempt {
    /// For the lane of large jobs. A new span takes a mere follow-up back from there.
    Queued {
        is_follow_up: bool,
    },
    Running,
    Ended {
        at: Instant,
        mark: Option<Mark>,
        has_failed: bool,
        was_long: bool,
    },
}

impl Default for Corrector {
    fn default() -> Self {
        let (awaited_feeds, attempts) = Default::default();
        Self { for_corrections: QueryAdmission::new(2), for_filling: QueryAdmission::new(4), awaited_feeds, attempts }
    }
}

impl Corrector {
    pub fn awaits(&self, feed: &str) -> bool {
        lock(&self.awaited_feeds).contains(feed)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub async fn keep_correcting(core: &Arc<Core>) {
    // Another core may have had its turn meanwhile.
    lock(&core.corrector.attempts).clear();
    let (large_jobs, mut waiting) = mpsc::unbounded_channel();
    let small_lane = async {
        let mut backoff = Backoff::new("correcting alerts");
        loop {
            let began = Instant::now();
            match take_up_spans(core, &large_jobs).await {
                Ok(()) => sleep((began.elapsed() * REST_PER_WORK).clamp(POLL, LONGEST_SMALL_REST)).await,
                Err(error) => backoff.after(error).await,
            }
        }
    };
    let large_lane = async {
        // The job is made anew, with the spans that have come while it waited.
        while let Some(rule) = waiting.recv().await {
            match lock(&core.corrector.attempts).get_mut(&rule) {
                Some(attempt @ Attempt::Queued { .. }) => *attempt = Attempt::Running,
                _ => continue,
            }
            let began = Instant::now();
            let outcome = async { Job::load(core, &rule).await?.run(core).await }.await;
            note_end(core, &rule, outcome, began.elapsed());
            sleep(began.elapsed() * REST_PER_WORK).await;
        }
    };
    tokio::join!(small_lane, large_lane, filling::keep_filling(core));
}

async fn take_up_spans(core: &Arc<Core>, large_jobs: &mpsc::UnboundedSender<RuleVersion>) -> anyhow::Result<()> {
    queue::admit_gaps(core).await?;
    let pending = queue::pending(&mut *core.store.pool().acquire().await?).await?;
    *lock(&core.corrector.awaited_feeds) = pending.iter().flat_map(|own| own.feeds.clone()).collect();
    lock(&core.corrector.attempts).retain(|rule, _| pending.iter().any(|own| own.rule == *rule));

    for queue::Pending { rule, has_news, .. } in pending {
        let (last_mark, is_long) = match lock(&core.corrector.attempts).get(&rule).cloned() {
            Some(Attempt::Running | Attempt::Queued { is_follow_up: false }) => continue,
            Some(Attempt::Queued { .. }) if !has_news => continue,
            Some(Attempt::Ended { at, has_failed, .. })
                if (has_failed || !has_news) && at.elapsed() < FOLLOW_UP_EVERY =>
            {
                continue;
            }
            Some(Attempt::Ended { mark, was_long, .. }) if !has_news => (mark, was_long),
            _ => (None, false),
        };
        let began = Instant::now();
        lock(&core.corrector.attempts).insert(rule.clone(), Attempt::Running);
        let work = async {
            let job = Job::load(core, &rule).await?;
            if Some(job.mark()) == last_mark {
                return Ok(Some(job.mark()));
            }
            if (is_long && job.may_stay_for_good()) || job.count_rows(core).await? > MOST_ROWS_OF_SMALL_JOB {
                return Ok(None);
            }
            job.run(core).await.map(Some)
        };
        match work.await.transpose() {
            Some(outcome) => note_end(core, &rule, outcome, began.elapsed()),
            None => {
                lock(&core.corrector.attempts).insert(rule.clone(), Attempt::Queued { is_follow_up: !has_news });
                large_jobs.send(rule)?;
            }
        }
    }
    Ok(())
}

/// One rule's failure holds up no other. Its spans stay, so it shows as waiting, and is tried again.
fn note_end(core: &Core, rule: &RuleVersion, outcome: anyhow::Result<Mark>, took: Duration) {
    let was_long = took > LONGEST_SMALL_FOLLOW_UP;
    let ended = Attempt::Ended {
        at: Instant::now(),
        has_failed: outcome.is_err(),
        was_long,
        mark: outcome.as_ref().ok().cloned(),
    };
    let earlier = lock(&core.corrector.attempts).insert(rule.clone(), ended);
    if let (Err(error), false) = (outcome, matches!(earlier, Some(Attempt::Ended { has_failed: true, .. }))) {
        tracing::warn!("correcting the alerts of rule {rule}: {error:#}; it will be tried again");
    }
}
