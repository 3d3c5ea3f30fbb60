//! Alerts about one happening. An incident is only a number, so it tells nobody of an alert that they may not see.

use std::collections::BTreeMap;

use citypro_model::api::{AlertEvent, Incident, NewIncident};
use citypro_store::Counter;

use super::access::find;
use super::request::AlertRequest;
use super::service::Alerts;
use super::transaction::AlertTransaction;
use super::visibility::visible_to;
use crate::db::alert_search::AlertSelection;
use crate::db::alerts::AlertRecord;
use crate::error::{Error, Result};
use crate::user::User;

const MOST_AT_ONCE: usize = 100;

pub async fn gather(alerts: &Alerts, user: &User, body: NewIncident) -> Result<Incident> {
    let mut members = BTreeMap::from_iter(body.alerts.into_iter().map(|id| (id, None)));
    if !(2..=MOST_AT_ONCE).contains(&members.len()) {
        return Err(Error::invalid(format!("`alerts` must name from 2 to {MOST_AT_ONCE} alerts")));
    }
    let mut transaction = AlertTransaction::open(alerts).await?;
    for (id, incident) in &mut members {
        *incident = find(transaction.connection(), user, id).await?.alert.incident;
    }
    let numbers = Vec::from_iter(members.values().flatten().copied());
    let number = match members.values().flatten().min().copied() {
        None => Counter::Incidents.raise(transaction.connection(), 1).await?,
        Some(earliest) => {
            let others =
                AlertSelection::of_alerts(&visible_to(transaction.connection(), user).await?).in_incidents(&numbers);
            let others = others.all(transaction.connection()).await?.into_iter();
            members.extend(others.map(|AlertRecord { alert, .. }| (alert.id, alert.incident)));
            earliest
        }
    };
    members.retain(|_, incident| *incident != Some(number));
    for id in members.keys() {
        AlertRequest::new("gather", AlertEvent::Gathered { incident: number })
            .make_in(&mut transaction, user, id)
            .await?;
    }
    transaction.commit().await?;
    Ok(Incident { number })
}
