//! Gathers the rows that a rule has missed, between one report of its progress and the next.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use citypro_model::result::{Gap, RuleProgress, feed_time};
use citypro_model::time::{MICROS_PER_SECOND, Watermark};

/// Times are pooled by the hour, so that one row from last week does not have the whole week corrected.
const POOL_MICROS: i64 = 3_600 * MICROS_PER_SECOND;
/// Past this many, as under a horizon of years, they are pooled into one.
const MOST_SPANS: usize = 200;
/// Keeps one rule's progress, with the others that share it, well within a message.
const MOST_RULES_POOLED: usize = 5_000;

/// Spans of event time, by the hour in which each starts.
#[derive(Debug, Clone, Default)]
pub struct Spans(BTreeMap<i64, RangeInclusive<i64>>);

impl Spans {
    pub fn add(&mut self, time: i64) {
        self.add_span(time..=time);
    }

    pub fn add_span(&mut self, times: RangeInclusive<i64>) {
        let known = self.0.entry(times.start().div_euclid(POOL_MICROS)).or_insert(times.clone());
        *known = hull(known, &times);
        if self.0.len() > MOST_SPANS {
            let all = std::mem::take(&mut self.0).into_values().fold(times, |all, span| hull(&all, &span));
            self.add_span(all);
        }
    }

    fn add_those_before(&mut self, other: &Self, end: Watermark) {
        other.0.values().filter(|times| end.has_passed(*times.start())).for_each(|times| self.add_span(times.clone()));
    }
}

fn hull(a: &RangeInclusive<i64>, b: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    *a.start().min(b.start())..=*a.end().max(b.end())
}

#[derive(Debug, Clone, Default)]
pub struct Gaps {
    late: Spans,
    /// When the last late row came: for a message by its edge's clock, and for a rule by [`feed_time`].
    came_at: Option<i64>,
    pub lost: Spans,
    /// By feed.
    received_since: BTreeMap<String, i64>,
}

impl Gaps {
    pub fn is_empty(&self) -> bool {
        self.late.0.is_empty() && self.lost.0.is_empty() && self.received_since.is_empty()
    }

    pub fn note_late(&mut self, time: i64, came_at: i64) {
        self.late.add(time);
        self.came_at = self.came_at.max(Some(came_at));
    }

    pub fn note_received(&mut self, feed: &str, since: i64) {
        let known = self.received_since.entry(feed.into()).or_insert(since);
        *known = since.min(*known);
    }

    /// Takes on a message's gaps. The rule has used its late rows of `used_from` and after, and has seen none past `newest`.
    pub fn add(&mut self, other: &Self, used_from: Watermark, newest: i64) {
        self.late.add_those_before(&other.late, used_from);
        self.lost.add_those_before(&other.lost, used_from);
        self.came_at = self.came_at.max(other.came_at.map(|received_at| feed_time(newest, received_at)));
        other.received_since.iter().for_each(|(feed, since)| self.note_received(feed, *since));
    }

    pub fn into_list(self) -> Vec<Gap> {
        let came_at = self.came_at.unwrap_or(i64::MIN);
        let late = self.late.0.into_values().map(|times| Gap::Late { times, came_at });
        let lost = self.lost.0.into_values().map(|times| Gap::Lost { times });
        let received = self.received_since.into_iter().map(|(feed, since)| Gap::Received { feed, since });
        late.chain(lost).chain(received).collect()
    }
}

/// Rules that share their readers mostly have the same to say, and say it once.
pub fn pooled(each: impl Iterator<Item = RuleProgress>) -> Vec<RuleProgress> {
    let mut pools: Vec<RuleProgress> = Vec::new();
    for own in each {
        let is_alike = |pool: &&mut RuleProgress| {
            pool.rules.len() < MOST_RULES_POOLED
                && (pool.watermark, pool.newest, pool.follows, &pool.positions, &pool.gaps)
                    == (own.watermark, own.newest, own.follows, &own.positions, &own.gaps)
        };
        match pools.iter_mut().find(is_alike) {
            Some(pool) => {
                pool.rules.extend(own.rules);
                pool.results_given.extend(own.results_given);
            }
            None => pools.push(own),
        }
    }
    pools
}
