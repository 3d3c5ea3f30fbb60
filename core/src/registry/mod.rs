//! Agencies, edges, feeds, reference tables and rules.

pub mod agencies;
pub mod approvals;
mod authoring;
mod authority;
pub mod awaited;
pub mod duplicates;
pub mod edges;
pub mod feeds;
mod planning;
pub mod rule_health;
pub mod rules;
mod sites;
pub mod table_owners;
pub mod table_types;
pub mod tables;
mod takeover;
pub mod versions;

use std::collections::BTreeSet;

use citypro_model::name;
use citypro_store::{Counter, Transaction};
use sqlx::AnyConnection;

use self::planning::Effects;
pub use self::planning::{Renewal, outline_migrated_versions};
use crate::error::{ApiError, ApiResult};
use crate::http::Routes;
use crate::{Core, audit};

pub fn routes() -> Routes {
    agencies::routes()
        .merge(approvals::routes())
        .merge(authoring::routes())
        .merge(edges::routes())
        .merge(feeds::routes())
        .merge(rules::routes())
        .merge(table_owners::routes())
        .merge(tables::routes())
}

/// Edits to the registry that commit together, and only if every rule still plans afterwards.
pub struct Change<'a> {
    core: &'a Core,
    actor: &'a str,
    transaction: Transaction,
    /// Names whose meaning may have changed for the rules that use them.
    touched: BTreeSet<String>,
    /// The administrators who have agreed to it, if it waited for any.
    approved_by: &'a [String],
}

impl<'a> Change<'a> {
    pub async fn begin(core: &'a Core, actor: &'a str) -> ApiResult<Self> {
        let mut transaction = core.store.write().await?;
        // Takes the counter's row, so that changes happen one at a time.
        Counter::Registry.raise(&mut transaction, 0).await?;
        Ok(Self { core, actor, transaction, touched: BTreeSet::new(), approved_by: &[] })
    }

    /// The edits from here on can be undone while the registry stays locked.
    async fn begin_trial(&mut self) -> sqlx::Result<()> {
        sqlx::raw_sql("SAVEPOINT trial").execute(self.connection()).await.map(drop)
    }

    async fn undo_trial(&mut self) -> sqlx::Result<()> {
        self.touched.clear();
        sqlx::raw_sql("ROLLBACK TO SAVEPOINT trial").execute(self.connection()).await.map(drop)
    }

    /// Plans the edits so far.
    async fn plan(&mut self) -> ApiResult<Effects> {
        self.plan_with(&Renewal::default()).await
    }

    /// Gives the rules whose state cannot be made anew, since their rows stay at their agency.
    pub async fn renew(&mut self, renewal: &Renewal) -> ApiResult<Vec<String>> {
        self.touched.extend(renewal.rules.iter().cloned());
        Ok(self.plan_with(renewal).await?.resets.into_iter().map(|(rule, _)| rule).collect())
    }

    async fn plan_with(&mut self, renewal: &Renewal) -> ApiResult<Effects> {
        if self.touched.is_empty() {
            return Ok(Effects::default());
        }
        Counter::Registry.raise(&mut self.transaction, 1).await?;
        planning::replan(&mut self.transaction, &Vec::from_iter(std::mem::take(&mut self.touched)), renewal).await
    }

    pub async fn commit(mut self) -> ApiResult<()> {
        for (rule, kept) in self.plan().await?.resets {
            tracing::warn!(
                "rule `{rule}` has a new plan or place, and its rows stay at their agency, so it starts without {kept}"
            );
        }
        self.transaction.commit().await?;
        self.core.registry_changed.send_replace(());
        Ok(())
    }

    pub fn connection(&mut self) -> &mut AnyConnection {
        &mut self.transaction
    }

    async fn record(&mut self, action: &str, name: &str) -> ApiResult<()> {
        self.touched.insert(name.to_owned());
        Ok(audit::record(&mut self.transaction, self.actor, action, name, None).await?)
    }

    /// The registry keeps only the latest text, so the audit log is where an earlier one can be read.
    async fn record_text(&mut self, action: &str, name: &str, text: &str) -> ApiResult<()> {
        self.touched.insert(name.to_owned());
        Ok(audit::record(&mut self.transaction, self.actor, action, &format!("{name}: {text}"), None).await?)
    }

    /// Feeds, tables and rules are all tables to SQL, which ignores case, so they share their names.
    async fn claim_name(&mut self, kind: &str, wanted: &str) -> ApiResult<()> {
        name::check(kind, wanted).map_err(ApiError::invalid)?;
        if wanted.eq_ignore_ascii_case(crate::query::ALERTS) {
            return Err(ApiError::Conflict(format!("`{wanted}` cannot name {kind}: queries read the alerts by it")));
        }
        let sql = "SELECT kind, name FROM (
                       SELECT 'a feed' AS kind, name FROM feeds
                       UNION ALL SELECT 'a table', name FROM reference_tables
                       UNION ALL SELECT 'a rule', name FROM rules WHERE LOWER(live_name) = LOWER($1)) AS names
                   WHERE LOWER(name) = LOWER($1) AND (kind <> $2 OR name <> $1)";
        match sqlx::query_as::<_, (String, String)>(sql)
            .bind(wanted)
            .bind(kind)
            .fetch_optional(self.connection())
            .await?
        {
            Some((other, name)) => {
                Err(ApiError::Conflict(format!("`{wanted}` cannot name {kind}: `{name}` is {other}")))
            }
            None => Ok(()),
        }
    }
}
