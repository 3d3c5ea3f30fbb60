//! Which queue is on show, and what narrows it.

use citypro_model::api::{AlertFilter, AlertQueue, AlertSummary};
use leptos::prelude::*;

use super::{Alerts, Choices};
use crate::room::{Settings, View};
use crate::session::CurrentSession;
use crate::ui::{Fetched, SelectField};
use crate::{api, wording};

#[component]
pub fn QueueTabs() -> impl IntoView {
    let (alerts, view) = (expect_context::<Alerts>(), expect_context::<View>());
    let (filter, chosen) =
        (view.watch(Settings::filter), view.watch(|settings| settings.queue.unwrap_or(AlertQueue::Waiting)));
    let narrowed = Fetched::<Option<AlertSummary>>::new(move || {
        let filter = filter.get();
        let is_narrowed = filter != AlertFilter::default();
        async move { if is_narrowed { api::get("alerts/summary", filter).await } else { Ok(None) } }
    })
    .following(alerts.changed);
    let tab = move |queue: AlertQueue, label: &'static str, count: fn(AlertSummary) -> u64| {
        let count = Memo::new(move |_| narrowed.value.get().flatten().or_else(|| alerts.summary.get()).map(count));
        let in_address = (queue != AlertQueue::Waiting).then_some(queue);
        let is_chosen = move || chosen.get() == queue;
        view! {
            <button aria-pressed=move || is_chosen().to_string()
                hidden=move || queue == AlertQueue::Silenced && !is_chosen() && count.get().unwrap_or(0) == 0
                on:click=move |_| view.change(|settings| settings.queue = in_address)>
                {label}" "<span class="count">{move || count.get().map(wording::count)}</span>
            </button>
        }
    };
    view! {
        <div class="tabs" role="group" aria-label="Queue">
            {tab(AlertQueue::Waiting, "Open", |summary| summary.waiting)}
            {tab(AlertQueue::InHand, "In hand", |summary| summary.in_hand)}
            {tab(AlertQueue::Resolved, "Resolved", |summary| summary.resolved)}
            {tab(AlertQueue::Silenced, "Silenced", |summary| summary.silenced)}
        </div>
    }
}

#[component]
pub fn Filters() -> impl IntoView {
    let (view, choices, session) =
        (expect_context::<View>(), expect_context::<Choices>(), expect_context::<CurrentSession>());
    let has_owners = view.watch(|settings| {
        settings.owner.is_some() || matches!(settings.queue, Some(AlertQueue::InHand | AlertQueue::Resolved))
    });
    let owners = Signal::derive(move || vec![(None, "Anyone's".to_owned()), (session.username(), "Mine".to_owned())]);
    let others = view.watch(|settings| {
        let named = settings.incident.map(|number| format!("Incident {number}")).into_iter();
        (settings.filter() != AlertFilter::default())
            .then(|| Vec::from_iter(named.chain(settings.text.clone())).join(", "))
    });
    view! {
        <div class="filters compact" role="group" aria-label="Filters">
            <SelectField label="Severity" value=view.bind(|settings| &mut settings.severity)
                options=Choices::severity_options() />
            <SelectField label="Rule" value=view.bind(|settings| &mut settings.rule) options=choices.rule_options() />
            <SelectField label="Zone" value=view.bind(|settings| &mut settings.zone) options=choices.zone_options() />
            <Show when=move || has_owners.get()>
                <SelectField label="Owner" value=view.bind(|settings| &mut settings.owner) options=owners />
            </Show>
            {move || others.get().map(|others| view! {
                <p>
                    <bdi>{others}</bdi>
                    <button class="link" on:click=move |_| view.change(Settings::clear_filter)>"Clear filters"</button>
                </p>
            })}
        </div>
    }
}
