//! A rule's checkpoint: its engine state, and the positions at which that state was true.
//!
//! One byte of format version, the positions in postcard, and then the state as the engine gave it.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use bytes::Bytes;
use citypro_model::position::FeedPosition;
use serde::{Deserialize, Serialize};

const FORMAT: u8 = 1;

#[derive(Debug)]
pub struct Checkpoint {
    pub inputs: BTreeMap<String, SavedInput>,
    pub state: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedInput {
    pub cursor: Cursor,
    /// Rows that the rule should have read, and that the log had lost or expired.
    pub missing_rows: u64,
}

/// How far rules have read one feed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub position: FeedPosition,
    /// What the engine has been promised. An edge that joins the feed later cannot take it back.
    pub watermark: i64,
    pub clock: i64,
}

impl From<FeedPosition> for SavedInput {
    fn from(position: FeedPosition) -> Self {
        Self { cursor: Cursor { position, watermark: i64::MIN, clock: i64::MIN }, missing_rows: 0 }
    }
}

impl Checkpoint {
    pub fn encode(&self) -> anyhow::Result<Bytes> {
        let mut bytes = postcard::to_extend(&self.inputs, vec![FORMAT])?;
        bytes.extend_from_slice(&self.state);
        Ok(bytes.into())
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let (&format, rest) = bytes.split_first().context("it is empty")?;
        ensure!(format == FORMAT, "it has format {format}, and this CityPro reads {FORMAT}");
        let (inputs, state) = postcard::take_from_bytes(rest)?;
        Ok(Self { inputs, state: state.to_vec() })
    }
}
