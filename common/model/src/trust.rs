//! Who may sign what, and the messages by which an edge comes to be trusted.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::link::{Heartbeat, HeartbeatReply};
use crate::result::RuleVersion;

/// All that a consumer needs to judge a message.
#[derive(Debug, Clone, Default)]
pub struct Keyring {
    /// Of the registry.
    pub revision: i64,
    /// By public key, in hexadecimal.
    pub signers: HashMap<String, Signer>,
    /// Each feed's agency.
    pub feed_owners: HashMap<String, String>,
    /// The edge that each version of a rule is placed on, or `None` for the cluster.
    pub rule_hosts: HashMap<RuleVersion, Option<String>>,
}

#[derive(Debug, Clone, Default)]
pub struct Signer {
    /// Both are `None` for a CEP worker.
    pub edge: Option<String>,
    pub agency: Option<String>,
    /// Set once the key is revoked or replaced: the offset in each topic from which it signs nothing. So every
    /// consumer, whenever it reads, keeps the same earlier messages.
    pub cut_offs: Option<BTreeMap<String, u64>>,
}

/// What an edge sends to enrol, signed with the key that it has just made.
#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolment {
    pub secret: String,
    /// The feed that the edge has come for. If the agency has not registered it, the token stays unspent.
    #[serde(default)]
    pub feed: Option<String>,
}

/// The core's answer, signed with the core's key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EnrolmentReply {
    pub edge: String,
    pub agency: String,
    /// TOML by feed, of the feeds that are registered for the agency.
    pub contracts: BTreeMap<String, String>,
}

/// A heartbeat on the link, signed with the edge's key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LinkRequest {
    pub sent_at: i64,
    /// The public key that the edge will sign with once this is answered.
    pub next_key: Option<String>,
    pub heartbeat: Heartbeat,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LinkReply {
    pub must_rotate: bool,
    pub reply: HeartbeatReply,
}

/// An enrolment token is the one-time secret and the core's public key, so whoever carries it also pins the core.
pub fn enrolment_token(secret: &str, core_key: &str) -> String {
    format!("{secret}.{core_key}")
}

pub fn split_enrolment_token(token: &str) -> Option<(&str, &str)> {
    let is_hex = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    token.trim().split_once('.').filter(|(secret, core_key)| is_hex(secret) && is_hex(core_key) && core_key.len() == 64)
}
