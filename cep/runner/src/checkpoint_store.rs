//! What a runner needs of its host's storage.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_model::result::RuleVersion;

/// Where a host keeps its rules' state.
#[async_trait]
pub trait Checkpoints: Send + Sync {
    /// Nothing only if the rule has never had one. An error that is an [`Unreachable`] holds up no other rule.
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>>;

    /// Returns once they are durable.
    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()>;
}

/// A rule has a checkpoint, and this host cannot read it. Starting without it would write over it.
#[derive(Debug, Clone)]
pub struct Unreachable {
    pub cause: String,
    /// Waiting is unlikely to help, so the rule should go to another host.
    pub is_lasting: bool,
}

impl fmt::Display for Unreachable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.cause)
    }
}
