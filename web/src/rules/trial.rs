//! What a rule would have raised.

use chrono::TimeDelta;
use citypro_model::api::{Trial, TrialRequest, TrialTable, TrialTables};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::editor::Fields;
use crate::city::City;
use crate::ui::{
    self, Chart, Drawing, Message, Notice, Problem, Section, SelectField, ShapeMap, StopButton, Table, Task, TextField,
};
use crate::{api, wording};

const ALERTS_LISTED: usize = 10;

/// It also runs when `tried` fires.
#[component]
pub fn TrialSection(fields: Fields, tried: Trigger) -> impl IntoView {
    let (city, purpose) = (expect_context::<City>(), RwSignal::new(String::new()));
    let (task, days, trial) = (Task::default(), RwSignal::new(Some(7)), RwSignal::new(None::<Trial>));
    let inputs = move || (fields.sql.get(), fields.key.get(), days.get());
    let tried_with = RwSignal::new(None);
    let is_current = Memo::new(move |_| *tried_with.read() == Some(inputs()));
    city.on_revocation(move || trial.set(None));
    let run = move || {
        if task.is_busy.get_untracked() {
            return;
        }
        let request = untrack(|| TrialRequest {
            sql: fields.sql.get(),
            key: fields.key.get().into_iter().collect(),
            from: days.get().map(|days| city.now.get() - TimeDelta::days(days)),
            to: None,
            tables: TrialTables::Present,
            purpose: Some(purpose.get()),
        });
        trial.set(None);
        tried_with.set(Some(untrack(inputs)));
        task.ask(api::post("trials", request), move |outcome| trial.set(Some(outcome)));
    };
    Effect::watch(move || tried.track(), move |(), _, _| run(), false);
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        run();
    };
    let spans = [
        (Some(1), "The last day"),
        (Some(7), "The last week"),
        (Some(30), "The last 30 days"),
        (None, "All that is stored"),
    ];
    view! {
        <Section title="Try it on history">
            <form class="row bottom" on:submit=submit>
                <SelectField label="Over" value=days options=Vec::from(spans.map(|(days, text)| (days, text.to_owned()))) />
                <div class="grows"><TextField label="Purpose" value=purpose required=true placeholder="Why you need this, for the audit log" /></div>
                <button class="button" type="submit" disabled=task.is_busy>"Try it"</button>
                <StopButton task />
            </form>
            <Problem text=task.problem />
            <Show when=move || task.is_busy.get()><p class="loading" role="status">"Running…"</p></Show>
            {move || trial.get().map(|trial| match is_current.get() {
                true => view! { <Findings trial /> }.into_any(),
                false => view! { <p class="hint" role="status">"The rule or the period has changed since the trial. Try it again."</p> }.into_any(),
            })}
        </Section>
    }
}

#[component]
fn Findings(trial: Trial) -> impl IntoView {
    let (Trial { rows_read, results, alerts, hours, first, tables, notices }, city) = (trial, expect_context::<City>());
    let [alerts, results, rows] =
        [(alerts, "alert"), (results, "result"), (rows_read, "row")].map(|(count, what)| wording::amount(count, what));
    let drawing = Drawing::counts_by_time(
        "Hour",
        "Alerts",
        &city.zone_name(),
        hours.iter().map(|hour| (hour.start.timestamp(), hour.count)),
    );
    let when = (!hours.is_empty()).then(|| view! { <Chart label="Alerts by the hour" drawing /> });
    let points = first.iter().filter_map(|alert| alert.place).map(|place| {
        json!({ "type": "Feature", "properties": {}, "geometry": { "type": "Point", "coordinates": [place.lon, place.lat] } })
    });
    let points = Vec::from_iter(points);
    let places = (!points.is_empty()).then(|| {
        let geojson = json!({ "type": "FeatureCollection", "features": Value::from(points) });
        view! { <ShapeMap label="Where they would have been" geojson /> }
    });
    let listed = first.first().map(|example| {
        let headings = Vec::from_iter(example.data.members().into_iter().map(|(name, _)| format!(" {name}")));
        let cells =
            |row: Vec<_>| row.into_iter().map(|(_, value)| view! { <td><ui::Value value /></td> }).collect_view();
        let rows = first
            .iter()
            .take(ALERTS_LISTED)
            .map(|alert| view! { <tr>{cells(alert.data.members())}</tr> })
            .collect_view();
        view! { <p class="hint">"The first of them:"</p><Table headings>{rows}</Table> }
    });
    let describe = move |TrialTable { name, versions }| {
        let saved = versions.last().copied().flatten().map(|at| format!(", saved {}", city.moment(at)));
        let name = city.data_name(&name);
        view! { <p class="hint">{format!("It used the present version of {name}{}.", saved.unwrap_or_default())}</p> }
    };
    view! {
        <p role="status">"It would have raised "<strong>{alerts}</strong>{format!(", from {results} in {rows}.")}</p>
        {tables.into_iter().map(describe).collect_view()}
        {notices.into_iter().map(|text| view! { <Notice tone="warning"><Message text /></Notice> }).collect_view()}
        <div class="columns halves">{when}{places}</div>
        {listed}
    }
}
