//! Reads a cohort's feeds.

use std::future::poll_fn;
use std::task::Poll;

use anyhow::Context;
use citypro_broker::{Message, Subscriber, Subscription, Topic};
use futures::StreamExt;

use crate::cohort::Cohort;

pub struct Inputs {
    subscriptions: Vec<(String, Subscription)>,
}

impl Inputs {
    pub fn open(broker: &dyn Subscriber, cohort: &Cohort) -> impl Future<Output = anyhow::Result<Self>> {
        let offsets = cohort.offsets();
        async move {
            let mut subscriptions = Vec::new();
            for (feed, offset) in offsets {
                let subscription = broker.subscribe(&Topic::Feed(feed.clone()), offset).await?;
                subscriptions.push((feed, subscription));
            }
            Ok(Self { subscriptions })
        }
    }

    /// Prefers the feed that is furthest behind in event time. That leaves a backlog in the broker, where it costs
    /// nothing, instead of in a join's state.
    pub fn next(&mut self, cohort: &Cohort) -> impl Future<Output = anyhow::Result<(String, Message)>> {
        self.subscriptions.sort_by_key(|(feed, _)| cohort.watermark(feed));
        poll_fn(|context| {
            for (feed, subscription) in &mut self.subscriptions {
                if let Poll::Ready(next) = subscription.poll_next_unpin(context) {
                    let message = next.with_context(|| format!("the broker stopped sending `{feed}`"))??;
                    return Poll::Ready(Ok((feed.clone(), message)));
                }
            }
            Poll::Pending
        })
    }
}
