//! Gives a feed up without leaving rows behind.

use std::time::Duration;

use crate::Edge;
use crate::feed::Feed;

const LOOK_EVERY: Duration = Duration::from_millis(50);

impl Edge {
    /// For a running edge. It closes the source of each feed that `goes`, and ends when their rows have passed the rules
    /// and have been sent, with every alert. That takes as long as the broker is away.
    pub async fn drain(&self, goes: impl Fn(&str) -> bool) {
        let (mut going, mut derived) = (Vec::new(), self.feeds.clone());
        for ((feed, _), closing) in self.sources.iter().zip(&self.closing) {
            derived.retain(|own| own.name() != feed.name());
            if goes(feed.name()) {
                closing.cancel();
                going.push(feed.clone());
            }
        }
        if going.is_empty() {
            return;
        }
        // A summary's feed has no source, and its rows come from another's.
        going.extend(derived);
        for feed in going {
            self.drain_feed(&feed).await;
        }
        let raised = self.alerts.end();
        self.alerts_sent.subscribe().wait_for(|sent| *sent >= raised).await.ok();
    }

    async fn drain_feed(&self, feed: &Feed) {
        let name = feed.name();
        loop {
            // Watermarks are written for ever, so the end to reach is fixed first.
            let before = feed.state();
            let is_read = || {
                let summaries = self.summaries.iter().map(|summary| summary.needs_from(name));
                summaries.fold(self.runner.needs_from(name), u64::min) >= before.applied
            };
            while !(is_read() && (feed.is_withheld() || feed.state().sent_offset >= before.applied)) {
                feed.hurry();
                tokio::time::sleep(LOOK_EVERY).await;
            }
            // A request that was under way may have brought more.
            if feed.state().next_sequence == before.next_sequence {
                return;
            }
        }
    }
}
