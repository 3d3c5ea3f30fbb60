//! What follows from a rule's progress, once the results before it are stored.
//!
//! Its gaps wait to be corrected. And an unconfirmed result is withdrawn when its rule has passed the time that was
//! assumed for the unreachable agency, and has not given it again. No worker has to remember that, so it is settled
//! however the rule has moved meanwhile.

use citypro_model::result::RuleProgress;

use super::desk::Desk;
use super::outcomes::StoredOutcome;
use super::raising::{Author, Raiser};
use crate::corrections;
use crate::registry::versions;

impl Raiser {
    pub async fn take_progress(&mut self, desk: &mut Desk<'_>, progress: &RuleProgress) -> sqlx::Result<()> {
        versions::record_progress(desk.connection(), progress).await?;
        corrections::note_gaps(desk.connection(), &progress.rules, &progress.gaps, &progress.positions).await?;
        progress.rules.iter().for_each(|rule| self.forget(rule));

        let sql =
            "SELECT DISTINCT rule_version FROM results WHERE unconfirmed_until IS NOT NULL AND unconfirmed_until <= $1";
        let overdue: Vec<String> =
            sqlx::query_scalar(sql).bind(progress.watermark.micros()).fetch_all(desk.connection()).await?;
        for of_version in overdue {
            // Those that an earlier version left are its successor's to settle.
            let id = of_version.rsplit_once('-').map_or("", |(id, _)| id);
            let Some(rule) = progress.rules.iter().find(|rule| rule.id == id) else { continue };
            let version = self.version(desk, rule).await?;
            if version.ending.is_some() {
                continue;
            }
            let sql = "SELECT * FROM results WHERE rule_version = $1 AND unconfirmed_until <= $2";
            let query = sqlx::query(sql).bind(&of_version).bind(progress.watermark.micros());
            for result in query.try_map(|row| StoredOutcome::from_row(&row)).fetch_all(desk.connection()).await? {
                self.withdraw(desk, &version, &result, Author::Host).await?;
            }
        }
        Ok(())
    }
}
