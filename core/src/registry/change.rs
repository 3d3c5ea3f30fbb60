//! One change to the registry.

use std::collections::BTreeSet;

use citypro_model::name;
use citypro_store::{Counter, Store, Transaction};
use sqlx::AnyConnection;
use tokio::sync::watch;

use super::planning::{self, Effects, Renewal};
use crate::db::names::NameHolder;
use crate::error::{Error, Result};
use crate::schemas::ALERTS;
use crate::{audit, db};

/// Edits to the registry that commit together, and only if every rule still plans afterwards.
pub struct RegistryChange<'a> {
    changed: &'a watch::Sender<()>,
    pub(super) actor: &'a str,
    transaction: Transaction,
    /// Names whose meaning may have changed for the rules that use them.
    touched: BTreeSet<String>,
    /// The administrators who have agreed to it, if it waited for any.
    pub(super) approved_by: &'a [String],
}

impl<'a> RegistryChange<'a> {
    pub async fn begin(store: &Store, changed: &'a watch::Sender<()>, actor: &'a str) -> Result<Self> {
        let mut transaction = store.write().await?;
        // Takes the counter's row, so that changes happen one at a time.
        Counter::Registry.raise(&mut transaction, 0).await?;
        Ok(Self { changed, actor, transaction, touched: BTreeSet::new(), approved_by: &[] })
    }

    /// From here on it is the author's, with the agreement of these administrators.
    pub(super) fn on_behalf_of(self, author: &'a str, approved_by: &'a [String]) -> Self {
        Self { actor: author, approved_by, ..self }
    }

    /// The edits from here on can be undone while the registry stays locked.
    pub(super) async fn begin_trial(&mut self) -> sqlx::Result<()> {
        db::savepoint::set(self.connection()).await
    }

    pub(super) async fn undo_trial(&mut self) -> sqlx::Result<()> {
        self.touched.clear();
        db::savepoint::roll_back(self.connection()).await
    }

    /// Plans the edits so far.
    pub async fn plan(&mut self) -> Result<Effects> {
        self.plan_with(&Renewal::default()).await
    }

    /// Gives the rules whose state cannot be made anew, since their rows stay at their agency.
    pub async fn renew(&mut self, renewal: &Renewal) -> Result<Vec<String>> {
        self.touched.extend(renewal.rules.iter().cloned());
        Ok(self.plan_with(renewal).await?.resets.into_iter().map(|(rule, _)| rule).collect())
    }

    async fn plan_with(&mut self, renewal: &Renewal) -> Result<Effects> {
        if self.touched.is_empty() {
            return Ok(Effects::default());
        }
        Counter::Registry.raise(&mut self.transaction, 1).await?;
        planning::replan(&mut self.transaction, &Vec::from_iter(std::mem::take(&mut self.touched)), renewal).await
    }

    pub async fn commit(mut self) -> Result<()> {
        for (rule, kept) in self.plan().await?.resets {
            tracing::warn!(
                "rule `{rule}` has a new plan or place, and its rows stay at their agency, so it starts without {kept}"
            );
        }
        self.transaction.commit().await?;
        self.changed.send_replace(());
        Ok(())
    }

    pub fn connection(&mut self) -> &mut AnyConnection {
        &mut self.transaction
    }

    pub(super) async fn record(&mut self, action: &str, name: &str) -> Result<()> {
        self.touched.insert(name.to_owned());
        Ok(audit::record(&mut self.transaction, self.actor, action, name, None).await?)
    }

    /// The registry keeps only the latest text, so the audit log is where an earlier one can be read.
    pub(super) async fn record_text(&mut self, action: &str, name: &str, text: &str) -> Result<()> {
        self.touched.insert(name.to_owned());
        Ok(audit::record(&mut self.transaction, self.actor, action, &format!("{name}: {text}"), None).await?)
    }

    /// Feeds, tables and rules are all tables to SQL, which ignores case, so they share their names.
    pub(super) async fn claim_name(&mut self, kind: &str, wanted: &str) -> Result<()> {
        name::check(kind, wanted).map_err(Error::invalid)?;
        if wanted.eq_ignore_ascii_case(ALERTS) {
            return Err(Error::Conflict(format!("`{wanted}` cannot name {kind}: queries read the alerts by it")));
        }
        match db::names::other_holder(self.connection(), kind, wanted).await? {
            Some(NameHolder { kind: other, name }) => {
                Err(Error::Conflict(format!("`{wanted}` cannot name {kind}: `{name}` is {other}")))
            }
            None => Ok(()),
        }
    }
}
