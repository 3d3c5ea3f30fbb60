//! Finds the rule that keeps bringing its host down.
//!
//! A process that is killed for its memory gets no last word. So after a run that did not end in good order, the host
//! writes down each step of each rule before it takes it, for a few minutes. A step that is found written there at the
//! next start is a suspect, and is next taken with no other beside it. One that completes is cleared. A rule is blamed
//! only when the very same step has failed several times running, which ordinary kills and power cuts do not cause.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub const CRASHES_TO_BLAME: usize = 3;
/// Long enough to come from the last checkpoint to where the crash was.
const WATCH_TIME: Duration = Duration::from_secs(300);
const SLOT_BYTES: usize = 512;
const MOST_CRASHES_KEPT: usize = 300;

/// A process may hold several hosts, and a crash takes them all.
static STEPS_IN_PROCESS: RwLock<()> = RwLock::new(());

/// The default one keeps nothing.
#[derive(Default)]
pub struct CrashLog(Option<Files>);

struct Files {
    /// It has a slot for each step in hand, and exists for as long as the host runs.
    steps: File,
    steps_path: PathBuf,
    crashes_path: PathBuf,
    watch_until: Option<Instant>,
    state: Mutex<State>,
}

struct State {
    /// One for each time that a step was in hand at a crash, oldest first.
    crashes: Vec<RuleWork>,
    is_slot_taken: Vec<bool>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct RuleWork {
    edition: String,
    work: String,
}

impl CrashLog {
    /// The names of its files start with `stem`.
    pub fn open(stem: &Path) -> io::Result<Self> {
        let [steps_path, crashes_path] =
            ["steps.v1.jsonl", "crashes.v1.json"].map(|name| PathBuf::from(format!("{}-{name}", stem.display())));
        let known = fs::read(&crashes_path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let (mut crashes, left): (Vec<RuleWork>, _) = (known.unwrap_or_default(), fs::read(&steps_path).ok());
        let before = crashes.len();
        let slots = left.iter().flat_map(|slots| slots.chunks(SLOT_BYTES));
        crashes.extend(slots.filter_map(|slot| serde_json::from_slice::<RuleWork>(slot).ok()));
        let has_news = crashes.len() > before;
        crashes.drain(..crashes.len().saturating_sub(MOST_CRASHES_KEPT));
        let files = Files {
            steps: File::create(&steps_path)?,
            steps_path,
            crashes_path,
            watch_until: left.map(|_| Instant::now() + WATCH_TIME),
            state: Mutex::new(State { crashes, is_slot_taken: Vec::new() }),
        };
        if has_news {
            files.save(&files.state().crashes);
        }
        Ok(Self(Some(files)))
    }

    /// Says that the run has ended in good order.
    pub fn close(&self) {
        if let Some(files) = &self.0 {
            fs::remove_file(&files.steps_path).ok();
        }
    }

    pub fn blames(&self, edition: &str) -> bool {
        self.0.as_ref().is_some_and(|files| {
            let crashes = &files.state().crashes;
            let is_repeated =
                |step: &RuleWork| crashes.iter().filter(|other| *other == step).count() >= CRASHES_TO_BLAME;
            crashes.iter().any(|step| step.edition == edition && is_repeated(step))
        })
    }

    /// Takes a step, or a part of one. `work` must name it alike in every run.
    pub fn watch<T>(&self, edition: &str, work: &str, take: impl FnOnce() -> T) -> T {
        let is_watching = |files: &&Files| files.watch_until.is_some_and(|until| Instant::now() < until);
        let Some(files) = self.0.as_ref().filter(is_watching) else { return take() };
        let step = RuleWork { edition: edition.into(), work: work.into() };
        let is_suspect = files.state().crashes.contains(&step);
        let _alone = is_suspect.then(|| STEPS_IN_PROCESS.write().unwrap_or_else(PoisonError::into_inner));
        let _beside_others = (!is_suspect).then(|| STEPS_IN_PROCESS.read().unwrap_or_else(PoisonError::into_inner));
        let slot = files.take_slot();
        files.write(slot, &serde_json::to_vec(&step).unwrap_or_default());
        let outcome = take();
        files.write(slot, &[]);
        files.state().is_slot_taken[slot] = false;
        outcome
    }

    /// Clears the rules that have completed this step.
    pub fn clear(&self, work: &str, has_completed: impl Fn(&str) -> bool) {
        let Some(files) = &self.0 else { return };
        let crashes = &mut files.state().crashes;
        if crashes.extract_if(.., |step| step.work == work && has_completed(&step.edition)).count() > 0 {
            files.save(crashes);
        }
    }
}

impl Files {
    fn take_slot(&self) -> usize {
        let slots = &mut self.state().is_slot_taken;
        let free = slots.iter().position(|is_taken| !is_taken).unwrap_or(slots.len());
        slots.resize(slots.len().max(free + 1), false);
        slots[free] = true;
        free
    }

    /// It need outlast only the process, so it is not synced. Rules must run even on a disk that is full.
    fn write(&self, slot: usize, text: &[u8]) {
        let mut line = [b' '; SLOT_BYTES];
        let length = text.len().min(SLOT_BYTES - 1);
        line[..length].copy_from_slice(&text[..length]);
        line[SLOT_BYTES - 1] = b'\n';
        self.steps.write_all_at(&line, (slot * SLOT_BYTES) as u64).ok();
    }

    fn save(&self, crashes: &[RuleWork]) {
        let saved =
            serde_json::to_vec(crashes).map_err(io::Error::from).and_then(|json| fs::write(&self.crashes_path, json));
        saved.unwrap_or_else(|error| tracing::warn!("writing {}: {error}", self.crashes_path.display()));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
