//! What a request for approval is about, and how one ends.

use citypro_model::Contract;
use citypro_model::api::{Approval, ApprovalEnding, ApprovalStatus, RequestedChange};
use citypro_model::time::{self, instant};
use citypro_store::Store;
use sqlx::AnyConnection;

use super::change::RegistryChange;
use crate::db;
use crate::error::{Error, Result};

/// What a request would change.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Rule(&'a str),
    Contract(&'a str),
}

impl Subject<'_> {
    pub fn is_of(self, request: &RequestedChange) -> bool {
        let (kind, name) = kind_and_name(request);
        match self {
            Self::Rule(own) => kind == "rule" && own.eq_ignore_ascii_case(&name),
            Self::Contract(own) => kind == "contract" && own.eq_ignore_ascii_case(&name),
        }
    }
}

pub fn kind_and_name(request: &RequestedChange) -> (&'static str, String) {
    match request {
        RequestedChange::Rule { name, .. } => ("rule", name.clone()),
        RequestedChange::Contract(feed) => {
            ("contract", Contract::parse(&feed.contract).map(|own| own.feed).unwrap_or_default())
        }
    }
}

pub async fn load(connection: &mut AnyConnection, id: &str) -> Result<Approval> {
    let found = db::approvals::find(connection, id).await?;
    found.ok_or_else(|| Error::NotFound(format!("nothing waits under {id:?}")))
}

pub async fn end(
    connection: &mut AnyConnection,
    mut approval: Approval,
    status: ApprovalStatus,
    by: &str,
    cause: Option<String>,
) -> sqlx::Result<()> {
    (approval.status, approval.awaited) = (status, Vec::new());
    approval.ending = Some(ApprovalEnding { by: by.to_owned(), at: instant(time::now()), cause });
    db::approvals::save(connection, &approval).await
}

/// Ends the requests that were made of something as it was before this change. `how` says what became of it.
pub async fn outdate(change: &mut RegistryChange<'_>, subject: Subject<'_>, how: &str) -> sqlx::Result<()> {
    let actor = change.actor;
    for approval in
        db::approvals::waiting(change.connection()).await?.into_iter().filter(|own| subject.is_of(&own.request))
    {
        let cause = format!("the {} {how} since this was asked for", kind_and_name(&approval.request).0);
        end(change.connection(), approval, ApprovalStatus::Outdated, actor, Some(cause)).await?;
    }
    Ok(())
}

/// A request from a database of before there were statuses was not ended when its subject changed.
pub async fn check_migrated(store: &Store) -> sqlx::Result<()> {
    let mut transaction = store.write().await?;
    for mut approval in db::approvals::without_status(&mut transaction).await? {
        let (kind, name) = kind_and_name(&approval.request);
        let asked_at = approval.requested_at.timestamp_micros();
        if let Some(actor) = db::audit::editor_since(&mut transaction, kind, &name, asked_at).await? {
            let cause = format!("the {kind} has been changed since this was asked for");
            end(&mut transaction, approval, ApprovalStatus::Outdated, &actor, Some(cause)).await?;
        } else {
            approval.awaited = vec![approval.agency.clone()];
            db::approvals::save(&mut transaction, &approval).await?;
        }
    }
    transaction.commit().await
}
