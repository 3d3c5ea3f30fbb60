//! Alerts: the queue, one alert's detail, and the store behind both.
//!
//! The stream only says that something changed. The store then reads its pages again, so it holds no more than is on
//! show, cannot drift from the server, and misses nothing across a lost connection.

mod detail;
mod queue;

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use citypro_model::api::{Alert, AlertPage, AlertStatus, Role};
use futures::StreamExt;
use gloo_net::eventsource::futures::EventSource;
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::spawn_local_scoped_with_cancellation;

pub use self::detail::AlertDetail;
pub use self::queue::Queue;
use crate::api::{self, Reply};
use crate::session::CurrentSession;

const STATUSES: [AlertStatus; 3] = [AlertStatus::Open, AlertStatus::Acknowledged, AlertStatus::Resolved];
const PAGE: usize = 200;
/// However fast alerts change, pages are read no more often than this.
const REFRESH_EVERY: Duration = Duration::from_millis(400);
const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Alerts {
    /// One for each of [`STATUSES`].
    lists: [List; 3],
    is_stale: StoredValue<bool>,
    /// That of the latest change that the lists show.
    revision: RwSignal<Option<i64>>,
    problem: RwSignal<Option<String>>,
    /// The alert whose detail is open.
    pub selected: RwSignal<Option<Alert>>,
}

#[derive(Clone, Copy)]
struct List {
    page: RwSignal<Option<AlertPage>>,
    wanted: StoredValue<usize>,
}

impl Alerts {
    pub fn start(session: CurrentSession) -> Self {
        let alerts = Self {
            lists: STATUSES.map(|_| List { page: RwSignal::default(), wanted: StoredValue::new(PAGE) }),
            is_stale: StoredValue::new(true),
            revision: RwSignal::default(),
            problem: RwSignal::default(),
            selected: RwSignal::default(),
        };
        if session.has(Role::Operator) {
            spawn_local_scoped_with_cancellation(alerts.keep_fresh());
            spawn_local_scoped_with_cancellation(alerts.listen());
        }
        alerts
    }

    /// Latest first.
    pub fn with_status(self, status: AlertStatus) -> Vec<Alert> {
        self.list(status).page.read().as_ref().map(|page| page.items.clone()).unwrap_or_default()
    }

    pub fn total(self, status: AlertStatus) -> Option<u64> {
        self.list(status).page.read().as_ref().map(|page| page.total)
    }

    fn has_more(self, status: AlertStatus) -> bool {
        self.list(status).page.read().as_ref().is_some_and(|page| page.next.is_some())
    }

    fn show_more(self, status: AlertStatus) {
        self.list(status).wanted.update_value(|wanted| *wanted += PAGE);
        self.is_stale.set_value(true);
    }

    fn list(self, status: AlertStatus) -> List {
        self.lists[STATUSES.iter().position(|listed| *listed == status).unwrap_or(1)]
    }

    async fn keep_fresh(self) {
        loop {
            if self.is_stale.try_update_value(std::mem::take) == Some(true) {
                let outcome = self.refresh().await;
                self.problem.set(outcome.as_ref().err().map(ToString::to_string));
                if outcome.is_err() {
                    self.is_stale.set_value(true);
                    sleep(RETRY_AFTER).await;
                }
            }
            sleep(REFRESH_EVERY).await;
        }
    }

    async fn refresh(self) -> Reply<()> {
        let reads = STATUSES.map(|status| read_list(status, self.list(status).wanted.get_value()));
        let pages = futures::future::try_join_all(reads).await?;
        self.revision.set(pages.iter().map(|page| page.revision).min());
        self.lists.iter().zip(pages).for_each(|(list, page)| list.page.set(Some(page)));
        Ok(())
    }

    async fn listen(self) {
        loop {
            if let Some(revision) = self.revision.get_untracked()
                && let Ok(mut source) = EventSource::new(&api::alert_stream_url(revision))
                && let Ok(mut changes) = source.subscribe("alert")
            {
                while let Some(Ok(_)) = changes.next().await {
                    self.is_stale.set_value(true);
                }
                source.close();
                sleep(RETRY_AFTER).await;
                self.is_stale.set_value(true);
            }
            sleep(REFRESH_EVERY).await;
        }
    }
}

async fn read_list(status: AlertStatus, wanted: usize) -> Reply<AlertPage> {
    let mut list = api::alerts(status, PAGE, None).await?;
    while list.items.len() < wanted && list.next.is_some() {
        let page = api::alerts(status, PAGE, list.next.as_deref()).await?;
        list.items.extend(page.items);
        list.next = page.next;
    }
    Ok(list)
}

/// Whether an alert should catch the eye: it is news, and nobody has taken it yet.
pub fn is_new(alert: &Alert, now: DateTime<Utc>) -> bool {
    alert.status == AlertStatus::Open && !alert.historic && now - alert.raised_at < TimeDelta::minutes(1)
}

pub fn href(alert: &Alert) -> String {
    format!("/alerts/{}", js_sys::encode_uri_component(&alert.id))
}
