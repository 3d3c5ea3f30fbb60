//! Changes that wait for an agency: to one of its contracts, or to the rules that read its feeds, wherever those run.
//!
//! A change is tried in full when it is asked for, and again, with its author's rights as they then stand, when it is
//! approved. Until then, what was running goes on as it was.

mod stored;
mod weighing;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use citypro_model::Contract;
use citypro_model::api::{Approval, ApprovalStatus, Confirmed, Effect, List, RequestedChange};
use citypro_model::time::{self, instant};
use citypro_store::json;
use sqlx::AnyConnection;
use utoipa_axum::routes;

pub use self::stored::{Subject, check_migrated, outdate};
use self::weighing::Weighed;
use super::{Change, feeds};
use crate::error::{ApiError, ApiResult};
use crate::http::{Parameters, Routes};
use crate::identity::{self, User};
use crate::{Core, audit, random_hex};

const MOST_ENDED_SHOWN: usize = 100;

pub fn routes() -> Routes {
    let lists = Routes::new().routes(routes!(list_approvals)).routes(routes!(list_own));
    lists.routes(routes!(approve)).routes(routes!(decline)).routes(routes!(withdraw))
}

/// The losses that whoever makes a change has said that they accept.
pub struct Consent {
    pub resets_state: bool,
    pub destroys: bool,
}

impl Weighed {
    fn require_consent_to_destroy(&self, has_it: bool) -> ApiResult<()> {
        let losses = self.differences.iter().filter(|difference| difference.effect == Effect::Destroys && !has_it);
        match Vec::from_iter(losses.map(|loss| loss.text.as_str())).join(" ") {
            losses if losses.is_empty() => Ok(()),
            losses => Err(ApiError::Conflict(format!(
                "this destroys stored data. {losses} To go ahead, ask again with `?destroy=true`"
            ))),
        }
    }
}

/// Makes the change if the agencies that it concerns, if any, are the user's own. Otherwise gives what is left waiting.
pub async fn request(
    core: &Core,
    user: &User,
    request: RequestedChange,
    consent: Consent,
) -> ApiResult<Option<Approval>> {
    let mut change = Change::begin(core, &user.name).await?;
    change.begin_trial().await?;
    let weighed = weighing::apply(&mut change, &request, user).await?;
    if !consent.resets_state && !weighed.resets.is_empty() {
        let losses = Vec::from_iter(weighed.resets.iter().map(|(rule, kept)| format!("`{rule}` would lose {kept}")));
        let advice = "To go ahead, ask again with `?reset_state=true`";
        return Err(ApiError::Conflict(format!("this edit resets state: {}. {advice}", losses.join(", and "))));
    }
    let awaited = Vec::from_iter(weighed.agencies.iter().filter(|agency| !user.administers(agency)).cloned());
    let Some(agency) = awaited.first().cloned() else {
        weighed.require_consent_to_destroy(consent.destroys)?;
        return change.commit().await.map(|()| None);
    };
    change.undo_trial().await?;
    let subject = stored::kind_and_name(&request);
    let mut earlier = stored::waiting(change.connection()).await?;
    earlier.retain(|own| own.requested_by == user.name && stored::kind_and_name(&own.request) == subject);
    for earlier in earlier {
        if earlier.request == request {
            return Ok(Some(earlier));
        }
        let cause = Some("its author has asked for another change in its place".into());
        stored::end(change.connection(), earlier, ApprovalStatus::Withdrawn, &user.name, cause).await?;
    }
    let approval = Approval {
        id: random_hex(8)?,
        agency,
        awaited,
        approved_by: Vec::new(),
        reason: weighed.reason,
        request,
        differences: weighed.differences,
        requested_by: user.name.clone(),
        requested_at: instant(time::now()),
        status: ApprovalStatus::Waiting,
        ending: None,
    };
    stored::add(change.connection(), &approval, &weighed.fingerprints).await?;
    audit::record(change.connection(), &user.name, "ask approval", &approval.reason, None).await?;
    change.commit().await.map(|()| Some(approval))
}

fn require_waiting(approval: Approval) -> ApiResult<Approval> {
    let Some(ending) = &approval.ending else { return Ok(approval) };
    Err(match (&ending.cause, json::to_word(&approval.status)?) {
        (Some(cause), _) => ApiError::Conflict(format!("it no longer waits: {cause}")),
        (None, status) => ApiError::NotFound(format!("it no longer waits: {} has {status} it", ending.by)),
    })
}

/// The request, with the agency for which the user decides it.
async fn to_decide(connection: &mut AnyConnection, user: &User, id: &str) -> ApiResult<Approval> {
    let mut approval = stored::load(connection, id).await?;
    if let Some(own) = approval.awaited.iter().find(|agency| user.administers(agency)) {
        approval.agency.clone_from(own);
    } else if approval.ending.is_none() && approval.approved_by.contains(&user.name) {
        let others = approval.awaited.join("`, `");
        return Err(ApiError::Conflict(format!("you have agreed to this already, and it now waits for `{others}`")));
    }
    user.require_agency(&approval.agency)?;
    require_waiting(approval)
}

/// The changes that wait for your agency, oldest first
#[utoipa::path(get, path = "/approvals", tag = "privacy", security(("token" = ["agency_administrator"])),
    responses((status = OK, body = List<Approval>)))]
