//! What an erasure does to one feed at the edge: refused rows and those of loads' copies go, and its datasets no longer show cached ones.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fs, io};

use arrow::array::ArrayRef;
use citypro_broker::Envelope;
use citypro_crypto::spellings::Spellings;
use citypro_formats::cell_texts;
use citypro_model::Contract;
use citypro_model::contract::Field;
use citypro_model::link::ErasureOrder;
use citypro_runtime::folder::write_private;

use super::index::DoneErasure;
use super::loads::Catalog;
use super::{Feed, KeptRefusal};
use crate::privacy::{Mask, Pseudonyms};

/// Sequence numbers, and not the order's hashes, from which a phone number would soon be guessed.
const FILE: &str = "erased.v1.json";
const CELL_ENDS: [char; 11] = [',', ';', '\t', '|', '"', '\'', '{', '}', '<', '>', '\n'];

impl Feed {
    /// Gives the generation and the sequence number of each of the subject's rows in the cache.
    pub async fn erase(self: &Arc<Self>, order: ErasureOrder) -> anyhow::Result<Vec<(u64, u64)>> {
        let catalog = Catalog::read(self).await?;
        if !catalog.loads().is_empty() {
            self.erase_from_copies(&catalog, std::slice::from_ref(&order)).await?;
            let (id, done) = (order.id.clone(), DoneErasure { at: self.now(), field: order.field.clone() });
            self.with_intake(move |intake| intake.amend(|state| _ = state.erasures.entry(id).or_insert(done))).await?;
        }
        let (feed, subject) = (self.clone(), Subject::new(self, &order)?);
        let last_received = order.cut.received_by.unwrap_or(i64::MAX);
        let found = citypro_runtime::blocking(move || feed.note_erased_rows(&order)).await?;
        let is_kept =
            move |kept: &KeptRefusal| kept.received_at.timestamp_micros() > last_received || !subject.is_in(kept);
        self.with_intake(move |intake| intake.refused.retain(is_kept)).await.map(|()| found)
    }

    /// The sequence numbers of those that the cache may still hold.
    pub fn erased_rows(&self) -> anyhow::Result<BTreeSet<u64>> {
        match fs::read(self.folder.join(FILE)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
            json => Ok(serde_json::from_slice(&json?)?),
        }
    }

    fn note_erased_rows(&self, order: &ErasureOrder) -> anyhow::Result<Vec<(u64, u64)>> {
        let (spellings, earlier, mut found) = (Spellings(order.spellings.clone()), self.erased_rows()?, Vec::new());
        let (mut reader, end, mut erased) = (self.log.reader(0), self.log.end(), BTreeSet::new());
        loop {
            let records = reader.read()?;
            for record in &records {
                let record = self.concealed(Envelope::decode(&record.payload)?)?;
                let Some(column) = record.rows.column_by_name(&order.field) else { continue };
                for ((sequence, mark), value) in
                    (record.stamp.first_sequence..).zip(&record.marks).zip(&cell_texts(column)?)
                {
                    let is_covered = order.cut.covers(record.stamp.generation, sequence, mark.received_at);
                    let is_the_subjects =
                        is_covered && value.is_some_and(|value| is_erased_value(&spellings, column, value));
                    found.extend(is_the_subjects.then_some((record.stamp.generation, sequence)));
                    erased.extend((is_the_subjects || earlier.contains(&sequence)).then_some(sequence));
                }
            }
            if records.last().is_none_or(|last| last.offset + 1 >= end) {
                write_private(&self.folder.join(FILE), &serde_json::to_vec(&erased)?)?;
                return Ok(found);
            }
        }
    }
}

/// `text` is that of a cell of `column`, which may have been widened to floats since the erasure.
pub(super) fn is_erased_value(spellings: &Spellings, column: &ArrayRef, text: &str) -> bool {
    let whole = text.strip_suffix(".0").filter(|_| column.data_type().is_floating());
    spellings.is(text) || whole.is_some_and(|whole| spellings.is(whole))
}

/// Knows the erased value in a row that was never read whole.
pub(super) struct Subject {
    spellings: Spellings,
    /// Reads the one field, and refuses nothing on account of the others.
    field_alone: Option<Contract>,
    mask: Option<Mask>,
}

impl Subject {
    pub(super) fn new(feed: &Feed, order: &ErasureOrder) -> anyhow::Result<Self> {
        let running = feed.running();
        let field = running.fields.iter().find(|field| field.name == order.field);
        let mask = field.map_or(Ok(None), |field| Mask::of(field, &feed.settings.keys))?;
        let alone = |field: &Field| {
            let fields = vec![Field { min: None, max: None, pattern: None, allowed: Vec::new(), ..field.clone() }];
            Contract { fields, time: None, key: Vec::new(), ..feed.contract().clone() }
        };
        let field_alone = field.filter(|field| field.sql.is_none()).map(alone);
        Ok(Self { spellings: Spellings(order.spellings.clone()), field_alone, mask })
    }

    pub(super) fn is_in(&self, kept: &KeptRefusal) -> bool {
        let own_value = self.field_alone.as_ref().and_then(|contract| {
            let column = kept.read_again(contract).rows.column(0).clone();
            let texts = cell_texts(&self.mask.as_ref().map_or(column.clone(), |mask| mask.apply(&column))).ok()?;
            texts.iter().flatten().map(|text| is_erased_value(&self.spellings, &column, text)).max()
        });
        let is_a_cell = |pseudonyms: &Pseudonyms| {
            let cells = kept.row.split(|character: char| CELL_ENDS.contains(&character) || character.is_control());
            cells.map(|cell| cell.trim_matches([' ', ':'])).any(|cell| self.spellings.is(&pseudonyms.make(cell)))
        };
        // Only where the field cannot be read is the whole row searched, or it might be someone else's.
        own_value.unwrap_or_else(|| {
            !self.spellings.in_prose(&kept.row).is_empty()
                || matches!(&self.mask, Some(Mask::Pseudonym(pseudonyms)) if is_a_cell(pseudonyms))
        })
    }
}
