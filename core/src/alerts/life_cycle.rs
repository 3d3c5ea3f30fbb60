//! What each step does to an alert, and who is refused it. No I/O.

use citypro_model::api::{Alert, AlertEvent, AlertStatus, CallReason, Confirmation};

use crate::error::{Error, Result};

/// Whoever comes second is told who came first. `seen` is the version that the person was looking at.
pub fn check(alert: &Alert, step: &AlertEvent, by: &str, seen: Option<i64>) -> Result<()> {
    use AlertStatus::{Acknowledged, Assigned, Open, Resolved};
    let owner = alert.owner.as_deref().unwrap_or("the platform");
    let status = match alert.status {
        Open => "this alert is open".to_owned(),
        Acknowledged => format!("{owner} has already acknowledged this alert"),
        Assigned => format!("this alert is assigned to {owner}"),
        Resolved => format!("{owner} has already resolved this alert"),
    };
    let refusal = match (step, alert.status) {
        (AlertEvent::Acknowledged, Acknowledged | Assigned | Resolved)
        | (AlertEvent::Assigned { .. } | AlertEvent::Resolved { .. }, Resolved)
        | (AlertEvent::Reopened, Open) => status,
        (AlertEvent::Accepted, _) if alert.status != Assigned || owner != by => status,
        (AlertEvent::Accepted, _) if !alert.awaits_acceptance => "you have already accepted this alert".into(),
        (AlertEvent::Separated, _) if alert.incident.is_none() => "this alert is in no incident".into(),
        _ if seen.is_some_and(|seen| seen != alert.version) => {
            format!("it has changed since you looked: it is {}, and {status}", alert.severity.name())
        }
        _ => return Ok(()),
    };
    Err(Error::Conflict(refusal))
}

/// Gives why the alert calls for attention, if the step makes it.
pub fn take(alert: &mut Alert, step: &AlertEvent, by: Option<&str>) -> Option<CallReason> {
    let by = by.map(str::to_owned);
    match step {
        AlertEvent::Raised => return Some(CallReason::Raised),
        AlertEvent::Recurred => {
            alert.historic = false;
            reopen(alert);
            return Some(CallReason::Raised);
        }
        AlertEvent::Worsened { severity } => {
            (alert.severity, alert.escalated) = (*severity, false);
            reopen(alert);
            return Some(CallReason::Worsened);
        }
        AlertEvent::Escalated => {
            alert.escalated = true;
            if alert.awaits_acceptance {
                reopen(alert);
            }
            return Some(CallReason::Escalated);
        }
        AlertEvent::Unsilenced => {
            alert.silence = None;
            return Some(CallReason::Unsilenced);
        }
        AlertEvent::Silenced { silence } => alert.silence = Some(silence.clone()),
        AlertEvent::Acknowledged => hand_to(alert, AlertStatus::Acknowledged, by),
        AlertEvent::Assigned { to } => {
            hand_to(alert, AlertStatus::Assigned, Some(to.clone()));
            if alert.owner != by {
                // Whoever hands on an alert from history has made news of it.
                alert.historic = false;
                alert.awaits_acceptance = true;
                alert.escalated = false;
                return Some(CallReason::Assigned);
            }
        }
        AlertEvent::Accepted => hand_to(alert, AlertStatus::Assigned, by),
        AlertEvent::Resolved { outcome } => {
            alert.outcome = Some(*outcome);
            hand_to(alert, AlertStatus::Resolved, by);
        }
        AlertEvent::Reopened => reopen(alert),
        AlertEvent::Gathered { incident } => alert.incident = Some(*incident),
        AlertEvent::Separated => alert.incident = None,
        AlertEvent::Confirmed => {
            let was_withdrawn = alert.confirmation.replace(Confirmation::Confirmed) == Some(Confirmation::Withdrawn);
            if was_withdrawn && alert.owner.is_none() {
                reopen(alert);
                return Some(CallReason::Raised);
            }
        }
        AlertEvent::Withdrawn => {
            alert.confirmation = Some(Confirmation::Withdrawn);
            if alert.status == AlertStatus::Open || alert.awaits_acceptance {
                hand_to(alert, AlertStatus::Resolved, None);
            }
        }
        AlertEvent::Commented | AlertEvent::Corrected => {}
    }
    None
}

fn hand_to(alert: &mut Alert, status: AlertStatus, owner: Option<String>) {
    (alert.status, alert.owner, alert.silence) = (status, owner, None);
    alert.awaits_acceptance = false;
    alert.version += 1;
}

fn reopen(alert: &mut Alert) {
    (alert.status, alert.owner, alert.outcome) = (AlertStatus::Open, None, None);
    alert.awaits_acceptance = false;
    alert.version += 1;
}

/// Whether anyone may be disturbed for it.
pub fn is_waiting_news(alert: &Alert) -> bool {
    alert.awaits_acceptance || (alert.status == AlertStatus::Open && !alert.historic && alert.silence.is_none())
}
