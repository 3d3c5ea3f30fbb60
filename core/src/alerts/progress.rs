//! What follows from a rule's progress, once the results before it are stored.
//!
//! Its gaps wait to be corrected. And an unconfirmed result is withdrawn when its rule has passed the time that was
//! assumed for the unreachable agency, and has not given it again. No worker has to remember that, so it is settled
//! however the rule has moved meanwhile.

use citypro_model::result::RuleProgress;

use super::raising::{Author, Raiser};
use super::transaction::AlertTransaction;
use crate::db;

impl Raiser {
    pub async fn take_progress(
        &mut self,
        transaction: &mut AlertTransaction<'_>,
        progress: &RuleProgress,
    ) -> sqlx::Result<()> {
        db::versions::record_progress(transaction.connection(), progress).await?;
        db::corrections::note_gaps(transaction.connection(), &progress.rules, &progress.gaps, &progress.positions)
            .await?;
        progress.rules.iter().for_each(|rule| self.forget(rule));

        for of_version in db::results::versions_with_overdue(transaction.connection(), progress.watermark).await? {
            // Those that an earlier version left are its successor's to settle.
            let id = of_version.rsplit_once('-').map_or("", |(id, _)| id);
            let Some(rule) = progress.rules.iter().find(|rule| rule.id == id) else { continue };
            let version = self.version(transaction, rule).await?;
            if version.ending.is_some() {
                continue;
            }
            for result in db::results::overdue(transaction.connection(), &of_version, progress.watermark).await? {
                self.withdraw(transaction, &version, &result, Author::Host).await?;
            }
        }
        Ok(())
    }
}
