//! Publishes results and progress in order, while rules go on to their next message.

use std::sync::Arc;

use citypro_broker::{Publisher, Topic, back_off, results};
use citypro_model::result::{RuleProgress, RuleResult};
use citypro_runtime::retry::Backoff;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

/// The results of this many messages may wait for the broker before rules do.
const CAPACITY: usize = 16;

pub struct Outbox {
    queue: mpsc::Sender<(Vec<RuleResult>, Vec<RuleProgress>)>,
    queued: usize,
    published: watch::Receiver<usize>,
    _publishing: AbortOnDropHandle<()>,
}

impl Outbox {
    pub fn open(output: Arc<dyn Publisher>) -> Self {
        let ((queue, mut waiting), (count, published)) = (mpsc::channel(CAPACITY), watch::channel(0));
        let publishing = tokio::spawn(async move {
            let (mut backoff, mut runs) = (Backoff::new("publishing rules' results"), Vec::new());
            while let taken @ 1.. = waiting.recv_many(&mut runs, CAPACITY).await {
                let (results, progress): (Vec<_>, Vec<_>) = runs.drain(..).unzip();
                let results = Vec::from_iter(results.into_iter().flatten());
                let progress = Vec::from_iter(progress.into_iter().flatten());
                while let Err(error) = publish(&*output, &results, &progress).await {
                    back_off(&mut backoff, error).await;
                }
                count.send_modify(|count| *count += taken);
            }
        });
        Self { queue, queued: 0, published, _publishing: AbortOnDropHandle::new(publishing) }
    }

    pub async fn send(&mut self, results: Vec<RuleResult>) {
        self.enqueue(results, Vec::new()).await;
    }

    pub async fn send_progress(&mut self, progress: Vec<RuleProgress>) {
        self.enqueue(Vec::new(), progress).await;
    }

    async fn enqueue(&mut self, results: Vec<RuleResult>, progress: Vec<RuleProgress>) {
        if !results.is_empty() || !progress.is_empty() {
            self.queued += 1;
            // If the publisher has died, `flushed` says so, and nothing more is checkpointed.
            self.queue.send((results, progress)).await.ok();
        }
    }

    /// Ends once the broker has acknowledged all that has been sent so far.
    pub fn flushed(&self) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let (queued, mut published) = (self.queued, self.published.clone());
        async move { Ok(published.wait_for(|published| *published >= queued).await.map(drop)?) }
    }
}

async fn publish(output: &dyn Publisher, results: &[RuleResult], progress: &[RuleProgress]) -> anyhow::Result<()> {
    for message in [results::encode(results)?, results::encode_progress(progress)?].concat() {
        output.publish(&Topic::Alerts, message).await?;
    }
    Ok(())
}
