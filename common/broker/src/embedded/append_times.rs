//! When a log's latest records were appended. It is kept only in memory, for measuring how long they wait.

use std::collections::VecDeque;
use std::time::SystemTime;

const RECORDS_REMEMBERED: usize = 4096;

/// In order of offset.
#[derive(Debug, Default)]
pub struct AppendTimes(VecDeque<(u64, SystemTime)>);

impl AppendTimes {
    pub fn note(&mut self, offset: u64) {
        if self.0.len() == RECORDS_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((offset, SystemTime::now()));
    }

    pub fn of(&self, offset: u64) -> Option<SystemTime> {
        self.0.binary_search_by_key(&offset, |(own, _)| *own).ok().map(|place| self.0[place].1)
    }
}
