//! Finds the results that were lost between a rule's host and the core, by the gaps in their numbers.
//!
//! An edge sends them again if it still has them. In any case the rule is corrected from the repository. So it is when a
//! report of progress is lost, since that may have told of late rows.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use citypro_model::link::LostResults;
use citypro_model::ranges;
use citypro_model::result::{Gap, RuleProgress, RuleResult, RuleVersion, messages_read};
use citypro_model::time::{self, Watermark};
use sqlx::AnyConnection;

use crate::db;
use crate::db::lost_results::LostRange;
use crate::db::versions::Version;

const MOST_GAPS_TOLD: i64 = 100;

/// It follows the alerts topic in order. If a transaction that it was saved in fails, it must be loaded again.
#[derive(Default)]
pub struct ResultNumbers {
    next: HashMap<RuleVersion, u64>,
    /// As of each rule's last progress.
    messages_read: HashMap<RuleVersion, u64>,
    gaps: HashMap<RuleVersion, Vec<LostRange>>,
    unsaved: HashSet<RuleVersion>,
    unsaved_gaps: HashSet<RuleVersion>,
}

impl ResultNumbers {
    pub async fn load(connection: &mut AnyConnection) -> sqlx::Result<Self> {
        let positions = db::lost_results::last_positions(connection).await?.into_iter();
        Ok(Self {
            next: db::lost_results::next_numbers(connection).await?,
            messages_read: positions.map(|(rule, positions)| (rule, messages_read(positions.values()))).collect(),
            gaps: db::lost_results::all(connection).await?,
            ..Self::default()
        })
    }

    pub fn take(&mut self, result: &RuleResult) {
        let Some(number) = result.number else { return };
        let own = number..number.saturating_add(1);
        self.advance(&result.rule, &own);
        let gaps = self.gaps.get_mut(&result.rule);
        if let Some(gaps) = gaps.filter(|gaps| gaps.iter().any(|gap| gap.numbers.contains(&number))) {
            let rest = |gap: &LostRange| {
                let left = ranges::subtract(gap.numbers.clone(), [&own]).into_iter();
                Vec::from_iter(left.map(|numbers| LostRange { numbers, ..*gap }))
            };
            *gaps = gaps.iter().flat_map(rest).collect();
            self.unsaved_gaps.insert(result.rule.clone());
        }
    }

    /// To be called before the progress is recorded, since the one before it says where the loss can have begun.
    pub async fn take_progress(&mut self, connection: &mut AnyConnection, progress: &RuleProgress) -> sqlx::Result<()> {
        let read = messages_read(progress.positions.values());
        for (rule, given) in progress.rules.iter().zip(&progress.results_given) {
            self.advance(rule, &(*given..*given));
            let mut has_lost =
                self.messages_read.insert(rule.clone(), read).is_some_and(|last| last < progress.follows);
            if let Some(gaps) = self.gaps.get_mut(rule).filter(|gaps| gaps.iter().any(|gap| !gap.is_asked_for)) {
                gaps.iter_mut().for_each(|gap| gap.is_asked_for = true);
                self.unsaved_gaps.insert(rule.clone());
                has_lost = true;
            }
            if has_lost {
                let version = db::versions::load(connection, rule).await?;
                note_results_lost(connection, &version, progress).await?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, rule: &RuleVersion, come: &Range<u64>) {
        let next = self.next.get(rule).copied().unwrap_or(0);
        if come.start > next {
            let gap = LostRange { numbers: next..come.start, found_at: time::now(), is_asked_for: false };
            self.gaps.entry(rule.clone()).or_default().push(gap);
            self.unsaved_gaps.insert(rule.clone());
        }
        if come.end > next {
            self.next.insert(rule.clone(), come.end);
            self.unsaved.insert(rule.clone());
        }
    }

    pub async fn save(&mut self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        for rule in std::mem::take(&mut self.unsaved) {
            db::lost_results::set_next_number(connection, &rule, self.next[&rule]).await?;
        }
        for rule in std::mem::take(&mut self.unsaved_gaps) {
            db::lost_results::replace(connection, &rule, &self.gaps[&rule]).await?;
        }
        Ok(())
    }
}

/// Those of the rules that run at this edge.
pub async fn lost_from(connection: &mut AnyConnection, edge: &str) -> sqlx::Result<Vec<LostResults>> {
    db::lost_results::of_edge(connection, edge, MOST_GAPS_TOLD).await
}

/// For results or gaps that never came, and that the host gave between the version's last progress and this one.
async fn note_results_lost(
    connection: &mut AnyConnection,
    version: &Version,
    progress: &RuleProgress,
) -> sqlx::Result<()> {
    let received_since = |feed: &String| {
        let position = version.positions.as_ref().and_then(|positions| positions.get(feed));
        let since = position.and_then(|position| position.edges.values().map(|edge| edge.clock).min());
        Gap::Received { feed: feed.clone(), since: since.unwrap_or(Watermark::NONE).micros() }
    };
    // A watermark gives results of rows that were received before.
    let passed = version
        .watermark
        .map(|watermark| Gap::Lost { times: watermark.micros()..=watermark.max(progress.watermark).micros() });
    let gaps = Vec::from_iter(version.feeds.iter().map(received_since).chain(passed));
    db::corrections::note_gaps(connection, std::slice::from_ref(&version.rule), &gaps, &progress.positions).await
}
