//! The frame around every message.
//!
//! | Bytes | Holds |
//! |---|---|
//! | 4 | The kind of message |
//! | 1 | The format's version |
//! | 4 | The header's length, little-endian |
//! | | The header, in JSON |
//! | | The body |
//! | 4 | CRC-32 of all before it, little-endian |
//!
//! Every version must keep the kind, the version and the checksum where they are, so that it is told from damage.

use bytes::{BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the message has format {0}, and this CityPro reads up to {VERSION}; upgrade it")]
    NewerFormat(u8),
    #[error("the message is malformed: {0}")]
    Malformed(String),
}

impl WireError {
    pub(crate) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }
}

pub fn encode(kind: &[u8; 4], header: &impl Serialize, body: &[u8]) -> Result<Bytes, WireError> {
    let header = serde_json::to_vec(header).map_err(WireError::malformed)?;
    let mut frame = Vec::with_capacity(header.len() + body.len() + 13);
    frame.put_slice(kind);
    frame.put_u8(VERSION);
    frame.put_u32_le(u32::try_from(header.len()).map_err(WireError::malformed)?);
    frame.put_slice(&header);
    frame.put_slice(body);
    frame.put_u32_le(crc32fast::hash(&frame));
    Ok(frame.into())
}

pub fn decode<'a, H: DeserializeOwned>(kind: &[u8; 4], frame: &'a [u8]) -> Result<(H, &'a [u8]), WireError> {
    let cut_short = || WireError::malformed("it is cut short");
    let (checked, checksum) = frame.split_last_chunk().ok_or_else(cut_short)?;
    let rest = checked.strip_prefix(kind).ok_or_else(|| WireError::malformed("it is not of this topic's kind"))?;
    if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
        return Err(WireError::malformed("its checksum is wrong"));
    }
    let (&version, rest) = rest.split_first().ok_or_else(cut_short)?;
    if version > VERSION {
        return Err(WireError::NewerFormat(version));
    }
    let (length, rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
    let (header, body) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(cut_short)?;
    Ok((serde_json::from_slice(header).map_err(WireError::malformed)?, body))
}