async fn list_approvals(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<Approval>>> {
    let (mut connection, mut items) = (core.store.pool().acquire().await?, Vec::new());
    for mut approval in stored::waiting(&mut connection).await? {
        let Some(own) = approval.awaited.iter().find(|agency| user.administers(agency)) else { continue };
        approval.agency.clone_from(own);
        // What there is to lose grows while it waits.
        if let RequestedChange::Contract(feed) = &approval.request {
            let contract = Contract::parse_feed(&feed.contract)?;
            approval.differences = feeds::differences(&mut connection, &contract).await?;
        }
        items.push(approval);
    }
    Ok(Json(List { items }))
}

/// The changes that you have asked for, latest first: all that wait, and the last 100 that have ended
#[utoipa::path(get, path = "/approvals/mine", tag = "privacy", security(("token" = [])),
    responses((status = OK, body = List<Approval>)))]
async fn list_own(State(core): State<Arc<Core>>, user: User) -> ApiResult<Json<List<Approval>>> {
    let (own, mut room) =
        (stored::of_author(&mut *core.store.pool().acquire().await?, &user.name).await?, 0..MOST_ENDED_SHOWN);
    let items = own.into_iter().rev().filter(|approval| approval.ending.is_none() || room.next().is_some());
    Ok(Json(List { items: items.collect() }))
}

/// Agree to a change. It is made once every agency that it concerns has, if its author may still make it
#[utoipa::path(post, path = "/approvals/{id}/approve", tag = "privacy", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path), Confirmed), responses((status = NO_CONTENT)))]
async fn approve(
    State(core): State<Arc<Core>>,
    user: User,
    Path(id): Path<String>,
    Parameters(confirmed): Parameters<Confirmed>,
) -> ApiResult<StatusCode> {
    let mut change = Change::begin(&core, &user.name).await?;
    let mut approval = to_decide(change.connection(), &user, &id).await?;
    approval.approved_by.retain(|approver| *approver != user.name);
    approval.approved_by.push(user.name.clone());
    let mut agreeing = Vec::new();
    for name in [&approval.requested_by].into_iter().chain(&approval.approved_by) {
        agreeing.push(User::from(identity::require_account(change.connection(), name).await?));
    }
    let (author, approvers) = (&agreeing[0], approval.approved_by.clone());
    let subject = format!("{}, as {} asked", approval.reason, author.name);
    let mut change = Change { actor: &author.name, approved_by: &approvers, ..change };

    let shown = stored::fingerprints(change.connection(), &id).await?;
    change.begin_trial().await?;
    let is_as_shown = |weighed: Weighed| match shown.is_empty() || shown == weighed.fingerprints {
        true => Ok(weighed),
        false => {
            Err(ApiError::Conflict("what it reads has changed, so it would do more or less than was shown".into()))
        }
    };
    let weighed = match weighing::apply(&mut change, &approval.request, author).await.and_then(is_as_shown) {
        Ok(weighed) => weighed,
        Err(ApiError::Forbidden(cause) | ApiError::Invalid(cause) | ApiError::Conflict(cause)) => {
            let cause = format!("{} can no longer make this change as it was asked for: {cause}", author.name);
            change.undo_trial().await?;
            approval.approved_by.pop();
            stored::end(change.connection(), approval, ApprovalStatus::Outdated, &user.name, Some(cause.clone()))
                .await?;
            change.commit().await?;
            return Err(ApiError::Conflict(cause));
        }
        Err(other) => return Err(other),
    };
    weighed.require_consent_to_destroy(confirmed.destroy)?;
    approval.differences = weighed.differences;
    let awaited = weighed.agencies.into_iter().filter(|agency| !agreeing.iter().any(|one| one.administers(agency)));
    approval.awaited = awaited.collect();
    if let Some(next) = approval.awaited.first() {
        approval.agency.clone_from(next);
        change.undo_trial().await?;
        stored::save(change.connection(), &approval).await?;
    } else {
        for fingerprint in &weighed.fingerprints {
            stored::lift_declines(change.connection(), fingerprint).await?;
        }
        stored::end(change.connection(), approval, ApprovalStatus::Approved, &user.name, None).await?;
    }
    audit::record(change.connection(), &user.name, "approve", &subject, None).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}

/// Refuse a change. A rule with the same plan then waits for your agency, whatever its feeds' policies are
#[utoipa::path(post, path = "/approvals/{id}/decline", tag = "privacy", security(("token" = ["agency_administrator"])),
    params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn decline(State(core): State<Arc<Core>>, user: User, Path(id): Path<String>) -> ApiResult<StatusCode> {
    let mut change = Change::begin(&core, &user.name).await?;
    let approval = to_decide(change.connection(), &user, &id).await?;
    audit::record(change.connection(), &user.name, "decline", &approval.reason, None).await?;
    stored::end(change.connection(), approval, ApprovalStatus::Declined, &user.name, None).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}

/// Withdraw a change that you have asked for
#[utoipa::path(delete, path = "/approvals/{id}", tag = "privacy", security(("token" = ["analyst"])),
    params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn withdraw(State(core): State<Arc<Core>>, user: User, Path(id): Path<String>) -> ApiResult<StatusCode> {
    let mut change = Change::begin(&core, &user.name).await?;
    let approval = stored::load(change.connection(), &id).await?;
    if approval.requested_by != user.name {
        return Err(ApiError::Forbidden("only its author can withdraw a request".into()));
    }
    let approval = require_waiting(approval)?;
    audit::record(change.connection(), &user.name, "withdraw request", &approval.reason, None).await?;
    stored::end(change.connection(), approval, ApprovalStatus::Withdrawn, &user.name, None).await?;
    change.commit().await.map(|()| StatusCode::NO_CONTENT)
}
