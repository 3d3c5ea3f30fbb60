//! Asking an agency for a report that follows from an alert.

use citypro_model::RawJson;
use citypro_model::api::{Alert, FilledReport, Report, ReportParameter, ReportRequest, ReportTable};
use citypro_model::contract::{FieldType, pseudonym_key};
use leptos::prelude::*;

use super::{Choices, path};
use crate::city::City;
use crate::ui::{CheckField, Dialog, Fetched, Form, Loaded, Notice, Table, Task, TextField, Value};
use crate::{api, browser, wording};

/// The saved page has them all.
const MOST_ROWS: usize = 200;

#[component]
pub fn Reports(alert: Memo<Alert>) -> impl IntoView {
    let (choices, Alert { id, rule, .. }) = (expect_context::<Choices>(), alert.get_untracked());
    let has_reports = Memo::new(move |_| {
        choices
            .rules
            .value
            .read()
            .iter()
            .flatten()
            .any(|listed| listed.name == rule && !listed.settings.reports.is_empty())
    });
    let id = StoredValue::new(id);
    let buttons = move |reports: Vec<Report>| {
        let none =
            reports.is_empty().then(|| view! { <p class="hint">"None of this rule's reports is open to you now."</p> });
        view! {
            <div class="row">
                {none}{reports.into_iter().map(|report| view! { <Asking report alert=id /> }).collect_view()}
            </div>
        }
    };
    move || {
        has_reports.get().then(|| {
            let reports = Fetched::new(move || api::list(format!("{}/reports", path(&id.read_value())), ()));
            view! { <section><h3>"Ask for a report"</h3><Loaded from=reports children=buttons /></section> }
        })
    }
}

#[component]
fn Asking(report: Report, alert: StoredValue<String>) -> impl IntoView {
    let (is_open, filled) = (RwSignal::new(false), RwSignal::new(None::<FilledReport>));
    let title =
        report.agency.iter().fold(report.title.clone(), |title, agency| format!("{}: {title}", wording::name(agency)));
    let (label, report) = (title.clone(), StoredValue::new(report));
    let open = move |_| {
        filled.set(None);
        is_open.set(true);
    };
    view! {
        <button class="button small wraps" on:click=open><bdi>{label}</bdi></button>
        <Dialog title is_open>
            {move || match filled.get() {
                Some(answer) => view! { <Answer answer /> }.into_any(),
                None => view! { <RequestForm report=report.get_value() alert filled /> }.into_any(),
            }}
        </Dialog>
    }
}

#[component]
fn RequestForm(report: Report, alert: StoredValue<String>, filled: RwSignal<Option<FilledReport>>) -> impl IntoView {
    let Report { name, description, parameters, terms, .. } = report;
    let (task, purpose, is_emergency) = (Task::default(), RwSignal::new(String::new()), RwSignal::new(false));
    // Nobody would retype a place or a pseudonym.
    let is_fixed = |parameter: &ReportParameter| {
        parameter
            .default
            .as_ref()
            .is_some_and(|value| parameter.kind == FieldType::Point || pseudonym_key(value).is_some())
    };
    let (given, asked): (Vec<_>, Vec<_>) = parameters.into_iter().partition(is_fixed);
    let label = |parameter: &ReportParameter| parameter.label.clone().unwrap_or_else(|| wording::name(&parameter.name));
    let given = given.iter().map(|parameter| {
        let value =
            text_as_json(parameter.default.as_deref().unwrap_or_default()).map(|value| view! { <Value value /> });
        view! { <div><dt>{label(parameter)}</dt><dd>{value}</dd></div> }
    });
    let given = given.collect_view();
    let asked = Vec::from_iter(asked.iter().map(|parameter| {
        (parameter.name.clone(), label(parameter), RwSignal::new(parameter.default.clone().unwrap_or_default()))
    }));
    let fields =
        asked.iter().cloned().map(|(_, label, value)| view! { <TextField label value required=true /> }).collect_view();
    let submit = move || {
        let request = ReportRequest {
            parameters: asked
                .iter()
                .filter_map(|(name, _, value)| Some((name.clone(), text_as_json(&value.read())?)))
                .collect(),
            purpose: Some(purpose.get()),
            alert: Some(alert.get_value()),
            emergency: is_emergency.get(),
            ..ReportRequest::default()
        };
        task.run(api::post(format!("reports/{}", api::segment(&name)), request), move |answer| {
            filled.set(Some(answer))
        });
    };
    let terms = (!terms.is_empty()).then(|| {
        view! {
            <details class="terms">
                    <summary>"The agency's terms"</summary>
                    <ul>{terms.into_iter().map(|term| view! { <li dir="auto">{term}</li> }).collect_view()}</ul>
                    <CheckField label="This is an emergency, and cannot wait for approval" value=is_emergency />
                </details>
        }
    });
    view! {
        <Form task submit="Ask" on_submit=submit>
            <p dir="auto">{description}</p>
            <dl class="fields">{given}</dl>
            {fields}
            <TextField label="Purpose" value=purpose required=true
                hint="The agency sees it, and it goes in the audit log." />
            {terms}
        </Form>
    }
}

fn text_as_json(text: &str) -> Option<RawJson> {
    serde_json::value::to_raw_value(text).ok().map(RawJson)
}

#[component]
fn Answer(answer: FilledReport) -> impl IntoView {
    let FilledReport { title, filled_at, tables, html } = answer;
    let table = |ReportTable { title, data, .. }| {
        let row = |row: &RawJson| {
            let cells = serde_json::from_str::<Vec<RawJson>>(row.text()).unwrap_or_default().into_iter();
            view! { <tr>{cells.map(|value| view! { <td><Value value /></td> }).collect_view()}</tr> }
        };
        let rows = data.rows.iter().take(MOST_ROWS).map(row).collect_view();
        let headings = Vec::from_iter(data.columns.iter().map(|column| wording::name(&column.name)));
        let note = match data.rows.len() {
            0 => Some("No rows.".to_owned()),
            count => {
                (count > MOST_ROWS).then(|| format!("The first {MOST_ROWS} of {} rows.", wording::count(count as u64)))
            }
        };
        let notices = data
            .notices
            .into_iter()
            .map(|notice| view! { <Notice tone="warning">{wording::sentence(&notice)}</Notice> });
        view! {
            <h3><bdi>{title}</bdi></h3>
            {notices.collect_view()}
            <Table headings>{rows}</Table>
            {note.map(|note| view! { <p class="hint">{note}</p> })}
        }
    };
    view! {
        {tables.into_iter().map(table).collect_view()}
        <div class="heading">
            <p class="hint">"As of "{expect_context::<City>().date_and_time(filled_at)}</p>
            <button class="button" on:click=move |_| browser::save(&format!("{title}.html"), html.as_bytes())>
                "Save to print"
            </button>
        </div>
    }
}
