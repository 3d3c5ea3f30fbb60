//! Runs a rule again over stored rows, for its results of some span of time.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use citypro_engine::{Output, Plan};
use citypro_model::link::Definitions;
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_runner::results;

use crate::db::span::CorrectionSpan;
use crate::replay::{KeySlice, Listener, Player, Replay};
use crate::repository::Repository;

/// The rule with every row.
const WHOLE: &str = "whole";
/// The rule without the rows that the live pass missed.
const AS_LIVE: &str = "as live";
/// A rule whose state passes its budget is run for this many shares of its keys, and then for as many of each share.
const SHARES: u64 = 4;
const MOST_SHARES: u64 = 4_096;

pub struct Recomputation {
    pub rule: RuleVersion,
    pub plan: Plan,
    pub definitions: Arc<Definitions>,
    pub replay: Replay,
    pub results: RangeInclusive<i64>,
    pub state_budget: Option<u64>,
    /// With it, the rule is also run without these rows.
    pub missed: Option<CorrectionSpan>,
}

pub struct Recomputed {
    pub results: Vec<RuleResult>,
    /// The ids of the results without the missed rows.
    pub live_ids: HashSet<String>,
    /// The missed rows have left no trace in the rule's state, so the live pass is right from here on.
    pub has_converged: bool,
}

impl Recomputation {
    /// `None` if its state cannot be made to fit.
    pub async fn run(mut self, repository: Arc<Repository>) -> anyhow::Result<Option<Recomputed>> {
        let mut all = Recomputed { results: Vec::new(), live_ids: HashSet::new(), has_converged: true };
        let mut shares = vec![(0, 1)];
        while let Some((index, count)) = shares.pop() {
            if count > 1 {
                let Some(fields) = self.plan.partition_fields().filter(|_| count <= MOST_SHARES) else {
                    return Ok(None);
                };
                self.replay.keys = Some(KeySlice { fields, index, count });
            }
            match self.run_share(&repository).await? {
                Some(share) => {
                    all.results.extend(share.results);
                    all.live_ids.extend(share.live_ids);
                    all.has_converged &= share.has_converged;
                }
                None => shares.extend((0..SHARES).map(|part| (index + part * count, count * SHARES))),
            }
        }
        Ok(Some(all))
    }

    async fn run_share(&self, repository: &Repository) -> anyhow::Result<Option<Recomputed>> {
        let as_live = self.missed.clone().map(|CorrectionSpan { rows, is_lost, came_at, .. }| Listener {
            name: AS_LIVE,
            misses: Some(Box::new(move |time, is_late| {
                (is_lost || (is_late && came_at.is_some())) && rows.contains(&time)
            })),
        });
        let listeners = [Listener { name: WHOLE, misses: None }].into_iter().chain(as_live).collect();
        let player = Player::new(&self.plan, listeners, self.state_budget)?;
        let mut player = player.with_tables_as_they_were(&self.plan, &self.definitions)?;

        let (mut found, mut live_ids) = (Vec::new(), HashSet::new());
        let take = |output: Output| {
            if (0..output.rows.num_rows()).any(|row| self.results.contains(&output.time(row))) {
                let own = results::from_output(&self.rule, &output, None)?.into_iter();
                let own = own.filter(|result| self.results.contains(&result.time));
                if &*output.rule == WHOLE { found.extend(own) } else { live_ids.extend(own.map(|result| result.id)) }
            }
            Ok(())
        };
        player.play(repository, &self.replay, take).await?;
        if player.engine.take_forgotten(WHOLE).is_some() {
            return Ok(None);
        }
        // The states say nothing of rows that lie beyond what was read.
        let has_converged = match &self.missed {
            Some(span) if self.plan.dependence().back.is_none() => {
                span.rows.end() <= self.results.end() && player.engine.have_same_state(WHOLE, AS_LIVE)?
            }
            _ => false,
        };
        Ok(Some(Recomputed { results: found, live_ids, has_converged }))
    }
}
