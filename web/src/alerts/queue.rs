//! The list of alerts that an operator works through.

use citypro_model::api::{Alert, AlertStatus};
use leptos::prelude::*;

use super::{Alerts, STATUSES, href, is_new};
use crate::city::City;
use crate::ui::{Badge, Empty, Problem, SeverityMark};
use crate::wording;

#[component]
pub fn Queue() -> impl IntoView {
    let (alerts, city) = (expect_context::<Alerts>(), expect_context::<City>());
    let shown = RwSignal::new(AlertStatus::Open);
    let tabs = STATUSES.map(|status| {
        view! {
            <button aria-pressed=move || (shown.get() == status).to_string() on:click=move |_| shown.set(status)>
                {wording::status(status)}" "
                <span class="count">{move || alerts.total(status).map(wording::count)}</span>
            </button>
        }
    });
    let empty = move || {
        let hint = match shown.get() {
            AlertStatus::Open => "New ones appear here as rules raise them.",
            AlertStatus::Acknowledged | AlertStatus::Assigned => {
                "Acknowledge an alert to show others that you have it in hand."
            }
            AlertStatus::Resolved => "Resolve an alert once it needs nothing more.",
        };
        let title = format!("No {} alerts", wording::status(shown.get()).to_lowercase());
        (alerts.total(shown.get()) == Some(0)).then(|| view! { <Empty title hint /> })
    };
    view! {
        <section class="queue" aria-label="Alerts">
            <div class="tabs" role="group" aria-label="Status">{tabs}</div>
            <div class="queue-scroll">
                <Problem text=Signal::derive(move || alerts.problem.get().filter(|_| city.outage.read().is_none())) />
                <ol>
                    <For each=move || alerts.with_status(shown.get())
                        key=|alert| (alert.id.clone(), alert.revision) let:alert>
                        <QueueItem alert />
                    </For>
                </ol>
                {empty}
                <Show when=move || alerts.has_more(shown.get())>
                    <button class="button more" on:click=move |_| alerts.show_more(shown.get())>
                        "Show earlier alerts"
                    </button>
                </Show>
            </div>
        </section>
    }
}

#[component]
fn QueueItem(alert: Alert) -> impl IntoView {
    let (alerts, city) = (expect_context::<Alerts>(), expect_context::<City>());
    let (id, link, title, severity, time) =
        (alert.id.clone(), href(&alert), alert.title.clone(), alert.severity, alert.time);
    let is_selected = move || alerts.selected.read().as_ref().is_some_and(|selected| selected.id == id);
    let matches = (alert.count > 1).then(|| format!(" · {} matches", wording::count(alert.count)));
    let owner = alert.owner.as_ref().map(|owner| format!(" · {owner}"));
    let is_new = Memo::new(move |_| is_new(&alert, city.now.get()));
    view! {
        <li>
            <a class="queue-item" class:new=is_new href=link aria-current=move || is_selected().then_some("true")>
                <SeverityMark severity />
                <bdi class="title">{title}</bdi>
                {move || is_new.get().then(|| view! { <Badge tone="accent" text="New" /> })}
                <span class="about">
                    {wording::severity(severity)}" · "{move || city.when(time)}{matches}<bdi>{owner}</bdi>
                </span>
            </a>
        </li>
    }
}
