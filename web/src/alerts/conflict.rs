//! An alert that changes while a dialog about it is open.

use citypro_model::api::{Alert, HistoryEntry};
use leptos::prelude::*;

use super::history::Entries;
use super::{Alerts, path};
use crate::api::{self, ApiError, Reply};
use crate::city::City;
use crate::ui::{Fetched, Loaded, Notice};
use crate::wording;

/// The version that a dialog acts on. It moves on only after a refusal, since a change may come just as a button is
/// pressed. So the first try after a change fails, and the second is deliberate.
#[derive(Clone, Copy)]
pub struct ShownVersion {
    alerts: Alerts,
    id: StoredValue<String>,
    version: StoredValue<i64>,
}

impl ShownVersion {
    pub fn of(alert: Memo<Alert>) -> Self {
        let Alert { id, version, .. } = alert.get_untracked();
        Self { alerts: expect_context(), id: StoredValue::new(id), version: StoredValue::new(version) }
    }

    pub fn get(self) -> i64 {
        self.version.get_value()
    }

    /// `call` names the version that [`get`](Self::get) gave.
    pub async fn send(self, call: impl Future<Output = Reply<()>>) -> Reply<()> {
        let reason = match call.await {
            Err(ApiError::Refused { status: 409, reason }) => reason,
            other => return other,
        };
        if let Some(id) = self.id.try_get_value() {
            let present: Alert = api::with_timeout(api::get(path(&id), ())).await?;
            if self.version.try_set_value(present.version).is_none() {
                self.alerts.refresh();
            }
        }
        Err(ApiError::Refused { status: 409, reason: format!("{reason}. Try again if you still mean to") })
    }
}

/// What has been done to the alert since this was first shown.
#[component]
pub fn Changes(alert: Memo<Alert>) -> impl IntoView {
    let (city, alerts) = (expect_context::<City>(), expect_context::<Alerts>());
    let (first_version, opened_at) = (alert.read_untracked().version, city.now.get_untracked());
    let has_changed = Memo::new(move |_| alert.read().version != first_version);
    let status = move || {
        let alert = alert.read();
        format!("{} · {}", wording::severity(alert.severity), wording::status_text(&alert))
    };
    let notice = move || {
        let steps = Fetched::new(move || {
            let route = format!("{}/history", path(&alert.read_untracked().id));
            async move {
                let mut entries = api::list::<HistoryEntry>(route, ()).await?;
                // The latest may have been taken before the dialog opened, and heard of after.
                let earlier = entries.iter().take_while(|entry| entry.at < opened_at).count();
                Ok(entries.split_off(earlier.min(entries.len().saturating_sub(1))))
            }
        })
        .following(alerts.changed);
        view! {
            <Notice tone="warning">
                <div class="stack">
                    <p>"This alert has changed. It is now: "<strong><bdi>{status}</bdi></strong></p>
                    <Loaded from=steps let:entries><Entries entries /></Loaded>
                </div>
            </Notice>
        }
    };
    move || has_changed.get().then(notice)
}
