//! Asking for a report, by itself or from an alert.

use citypro_model::RawJson;
use citypro_model::api::{FilledReport, Kind, Report, ReportFormat, ReportParameter, ReportRequest, ReportTable};
use citypro_model::contract::{FieldType, pseudonym_key};
use leptos::prelude::*;

use crate::city::City;
use crate::query::QueryTabs;
use crate::ui::{
    CheckField, DataNames, Dialog, Empty, Fetched, Form, FormDraft, Loaded, Message, Notice, Page, Problem, RowTable,
    Shortfalls, StopButton, Table, Task, TextField, Value,
};
use crate::{api, browser, wording};

/// A filled report, with the route and the request that gave it.
type Filled = (String, ReportRequest, FilledReport);

#[component]
pub fn ReportsPage() -> impl IntoView {
    let row = |report: Report| {
        view! {
            <tr>
                <th scope="row" class="wrap"><ReportButton report=report.clone() alert=None /></th>
                <td class="wrap"><bdi>{report.description}</bdi></td>
                <td class="wrap"><DataNames ids=report.reads /></td>
            </tr>
        }
    };
    let list = move |all: Vec<Report>| {
        match all.is_empty() {
        true => view! { <div class="card"><Empty title="No reports are open to you" hint="A report is listed once all that it reads is granted to you." /></div> }.into_any(),
        false => view! { <Table headings=["Report", "About", "It reads"]>{all.into_iter().map(row).collect_view()}</Table> }.into_any(),
    }
    };
    view! {
        <Page title="Query" hint="Ready-made questions. An agency fills its own reports, and sends only the result.">
            <QueryTabs />
            <Loaded from=Fetched::new(|| api::list("reports", ())) children=list />
        </Page>
    }
}

#[component]
pub fn ReportButton(report: Report, alert: Option<String>) -> impl IntoView {
    let (is_open, filled) = (RwSignal::new(false), RwSignal::new(None::<Filled>));
    let (city, report, alert) = (expect_context::<City>(), StoredValue::new(report), StoredValue::new(alert));
    let title = Signal::derive(move || {
        let Report { agency, title, .. } = report.get_value();
        agency.iter().fold(title, |title, agency| format!("{}: {title}", city.title_of(Kind::Agency, agency)))
    });
    let open = move |_| {
        filled.set(None);
        is_open.set(true);
    };
    view! {
        <button class="button small wraps" on:click=open><bdi>{title}</bdi></button>
        <Dialog title is_open>
            // The form stays behind its answer, so that asking again starts from what was asked.
            <div hidden=move || filled.read().is_some()>
                <RequestForm report=report.get_value() alert=alert.get_value() filled />
            </div>
            {move || filled.get().map(|answer| view! { <Answer answer parameters=report.get_value().parameters filled /> })}
        </Dialog>
    }
}

