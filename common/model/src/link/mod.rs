//! What an edge and the core say to each other, and what a rule's host is given to run.

mod route;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use self::route::{LinkRoute, UnknownRoute};
use crate::api::{EdgeLoads, LoadOrder, OrderOutcome};
use crate::dataset::Offers;
use crate::position::FeedPosition;
use crate::result::RuleVersion;
use crate::tally::Tally;
use crate::time::{Span, Watermark};

pub const LINK_FORMAT: u32 = 3;
pub const HEARTBEAT_SECONDS: u64 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub format: u32,
    /// The name that the edge stamps on its rows, which must be its token's.
    pub edge: String,
    /// Its rows go straight to Kafka, and not over the link.
    pub uses_kafka: bool,
    pub feeds: Vec<FeedReport>,
    pub rules: Vec<RuleReport>,
    #[serde(default)]
    pub offers: Offers,
    /// By name, a fingerprint of each pseudonym key that its datasets use.
    #[serde(default)]
    pub dataset_keys: BTreeMap<String, String>,
    /// The registry revision of the assignment that the edge holds.
    pub revision: Option<i64>,
    #[serde(default)]
    pub process: Option<Process>,
    /// By feed, the ids of the erasures that the edge has carried out.
    #[serde(default)]
    pub erasures_done: BTreeMap<String, BTreeSet<String>>,
    #[serde(default)]
    pub erased_rows: Option<ErasedRows>,
    /// Feeds that the edge still has but cannot run, with the reason.
    #[serde(default)]
    pub failed_feeds: BTreeMap<String, String>,
    /// By feed, where they have changed since the core was last told.
    #[serde(default)]
    pub loads: BTreeMap<String, EdgeLoads>,
    /// By the order's id.
    #[serde(default)]
    pub order_outcomes: BTreeMap<String, OrderOutcome>,
}

/// Some of the rows that an erasure has found in the cache of a feed whose rows stay at the agency.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ErasedRows {
    pub feed: String,
    pub erasure: String,
    /// Each one's generation and sequence number.
    pub rows: Vec<(u64, u64)>,
}

/// Lets the core tell an edge that has restarted from one that runs twice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: String,
    /// It has had no reply yet.
    pub is_new: bool,
    /// As its last reply said. A process that has been replaced cannot say this, since it is dead.
    pub has_duplicate: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeedReport {
    /// TOML, as the agency's own file has it.
    pub contract: String,
    /// The one that the edge runs instead, since an approved change has narrowed it.
    #[serde(default)]
    pub adopted: Option<String>,
    /// Its rows never leave the edge.
    pub is_withheld: bool,
    /// By name, a fingerprint of each pseudonym key that it uses, which lets the core see that two agencies share it.
    #[serde(default)]
    pub keys: BTreeMap<String, String>,
    pub progress: FeedProgress,
    /// The edge asks whether the core has read this far.
    #[serde(default)]
    pub sent: Option<SentUntil>,
}

/// The end of some of an edge's rows, such as a batch that the broker has taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SentUntil {
    pub generation: u64,
    pub sequence: u64,
}

