//! What a worker is told when it starts.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use citypro_model::api::NATIVE_ENGINE;
use citypro_model::load::Resources;
use citypro_runner::external::Launcher;
use citypro_store::cluster::workers::Identity;

/// For a system that does not say.
const ASSUMED_MEMORY_BYTES: u64 = 4 << 30;
const ASSUMED_NETWORK_MEGABITS: u64 = 1000;

/// A capacity that is left out is the machine's.
#[derive(Clone, Default)]
pub struct Settings {
    /// The same across restarts, so that a worker need not wait out its own lease.
    pub name: String,
    /// Its rules are held to this many cores.
    pub cpu: Option<f64>,
    pub memory_mebibytes: Option<u64>,
    pub network_megabits: Option<u64>,
    pub timing: Timing,
    /// With none, its rules run on the native engine.
    pub engine: Option<OtherEngine>,
}

/// An engine in another process.
#[derive(Clone)]
pub struct OtherEngine {
    /// What rules are pinned to.
    pub name: String,
    pub launcher: Arc<dyn Launcher>,
}

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// How long a worker may be silent before it loses its rules.
    pub lease: Duration,
    pub checkpoint_interval: Duration,
    /// Between rounds of balancing. Costs are averaged over as long.
    pub balance_interval: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let [lease, checkpoint_interval, balance_interval] = [10, 5, 10].map(Duration::from_secs);
        Self { lease, checkpoint_interval, balance_interval }
    }
}

impl Timing {
    pub(crate) fn renewal_interval(self) -> Duration {
        self.lease / 5
    }

    pub(crate) fn report_interval(self) -> Duration {
        (self.balance_interval / 2).min(Duration::from_secs(2))
    }
}

impl Settings {
    pub(crate) fn identity(&self, incarnation: String) -> Identity {
        let capacity = Resources {
            cpu: self.cpu.unwrap_or(cores().get() as f64),
            memory: self.memory_mebibytes.map_or_else(memory_bytes, |mebibytes| mebibytes.saturating_mul(1 << 20))
                as f64,
            network: self.network_megabits.unwrap_or(ASSUMED_NETWORK_MEGABITS) as f64 * 1e6 / 8.0,
        };
        let engine = self.engine.as_ref().map_or(NATIVE_ENGINE, |engine| &engine.name).into();
        Identity { name: self.name.clone(), incarnation, engine, capacity }
    }

    pub(crate) fn for_runner(&self) -> citypro_runner::Settings {
        let wanted = self.cpu.and_then(|cpu| NonZeroUsize::new(cpu.ceil() as usize));
        citypro_runner::Settings {
            lanes: wanted.unwrap_or(NonZeroUsize::MAX).min(cores()),
            cpu_budget: self.cpu,
            checkpoint_interval: self.timing.checkpoint_interval,
            averaging: self.timing.balance_interval,
            engine_timeout: self.timing.lease,
            ..citypro_runner::Settings::default()
        }
    }
}

fn cores() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// The machine's, or its container's if that is less.
fn memory_bytes() -> u64 {
    let number = |path, word| fs::read_to_string(path).ok()?.split_whitespace().nth(word)?.parse::<u64>().ok();
    let limits = [number("/proc/meminfo", 1).map(|kibibytes| kibibytes << 10), number("/sys/fs/cgroup/memory.max", 0)];
    limits.into_iter().flatten().min().unwrap_or(ASSUMED_MEMORY_BYTES)
}
