//! Requests as they are stored. One that has ended is kept, for its author to see and so that a decline holds.

use citypro_model::Contract;
use citypro_model::api::{Approval, ApprovalEnding, ApprovalStatus, RequestedChange};
use citypro_model::time::{self, instant};
use citypro_store::json;
use sqlx::AnyConnection;

use crate::Core;
use crate::error::{ApiError, ApiResult};
use crate::http::storable;
use crate::registry::Change;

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

async fn fetch(connection: &mut AnyConnection, sql: &'static str, value: &str) -> sqlx::Result<Vec<Approval>> {
    let texts: Vec<String> = sqlx::query_scalar(sql).bind(storable(value)).fetch_all(connection).await?;
    let mut all = texts.iter().map(|text| json::from_text(text)).collect::<sqlx::Result<Vec<Approval>>>()?;
    all.sort_by_key(|approval| approval.requested_at);
    Ok(all)
}

/// Oldest first.
pub async fn waiting(connection: &mut AnyConnection) -> sqlx::Result<Vec<Approval>> {
    fetch(connection, "SELECT approval FROM approvals WHERE status = $1", "waiting").await
}

/// Oldest first.
pub async fn of_author(connection: &mut AnyConnection, author: &str) -> sqlx::Result<Vec<Approval>> {
    let sql = "SELECT approval FROM approvals WHERE REPLACE(approval, $1, '') <> approval";
    let mut found = fetch(connection, sql, author).await?;
    found.retain(|approval| approval.requested_by == author);
    Ok(found)
}

pub async fn load(connection: &mut AnyConnection, id: &str) -> ApiResult<Approval> {
    let found = fetch(connection, "SELECT approval FROM approvals WHERE id = $1", id).await?.pop();
    let found = found.map(|approval| Approval { id: id.to_owned(), ..approval });
    found.ok_or_else(|| ApiError::NotFound(format!("nothing waits under {id:?}")))
}

/// Of the plans that a request would have started when it was made.
pub async fn fingerprints(connection: &mut AnyConnection, id: &str) -> sqlx::Result<Vec<String>> {
    let query = sqlx::query_scalar::<_, String>("SELECT fingerprints FROM approvals WHERE id = $1").bind(id);
    json::from_text(&query.fetch_one(connection).await?)
}

/// The agencies that have declined a rule with this plan, and have approved none with it since.
pub async fn decliners(connection: &mut AnyConnection, fingerprint: &str) -> sqlx::Result<Vec<String>> {
    let sql =
        "SELECT approval FROM approvals WHERE status = 'declined' AND REPLACE(fingerprints, $1, '') <> fingerprints";
    Ok(fetch(connection, sql, fingerprint).await?.into_iter().map(|approval| approval.agency).collect())
}

pub async fn lift_declines(connection: &mut AnyConnection, fingerprint: &str) -> sqlx::Result<()> {
    let update =
        sqlx::query("UPDATE approvals SET fingerprints = REPLACE(fingerprints, $1, '') WHERE status = 'declined'");
    update.bind(fingerprint).execute(connection).await.map(drop)
}

pub async fn add(connection: &mut AnyConnection, approval: &Approval, fingerprints: &[String]) -> sqlx::Result<()> {
    let insert =
        sqlx::query("INSERT INTO approvals (id, approval, status, fingerprints) VALUES ($1, $2, 'waiting', $3)");
    let insert = insert.bind(&approval.id).bind(json::to_text(approval)?).bind(json::to_text(&fingerprints)?);
    insert.execute(connection).await.map(drop)
}

pub async fn save(connection: &mut AnyConnection, approval: &Approval) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE approvals SET approval = $2, status = $3 WHERE id = $1").bind(&approval.id);
    update.bind(json::to_text(approval)?).bind(json::to_word(&approval.status)?).execute(connection).await.map(drop)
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
    save(connection, &approval).await
}

/// Ends the requests that were made of something as it was before this change. `how` says what became of it.
pub async fn outdate(change: &mut Change<'_>, subject: Subject<'_>, how: &str) -> sqlx::Result<()> {
    let actor = change.actor;
    for approval in waiting(change.connection()).await?.into_iter().filter(|own| subject.is_of(&own.request)) {
        let cause = format!("the {} {how} since this was asked for", kind_and_name(&approval.request).0);
        end(change.connection(), approval, ApprovalStatus::Outdated, actor, Some(cause)).await?;
    }
    Ok(())
}

/// A request from a database of before there were statuses was not ended when its subject changed.
pub async fn check_migrated(core: &Core) -> sqlx::Result<()> {
    let mut transaction = core.store.write().await?;
    for mut approval in
        fetch(&mut transaction, "SELECT approval FROM approvals WHERE COALESCE(status, $1) = ''", "").await?
    {
        let (kind, name) = kind_and_name(&approval.request);
        let sql = "SELECT actor FROM audit WHERE action IN ('set ' || $1, 'delete ' || $1) AND at >= $3
                   AND (subject = $2 OR SUBSTR(subject, 1, LENGTH($2) + 1) = $2 || ':')";
        let query =
            sqlx::query_scalar::<_, String>(sql).bind(kind).bind(name).bind(approval.requested_at.timestamp_micros());
        if let Some(actor) = query.fetch_optional(&mut *transaction).await? {
            let cause = format!("the {kind} has been changed since this was asked for");
            end(&mut transaction, approval, ApprovalStatus::Outdated, &actor, Some(cause)).await?;
        } else {
            approval.awaited = vec![approval.agency.clone()];
            save(&mut transaction, &approval).await?;
        }
    }
    transaction.commit().await
}
