//! Agencies, edges, feeds and rules.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Difference, ReportLink, Severity};
use crate::contract::FieldType;
use crate::link::RuleHealth;
use crate::tally::Tally;
use crate::time::Span;

/// An item of `GET /agencies`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Agency {
    pub name: String,
    pub edges: Vec<String>,
    pub feeds: Vec<String>,
}

/// `POST /agencies`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewAgency {
    pub name: String,
}

/// An item of `GET /edges`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Edge {
    pub name: String,
    pub agency: String,
    /// Its public key. Absent until it enrols, and once it is revoked.
    pub key: Option<String>,
    pub key_since: Option<DateTime<Utc>>,
}

/// For `citypro edge enroll`. It works once.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EnrolmentToken {
    pub token: String,
    pub expires_at: DateTime<Utc>,
}

/// `POST /edges`, which gives an [`EnrolmentToken`]. Asking again replaces the token.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewEdge {
    pub name: String,
    pub agency: String,
}

/// `POST /feeds`, which registers a feed or changes its contract.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewFeed {
    pub agency: String,
    /// TOML.
    pub contract: String,
}

/// An item of `GET /feeds`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Feed {
    pub name: String,
    pub agency: String,
    pub edges: Vec<String>,
    pub contract_version: u32,
    pub fields: Vec<FeedField>,
    pub state: FeedState,
    /// As its edges last reported.
    pub tally: Tally,
    /// Late rows beyond `late_horizon`. They are stored, and reach no running rule.
    pub back_fill: u64,
    /// How long rules wait for its stragglers, in seconds: the longest among its edges.
    pub lateness_seconds: f64,
    /// The contract states no `lateness`, so its edges learn it.
    pub lateness_is_learned: bool,
    /// Rows that its edges have yet to send.
    pub backlog: u64,
    /// Rows that its edges received in the last minute.
    pub rows_last_minute: u64,
    /// How many rows have been refused for each reason, since their edge started.
    pub refusals: BTreeMap<String, u64>,
    /// Its rows stay at the agency, which sends only alerts or summaries.
    pub withheld: bool,
    /// Another agency's rule on it waits for this one's approval, wherever it would run.
    pub rules_need_approval: bool,
    /// Its edges that do not run the contract which was approved.
    pub mismatches: Vec<ContractMismatch>,
    /// Whether whoever asked may read its rows.
    pub readable: bool,
    /// What the agency's own server is keeping for its edges, such as the log behind a replication slot.
    pub retained_bytes: Option<u64>,
    /// Rows in the repository.
    pub stored: u64,
    /// Rows that an edge accepted and that never reached the core, or were given up with a damaged file.
    pub missing: u64,
    pub earliest_event: Option<DateTime<Utc>>,
    pub latest_event: Option<DateTime<Utc>>,
    pub last_heartbeat: Option<DateTime<Utc>>,
    /// What is wrong, and what to do about it.
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ContractMismatch {
    pub edge: String,
    /// How the approved contract differs from the one that the edge runs.
    pub differences: Vec<Difference>,
    /// To be run at the edge. Absent if the edge will take the change by itself.
    pub command: Option<String>,
}

/// `PUT /feeds/{name}/policy`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct FeedPolicy {
    pub rules_need_approval: bool,
}

/// An item of `GET /tables`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReferenceTable {
    pub name: String,
    pub owner: String,
    /// Whether whoever asked may read it.
    pub readable: bool,
    /// Its owner can still roll it back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

/// `PUT /tables/{name}/owner`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct TableOwner {
    pub owner: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FeedField {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: FieldType,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum FeedState {
    /// No edge has reported yet.
    Waiting,
    /// Rows came in the last minute.
    Live,
    /// Its edges answer, and have had no rows for a minute.
    Quiet,
    /// Its source has ended for good.
    Complete,
    /// An edge's heartbeats have stopped.
    Unreachable,
    /// Its source fails, or the core cannot store its rows.
    Failing,
}

/// `PUT /rules/{name}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct RuleSettings {
    pub sql: String,
    /// `{column}` stands for that column of the result. The default is the rule's name.
    #[serde(default)]
    pub title: Option<String>,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub severity: Severity,
    /// A column of the result that holds `info`, `warning` or `critical`. With any other value, `severity` stands.
    #[serde(default)]
    pub severity_column: Option<String>,
    /// Results that agree in these columns join one alert until it is resolved.
    #[serde(default)]
    pub key: Vec<String>,
    #[serde(default)]
    pub start: RuleStart,
    #[serde(default)]
    pub reports: Vec<ReportLink>,
    /// When an agency has been unreachable for this long, such as `"2m"`, go on without it and mark the alerts
    /// unconfirmed. By default a rule does so after two minutes, unless that agency's silence could make it fire.
    #[serde(default)]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub go_on_after: Option<Span>,
    /// Run it only on workers with this engine, such as `"native"` or `"flink"`. The default is any that can run it.
    #[serde(default)]
    pub engine: Option<String>,
    /// The most state that it may hold, in mebibytes, from 1 to the default of 512. Past that, idle keys are evicted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_budget_mib: Option<u32>,
}

impl RuleSettings {
    /// In bytes.
    pub fn state_budget(&self) -> Option<u64> {
        self.state_budget_mib.map(|mebibytes| u64::from(mebibytes) << 20)
    }
}

/// The query of `PUT /rules/{name}`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct RuleEdit {
    /// Go ahead even if a rule loses its state, as one on rows that stay at an agency does. Without it, such an edit is a 409 that says what would be lost.
    #[serde(default)]
    pub reset_state: bool,
}

/// The query of `PUT /tables/{name}`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct TableEdit {
    /// States or changes columns' types, as in `code:text,limit:float`. The others keep theirs.
    pub types: Option<String>,
    /// Go ahead even if a rule loses its state. Without it, such a change of columns is a 409.
    #[serde(default)]
    pub reset_state: bool,
}

/// `GET /alerts/{id}/overridden`: what a change through the API had made, before the city file took its place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Overridden {
    /// `rule`, `table` or `contract`.
    pub kind: String,
    pub name: String,
    /// A rule's settings as JSON, a table as CSV, or a contract as TOML.
    pub content: String,
}

/// Where a new rule begins to read. An edit takes over from the version before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum RuleStart {
    /// After the rows stored so far.
    #[default]
    Latest,
    /// At the earliest row that the broker still holds.
    Earliest,
}

/// An item of `GET /rules`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Rule {
    pub name: String,
    pub version: u32,
    #[serde(flatten)]
    pub settings: RuleSettings,
    pub feeds: Vec<String>,
    /// The edge that runs it. Absent when it runs in the cluster.
    pub edge: Option<String>,
    /// Absent until its host has reported.
    pub health: Option<RuleHealth>,
}

/// `POST /damaged-files/discard`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct FileToDiscard {
    /// As its alert names it.
    pub file: String,
    /// It is kept in the audit log.
    pub purpose: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DiscardReceipt {
    pub feed: String,
    /// They are now among the feed's `missing`.
    pub rows: u64,
}
