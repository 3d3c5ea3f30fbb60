//! The one way to change alerts. An alert, its history and its notifications commit together, and one such transaction is open at a
//! time, across all cores.

use std::sync::Arc;
use std::time::Instant;

use citypro_model::api::{Alert, AlertEvent, AlertStatus, HistoryEntry};
use citypro_model::time::{self, instant};
use citypro_store::{Counter, Transaction};
use sqlx::AnyConnection;

use super::finding::Finding;
use super::life_cycle::{self, is_waiting_news};
use super::service::Alerts;
use super::silences::Silences;
use crate::atlas::Atlas;
use crate::city::CurrentCity;
use crate::db;
use crate::db::alerts::AlertRecord;
use crate::notifications::Routing;

/// The most results or alerts that bulk work changes in one transaction, since every other writer waits for it.
pub const BATCH: usize = 100;

pub struct AlertTransaction<'a> {
    pub alerts: &'a Alerts,
    pub city: Arc<CurrentCity>,
    transaction: Transaction,
    pub silences: Silences,
    routing: Routing,
    /// Revisions are handed out here, and the counter catches up at the end.
    first_revision: i64,
    revision: i64,
    pub now: i64,
}

impl<'a> AlertTransaction<'a> {
    pub async fn open(alerts: &'a Alerts) -> sqlx::Result<Self> {
        let mut transaction = alerts.store.write().await?;
        // Takes the counter's row, which holds off everyone else who changes alerts.
        let revision = Counter::Alerts.raise(&mut transaction, 0).await?;
        let (silences, routing) = (Silences::load(&mut transaction).await?, Routing::load(&mut transaction).await?);
        Ok(Self {
            alerts,
            city: alerts.city.current(),
            transaction,
            silences,
            routing,
            first_revision: revision,
            revision,
            now: time::now(),
        })
    }

    pub fn connection(&mut self) -> &mut AnyConnection {
        &mut self.transaction
    }

    pub fn atlas(&self) -> &Atlas {
        &self.city.atlas
    }

    /// The id of a silence that should hold the alert, if none does yet.
    pub async fn silence_over(&mut self, record: &AlertRecord) -> sqlx::Result<Option<String>> {
        self.silences.over(&mut self.transaction, &self.city.atlas, record, self.now).await
    }

    pub async fn raise(&mut self, finding: Finding) -> sqlx::Result<AlertRecord> {
        let Finding {
            id,
            rule,
            feeds,
            key,
            gathering,
            title,
            severity,
            data,
            time,
            place,
            is_historic,
            is_late,
            confirmation,
        } = finding;
        let result = id.clone();
        let alert = Alert {
            id,
            rule,
            title,
            severity,
            status: AlertStatus::Open,
            key,
            data,
            time: instant(time),
            last_time: instant(time),
            place,
            zones: place.map(|place| self.city.atlas.zones_at(place)).unwrap_or_default(),
            count: 1,
            historic: is_historic,
            late: is_late,
            raised_at: instant(self.now),
            // History takes its place in the queue by its own time, behind the news.
            called_at: instant(time.min(self.now)),
            escalated: false,
            silence: None,
            owner: None,
            awaits_acceptance: false,
            outcome: None,
            confirmation,
            incident: None,
            version: 1,
            revision: 0,
        };
        let mut record = AlertRecord { alert, feeds, result, gathering, escalates_at: None, resolved_at: None };
        self.take(&mut record, AlertEvent::Raised, None, None).await?;
        Ok(record)
    }

    /// `by` is absent when the platform does it.
    pub async fn take(
        &mut self,
        record: &mut AlertRecord,
        step: AlertEvent,
        by: Option<&str>,
        comment: Option<&str>,
    ) -> sqlx::Result<()> {
        let call = life_cycle::take(&mut record.alert, &step, by);
        // Someone may have taken it out of a silence by assigning it, and is owed the news that nobody accepted it.
        let silence = if step == AlertEvent::Escalated { None } else { self.silence_over(record).await? };
        let silenced = silence.map(|silence| AlertEvent::Silenced { silence });
        if let Some(silenced) = &silenced {
            life_cycle::take(&mut record.alert, silenced, None);
        }
        let call = call.filter(|_| is_waiting_news(&record.alert));
        self.set_timers(record, call.is_some() || step == AlertEvent::Reopened);
        self.save(record).await?;

        let at = instant(self.now);
        let entry = HistoryEntry { at, by: by.map(str::to_owned), step, comment: comment.map(str::to_owned) };
        let silenced = silenced.map(|step| HistoryEntry { at, by: None, step, comment: None });
        for entry in [entry].iter().filter(|entry| entry.step != AlertEvent::Raised).chain(&silenced) {
            db::alerts::add_to_history(&mut self.transaction, &record.alert.id, entry).await?;
        }
        match call {
            Some(reason) => self.routing.enqueue(&mut self.transaction, &record.alert, reason, self.now).await,
            None => Ok(()),
        }
    }

    fn set_timers(&self, record: &mut AlertRecord, starts_waiting: bool) {
        let alert = &mut record.alert;
        if !is_waiting_news(alert) {
            record.escalates_at = None;
        } else if starts_waiting {
            alert.called_at = instant(self.now);
            let timeout = self.city.alerts.escalate_after.get(&alert.severity).filter(|_| !alert.escalated);
            record.escalates_at = timeout.map(|timeout| self.now.saturating_add(timeout.micros()));
        }
        if alert.status == AlertStatus::Resolved {
            (record.gathering, record.resolved_at) = (None, record.resolved_at.or(Some(self.now)));
        } else {
            record.resolved_at = None;
        }
    }

    /// For a change that is no step of its history, such as a count.
    pub async fn save(&mut self, record: &mut AlertRecord) -> sqlx::Result<()> {
        self.revision += 1;
        record.alert.revision = self.revision;
        db::alerts::save(&mut self.transaction, record).await
    }

    pub async fn commit(mut self) -> sqlx::Result<()> {
        Counter::Alerts.raise(&mut self.transaction, self.revision - self.first_revision).await?;
        self.transaction.commit().await?;
        self.alerts.changed.send_replace(Instant::now());
        Ok(())
    }
}
