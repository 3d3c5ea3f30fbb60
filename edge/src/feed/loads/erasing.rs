//! Takes an erased subject out of the loads' copies, so that no withdrawal or reload brings their rows back.

use std::collections::HashMap;
use std::sync::Arc;

use citypro_crypto::spellings::Spellings;
use citypro_formats::cell_texts;
use citypro_model::link::ErasureOrder;

use super::catalog::{Arrival, Catalog, Load};
use super::copies::{CopiedRows, CopyReader, CopyWriter};
use crate::feed::erasing::{Subject, is_erased_value};
use crate::feed::intake::Intake;
use crate::feed::{Feed, KeptRefusal};
use crate::privacy::Pseudonyms;

/// An erasure, and when the edge first carried it out.
#[derive(Clone)]
struct Erasure {
    order: ErasureOrder,
    done_at: i64,
}

impl Erasure {
    /// It goes by when the lines first came, since a file that came later holds the subject's later doings.
    fn covers(&self, Arrival { generation, sequence, at, .. }: Arrival) -> bool {
        let cut = &self.order.cut;
        // A file of repeats alone has moved no sequence number.
        cut.covers(generation, sequence, at)
            || (cut.covers(generation, sequence.saturating_sub(1), at) && at <= self.done_at)
    }
}

impl Feed {
    fn erasures(&self, orders: &[ErasureOrder]) -> Arc<Vec<Erasure>> {
        let done = self.state().erasures;
        let done_at = |order: &ErasureOrder| done.get(&order.id).map_or(i64::MAX, |erasure| erasure.at);
        Arc::new(orders.iter().map(|order| Erasure { order: order.clone(), done_at: done_at(order) }).collect())
    }

    pub(in crate::feed) async fn erase_from_copies(
        self: &Arc<Self>,
        catalog: &Catalog,
        orders: &[ErasureOrder],
    ) -> anyhow::Result<()> {
        self.discard_stray_copies(catalog)?;
        let erasures = self.erasures(orders);
        for load in catalog.loads().values() {
            if !erasures.iter().any(|erasure| erasure.covers(load.arrival_of(0))) {
                continue;
            }
            for id in Vec::from_iter(load.retiring.iter().copied().chain([load.id])) {
                let (feed, load, erasures) = (self.clone(), load.clone(), erasures.clone());
                self.with_intake(move |intake| feed.erase_from_copy(intake, &load, id, &erasures)).await?;
            }
        }
        Ok(())
    }

    fn erase_from_copy(
        self: &Arc<Self>,
        intake: &mut Intake,
        load: &Load,
        id: u64,
        erasures: &[Erasure],
    ) -> anyhow::Result<()> {
        if !self.has_copy(id) {
            return Ok(());
        }
        let (mut reader, mut has_subject, mut versions) = (CopyReader::open(self, id)?, false, Vec::new());
        while let Some(copied) = reader.read()? {
            let (erased, _) = self.sift(load, &copied, erasures)?;
            let (keys, values, _) = self.identify(&copied.take(&erased)?.rows)?;
            has_subject |= !erased.is_empty();
            versions.extend(keys.into_iter().zip(values));
        }
        if !has_subject {
            return Ok(());
        }
        intake.note_erased(&versions)?;
        let rewrite = || {
            let (mut reader, mut copy) = (CopyReader::open(self, id)?, CopyWriter::new(self)?);
            while let Some(copied) = reader.read()? {
                copy.write(&copied.take(&self.sift(load, &copied, erasures)?.1)?)?;
            }
            copy.keep(id, load.read_at)
        };
        // A full disk must not keep the subject there.
        rewrite().inspect_err(|_| _ = self.discard_copy(id))
    }

    /// The places of the subjects' rows, and of the others.
    fn sift(&self, load: &Load, copied: &CopiedRows, erasures: &[Erasure]) -> anyhow::Result<(Vec<usize>, Vec<usize>)> {
        let (contract, mut is_erased) = (self.running(), vec![false; copied.positions.len()]);
        for erasure in erasures {
            let ErasureOrder { field, spellings, .. } = &erasure.order;
            let Some(column) = copied.rows.column_by_name(field) else { continue };
            // The field may have been made a pseudonym since.
            let field = contract.field_index(field).map(|index| &contract.fields[index]);
            let pseudonyms = field.map_or(Ok(None), |field| Pseudonyms::of(field, &self.settings.keys))?;
            let spellings = Spellings(spellings.clone());
            let is_the_subjects = |value: &str| {
                let plain = pseudonyms.as_ref().and_then(|pseudonyms| pseudonyms.reveal(value));
                is_erased_value(&spellings, column, value) || plain.is_some_and(|plain| spellings.is(&plain))
            };
            for (row, value) in cell_texts(column)?.iter().enumerate() {
                is_erased[row] |=
                    erasure.covers(load.arrival_of(copied.positions[row].0)) && value.is_some_and(is_the_subjects);
            }
        }
        Ok((0..is_erased.len()).partition(|row| is_erased[*row]))
    }

    pub(super) async fn erase_from_reread_refusals(
        self: &Arc<Self>,
        catalog: &Catalog,
        orders: &[ErasureOrder],
    ) -> anyhow::Result<()> {
        let reread = catalog.loads().values().filter(|load| load.is_unsent);
        let reread = Arc::new(HashMap::<u64, Load>::from_iter(reread.map(|load| (load.id, load.clone()))));
        for erasure in self.erasures(orders).iter().filter(|_| !reread.is_empty()).cloned() {
            let (subject, reread) = (Subject::new(self, &erasure.order)?, reread.clone());
            let is_erased = move |kept: &KeptRefusal| {
                reread.get(&kept.load).is_some_and(|load| erasure.covers(load.arrival_of(kept.line)))
                    && subject.is_in(kept)
            };
            self.forget_refusals(is_erased).await?;
        }
        Ok(())
    }
}
