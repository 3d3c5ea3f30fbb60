//! The parts of an edge's answer, as they cross the link.

use arrow::array::RecordBatch;
use bytes::Bytes;
use citypro_model::question::{Content, Part, Question};

use crate::{WireError, frame, rows};

const KIND: &[u8; 4] = b"CPAN";

pub fn encode(part: &Part, rows: Option<&RecordBatch>) -> Result<Bytes, WireError> {
    frame::encode(KIND, part, &rows.map(rows::encode).transpose()?.unwrap_or_default())
}

/// The same for one person asking one thing for one purpose, which is what an approval covers.
pub fn request_id(question: &Question) -> String {
    let request = serde_json::to_vec(&(&question.asker.user, &question.asker.purpose, &question.ask));
    blake3::hash(&request.expect("every key is text")).to_hex()[..32].to_owned()
}

/// There are rows exactly when the part's content says so.
pub fn decode(bytes: &[u8]) -> Result<(Part, Option<RecordBatch>), WireError> {
    let (part, body): (Part, _) = frame::decode(KIND, bytes)?;
    let rows = (part.content == Content::Rows).then(|| rows::decode(body)).transpose()?;
    Ok((part, rows))
}
