//! The messages between a worker and an engine in another process, one line of JSON each. `docs/engines.md` describes
//! them for whoever writes an engine.

use citypro_engine::portable::{PortablePlan, Row};
use citypro_model::time::Watermark;
use serde::{Deserialize, Serialize};

/// Rises with any change to these messages, or to the portable plan, that an engine would have to know of.
pub const PROTOCOL: u32 = 1;
/// Of a message from the engine.
pub const MAX_LINE_BYTES: u64 = 64 << 20;
/// How many batches of one run may be sent and not yet taken.
pub const BATCHES_AHEAD: usize = 8;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request<'a> {
    Check { run: u64, plan: &'a PortablePlan },
    Start { run: u64, name: &'a str, plan: &'a PortablePlan },
    Batch { run: u64, feed: &'a str, rows: &'a [Row], watermark: Watermark },
    Stop { run: u64 },
}

/// An engine's first message.
#[derive(Debug, Clone, Deserialize)]
pub struct Hello {
    pub description: String,
    /// The most rules that it runs at once.
    pub slots: u64,
}

#[derive(Deserialize)]
pub struct Reply {
    pub run: Option<u64>,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// Comes every second, for no run in particular.
    Alive,
    Accepted,
    Started,
    /// Of the oldest batch that was outstanding.
    Taken,
    Results {
        rows: Vec<Row>,
    },
    /// Every result from before this event time has been given.
    Progress {
        time: Watermark,
    },
    Usage(Usage),
    /// Ends a run, or answers a check.
    Failed {
        cause: String,
    },
}

/// Since the run started, apart from memory.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
    pub faults: u64,
}
