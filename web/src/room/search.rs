//! One box that finds zones, alerts, and whatever the feeds say: incident numbers, units and addresses.

use chrono::TimeDelta;
use citypro_model::api::{AlertFilter, AlertPage, Event, EventSearch, Zone};
use leptos::html::Input;
use leptos::prelude::*;

use super::{EventList, Panel, View, on_key};
use crate::alerts::{AlertLinks, Choices};
use crate::city::City;
use crate::ui::{Fetched, Icon, Loaded, Purpose, PurposeForm};
use crate::{api, wording};

const MOST_ALERTS: u32 = 5;

#[component]
pub fn SearchBox() -> impl IntoView {
    let (view, input) = (expect_context::<View>(), NodeRef::<Input>::new());
    let (sought, draft) = (view.watch(|settings| settings.find.clone()), RwSignal::new(String::new()));
    Effect::new(move || draft.set(sought.get().unwrap_or_default()));
    on_key(&["/"], move |_| input.get().iter().for_each(|input| _ = input.focus()));
    // Every search of the feeds is audited, so it waits for Enter.
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        view.open("/search", |settings| settings.find = Some(draft.get().trim().to_owned()));
        input.get_untracked().iter().for_each(|input| _ = input.blur());
    };
    view! {
        <form class="card search" role="search" on:submit=submit>
            <Icon name="search" />
            <input type="search" dir="auto" aria-label="Search" placeholder="Incident, unit, address or zone" required
                minlength="2" maxlength="200" node_ref=input bind:value=draft />
        </form>
    }
}

#[component]
pub fn SearchPanel() -> impl IntoView {
    let sought = expect_context::<View>().watch(|settings| settings.find.clone());
    view! { <Panel label="Search">{move || sought.get().map(|text| view! { <Results text /> })}</Panel> }
}

#[component]
fn Results(text: String) -> impl IntoView {
    let (view, city, purpose) = (expect_context::<View>(), expect_context::<City>(), Purpose::default());
    let (text, choices) = (StoredValue::new(text), expect_context::<Choices>());
    let alerts = Fetched::<AlertPage>::new(move || {
        api::get("alerts", AlertFilter { text: Some(text.get_value()), limit: Some(MOST_ALERTS), ..Default::default() })
    });
    let events = Fetched::<Vec<Event>>::new(move || {
        let purpose = purpose.get();
        let from = purpose.is_none().then(|| city.now.get_untracked() - TimeDelta::days(1));
        api::list("events", EventSearch { text: Some(text.get_value()), from, purpose, ..Default::default() })
    });
    let zones = move || {
        let mut zones = choices.zones.value.get()?;
        zones.retain(|zone| zone.name.to_lowercase().contains(&text.read_value().to_lowercase()));
        let link = move |Zone { name, .. }| {
            let chosen = name.clone();
            view! {
                <a class="button small" href=move || view.href("/", |settings| settings.zone = Some(chosen.clone()))>
                    <bdi>{name}</bdi>
                </a>
            }
        };
        (!zones.is_empty()).then(|| {
            view! {
                <section><h3>"Zones"</h3><p class="row">{zones.into_iter().map(link).collect_view()}</p></section>
            }
        })
    };
    let show_alerts = move |page: AlertPage| {
        let all = move || view.href("/", |settings| settings.text = Some(text.get_value()));
        let more = page
            .next
            .map(|_| view! { <a class="link" href=all>"Filter the queue to all "{wording::count(page.total)}</a> });
        view! {
            {(page.total == 0).then(|| view! { <p class="hint">"None."</p> })}<AlertLinks alerts=page.items />{more}
        }
    };
    let show_events = move |events: Vec<Event>| {
        let opened = (events.len() == 1).then_some(0);
        view! { {events.is_empty().then(|| view! { <p class="hint">"None."</p> })}<EventList events opened /> }
    };
    view! {
        <header><h2>"“"<bdi>{text.get_value()}</bdi>"”"</h2></header>
        <div class="panel-scroll" tabindex="0">
            {zones}
            <section><h3>"Alerts"</h3><Loaded from=alerts children=show_alerts /></section>
            <section>
                <h3>
                    {move || if purpose.get().is_some() { "Events, of any time" } else { "Events of the last day" }}
                </h3>
                <PurposeForm purpose shows="earlier events" />
                <Loaded from=events children=show_events />
            </section>
        </div>
    }
}
