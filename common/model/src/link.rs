//! What an edge and the core say to each other, and what a rule's host is given to run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::dataset::Offers;
use crate::position::FeedPosition;
use crate::result::RuleVersion;
use crate::tally::Tally;
use crate::time::Span;

pub const LINK_FORMAT: u32 = 1;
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeedReport {
    /// TOML.
    pub contract: String,
    /// Its rows never leave the edge.
    pub is_withheld: bool,
    /// By name, a fingerprint of each pseudonym key that it uses, which lets the core see that two agencies share it.
    #[serde(default)]
    pub keys: BTreeMap<String, String>,
    pub progress: FeedProgress,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FeedProgress {
    pub tally: Tally,
    /// Accepted rows that the broker has yet to acknowledge.
    pub backlog: u64,
    #[serde(default)]
    pub rows_last_minute: u64,
    /// By reason, since the edge started.
    #[serde(default)]
    pub refusals: BTreeMap<String, u64>,
    pub watermark: Option<i64>,
    /// The clock that stamps `received_at`, at the moment of this report.
    #[serde(default)]
    pub clock: Option<i64>,
    /// When the edge last received a row, by its own clock.
    pub last_received: Option<i64>,
    /// What the source's own server is keeping for the edge, such as the log behind a replication slot.
    pub retained_bytes: Option<u64>,
    /// What keeps rows from flowing, or has lost some. It never quotes a row.
    pub problems: Vec<String>,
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// Absent when the edge already holds the current one.
    pub assignment: Option<Assignment>,
    /// Feeds that the core will not take from this edge, with the reason.
    pub refused_feeds: BTreeMap<String, String>,
    /// Why the core does not list the edge's datasets and reports, if it does not.
    #[serde(default)]
    pub refused_offers: Option<String>,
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeedDefinition {
    /// TOML.
    pub contract: String,
    pub edges: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableVersion {
    /// The event time from which these rows apply.
    pub applies_from: i64,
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
}
