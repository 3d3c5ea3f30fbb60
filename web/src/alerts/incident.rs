//! Alerts about one happening.

use std::collections::BTreeSet;

use citypro_model::api::{Alert, AlertFilter, AlertPage, AlertQueue, Bounds, NewIncident};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use super::{AlertLinks, Alerts, path};
use crate::api::{self, Reply};
use crate::city::City;
use crate::room::View;
use crate::ui::{ChoicesField, Empty, Fetched, Form, Loaded, Problem, Task};

const MOST_SHOWN: usize = 12;
/// About a kilometre.
const NEAR_DEGREES: f64 = 0.01;

#[component]
pub fn IncidentMembers(alert: Memo<Alert>) -> impl IntoView {
    let (alerts, view, task) = (expect_context::<Alerts>(), expect_context::<View>(), Task::default());
    let (id, incident) =
        (StoredValue::new(alert.read_untracked().id.clone()), Memo::new(move |_| alert.read().incident));
    let section = move |number: i64| {
        let members = Fetched::new(move || async move {
            let filter = AlertFilter { incident: Some(number), limit: Some(MOST_SHOWN as u32), ..Default::default() };
            let members = api::get::<AlertPage>("alerts", filter).await?.items.into_iter();
            Ok(Vec::from_iter(members.filter(|member| member.id != *id.read_value())))
        })
        .following(alerts.changed);
        let separate =
            move |_| task.run(api::delete(format!("{}/incident", path(&id.read_value()))), move |()| alerts.refresh());
        view! {
            <section>
                <h3>"Also in incident "{number}</h3>
                <Loaded from=members let:alerts><AlertLinks alerts /></Loaded>
                <Problem text=task.problem />
                <p class="row more-actions">
                    <button on:click=move |_| view.change(|settings| settings.incident = Some(number))>
                        "Show only this incident"
                    </button>
                    <button on:click=separate>"Take this alert out"</button>
                </p>
            </section>
        }
    };
    move || incident.get().map(section)
}

#[component]
pub fn GatherForm(alert: Alert, on_done: UnsyncCallback<()>) -> impl IntoView {
    let (city, task, chosen) = (expect_context::<City>(), Task::default(), RwSignal::new(BTreeSet::new()));
    let alert = StoredValue::new(alert);
    let others = Fetched::new(move || candidates(alert.get_value()));
    let submit = move || {
        let alerts = chosen.get().into_iter().chain([alert.get_value().id]).collect();
        task.run(api::post("incidents", NewIncident { alerts }), move |IgnoredAny| on_done.run(()));
    };
    let option = move |other: Alert| {
        let away = metres_between(&alert.read_value(), &other).map(|metres| format!(", {metres:.0} m away"));
        (other.id, format!("{} ({}{})", other.title, city.when(other.time), away.unwrap_or_default()))
    };
    let form = move |others: Vec<Alert>| match Vec::from_iter(others.into_iter().map(option)) {
        options if options.is_empty() => view! {
            <Empty title="No other alerts" hint="Every other one is resolved." />
        }
        .into_any(),
        options => view! {
            <Form task submit="Gather" on_submit=submit>
                <div class="one-per-line">
                    <ChoicesField label="Alerts about the same happening" value=chosen options />
                </div>
            </Form>
        }
        .into_any(),
    };
    view! { <Loaded from=others children=form /> }
}

fn metres_between(one: &Alert, other: &Alert) -> Option<f64> {
    Some(one.place?.metres_to(other.place?))
}

/// Alerts that are not resolved: those nearby first, and then those nearest in time.
async fn candidates(alert: Alert) -> Reply<Vec<Alert>> {
    let near = alert.place.map(|place| Bounds {
        west: place.lon - NEAR_DEGREES,
        south: place.lat - NEAR_DEGREES,
        east: place.lon + NEAR_DEGREES,
        north: place.lat + NEAR_DEGREES,
    });
    let mut found = Vec::<Alert>::new();
    for bbox in near.map(Some).into_iter().chain([None]) {
        let already = found.len();
        for queue in [AlertQueue::Waiting, AlertQueue::InHand] {
            let filter = AlertFilter { queue: Some(queue), bbox, limit: Some(50), ..Default::default() };
            let mut page = api::get::<AlertPage>("alerts", filter).await?.items;
            let is_gathered =
                |other: &Alert| other.id == alert.id || (other.incident.is_some() && other.incident == alert.incident);
            page.retain(|other| !is_gathered(other) && found.iter().all(|known| known.id != other.id));
            found.extend(page);
        }
        found[already..].sort_by_key(|other| (other.time - alert.time).abs());
    }
    found.truncate(MOST_SHOWN);
    Ok(found)
}
