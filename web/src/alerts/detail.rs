//! One alert: what it is about, why it was raised, and what has been done.

use citypro_model::api::{Alert, AlertStatus, PLATFORM_RULES};
use leptos::prelude::*;
use leptos_router::hooks::use_params_map;

use super::actions::Actions;
use super::evidence::{Evidence, Surroundings};
use super::facts::Facts;
use super::history::History;
use super::incident::IncidentMembers;
use super::reports::Reports;
use super::rows::marks;
use super::{Alerts, Choices, path};
use crate::city::City;
use crate::room::{AlertTab, Panel, View};
use crate::ui::{Badge, Fetched, Fields, Loading, Problem, Purpose, PurposeForm, SeverityMark, Tabs};
use crate::{api, wording};

#[component]
pub fn AlertPanel() -> impl IntoView {
    let (alerts, parameters) = (expect_context::<Alerts>(), use_params_map());
    let id = Memo::new(move |_| parameters.read().get("id").unwrap_or_default());
    let fetched = Fetched::<Alert>::new(move || api::get(path(&id.read()), ())).following(alerts.changed);
    // Another alert's buttons must never stand under this one's address.
    let current = Memo::new(move |_| fetched.value.get().filter(|alert| alert.id == *id.read()));
    Effect::new(move || alerts.selected.set(current.get()));
    on_cleanup(move || _ = alerts.selected.try_set(None));

    // What is inside is made once for each alert, so that a change to it loses nobody's typing.
    let shown = Memo::new(move |_| current.read().as_ref().map(|alert| alert.id.clone()));
    let content = move || match shown.get().and(current.get_untracked()) {
        Some(first) => {
            let alert = Memo::new(move |last: Option<&Alert>| {
                let last = last.unwrap_or(&first);
                current.get().filter(|alert| alert.id == last.id).unwrap_or_else(|| last.clone())
            });
            view! { <Detail alert /> }.into_any()
        }
        None => view! {
            <header><h2>"Alert"</h2><Problem text=fetched.problem /></header>
            <Show when=move || fetched.problem.read().is_none()><Loading /></Show>
        }
        .into_any(),
    };
    view! { <Panel label="Alert">{content}</Panel> }
}

#[component]
fn Detail(alert: Memo<Alert>) -> impl IntoView {
    let (city, view) = (expect_context::<City>(), expect_context::<View>());
    let purpose = Purpose::default();
    provide_context(purpose);
    let heading = move || {
        let alert = alert.get();
        let (tone, status_text) = match (alert.status, alert.outcome) {
            (_, Some(outcome)) => ("good", format!("Resolved: {}", wording::outcome(outcome).to_lowercase())),
            (AlertStatus::Open, _) => ("warning", wording::status_text(&alert)),
            _ => ("accent", wording::status_text(&alert)),
        };
        let matches = (alert.count > 1).then(|| format!("{} matches", wording::count(alert.count)));
        let facts =
            alert.zones.iter().cloned().chain(matches).map(|fact| view! { " · "<bdi>{fact}</bdi> }).collect_view();
        view! {
            <p class="badges">
                <SeverityMark severity=alert.severity /><strong>{wording::severity(alert.severity)}</strong>
                <Badge tone text=status_text />{marks(&alert)}
            </p>
            <h2><bdi>{alert.title}</bdi></h2>
            <p class="hint">{city.date_and_time(alert.time)}{facts}</p>
        }
    };
    let tabs = [(None, "Evidence"), (Some(AlertTab::Nearby), "Nearby"), (Some(AlertTab::History), "Notes and history")];
    let tab = view.watch(|settings| settings.tab);
    let body = move || match tab.get() {
        None => view! { <IncidentMembers alert /><Finding alert /><Reports alert /><Evidence alert /> }.into_any(),
        Some(AlertTab::Nearby) => view! { <Surroundings alert /> }.into_any(),
        Some(AlertTab::History) => view! { <History alert /> }.into_any(),
    };
    view! {
        <header>{heading}<Actions alert /></header>
        <Tabs label="About this alert" chosen=view.bind(|settings| &mut settings.tab) options=tabs />
        <div class="panel-scroll" tabindex="0">
            <Show when=move || purpose.get().is_some()><section><PurposeForm purpose shows="the rows behind it" /></section></Show>
            {body}
        </div>
    }
}

#[component]
fn Finding(alert: Memo<Alert>) -> impl IntoView {
    let (choices, rule) = (expect_context::<Choices>(), alert.read_untracked().rule.clone());
    let (name, data) = (wording::rule(&rule), Memo::new(move |_| alert.read().data.clone()));
    let is_of_platform = PLATFORM_RULES.contains(&rule.as_str());
    let description = move || {
        let rules = choices.rules.value.read();
        rules.iter().flatten().find(|listed| listed.name == rule).map(|rule| rule.settings.description.clone())
    };
    view! {
        <section class="finding">
            <h3>"Rule: "{name}</h3>
            <p dir="auto">{description}</p>
            {move || match is_of_platform {
                true => view! { <Facts facts=data.get() /> }.into_any(),
                false => view! { <Fields row=data.get() /> }.into_any(),
            }}
        </section>
    }
}
