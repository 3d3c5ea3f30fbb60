//! Questions that wait for an agency's approval. The core only carries a verdict: the edge decides whether it counts.

use citypro_broker::answers::request_id;
use citypro_model::api::{DataRequest, Verdict};
use citypro_model::dataset::Approver;
use citypro_model::question::{Asker, Question};
use citypro_model::time::{self, instant};
use citypro_store::Store;

use crate::db::data_requests::{QueryRun, StoredRequest};
use crate::error::{Error, Result};
use crate::user::User;
use crate::{audit, db};

/// The run that waits for an approval, if this is that query again, and otherwise a new one.
pub async fn run_of(store: &Store, asker: &Asker, sql: &str) -> Result<QueryRun> {
    let query = blake3::hash(&serde_json::to_vec(&(&asker.user, &asker.purpose, sql))?).to_string();
    let waiting = db::data_requests::live(&mut *store.reader().await?).await?;
    let earlier = waiting.into_iter().map(|stored| stored.run).find(|run| run.query == query && !asker.emergency);
    Ok(earlier.unwrap_or(QueryRun { query, now: instant(time::now()) }))
}

pub async fn verdict_on(store: &Store, agency: &str, question: &Question) -> sqlx::Result<Option<Verdict>> {
    let (id, all) = (request_id(question), db::data_requests::live(&mut *store.reader().await?).await?);
    Ok(all
        .into_iter()
        .find(|stored| stored.request.id == id && stored.request.agency == agency)
        .and_then(|stored| stored.request.verdict))
}

pub async fn leave_waiting(
    store: &Store,
    agency: &str,
    question: &Question,
    approver: Approver,
    run: &QueryRun,
) -> sqlx::Result<()> {
    let stored =
        StoredRequest { request: DataRequest::of(question, request_id(question), agency, approver), run: run.clone() };
    db::data_requests::add(store, &stored).await
}

pub async fn decide(store: &Store, user: &User, id: &str, approved: bool) -> Result<DataRequest> {
    let mut transaction = store.write().await?;
    let found = db::data_requests::live(&mut transaction)
        .await?
        .into_iter()
        .find(|stored| stored.request.id == id && user.administers(&stored.request.agency));
    let mut stored = found.ok_or_else(|| Error::NotFound(format!("no request {id:?} waits for your agency")))?;
    let DataRequest { agency, user: asker, decided_at_edge, .. } = &stored.request;
    if *decided_at_edge {
        return Err(Error::Conflict("this agency decides at its edge, with `citypro edge requests`".into()));
    } else if approved && *asker == user.name {
        return Err(Error::Forbidden(
            "another of the agency's administrators must approve a request of your own".into(),
        ));
    }
    let subject = format!("{agency}, request {id} of {asker}");
    let before = stored.clone();
    let is_undecided =
        stored.request.verdict.replace(Verdict { approved, by: user.name.clone(), at: instant(time::now()) }).is_none();
    if !is_undecided || !db::data_requests::replace(&mut transaction, &before, &stored).await? {
        return Err(Error::Conflict("it has already been decided".into()));
    }
    audit::record(
        &mut transaction,
        &user.name,
        if approved { "approve request" } else { "decline request" },
        &subject,
        None,
    )
    .await?;
    transaction.commit().await?;
    Ok(stored.request)
}
