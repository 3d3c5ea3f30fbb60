//! Changes that wait for an agency: to one of its contracts, or to the rules that read its feeds, wherever those run.
//!
//! A change is tried in full when it is asked for, and again, with its author's rights as they then stand, when it is
//! approved. Until then, what was running goes on as it was.

use citypro_crypto::random::random_hex;
use citypro_model::Contract;
use citypro_model::api::{Approval, ApprovalStatus, Confirmed, Effect, RequestedChange};
use citypro_model::time::{self, instant};
use citypro_store::{Store, json};
use sqlx::AnyConnection;

use super::assessment::{self, Assessment};
use super::service::Registry;
use super::{feeds, requests, rules};
use crate::error::{Error, Result};
use crate::identity::accounts;
use crate::precondition::Precondition;
use crate::user::User;
use crate::{audit, db};

/// The losses that whoever makes a change has said that they accept.
pub struct Consent {
    pub resets_state: bool,
    pub destroys: bool,
}

impl Assessment {
    fn require_consent_to_destroy(&self, has_it: bool) -> Result<()> {
        let losses = self.differences.iter().filter(|difference| difference.effect == Effect::Destroys && !has_it);
        match Vec::from_iter(losses.map(|loss| loss.text.as_str())).join(" ") {
            losses if losses.is_empty() => Ok(()),
            losses => Err(Error::Conflict(format!(
                "this destroys stored data. {losses} To go ahead, ask again with `?destroy=true`"
            ))),
        }
    }
}

/// Makes the change if the agencies that it concerns, if any, are the user's own. Otherwise gives what is left waiting.
pub async fn request(
    registry: &Registry,
    user: &User,
    request: RequestedChange,
    consent: Consent,
    expected: &Precondition,
) -> Result<Option<Approval>> {
    let mut change = registry.begin(&user.name).await?;
    let replaced = match &request {
        RequestedChange::Rule { name, .. } => Some((name, rules::settings(&mut change, name).await?)),
        RequestedChange::Contract(_) => None,
    };
    change.begin_trial().await?;
    let assessed = assessment::apply(&mut change, &request, user).await?;
    // Only once the user's rights are known, so that nobody learns the version of a rule that they may not see.
    replaced.map_or(Ok(()), |(name, settings)| expected.require("rule", name, settings))?;
    if !consent.resets_state && !assessed.resets.is_empty() {
        let losses = Vec::from_iter(assessed.resets.iter().map(|(rule, kept)| format!("`{rule}` would lose {kept}")));
        let advice = "To go ahead, ask again with `?reset_state=true`";
        return Err(Error::Conflict(format!("this edit resets state: {}. {advice}", losses.join(", and "))));
    }
    let awaited = Vec::from_iter(assessed.agencies.iter().filter(|agency| !user.administers(agency)).cloned());
    let Some(agency) = awaited.first().cloned() else {
        assessed.require_consent_to_destroy(consent.destroys)?;
        return change.commit().await.map(|()| None);
    };
    change.undo_trial().await?;
    let subject = requests::kind_and_name(&request);
    let mut earlier = db::approvals::waiting(change.connection()).await?;
    earlier.retain(|own| own.requested_by == user.name && requests::kind_and_name(&own.request) == subject);
    for earlier in earlier {
        if earlier.request == request {
            return Ok(Some(earlier));
        }
        let cause = Some("its author has asked for another change in its place".into());
        requests::end(change.connection(), earlier, ApprovalStatus::Withdrawn, &user.name, cause).await?;
    }
    let approval = Approval {
        id: random_hex(8)?,
        agency,
        awaited,
        approved_by: Vec::new(),
        reason: assessed.reason,
        request,
        differences: assessed.differences,
        requested_by: user.name.clone(),
        requested_at: instant(time::now()),
        status: ApprovalStatus::Waiting,
        ending: None,
    };
    db::approvals::add(change.connection(), &approval, &assessed.fingerprints).await?;
    audit::record(change.connection(), &user.name, "ask approval", &approval.reason, None).await?;
    change.commit().await.map(|()| Some(approval))
}

fn require_waiting(approval: Approval) -> Result<Approval> {
    let Some(ending) = &approval.ending else { return Ok(approval) };
    Err(match (&ending.cause, json::to_word(&approval.status)?) {
        (Some(cause), _) => Error::Conflict(format!("it no longer waits: {cause}")),
        (None, status) => Error::NotFound(format!("it no longer waits: {} has {status} it", ending.by)),
    })
}

