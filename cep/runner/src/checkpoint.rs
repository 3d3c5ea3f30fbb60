//! A rule's checkpoint: its engine state, and the positions at which that state was true.
//!
//! One byte of format version, then the rest in postcard.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use bytes::Bytes;
use citypro_model::position::FeedPosition;
use serde::{Deserialize, Serialize};

const FORMAT: u8 = 1;

#[derive(Debug, Serialize, Deserialize)]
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
        Ok(postcard::to_extend(self, vec![FORMAT])?.into())
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let (&format, rest) = bytes.split_first().context("it is empty")?;
        ensure!(format == FORMAT, "it has format {format}, and this CityPro reads {FORMAT}");
        Ok(postcard::from_bytes(rest)?)
    }
}
