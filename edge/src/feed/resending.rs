//! Offers a feed its refused rows again. Its source may be running meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use citypro_model::tally::Tally;
use citypro_runtime::blocking;

use super::loads::Catalog;
use super::{Feed, KeptRefusal};
use crate::delivery::{Delivery, RowId, row_id};

const ROWS_AT_ONCE: usize = 1000;

/// Tells it from the refusal that takes its place if it is refused again, unless the two are alike in every way.
fn identity(KeptRefusal { received_at, input, line, reason, row, .. }: &KeptRefusal) -> RowId {
    let (at, line) = (received_at.timestamp_micros().to_le_bytes(), line.to_le_bytes());
    row_id(&[&at, &line, input.as_bytes(), reason.as_bytes(), row.as_bytes()])
}

impl Feed {
    /// Only the agency itself may let out rows that came while the feed's rows stayed with it.
    pub async fn resend_refused(self: &Arc<Self>, is_from_core: bool) -> anyhow::Result<Tally> {
        let (catalog, store) = (Catalog::read(self).await?, self.refused_rows());
        // Those of a reload have yet to be searched for erased subjects.
        let unsent = catalog.loads().values().filter(|load| load.is_unsent).map(|load| load.id);
        let retiring = catalog.loads().values().flat_map(|load| load.retiring.clone());
        let barred = BTreeSet::from_iter(unsent.chain(retiring).chain(self.state().retracted_loads));
        let may_leave = |kept: &KeptRefusal| !(is_from_core && kept.was_withheld) || self.is_withheld();
        let mut kept = blocking(move || store.list()).await?;
        kept.retain(|kept| !barred.contains(&kept.load) && may_leave(kept));

        let (mut tally, mut offered) = (Tally::default(), HashMap::<RowId, usize>::new());
        let offering = async {
            let runs = Vec::from_iter(kept.chunk_by(|a, b| a.load == b.load).flat_map(|run| run.chunks(ROWS_AT_ONCE)));
            for run in runs {
                let mut messages = crate::sources::read_kept_messages(self, run).await?.into_iter();
                let read =
                    |kept: &KeptRefusal| messages.next().flatten().unwrap_or_else(|| kept.read_again(self.contract()));
                let delivery = Delivery::join(self.contract(), run.iter().map(read).collect())?;
                tally += self.offer(Arc::new(self.return_to_load(delivery, &run[0]).await?)).await?.tally;
                run.iter().for_each(|kept| *offered.entry(identity(kept)).or_default() += 1);
            }
            anyhow::Ok(())
        };
        let outcome = offering.await;
        self.forget_refusals(move |kept| {
            offered.get_mut(&identity(kept)).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        })
        .await?;
        outcome.and(self.sync().await).map(|()| tally)
    }

    pub(super) async fn forget_refusals(
        self: &Arc<Self>,
        mut is_forgotten: impl FnMut(&KeptRefusal) -> bool + Send + 'static,
    ) -> anyhow::Result<()> {
        self.with_intake(move |intake| intake.refused.retain(|kept| !is_forgotten(kept))).await
    }
}