/// The request, with the agency for which the user decides it.
async fn to_decide(connection: &mut AnyConnection, user: &User, id: &str) -> Result<Approval> {
    let mut approval = requests::load(connection, id).await?;
    if let Some(own) = approval.awaited.iter().find(|agency| user.administers(agency)) {
        approval.agency.clone_from(own);
    } else if approval.ending.is_none() && approval.approved_by.contains(&user.name) {
        let others = approval.awaited.join("`, `");
        return Err(Error::Conflict(format!("you have agreed to this already, and it now waits for `{others}`")));
    }
    user.require_agency(&approval.agency)?;
    require_waiting(approval)
}

/// Oldest first.
pub async fn waiting_for(store: &Store, user: &User) -> Result<Vec<Approval>> {
    let (mut connection, mut items) = (store.reader().await?, Vec::new());
    for mut approval in db::approvals::waiting(&mut connection).await? {
        let Some(own) = approval.awaited.iter().find(|agency| user.administers(agency)) else { continue };
        approval.agency.clone_from(own);
        // What there is to lose grows while it waits.
        if let RequestedChange::Contract(feed) = &approval.request {
            let contract = Contract::parse_feed(&feed.contract)?;
            approval.differences = feeds::differences(&mut connection, &contract).await?;
        }
        items.push(approval);
    }
    Ok(items)
}

pub async fn approve(registry: &Registry, user: &User, id: &str, confirmed: Confirmed) -> Result<()> {
    let mut change = registry.begin(&user.name).await?;
    let mut approval = to_decide(change.connection(), user, id).await?;
    approval.approved_by.retain(|approver| *approver != user.name);
    approval.approved_by.push(user.name.clone());
    let mut agreeing = Vec::new();
    for name in [&approval.requested_by].into_iter().chain(&approval.approved_by) {
        agreeing.push(User::from(accounts::require(change.connection(), name).await?));
    }
    let (author, approvers) = (&agreeing[0], approval.approved_by.clone());
    let subject = format!("{}, as {} asked", approval.reason, author.name);
    let mut change = change.on_behalf_of(&author.name, &approvers);

    let shown = db::approvals::fingerprints(change.connection(), id).await?;
    change.begin_trial().await?;
    let is_as_shown = |assessed: Assessment| match shown.is_empty() || shown == assessed.fingerprints {
        true => Ok(assessed),
        false => Err(Error::Conflict("what it reads has changed, so it would do more or less than was shown".into())),
    };
    let assessed = match assessment::apply(&mut change, &approval.request, author).await.and_then(is_as_shown) {
        Ok(assessed) => assessed,
        Err(Error::Forbidden(cause) | Error::Invalid(cause) | Error::Conflict(cause)) => {
            let cause = format!("{} can no longer make this change as it was asked for: {cause}", author.name);
            change.undo_trial().await?;
            approval.approved_by.pop();
            requests::end(change.connection(), approval, ApprovalStatus::Outdated, &user.name, Some(cause.clone()))
                .await?;
            change.commit().await?;
            return Err(Error::Conflict(cause));
        }
        Err(other) => return Err(other),
    };
    assessed.require_consent_to_destroy(confirmed.destroy)?;
    approval.differences = assessed.differences;
    let awaited = assessed.agencies.into_iter().filter(|agency| !agreeing.iter().any(|one| one.administers(agency)));
    approval.awaited = awaited.collect();
    if let Some(next) = approval.awaited.first() {
        approval.agency.clone_from(next);
        change.undo_trial().await?;
        db::approvals::save(change.connection(), &approval).await?;
    } else {
        for fingerprint in &assessed.fingerprints {
            db::approvals::lift_declines(change.connection(), fingerprint).await?;
        }
        requests::end(change.connection(), approval, ApprovalStatus::Approved, &user.name, None).await?;
    }
    audit::record(change.connection(), &user.name, "approve", &subject, None).await?;
    change.commit().await
}

pub async fn decline(registry: &Registry, user: &User, id: &str) -> Result<()> {
    let mut change = registry.begin(&user.name).await?;
    let approval = to_decide(change.connection(), user, id).await?;
    audit::record(change.connection(), &user.name, "decline", &approval.reason, None).await?;
    requests::end(change.connection(), approval, ApprovalStatus::Declined, &user.name, None).await?;
    change.commit().await
}

pub async fn withdraw(registry: &Registry, user: &User, id: &str) -> Result<()> {
    let mut change = registry.begin(&user.name).await?;
    let approval = requests::load(change.connection(), id).await?;
    if approval.requested_by != user.name {
        return Err(Error::Forbidden("only its author can withdraw a request".into()));
    }
    let approval = require_waiting(approval)?;
    audit::record(change.connection(), &user.name, "withdraw request", &approval.reason, None).await?;
    requests::end(change.connection(), approval, ApprovalStatus::Withdrawn, &user.name, None).await?;
    change.commit().await
}
