//! Finds the results that were lost between a rule's host and the core, by the gaps in their numbers.
//!
//! An edge sends them again if it still has them. In any case the rule is corrected from the repository. So it is when a
//! report of progress is lost, since that may have told of late rows.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use citypro_model::link::LostResults;
use citypro_model::result::{RuleProgress, RuleResult, RuleVersion, messages_read};
use citypro_model::{ranges, time};
use citypro_store::assignments::rule_version;
use citypro_store::{bulk, json};
use sqlx::AnyConnection;

use crate::corrections;
use crate::registry::versions::Version;
use crate::replay::Positions;

const MOST_GAPS_TOLD: i64 = 100;

/// It follows the alerts topic in order. If a transaction that it was saved in fails, it must be loaded again.
#[derive(Default)]
pub(super) struct ResultNumbers {
    next: HashMap<RuleVersion, u64>,
    /// As of each rule's last progress.
    messages_read: HashMap<RuleVersion, u64>,
    gaps: HashMap<RuleVersion, Vec<Gap>>,
    unsaved: HashSet<RuleVersion>,
    unsaved_gaps: HashSet<RuleVersion>,
}

#[derive(Clone)]
struct Gap {
    numbers: Range<u64>,
    found_at: i64,
    is_asked_for: bool,
}

impl ResultNumbers {
    pub async fn load(connection: &mut AnyConnection) -> sqlx::Result<Self> {
        let mut loaded = Self::default();
        let sql = "SELECT rule, version, results_given FROM rule_versions WHERE results_given > 0";
        for (id, version, next) in sqlx::query_as::<_, (_, _, i64)>(sql).fetch_all(&mut *connection).await? {
            loaded.next.insert(rule_version(id, version), next.cast_unsigned());
        }
        let sql = "SELECT rule, version, positions FROM rule_versions WHERE positions IS NOT NULL AND ending IS NULL";
        for (id, version, text) in sqlx::query_as::<_, (_, _, String)>(sql).fetch_all(&mut *connection).await? {
            let positions: Positions = json::from_text(&text)?;
            loaded.messages_read.insert(rule_version(id, version), messages_read(positions.values()));
        }
        let sql = "SELECT rule, version, first_number, end_number, found_at, is_asked_for FROM lost_results";
        let gaps: Vec<(String, i64, i64, i64, i64, i64)> = sqlx::query_as(sql).fetch_all(connection).await?;
        for (id, version, first, end, found_at, is_asked_for) in gaps {
            let numbers = first.cast_unsigned()..end.cast_unsigned();
            let gap = Gap { numbers, found_at, is_asked_for: is_asked_for != 0 };
            loaded.gaps.entry(rule_version(id, version)).or_default().push(gap);
        }
        Ok(loaded)
    }

    pub fn take(&mut self, result: &RuleResult) {
        let Some(number) = result.number else { return };
        let own = number..number.saturating_add(1);
        self.advance(&result.rule, &own);
        let gaps = self.gaps.get_mut(&result.rule);
        if let Some(gaps) = gaps.filter(|gaps| gaps.iter().any(|gap| gap.numbers.contains(&number))) {
            let rest = |gap: &Gap| {
                let left = ranges::subtract(gap.numbers.clone(), [&own]).into_iter();
                Vec::from_iter(left.map(|numbers| Gap { numbers, ..*gap }))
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
                let version = Version::load(connection, rule).await?;
                corrections::note_results_lost(connection, &version, progress).await?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, rule: &RuleVersion, come: &Range<u64>) {
        let next = self.next.get(rule).copied().unwrap_or(0);
        if come.start > next {
            let gap = Gap { numbers: next..come.start, found_at: time::now(), is_asked_for: false };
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
            let update = sqlx::query("UPDATE rule_versions SET results_given = $3 WHERE rule = $1 AND version = $2");
            let update = update.bind(&rule.id).bind(i64::from(rule.version)).bind(self.next[&rule].cast_signed());
            update.execute(&mut *connection).await?;
        }
        for rule in std::mem::take(&mut self.unsaved_gaps) {
            let delete = sqlx::query("DELETE FROM lost_results WHERE rule = $1 AND version = $2");
            delete.bind(&rule.id).bind(i64::from(rule.version)).execute(&mut *connection).await?;
            let sql = "INSERT INTO lost_results (rule, version, first_number, end_number, found_at, is_asked_for) VALUES {rows}";
            bulk::execute(connection, sql, 6, &self.gaps[&rule], |row, Gap { numbers, found_at, is_asked_for }| {
                let row = row.bind(&rule.id).bind(i64::from(rule.version));
                let row = row.bind(numbers.start.cast_signed()).bind(numbers.end.cast_signed());
                row.bind(*found_at).bind(i64::from(*is_asked_for))
            })
            .await?;
        }
        Ok(())
    }
}

/// Those of the rules that run at this edge.
pub async fn lost_from(connection: &mut AnyConnection, edge: &str) -> sqlx::Result<Vec<LostResults>> {
    let sql = "SELECT l.rule, l.version, l.first_number, l.end_number FROM lost_results l
               JOIN rule_versions v ON v.rule = l.rule AND v.version = l.version
               WHERE v.edge = $1 ORDER BY l.found_at DESC LIMIT $2";
    let rows: Vec<(String, i64, i64, i64)> =
        sqlx::query_as(sql).bind(edge).bind(MOST_GAPS_TOLD).fetch_all(connection).await?;
    let lost = rows.into_iter().map(|(id, version, first, end)| LostResults {
        rule: rule_version(id, version),
        numbers: first.cast_unsigned()..end.cast_unsigned(),
    });
    Ok(lost.collect())
}
