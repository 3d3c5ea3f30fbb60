//! A selection's rows, within its dataset's policy.

use citypro_model::question::Refusal;
use citypro_model::selection::Selection;
use futures::{StreamExt, TryStreamExt};

use super::reply::{Piece, Pieces, give};
use super::{Stop, policy};
use crate::datasets::{Batches, Dataset, Losses};

pub fn admit(dataset: &Dataset, selection: &Selection) -> Result<(), Refusal> {
    let exposed: Vec<_> = dataset.offer.fields.iter().map(|field| field.name.as_str()).collect();
    policy::admit_selection(&dataset.settings.policy, &exposed, selection)?;
    dataset.check(selection).map_err(|error| Refusal::Invalid(citypro_sql::cause_of(&error)))
}

/// It reads one row past the cap, to tell an answer that just fits from one that does not.
pub async fn capped(dataset: &Dataset, selection: &Selection, losses: &Losses) -> anyhow::Result<Batches> {
    let cap = dataset.settings.policy.max_rows.get();
    let limit = Some(selection.limit.unwrap_or(u64::MAX).min(cap.saturating_add(1)));
    let (batches, losses, mut room) =
        (dataset.read(&Selection { limit, ..selection.clone() }, losses).await?, losses.clone(), cap);
    let batches = batches.map_ok(move |rows| {
        let taken = room.min(rows.num_rows() as u64);
        if taken < rows.num_rows() as u64 {
            losses.note(format!("is capped by its agency at {cap} rows for each request, and there were more"));
        }
        room -= taken;
        rows.slice(0, taken as usize)
    });
    Ok(batches.try_filter(|rows| std::future::ready(rows.num_rows() > 0)).boxed())
}

pub async fn answer(dataset: &Dataset, selection: &Selection, pieces: &Pieces) -> Result<Vec<String>, Stop> {
    let losses = Losses::default();
    let mut batches = capped(dataset, selection, &losses).await?;
    while let Some(rows) = batches.try_next().await? {
        give(pieces, Piece::Rows(rows)).await?;
    }
    Ok(losses.notices())
}
