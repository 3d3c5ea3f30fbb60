//! Which of the versions of one key the city is to have, and what must be done to get there. No I/O.

use crate::delivery::Restoring;
use crate::feed::index::{ERASED, KnownKey};

/// The order in which the feed takes rows: by scan, and within a scan by event time, and then as they were read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub scan: i64,
    pub time: i64,
    pub file: u64,
    pub position: (u64, u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// The feed has had its rows.
    Standing,
    Unsent,
    Retiring,
}

/// A row of a load's copy.
#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub rank: Rank,
    pub load: u64,
    pub status: Status,
    pub values: u64,
}

/// What the copies hold of one key.
#[derive(Debug, Default)]
pub struct Contest {
    /// Among the loads that stay.
    pub winner: Option<Candidate>,
    /// The earliest that is known to have the winner's values. Only later loads are sure to have copies when one is
    /// withdrawn, so a row is safest with the earliest.
    heir: Option<(Rank, u64)>,
    /// Among those that the feed has had, and whether it is retiring.
    holder: Option<(Rank, bool)>,
    has_standing: bool,
    /// A load that is being changed holds it.
    pub is_affected: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The city's row has the right values, and passes to this load.
    Transfer(u64),
    Send(Restoring),
    /// The winner is sent, in place of a standing load's row.
    Displace,
}

impl Contest {
    /// The last version wins in a feed that `keeps_revisions`, and the first in any other.
    pub fn enter(&mut self, candidate: Candidate, keeps_revisions: bool) {
        let beats = |other: Rank| if keeps_revisions { candidate.rank > other } else { candidate.rank < other };
        if candidate.status != Status::Retiring {
            let own = (candidate.rank, candidate.load);
            let agrees = self.winner.is_some_and(|winner| winner.values == candidate.values);
            let wins = self.winner.is_none_or(|winner| beats(winner.rank));
            if agrees || wins {
                self.heir = Some(self.heir.filter(|_| agrees).map_or(own, |heir| heir.min(own)));
            }
            if wins {
                self.winner = Some(candidate);
            }
        }
        if candidate.status != Status::Unsent && self.holder.is_none_or(|(rank, _)| beats(rank)) {
            self.holder = Some((candidate.rank, candidate.status == Status::Retiring));
        }
        self.has_standing |= candidate.status == Status::Standing;
    }

    /// `current` is the city's row as the index has it, with the status of its load unless that has no copy.
    pub fn step(&self, current: Option<(KnownKey, Option<Status>)>, keeps_revisions: bool) -> Option<Step> {
        let (winner, (_, heir)) = self.winner.zip(self.heir)?;
        let Some((current, status)) = current else {
            // The index has forgotten the key, and a standing load's row is in the city all the same.
            let is_absent = self.holder.is_none_or(|(_, is_retiring)| is_retiring);
            return (self.is_affected && is_absent).then_some(Step::Send(Restoring::AsNew));
        };
        let is_same = current.values == winner.values;
        match status {
            Some(Status::Retiring) if is_same => Some(Step::Transfer(heir)),
            Some(Status::Retiring) if keeps_revisions && self.has_standing => Some(Step::Send(Restoring::AsRevision)),
            Some(Status::Retiring) => Some(Step::Send(Restoring::AsNew)),
            _ if is_same || !self.is_affected || current.load == ERASED => None,
            // A load with no copy came before the one that is being changed.
            None => (keeps_revisions && winner.status == Status::Unsent).then_some(Step::Send(Restoring::AsRevision)),
            Some(_) if keeps_revisions => Some(Step::Send(Restoring::AsRevision)),
            Some(_) => (current.load != winner.load).then_some(Step::Displace),
        }
    }
}
