//! Keeps track of where a rule could start again with no state. That is how it crosses from one engine to another.

use std::collections::{BTreeMap, VecDeque};

use citypro_engine::portable::Reach;
use citypro_model::time::Watermark;

use crate::checkpoint::{Inputs, Replay, SavedInput};

/// Marks are this many to a span, so a replay reads little more than it must.
const MARKS_PER_SPAN: i64 = 8;
/// Reached only while a feed runs far ahead of the rule's results.
const MAX_MARKS: usize = 64;

pub struct Trail {
    /// With none, the rule can start again only from its beginning.
    pub reach: Option<Reach>,
    given_until: Watermark,
    /// By feed, positions that the rule has passed. It needs no row from before the first.
    marks: BTreeMap<String, VecDeque<SavedInput>>,
}

impl Trail {
    pub fn new(reach: Option<Reach>, Replay { inputs, given_until }: Replay) -> Self {
        Self { reach, given_until, marks: inputs.into_iter().map(|(feed, input)| (feed, [input].into())).collect() }
    }

    /// How far the native engine has given results once the rule's slowest feed has this watermark, if that is known.
    pub fn given_natively(&self, watermark: Watermark) -> Option<Watermark> {
        self.reach.map(|reach| Watermark::at(watermark.micros().saturating_sub(reach.held)))
    }

    /// Notes where the rule stands, and that it has given every result from before `given_until`.
    pub fn advance(&mut self, now: &Inputs, given_until: Watermark) -> Replay {
        self.given_until = self.given_until.max(given_until);
        if let Some(Reach { back, .. }) = self.reach {
            let needed = self.given_until.micros().saturating_sub(back);
            for (marks, now) in self.marks.iter_mut().filter_map(|(feed, marks)| Some((marks, now.get(feed)?))) {
                let is_apart =
                    marks.back().is_none_or(|last| now.newest > last.newest.saturating_add(back / MARKS_PER_SPAN));
                if now.newest < needed || (is_apart && marks.len() < MAX_MARKS) {
                    marks.push_back(now.clone());
                }
                while marks.get(1).is_some_and(|next| next.newest < needed) {
                    marks.pop_front();
                }
            }
        }
        let firsts = self.marks.iter().filter_map(|(feed, marks)| Some((feed.clone(), marks.front()?.clone())));
        Replay { inputs: firsts.collect(), given_until: self.given_until }
    }
}
