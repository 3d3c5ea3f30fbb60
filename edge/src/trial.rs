//! Tries a source without sending anything: its rows go to a cache that is thrown away.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use citypro_broker::Envelope;
use citypro_broker::embedded::{DEFAULT_SEGMENT_BYTES, Log};
use citypro_crypto::cipher::Cipher;
use citypro_model::selection::Selection;
use citypro_model::tally::Tally;
use futures::TryStreamExt;

use crate::clock::Clock;
use crate::datasets::{Dataset, Losses};
use crate::feed::{Feed, KeptRefusal, kept_refusals};
use crate::machine::ThisMachine;
use crate::settings::{DatasetSettings, FeedSettings};
use crate::sources;

#[derive(Debug)]
pub enum Trial {
    /// The address could be bound. No rows are taken, since their sender would think them saved.
    CanListen(SocketAddr),
    Read {
        rows: RecordBatch,
        refused: Vec<KeptRefusal>,
        tally: Tally,
        problems: Vec<String>,
    },
}

/// Ends with the source's first rows, or when it has none, or after `timeout`.
pub async fn try_source(settings: &FeedSettings, timeout: Duration) -> anyhow::Result<Trial> {
    let source = sources::open(settings)?;
    if let Some(address) = source.address() {
        return Ok(Trial::CanListen(address));
    }
    let folder = tempfile::tempdir()?;
    let log = Arc::new(Log::open(&folder.path().join("cache"), DEFAULT_SEGMENT_BYTES)?);
    let clock = Arc::new(Clock::new(Arc::new(ThisMachine)));
    let feed =
        Arc::new(Feed::open("trial", settings, folder.path(), Cipher::default(), log.clone(), clock)?.for_trial());
    let (mut state, mut condition) = feed.watch();
    tokio::select! {
        outcome = source.run(&feed) => outcome?,
        true = async { state.wait_for(|state| state.tally.received > 0).await.is_ok() } => {}
        true = async { condition.wait_for(|condition| condition.has_caught_up).await.is_ok() } => {}
        () = tokio::time::sleep(timeout) => {}
    }

    let envelopes = log.reader(0).read()?.into_iter().map(|record| Envelope::decode(&record.payload));
    let envelopes = envelopes.collect::<Result<Vec<_>, _>>()?;
    let batches = envelopes.iter().filter(|envelope| !envelope.is_empty()).map(|envelope| &envelope.rows);
    let progress = feed.progress();
    Ok(Trial::Read {
        rows: concat_batches(&settings.contract.schema(), batches)?,
        refused: kept_refusals(folder.path(), settings, Cipher::default())?,
        tally: progress.tally,
        problems: progress.problems,
    })
}

/// A dataset's first rows, as its policy would show them, and what an asker would be told is missing.
pub async fn try_dataset(settings: &DatasetSettings, rows: usize) -> anyhow::Result<(Vec<RecordBatch>, Vec<String>)> {
    let (dataset, losses) = (Dataset::open(settings, &[])?, Losses::default());
    let columns = dataset.offer.fields.iter().map(|field| field.name.clone()).collect();
    let first =
        Selection { dataset: dataset.offer.name.clone(), columns, limit: Some(rows as u64), ..Selection::default() };
    let rows = dataset.read(&first, &losses).await?.try_collect().await?;
    Ok((rows, losses.notices()))
}
