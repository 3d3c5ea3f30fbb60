//! Messages on the alerts topic: a frame whose header is a list of results.

use bytes::Bytes;
use citypro_model::result::RuleResult;

use crate::{MAX_MESSAGE_BYTES, WireError, frame};

const KIND: &[u8; 4] = b"CPRS";

/// The most that one result's row may take as JSON, so that it always fits a message.
pub const MAX_RESULT_BYTES: usize = 800_000;

/// As few messages as will hold `results`, in order.
pub fn encode(results: &[RuleResult]) -> Result<Vec<Bytes>, WireError> {
    if results.is_empty() {
        return Ok(Vec::new());
    }
    let message = frame::encode(KIND, &results, &[])?;
    if message.len() <= MAX_MESSAGE_BYTES || results.len() == 1 {
        return Ok(vec![message]);
    }
    let pieces = results.chunks(results.len().div_ceil(message.len() / MAX_MESSAGE_BYTES + 1));
    Ok(pieces.map(encode).collect::<Result<Vec<_>, _>>()?.concat())
}

pub fn decode(message: &[u8]) -> Result<Vec<RuleResult>, WireError> {
    frame::decode(KIND, message).map(|(results, _)| results)
}
