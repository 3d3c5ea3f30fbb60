//! The audit log, and the transparency report made from it.

use chrono::{NaiveDate, TimeDelta};
use citypro_model::RawJson;
use citypro_model::api::{AuditEntry, AuditFilter, Kind, ReportPeriod, Transparency};
use leptos::prelude::*;
use leptos_router::components::Outlet;
use leptos_router::hooks::{use_navigate, use_query_map};

use crate::city::City;
use crate::readings::OutcomeBadge;
use crate::ui::{DataNames, Empty, Fetched, LinkTabs, Loaded, Page, Table, TextField, readable};
use crate::{api, browser, wording};

const PAGE_ENTRIES: u32 = 50;

#[component]
pub fn AuditPage() -> impl IntoView {
    view! {
        <Page title="Audit" hint="Every look and every change. To prove that the log is whole, run citypro audit verify.">
            <LinkTabs label="The audit's pages" links=[("/audit", "Log"), ("/audit/readers", "Who saw what"), ("/audit/report", "Transparency report")] />
            <Outlet />
        </Page>
    }
}

#[component]
pub fn AuditLog() -> impl IntoView {
    let (city, query, navigate) = (expect_context::<City>(), use_query_map(), use_navigate());
    const NAMES: [&str; 6] = ["actor", "action", "feed", "text", "from", "to"];
    let asked = Memo::new(move |_| NAMES.map(|name| query.read().get(name)));
    let entries = Fetched::new(move || {
        let [actor, action, feed, text, from, to] = asked.get();
        let (from, to) = (from.and_then(|day| city.start_of(&day, 0)), to.and_then(|day| city.start_of(&day, 1)));
        let feed = feed.map(|name| city.id_of(Kind::Feed, &name));
        let (action, before) =
            (action.map(|own| own.to_lowercase()), query.read().get("before").and_then(|own| own.parse().ok()));
        api::list(
            "audit",
            AuditFilter { before, actor, action, feed, text, from, to, outcome: None, limit: Some(PAGE_ENTRIES) },
        )
    });
    let fields @ [actor, action, feed, text, from, to] = NAMES.map(|_| RwSignal::new(String::new()));
    Effect::new(move || fields.iter().zip(asked.get()).for_each(|(field, value)| field.set(value.unwrap_or_default())));
    let address = |values: [Option<String>; 6], before: Option<i64>| {
        let pairs = NAMES.into_iter().zip(values).chain([("before", before.map(|before| before.to_string()))]);
        api::with_query(
            "/audit",
            Vec::from_iter(pairs.filter(|(_, value)| value.as_ref().is_some_and(|value| !value.is_empty()))),
        )
    };
    let apply = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        navigate(&address(fields.map(|field| Some(field.get().trim().to_owned())), None), Default::default());
        entries.reload();
    };
    let row = move |AuditEntry { sequence, at, actor, action, subject, purpose, feeds, outcome, rows, redacted }| {
        const SHOWN_CHARACTERS: usize = 160;
        let subject = in_words(&action, subject, city);
        let subject = match subject.char_indices().nth(SHOWN_CHARACTERS) {
            Some((end, _)) => view! { <details><summary><bdi>{subject[..end].to_owned()}"…"</bdi></summary><pre class="code">{subject.clone()}</pre></details> }.into_any(),
            None => view! { <bdi>{subject}</bdi> }.into_any(),
        };
        let rows = rows.map(|rows| view! { <small>{wording::amount(rows, "row")}</small> });
        let seen = (!feeds.is_empty()).then(|| (view! { <DataNames ids=feeds /> }, rows));
        view! {
            <tr>
                <td>{city.date_and_time(at)}<small>"Entry "{sequence}</small></td>
                <th scope="row" class="wrap"><bdi>{actor}</bdi></th>
                <td class="wrap">{wording::capitalised(&action)}{outcome.map(|outcome| view! { <OutcomeBadge outcome /> })}</td>
                <td class="wrap wide">{subject}{redacted.then(|| view! { <small>"An erasure has taken a value out of it."</small> })}</td>
                <td class="wrap">{seen}</td>
                <td class="wrap"><bdi>{purpose}</bdi></td>
            </tr>
        }
    };
    let list = move |all: Vec<AuditEntry>| {
        let Some(last) = all.last() else {
            return view! { <div class="card"><Empty title="No entries match" hint="A user, an action and a feed must be spelt in full." /></div> }.into_any();
        };
        let earlier = address(asked.get_untracked(), Some(last.sequence));
        let earlier = (all.len() == PAGE_ENTRIES as usize)
            .then(|| view! { <div class="row end"><a class="button" href=earlier>"Earlier entries"</a></div> });
        view! { <Table headings=["When", "Who", "Did", "What", "Data", "Purpose"]>{all.into_iter().map(row).collect_view()}</Table>{earlier} }.into_any()
    };
    view! {
        <form class="row bottom audit-filters" on:submit=apply>
            <TextField label="User" value=actor placeholder="Anyone" />
            <TextField label="Action" value=action placeholder="Such as query" />
            <TextField label="Feed" value=feed placeholder="Any" />
            <TextField label="Text" value=text placeholder="In what, or why" />
            <TextField label="From" value=from kind="date" /><TextField label="To" value=to kind="date" />
            <button class="button" type="submit">"Filter"</button>
        </form>
        <Loaded from=entries children=list />
    }
}

