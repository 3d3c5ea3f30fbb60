//! A rule's checkpoint: its engine state, the positions at which that state was true, and those from which it could do
//! without the state.
//!
//! One byte of format version, the count of results and the positions in postcard, and then the state as the engine gave it.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use bytes::Bytes;
use citypro_model::link::AssignedRule;
use citypro_model::position::FeedPosition;
use citypro_model::time::Watermark;
use serde::{Deserialize, Serialize};

const FORMAT: u8 = 3;
/// It lacks the count of results.
const UNNUMBERED_FORMAT: u8 = 2;

/// By feed.
pub type Inputs = BTreeMap<String, SavedInput>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub inputs: Inputs,
    /// Results from before this time are dropped. They have been given, and the rule has not read all that they need.
    pub floor: Watermark,
    /// Absent for a rule that cannot leave the native engine.
    pub replay: Option<Replay>,
    #[serde(skip)]
    pub results_given: u64,
    /// Only the native engine has any.
    #[serde(skip)]
    pub state: Vec<u8>,
}

/// Where a rule can start again with no state.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replay {
    pub inputs: Inputs,
    /// Every result from before this time is in the broker.
    pub given_until: Watermark,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedInput {
    pub cursor: Cursor,
    /// Rows that the rule should have read, and that the log had lost or expired.
    pub missing_rows: u64,
    /// The greatest event time of the rows that the rule has read.
    pub newest: i64,
}

/// How far rules have read one feed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub position: FeedPosition,
    /// What the engine has been promised. An edge that joins the feed later cannot take it back.
    pub watermark: Watermark,
    pub clock: Watermark,
}

impl Replay {
    /// Of a rule that has never run.
    pub fn from_start(assigned: &AssignedRule, feeds: Vec<String>) -> Self {
        let inputs = feeds.into_iter().map(|feed| {
            let position = assigned.start.get(&feed).cloned().unwrap_or_default();
            let cursor = Cursor { position, watermark: Watermark::NONE, clock: Watermark::NONE };
            (feed, SavedInput { cursor, missing_rows: 0, newest: i64::MIN })
        });
        Self { inputs: inputs.collect(), given_until: Watermark::NONE }
    }
}

impl From<Replay> for Checkpoint {
    fn from(replay: Replay) -> Self {
        let (inputs, floor) = (replay.inputs.clone(), replay.given_until);
        Self { inputs, floor, replay: Some(replay), results_given: 0, state: Vec::new() }
    }
}

impl Checkpoint {
    pub fn encode(&self) -> anyhow::Result<Bytes> {
        let mut bytes = postcard::to_extend(&(self.results_given, self), vec![FORMAT])?;
        bytes.extend_from_slice(&self.state);
        Ok(bytes.into())
    }

    /// One that cannot be read is passed over, and its rule starts from its beginning. One from a newer CityPro is an
    /// error, since starting over would write over what an upgraded host can still use.
    pub fn read(name: &str, bytes: &[u8]) -> anyhow::Result<Option<Self>> {
        let is_known = bytes.first().is_none_or(|format| *format <= FORMAT);
        ensure!(is_known, "its checkpoint was written by a newer CityPro; upgrade this one");
        Ok(Self::decode(bytes).inspect_err(|error| warn_unusable(name, error)).ok())
    }

    fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let (&format, rest) = bytes.split_first().context("it is empty")?;
        let (results_given, rest) = match format {
            FORMAT => postcard::take_from_bytes(rest)?,
            UNNUMBERED_FORMAT => (0, rest),
            _ => anyhow::bail!("it has format {format}, and this CityPro reads {FORMAT}"),
        };
        let (checkpoint, state) = postcard::take_from_bytes(rest)?;
        Ok(Self { results_given, state: state.to_vec(), ..checkpoint })
    }
}

pub fn warn_unusable(name: &str, error: &anyhow::Error) {
    tracing::warn!("rule `{name}` cannot use its checkpoint, and starts over: {error:#}");
}
