//! One box that finds zones, alerts, and whatever the feeds say: incident numbers, units and addresses.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use citypro_model::api::{Alert, AlertFilter, AlertPage, EventPage, EventSearch, Zone};
use citypro_model::search::fold;
use leptos::html::Input;
use leptos::prelude::*;

use super::{EventList, Panel, View, on_key};
use crate::alerts::{AlertLinks, Choices};
use crate::city::City;
use crate::ui::{Fetched, Icon, Loaded, Problem, Purpose, PurposeForm};
use crate::{api, wording};

const MOST_ALERTS: u32 = 5;
const MOST_CITING: usize = 100;
/// Of each feed.
const MOST_EVENTS: u32 = 100;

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
    let most_events = RwSignal::new(None);
    let alerts = Fetched::<AlertPage>::new(move || {
        api::get("alerts", AlertFilter { text: Some(text.get_value()), limit: Some(MOST_ALERTS), ..Default::default() })
    });
    let events = Fetched::<EventPage>::new(move || {
        let purpose = purpose.get();
        let from = purpose.is_none().then(|| city.now.get_untracked() - TimeDelta::days(1));
        api::get(
            "events",
            EventSearch { text: Some(text.get_value()), from, purpose, limit: most_events.get(), ..Default::default() },
        )
    });
    // An alert need not repeat what its rows say, such as their address.
    let citing = Fetched::<Vec<Alert>>::new(move || {
        let found = events.value.get().into_iter().flat_map(|page| page.items).flat_map(|event| event.alerts);
        let ids = Vec::from_iter(BTreeSet::from_iter(found).into_iter().take(MOST_CITING)).join(",");
        let filter = AlertFilter { ids: Some(ids.clone()), ..Default::default() };
        async move { if ids.is_empty() { Ok(Vec::new()) } else { api::list("alerts", filter).await } }
    });
    let zones = move || {
        let mut zones = choices.zones.value.get()?;
        zones.retain(|zone| fold(&zone.name).contains(&fold(&text.read_value())));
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
        let shown = move || {
            let mut alerts = page.items.clone();
            alerts.extend(
                citing
                    .value
                    .get()
                    .into_iter()
                    .flatten()
                    .filter(|alert| page.items.iter().all(|own| own.id != alert.id)),
            );
            let is_settled =
                events.value.read().as_ref().is_some_and(|page| page.items.iter().all(|event| event.alerts.is_empty()));
            view! { {(alerts.is_empty() && is_settled).then(|| view! { <p class="hint">"None."</p> })}<AlertLinks alerts /> }
        };
        view! { {shown}<Problem text=citing.problem />{more} }
    };
    let show_events = move |EventPage { items: events, truncated }| {
        let opened = (events.len() == 1).then_some(0);
        let more = truncated.then(|| match most_events.get_untracked() {
            None => view! {
                <p class="hint">"These are only the latest of each feed. "<button class="link" on:click=move |_| most_events.set(Some(MOST_EVENTS))>"Show more"</button></p>
            }
            .into_any(),
            Some(most) => view! { <p class="hint">{format!("A feed has more than these {most}. Narrow the search.")}</p> }.into_any(),
        });
        view! { {events.is_empty().then(|| view! { <p class="hint">"None."</p> })}<EventList events opened />{more} }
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
