//! `approvals`. A request that has ended is kept, for its author to see and so that a decline holds.

use citypro_model::api::Approval;
use citypro_store::json;
use sqlx::AnyConnection;

use super::columns::storable;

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

pub async fn find(connection: &mut AnyConnection, id: &str) -> sqlx::Result<Option<Approval>> {
    let found = fetch(connection, "SELECT approval FROM approvals WHERE id = $1", id).await?.pop();
    Ok(found.map(|approval| Approval { id: id.to_owned(), ..approval }))
}

/// Those from a database of before there were statuses.
pub async fn without_status(connection: &mut AnyConnection) -> sqlx::Result<Vec<Approval>> {
    fetch(connection, "SELECT approval FROM approvals WHERE COALESCE(status, $1) = ''", "").await
}