#[component]
fn RequestForm(report: Report, alert: Option<String>, filled: RwSignal<Option<Filled>>) -> impl IntoView {
    let Report { name, description, parameters, terms, .. } = report;
    let draft = FormDraft::new(format!("report/{name}/{}", alert.as_deref().unwrap_or_default()));
    let (task, purpose, is_emergency) = (Task::default(), draft.field("purpose", String::new()), RwSignal::new(false));
    // Nobody would retype an alert's place or pseudonym.
    let is_fixed = |parameter: &ReportParameter| {
        alert.is_some()
            && parameter
                .default
                .as_ref()
                .is_some_and(|value| parameter.kind == FieldType::Point || pseudonym_key(value).is_some())
    };
    let (given, asked): (Vec<_>, Vec<_>) = parameters.into_iter().partition(is_fixed);
    let given = given.iter().map(|parameter| {
        let text = default_of(parameter).unwrap_or_default();
        let as_point = RawJson::parse(text.clone()).ok().filter(|_| parameter.kind == FieldType::Point);
        let value = as_point.or_else(|| text_as_json(&text)).map(|value| view! { <Value value /> });
        view! { <div><dt>{label(parameter)}</dt><dd>{value}</dd></div> }
    });
    let given = given.collect_view();
    let asked = Vec::from_iter(asked.into_iter().map(|parameter| {
        let initial = default_of(&parameter).unwrap_or_default();
        (draft.field(&format!("${}", parameter.name), initial), parameter)
    }));
    let fields = asked.iter().map(|(value, parameter)| {
        let placeholder = match parameter.kind {
            FieldType::Timestamp => "2025-03-01, or 2025-03-01 18:30",
            FieldType::Point => "Latitude, longitude",
            _ => "",
        };
        view! { <TextField label=label(parameter) value=*value placeholder required=parameter.default.is_none() /> }
    });
    let fields = fields.collect_view();
    let submit = move || {
        // The core would take the default too, but the form and the answer are to show it.
        for (value, parameter) in asked.iter().filter(|(value, _)| value.read().trim().is_empty()) {
            match default_of(parameter) {
                Some(default) => value.set(default),
                None => return task.problem.set(Some(format!("Fill in “{}”.", label(parameter)))),
            }
        }
        let parameters = asked
            .iter()
            .filter_map(|(value, parameter)| Some((parameter.name.clone(), text_as_json(&value.read())?)))
            .collect();
        let request = ReportRequest {
            parameters,
            purpose: Some(purpose.get()),
            alert: alert.clone(),
            emergency: is_emergency.get(),
            format: ReportFormat::Json,
        };
        let path = format!("reports/{}", api::segment(&name));
        task.ask(draft.sending(api::post(path.clone(), request.clone())), move |answer| {
            is_emergency.set(false);
            filled.set(Some((path, request, answer)));
        });
    };
    let may_override = terms.iter().any(|term| term.contains("declared emergency"));
    let terms = (!terms.is_empty()).then(|| view! {
        <Notice tone="plain">{terms.into_iter().map(|term| view! { <p dir="auto"><Message text=term /></p> }).collect_view()}</Notice>
    });
    view! {
        <Form task submit="Ask" on_submit=submit>
            <p dir="auto">{description}</p>
            <dl class="fields">{given}</dl>
            {fields}
            <TextField label="Purpose" value=purpose required=true hint="The agency sees it, and it goes in the audit log." />
            {terms}
            {may_override.then(|| view! { <CheckField label="This is an emergency, and cannot wait for approval" value=is_emergency /> })}
        </Form>
    }
}

fn default_of(parameter: &ReportParameter) -> Option<String> {
    let default = parameter.default.as_ref()?;
    Some(if parameter.kind == FieldType::Point { wording::with_places(default) } else { default.clone() })
}

fn label(parameter: &ReportParameter) -> String {
    parameter.label.clone().unwrap_or_else(|| wording::name(&parameter.name))
}

fn text_as_json(text: &str) -> Option<RawJson> {
    serde_json::value::to_raw_value(text).ok().map(RawJson)
}

#[component]
fn Answer(answer: Filled, parameters: Vec<ReportParameter>, filled: RwSignal<Option<Filled>>) -> impl IntoView {
    let ((path, request, FilledReport { title, filled_at, tables, html }), task) = (answer, Task::default());
    let table = |ReportTable { title, data, .. }| {
        view! { <h3><bdi>{title}</bdi></h3><Shortfalls notices=data.notices.clone() /><RowTable reply=data heading=wording::name /> }
    };
    let downloads = [(ReportFormat::Csv, "CSV"), (ReportFormat::Xlsx, "Excel")].map(|(format, label)| {
        let (path, request) = (path.clone(), ReportRequest { format, ..request.clone() });
        view! { <button class="button" disabled=task.is_busy on:click=move |_| task.ask(api::download(path.clone(), request.clone()), drop)>{label}</button> }
    });
    let asked = parameters.iter().filter_map(|parameter| {
        let value = request.parameters.get(&parameter.name)?.display();
        (!value.is_empty()).then(|| format!("{}: {}", label(parameter), wording::with_places(&value)))
    });
    let asked = Vec::from_iter(asked).join(" · ");
    view! {
        <p class="hint" dir="auto" hidden=asked.is_empty()>{asked.clone()}</p>
        {tables.into_iter().map(table).collect_view()}
        <Problem text=task.problem />
        <div class="heading">
            <p class="hint">"As of "{expect_context::<City>().date_and_time(filled_at)}". "<button class="link" on:click=move |_| filled.set(None)>"Ask again"</button></p>
            <div class="row">
                <StopButton task />
                {downloads}
                <button class="button" on:click=move |_| browser::save(&format!("{title}.html"), html.as_bytes())>"Save to print"</button>
            </div>
        </div>
    }
}