/// The log keeps a report's values and a silence's terms as JSON. SQL stays exactly as it was asked.
fn in_words(action: &str, subject: String, city: City) -> String {
    let respelt = |start: usize| {
        let mut values = serde_json::Deserializer::from_str(&subject[start..]).into_iter::<RawJson>();
        let term = |(name, value): (String, RawJson)| {
            let area = serde_json::from_str(value.text()).ok().map(|area| wording::area(&area));
            let text = area.unwrap_or_else(|| wording::with_places(&readable(&value, city)));
            (!value.display().is_empty()).then(|| format!(" · {}: {text}", wording::name(&name)))
        };
        let terms = String::from_iter(values.next()?.ok()?.members().into_iter().filter_map(term));
        let what = subject[..start].trim_end_matches(": ").trim_end_matches(", with ").trim_end_matches(" as Json");
        Some(format!("{what}{terms}{}", &subject[start + values.byte_offset()..]))
    };
    match action {
        "report" | "silence" => subject.find('{').and_then(respelt).unwrap_or(subject),
        _ if action.starts_with("ask agency") => wording::with_places(&subject),
        _ if action.starts_with("agency ") || action.starts_with("approve") => wording::plain(&subject),
        _ => subject,
    }
}

#[component]
pub fn AuditReport() -> impl IntoView {
    let today = expect_context::<City>().now.get_untracked().date_naive();
    let [from, to] = [today - TimeDelta::days(29), today].map(|day| RwSignal::new(day.to_string()));
    let period = Memo::new(move |_| {
        let [from, to] = [from, to].map(|day| day.read().parse::<NaiveDate>().unwrap_or(today));
        ReportPeriod { from: from.min(to), to }
    });
    let report = Fetched::<Transparency>::new(move || api::get("audit/report", period.get()));
    let save = move |_| {
        report.value.read().iter().for_each(|report| browser::save("transparency-report.html", report.html.as_bytes()))
    };
    let parts = |report: Transparency| {
        let headings = [
            ("feeds", "What was collected, shared and erased"),
            ("looks", "Looks at each feed and dataset"),
            ("queries", "Queries, by purpose"),
            ("trials", "Rules tried on stored rows, by purpose"),
            ("reports", "Reports, by purpose"),
            ("views", "Views, by purpose"),
            ("notifications", "Alerts sent by mail or webhook"),
            ("not_given", "Requests that gave nothing"),
            ("alerts", "Alerts"),
            ("actions", "All entries of the audit log"),
        ];
        let figures = report.figures.members();
        let part = |wanted: &str| figures.iter().find(|(name, _)| name == wanted).map(|(_, part)| part);
        let [first, last] = ["from", "to"].map(|end| part(end).map(RawJson::display).unwrap_or_default());
        let parts = headings.map(
            |(name, heading)| view! { <h3>{heading}</h3><Figures rows=part(name).map(as_rows).unwrap_or_default() /> },
        );
        view! { <p>{format!("The transparency report from {first} to {last}, both included, in UTC.")}</p>{parts} }
    };
    view! {
        <div class="heading unprinted">
            <div class="row"><TextField label="From (UTC)" value=from kind="date" /><TextField label="To" value=to kind="date" /></div>
            <div class="row">
                <button class="button" on:click=|_| _ = window().print()>"Print"</button>
                <button class="button primary" on:click=save>"Save to publish"</button>
            </div>
        </div>
        <Loaded from=report children=parts />
    }
}

/// A part of the report is a list of rows, or counts by name.
fn as_rows(part: &RawJson) -> Vec<RawJson> {
    let count = |(name, count): (String, RawJson)| {
        RawJson::parse(format!("{{\"kind\":{},\"count\":{}}}", serde_json::Value::from(name), count.text())).ok()
    };
    serde_json::from_str(part.text()).unwrap_or_else(|_| part.members().into_iter().filter_map(count).collect())
}

/// Each row is an object, with the same members.
#[component]
fn Figures(rows: Vec<RawJson>) -> impl IntoView {
    let Some(first) = rows.first() else { return view! { <p class="hint">"None in this period."</p> }.into_any() };
    let number = |value: &RawJson| value.text().parse::<u64>().ok();
    let headings = Vec::from_iter(
        first
            .members()
            .iter()
            .map(|(name, value)| format!("{}{}", if number(value).is_some() { "#" } else { "" }, wording::name(name))),
    );
    let cell = move |(_, value): (String, RawJson)| match number(&value) {
        Some(count) => view! { <td class="number" class:zero=count == 0>{wording::count(count)}</td> }.into_any(),
        None => match serde_json::from_str::<Vec<String>>(value.text()) {
            Ok(names) => view! { <td class="wrap">{wording::list(names)}</td> }.into_any(),
            Err(_) => view! { <td class="wrap"><bdi>{value.display()}</bdi></td> }.into_any(),
        },
    };
    let rows =
        rows.iter().map(|row| view! { <tr>{row.members().into_iter().map(cell).collect_view()}</tr> }).collect_view();
    view! { <Table headings>{rows}</Table> }.into_any()
}
