//! Messages on the alerts topic: a frame whose header is a list of results, or of rules' progress.

use bytes::Bytes;
use citypro_model::result::{RuleProgress, RuleResult};
use serde::Serialize;

use crate::{MAX_MESSAGE_BYTES, WireError, frame};

const RESULTS: &[u8; 4] = b"CPRS";
const PROGRESS: &[u8; 4] = b"CPPG";

/// The most that one result's row may take as JSON, so that it always fits a message.
pub const MAX_RESULT_BYTES: usize = 800_000;

/// As few messages as will hold `results`, in order.
pub fn encode(results: &[RuleResult]) -> Result<Vec<Bytes>, WireError> {
    encode_list(RESULTS, results)
}

pub fn encode_progress(progress: &[RuleProgress]) -> Result<Vec<Bytes>, WireError> {
    encode_list(PROGRESS, progress)
}

fn encode_list<T: Serialize>(kind: &[u8; 4], items: &[T]) -> Result<Vec<Bytes>, WireError> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let message = frame::encode(kind, &items, &[])?;
    if message.len() <= MAX_MESSAGE_BYTES || items.len() == 1 {
        return Ok(vec![message]);
    }
    let pieces = items.chunks(items.len().div_ceil(message.len() / MAX_MESSAGE_BYTES + 1));
    Ok(pieces.map(|piece| encode_list(kind, piece)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// A message of progress has none.
pub fn decode(message: &[u8]) -> Result<Vec<RuleResult>, WireError> {
    if message.starts_with(PROGRESS) {
        return Ok(Vec::new());
    }
    frame::decode(RESULTS, message).map(|(results, _)| results)
}

/// A message of results has none.
pub fn decode_progress(message: &[u8]) -> Result<Vec<RuleProgress>, WireError> {
    if message.starts_with(RESULTS) {
        return Ok(Vec::new());
    }
    frame::decode(PROGRESS, message).map(|(progress, _)| progress)
}
