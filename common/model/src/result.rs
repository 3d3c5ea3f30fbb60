//! A rule's results and its progress, as they cross the broker.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::RawJson;
use crate::api::{Evidence, Place};
use crate::position::FeedPosition;
use crate::time::{MICROS_PER_SECOND, Watermark};

/// One version of one rule. A rule that is deleted and made again under its name has a new `id`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuleVersion {
    pub id: String,
    pub version: u32,
}

impl std::fmt::Display for RuleVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.id, self.version)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleResult {
    /// The same however often, and wherever, the result is computed.
    pub id: String,
    pub rule: RuleVersion,
    pub time: i64,
    pub place: Option<Place>,
    pub data: RawJson,
    pub evidence: Vec<Evidence>,
    /// Set if it was computed without an unreachable agency's rows. Unless the rule gives the same result by the time
    /// that all its feeds have reached this event time, it is withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed_until: Option<i64>,
    /// How many results its host's rule had given before it, by which the core finds those that were lost on the way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
}

/// How far some rules have come. It follows their results on the broker, so whoever reads it has had those.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleProgress {
    pub rules: Vec<RuleVersion>,
    /// How many results each has given.
    pub results_given: Vec<u64>,
    /// Of their slowest feed.
    pub watermark: Watermark,
    /// The greatest event time of the rows that they have read.
    pub newest: i64,
    /// By feed.
    pub positions: BTreeMap<String, FeedPosition>,
    /// Since their last progress.
    pub gaps: Vec<Gap>,
    /// The [`messages_read`] of their last progress, which shows if that was lost.
    pub follows: u64,
}

/// Of all the feeds together.
pub fn messages_read<'a>(positions: impl IntoIterator<Item = &'a FeedPosition>) -> u64 {
    positions.into_iter().map(|position| position.offset).fold(0, u64::saturating_add)
}

/// Rows that a rule has passed without giving them their due. The core corrects its results from the repository.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// Rows of these event times that their edge marked late, and [`feed_time`] when the last came.
    Late { times: RangeInclusive<i64>, came_at: i64 },
    /// Any rows of these event times, such as those whose state was evicted.
    Lost { times: RangeInclusive<i64> },
    /// Any rows that the feed's edges received from this time on, by their own clocks.
    Received { feed: String, since: i64 },
}

/// The time that a feed had reached at `now`, given the event time that it had. That is `now` itself for a live feed,
/// which is behind by no more than its lateness and its delay.
pub fn feed_time(event_time: i64, now: i64) -> i64 {
    const MOST_BEHIND_WHEN_LIVE: i64 = 30 * 60 * MICROS_PER_SECOND;
    if event_time.abs_diff(now) <= MOST_BEHIND_WHEN_LIVE.unsigned_abs() { now } else { event_time }
}
