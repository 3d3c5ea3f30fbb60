//! What makes an urgent alert hard to miss: a banner that stays until someone takes it, and a sound.

use chrono::{DateTime, Utc};
use citypro_model::api::{AlertSummary, Severity};
use leptos::prelude::*;

use super::{Alerts, href, path};
use crate::room::{View, on_key};
use crate::ui::{Icon, SeverityMark};
use crate::{browser, wording};

const PREFERENCE: &str = "sound";

#[derive(Clone, Copy)]
pub struct Sound {
    is_on: RwSignal<bool>,
    /// The browser kept the last one silent.
    was_blocked: RwSignal<bool>,
}

impl Sound {
    /// Sounds when an urgent alert has called later than any before it, which holds across a lost connection too.
    pub fn start(summary: RwSignal<Option<AlertSummary>>) -> Self {
        let is_on = RwSignal::new(browser::recall(PREFERENCE).is_some_and(|choice| choice == "on"));
        let sound = Self { is_on, was_blocked: RwSignal::new(false) };
        Effect::new(move |heard: Option<Option<DateTime<Utc>>>| {
            let summary = summary.read();
            let latest = summary.as_ref()?.latest_urgent.as_ref().map_or(DateTime::UNIX_EPOCH, |alert| alert.called_at);
            if heard.flatten().is_some_and(|heard| latest > heard) && is_on.get_untracked() {
                sound.was_blocked.set(!browser::chime());
            }
            heard.flatten().max(Some(latest))
        });
        sound
    }
}

#[component]
pub fn SoundSwitch() -> impl IntoView {
    let Sound { is_on, was_blocked } = expect_context::<Alerts>().sound;
    let is_heard = move || is_on.get() && !was_blocked.get();
    let switch = move |_| {
        let turns_on = !is_heard();
        is_on.set(turns_on);
        was_blocked.set(turns_on && !browser::chime());
        browser::remember(PREFERENCE, if turns_on { "on" } else { "off" });
    };
    view! {
        <button class="icon-button" aria-label="Sound" title="Sound for urgent alerts"
            aria-pressed=move || is_heard().to_string() on:click=switch>
            {move || view! { <Icon name=if is_heard() { "sound" } else { "muted" } /> }}
        </button>
    }
}

/// It floats, so that its coming moves nothing else.
#[component]
pub fn UrgentBanner() -> impl IntoView {
    let (alerts, view) = (expect_context::<Alerts>(), use_context::<View>());
    let latest = Memo::new(move |_| alerts.summary.read().as_ref()?.latest_urgent.clone());
    let others =
        Memo::new(move |_| alerts.summary.read().as_ref().map_or(0, |summary| summary.urgent.saturating_sub(1)));
    if let Some(view) = view {
        on_key(&["u"], move |_| {
            latest.get().iter().for_each(|alert| view.open(&format!("/{}", path(&alert.id)), |_| ()))
        });
    }
    let call = Memo::new(move |_| {
        let alert = latest.get()?;
        let link = view.map_or_else(|| format!("/{}", path(&alert.id)), |view| href(view, &alert));
        let note = match (alert.awaits_acceptance, alert.escalated) {
            (true, _) => ", assigned to you",
            (false, true) => ", not acknowledged in time",
            (false, false) => "",
        };
        Some((link, alert.title, alert.severity, note))
    });
    let banner = move |(link, title, severity, note): (String, String, Severity, &str)| {
        let what = format!("{}{note}", wording::severity(severity));
        let more = move || (others.get() > 0).then(|| format!(" · {} more urgent", wording::count(others.get())));
        view! { <a href=link><SeverityMark severity /><bdi>{title}</bdi><small>{what}{more}</small></a> }
    };
    view! { <div class="urgent" aria-live="assertive">{move || call.get().map(banner)}</div> }
}
