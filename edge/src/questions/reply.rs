//! Sends an answer to the core, a part at a time.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use citypro_broker::{MAX_MESSAGE_BYTES, answers};
use citypro_model::question::{Content, Part, Refusal};
use tokio::sync::mpsc;

use super::Stop;
use crate::CoreLink;

/// How often the core hears from an edge that has nothing to send yet.
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);

pub enum Piece {
    Rows(RecordBatch),
    Said(Content),
}

pub type Pieces = mpsc::Sender<Piece>;

pub async fn give(pieces: &Pieces, piece: Piece) -> Result<(), Stop> {
    pieces.send(piece).await.map_err(|_| Stop::Unheard)
}

pub struct Reply {
    question: String,
    core: Arc<dyn CoreLink>,
    parts_sent: u64,
    rows_given: usize,
}

impl Reply {
    pub fn new(question: &str, core: Arc<dyn CoreLink>) -> Self {
        Self { question: question.to_owned(), core, parts_sent: 0, rows_given: 0 }
    }

    pub fn rows_given(&self) -> usize {
        self.rows_given
    }

    pub async fn relay(&mut self, mut pieces: mpsc::Receiver<Piece>) -> Result<(), Stop> {
        loop {
            match tokio::time::timeout(SIGN_OF_LIFE, pieces.recv()).await {
                Ok(Some(piece)) => self.send(piece).await?,
                Ok(None) => return Ok(()),
                Err(_) => self.send(Piece::Said(Content::Working)).await?,
            }
        }
    }

    pub async fn send(&mut self, piece: Piece) -> Result<(), Stop> {
        let mut unsent = vec![piece];
        while let Some(piece) = unsent.pop() {
            let (content, rows) = match piece {
                Piece::Rows(rows) => (Content::Rows, Some(rows)),
                Piece::Said(content) => (content, None),
            };
            let part = Part { question: self.question.clone(), number: self.parts_sent, content };
            let (bytes, count) =
                (answers::encode(&part, rows.as_ref())?, rows.as_ref().map_or(0, RecordBatch::num_rows));
            match rows {
                _ if bytes.len() <= MAX_MESSAGE_BYTES => {
                    // Counted first, since a part whose acknowledgement is lost has still left the agency.
                    (self.parts_sent, self.rows_given) = (self.parts_sent + 1, self.rows_given + count);
                    self.core.answer(bytes).await.map_err(|_| Stop::Unheard)?;
                }
                Some(rows) if count > 1 => {
                    unsent
                        .extend([rows.slice(count / 2, count - count / 2), rows.slice(0, count / 2)].map(Piece::Rows));
                }
                _ => {
                    return Err(
                        Refusal::Invalid("one of its rows is too large to send; ask for fewer columns".into()).into()
                    );
                }
            }
        }
        Ok(())
    }
}
