//! Alerts: the queue, one alert's panel, silences, the handover, and the store that says when any has changed.
//!
//! The stream only says that something changed. Each view then reads its page again, so it holds no more than is on
//! show, cannot drift from the server, and misses nothing across a lost connection.

mod actions;
mod choices;
mod conflict;
mod detail;
mod evidence;
mod facts;
mod filters;
mod handover;
mod history;
mod incident;
mod queue;
mod reports;
mod resolve;
mod rows;
mod silences;
mod urgent;

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use citypro_model::api::{Alert, AlertStatus, AlertSummary, Role, StreamStart};
use futures::StreamExt;
use gloo_net::eventsource::futures::EventSource;
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::spawn_local_scoped_with_cancellation;
use serde::Serialize;
use serde::de::IgnoredAny;

pub use self::choices::Choices;
pub use self::detail::AlertPanel;
pub use self::handover::HandoverPage;
pub use self::queue::Queue;
pub use self::rows::AlertLinks;
pub use self::silences::SilencesPage;
pub use self::urgent::UrgentBanner;
use crate::api::{self, Reply};
use crate::room::View;
use crate::session::CurrentSession;

/// However fast alerts change, pages are read no more often than this.
const REFRESH_EVERY: Duration = Duration::from_millis(400);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Nor is the stream trusted for longer than this: a cut cable leaves it open and silent.
const CHECK_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Alerts {
    /// Of all that the user may see.
    pub summary: RwSignal<Option<AlertSummary>>,
    /// Fires when any alert may have changed.
    pub changed: Trigger,
    /// The alert whose panel is open.
    pub selected: RwSignal<Option<Alert>>,
    sound: urgent::Sound,
    is_stale: StoredValue<bool>,
    problem: RwSignal<Option<String>>,
}

impl Alerts {
    pub fn start(session: CurrentSession) -> Self {
        let (summary, selected, problem) = Default::default();
        let (sound, is_stale) = (urgent::Sound::start(summary), StoredValue::new(true));
        let alerts = Self { summary, changed: Trigger::new(), selected, sound, is_stale, problem };
        if session.has(Role::Operator) {
            spawn_local_scoped_with_cancellation(alerts.keep_fresh());
            spawn_local_scoped_with_cancellation(alerts.listen());
            spawn_local_scoped_with_cancellation(async move {
                loop {
                    sleep(CHECK_EVERY).await;
                    is_stale.set_value(true);
                }
            });
        }
        alerts
    }

    /// For after an action of the user's own, whose effect should not wait for the stream.
    fn refresh(self) {
        self.is_stale.set_value(true);
        self.changed.notify();
    }

    async fn keep_fresh(self) {
        loop {
            if self.is_stale.try_update_value(std::mem::take) == Some(true) {
                let answer = api::with_timeout(api::get("alerts/summary", ())).await;
                self.problem.set(answer.as_ref().err().map(ToString::to_string));
                if let Ok(summary) = answer {
                    self.summary.set(Some(summary));
                    self.changed.notify();
                } else {
                    self.is_stale.set_value(true);
                    sleep(RETRY_AFTER).await;
                }
            }
            sleep(REFRESH_EVERY).await;
        }
    }

    async fn listen(self) {
        loop {
            let after = self.summary.read_untracked().as_ref().map(|summary| summary.revision);
            let route = api::with_query("alerts/stream", StreamStart { after, latest_only: Some(true), purpose: None });
            if after.is_some()
                && let Ok(mut source) = EventSource::new(&api::url(&route))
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

/// Whether an alert should catch the eye: it has just called, and nobody has taken it yet.
pub fn is_new(alert: &Alert, now: DateTime<Utc>) -> bool {
    alert.status == AlertStatus::Open
        && !alert.historic
        && alert.silence.is_none()
        && now - alert.called_at < TimeDelta::minutes(1)
}

/// Both its page and its route in the API.
fn path(id: &str) -> String {
    format!("alerts/{}", api::segment(id))
}

/// One step in an alert's life. It gives up on silence, so that no button stays disabled for ever.
fn act<B: Serialize>(id: &str, step: &str, body: B) -> impl Future<Output = Reply<()>> + use<B> {
    let call = api::post(format!("{}/{step}", path(id)), body);
    async move { api::with_timeout(call).await.map(|IgnoredAny| ()) }
}

pub fn href(view: View, alert: &Alert) -> String {
    view.href(&format!("/{}", path(&alert.id)), |_| ())
}