/// What the core has stored of one edge's rows of a feed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// It has read as far as [`FeedReport::sent`], and has stored every row before that but the `missing`.
    pub has_read: bool,
    pub missing: Vec<MissingRows>,
    /// Rules read no rows of a generation below this.
    pub latest_generation: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingRows {
    /// Of the envelope that showed the gap. The rows are of this generation or an earlier one.
    pub generation: u64,
    pub sequences: Range<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LostResults {
    pub rule: RuleVersion,
    pub numbers: Range<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FeedProgress {
    pub tally: Tally,
    /// Accepted rows that the broker has yet to acknowledge.
    pub backlog: u64,
    /// The end of all that it has accepted.
    #[serde(default)]
    pub accepted: Option<SentUntil>,
    /// How long a dataset has the cache keep rows that have been sent.
    #[serde(default)]
    pub kept_for: Option<Span>,
    #[serde(default)]
    pub rows_last_minute: u64,
    /// By reason, since the edge started.
    #[serde(default)]
    pub refusals: BTreeMap<String, u64>,
    /// Absent until it has begun.
    pub watermark: Option<Watermark>,
    /// As the contract states it, or as the edge has learned it.
    #[serde(default)]
    pub lateness: Option<Span>,
    #[serde(default)]
    pub missing_fields: Vec<MissingField>,
    /// The clock that stamps `received_at`, at the moment of this report.
    #[serde(default)]
    pub clock: Option<i64>,
    /// When the edge last received a row, by its own clock.
    pub last_received: Option<i64>,
    /// How long the newest row of the last delivery took from its event to the edge, in microseconds.
    #[serde(default)]
    pub latest_delay: Option<i64>,
    /// What the source's own server is keeping for the edge, such as the log behind a replication slot.
    pub retained_bytes: Option<u64>,
    /// How long its source has been failing.
    #[serde(default)]
    pub source_failing_seconds: Option<u64>,
    /// What keeps rows from flowing, or has lost some. It never quotes a row.
    pub problems: Vec<String>,
}

impl FeedProgress {
    /// Its source will give no more rows, and it has sent all that it had.
    pub fn has_ended(&self) -> bool {
        self.watermark.is_some_and(Watermark::has_ended) && self.backlog == 0
    }
}

/// A field that its sender has stopped giving, or never gave. It names columns, and quotes no value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingField {
    pub field: String,
    /// The sender's column that most likely holds its values now.
    pub likeliest_column: Option<String>,
}

impl std::fmt::Display for MissingField {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Rows are arriving without `{}`, so rules see it as null. ", self.field)?;
        match &self.likeliest_column {
            Some(column) => write!(out, "If the sender now calls it `{column}`, set the field's `from` to that."),
            None => write!(out, "Check the sender's columns against the field's `from`."),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleReport {
    pub rule: RuleVersion,
    pub health: RuleHealth,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RuleHealth {
    pub state_bytes: u64,
    /// Rows on which the rule's SQL failed, such as by dividing by zero.
    pub faults: u64,
    /// Why the rule's results may be incomplete.
    pub degraded: Option<String>,
    /// It does not run at all, and `degraded` says why.
    #[serde(default)]
    pub is_stopped: bool,
    /// What keeps results from coming.
    #[serde(default)]
    pub waiting: Option<Waiting>,
    /// The span whose results could not be corrected for rows that the rule had missed.
    #[serde(default)]
    pub incomplete: Option<Incomplete>,
    /// Results that were lost on their way to the core in the last hour. The rule is run again for them.
    #[serde(default)]
    pub lost_results: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Waiting {
    #[serde(rename = "for")]
    pub awaited: Awaited,
    pub since: DateTime<Utc>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case", tag = "what")]
pub enum Awaited {
    /// Time has stopped on this feed, at this edge.
    Watermark { feed: String, edge: String },
    /// No worker that is alive has the rule.
    Worker,
    /// A new version's state is being made from stored rows.
    StoredRows,
    /// Late rows have come, and have yet to be worked in.
    Corrections,
}

impl std::fmt::Display for Awaited {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Watermark { feed, edge } => write!(f, "newer rows of {feed} from the {edge} edge"),
            Self::Worker => write!(f, "a worker"),
            Self::StoredRows => write!(f, "windows to be filled from stored rows"),
            Self::Corrections => write!(f, "late rows to be worked in"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Incomplete {
    /// The event time of the earliest row that it missed, if that is known.
    pub from: Option<DateTime<Utc>>,
    /// And of the latest.
    pub to: Option<DateTime<Utc>>,
    pub reason: String,
    /// When this last happened.
    pub at: DateTime<Utc>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// Absent when the edge already holds the current one.
    pub assignment: Option<Assignment>,
    /// Feeds that the core will not take from this edge, with the reason.
    pub refused_feeds: BTreeMap<String, String>,
    /// Why the core does not list the edge's datasets and reports, if it does not.
    #[serde(default)]
    pub refused_offers: Option<String>,
    /// Its feeds that have never had a row, and for which a rule is holding live rows of others.
    #[serde(default)]
    pub awaited_feeds: BTreeSet<String>,
    /// By feed.
    #[serde(default)]
    pub acknowledgements: BTreeMap<String, Acknowledgement>,
    /// Results of its rules that never reached the core.
    #[serde(default)]
    pub lost_results: Vec<LostResults>,
    /// Another process has called in under its name since it last did.
    #[serde(default)]
    pub has_duplicate: bool,
    /// By feed, each approved contract that the edge does not run.
    #[serde(default)]
    pub approved_contracts: BTreeMap<String, String>,
    /// Those of its feeds that it has yet to carry out.
    #[serde(default)]
    pub erasures: Vec<ErasureOrder>,
    /// By feed, those whose outcomes the core has yet to hear, oldest first.
    #[serde(default)]
    pub load_orders: BTreeMap<String, Vec<LoadOrder>>,
}

/// It holds hashes of the value, and never the value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ErasureOrder {
    pub id: String,
    pub feed: String,
    pub field: String,
    pub spellings: HashedSpellings,
    pub cut: Cut,
}

/// The ways in which an erased value may be written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HashedSpellings {
    pub key: [u8; 32],
    /// Of the value exactly as a row shows it.
    pub exact: String,
    /// Each one's length in characters, and its hash in lower case.
    pub loose: Vec<(usize, String)>,
}

/// Which of one edge's rows an erasure covers. Later ones are the subject's new doings, and are kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub before: Option<SentUntil>,
    /// For an edge that was out of touch: also the rows that it had received by this time of its own clock.
    pub received_by: Option<i64>,
    /// How far such an edge was when it came back. Later rows are kept, whatever its clock then says.
    #[serde(default)]
    pub back_at: Option<SentUntil>,
}

impl Cut {
    pub fn covers(&self, generation: u64, sequence: u64, received_at: i64) -> bool {
        let is_before = |end: SentUntil| (generation, sequence) < (end.generation, end.sequence);
        self.before.is_some_and(is_before)
            || (self.received_by.is_some_and(|last| received_at <= last) && self.back_at.is_none_or(is_before))
    }
}

/// The rules that one edge, or the cluster, is to run, with all that they read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub revision: i64,
    pub definitions: Definitions,
    pub rules: Vec<AssignedRule>,
}

/// The names that a rule's SQL may use.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Definitions {
    pub feeds: BTreeMap<String, FeedDefinition>,
    /// Each table's versions, oldest first.
    pub tables: BTreeMap<String, Vec<TableVersion>>,
    /// SQL by rule name.
    pub rules: BTreeMap<String, String>,
    /// By each name that a feed or a table has been given since, its first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeedDefinition {
    /// TOML.
    pub contract: String,
    pub edges: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableVersion {
    /// Rows that arrive from this time on, by the core's clock, see these rows.
    pub applies_from: i64,
    /// By edge, how far its clock was then ahead of the core's.
    #[serde(default)]
    pub clock_offsets: BTreeMap<String, i64>,
    /// Arrow IPC, in base 64.
    pub rows: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AssignedRule {
    pub name: String,
    pub rule: RuleVersion,
    /// Where this version starts in each feed. A feed that is absent is read from its earliest row.
    pub start: BTreeMap<String, FeedPosition>,
    #[serde(default)]
    pub go_on_after: Option<Span>,
    /// In bytes, in place of the default.
    #[serde(default)]
    pub state_budget: Option<u64>,
    /// Absent if it starts with no state.
    #[serde(default)]
    pub fill: Option<Fill>,
}

impl AssignedRule {
    /// From the earliest row, with every setting at its default.
    pub fn new(name: String, rule: RuleVersion) -> Self {
        Self { name, rule, start: BTreeMap::new(), go_on_after: None, state_budget: None, fill: None }
    }
}

/// The state that a new version of a rule starts with, which the core makes from the rows before its start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    /// The version must not start yet, and the rows from its start must be kept for it.
    Pending,
    /// The native engine's, in base 64. It is dropped once the version has checkpoints of its own.
    Done(Option<String>),
}
