//! The audit log, and the transparency report made from it.

use chrono::{NaiveDate, TimeDelta};
use citypro_model::RawJson;
use citypro_model::api::{AuditEntry, AuditFilter, ReportPeriod, Transparency};
use leptos::prelude::*;
use leptos_router::components::Outlet;
use leptos_router::hooks::{use_navigate, use_query_map};

use crate::city::City;
use crate::ui::{Empty, Fetched, LinkTabs, Loaded, Page, Table, TextField};
use crate::{api, browser, wording};

const PAGE_ENTRIES: u32 = 50;

#[component]
pub fn AuditPage() -> impl IntoView {
    view! {
        <Page title="Audit" hint="Every look and every change. To prove that the log is whole, run citypro audit verify.">
            <LinkTabs label="The audit's pages" links=[("/audit", "Log"), ("/audit/report", "Transparency report")] />
            <Outlet />
        </Page>
    }
}

#[component]
pub fn AuditLog() -> impl IntoView {
    let (city, query, navigate) = (expect_context::<City>(), use_query_map(), use_navigate());
    let filter = Memo::new(move |_| {
        let [actor, action, before] = ["actor", "action", "before"].map(|name| query.read().get(name));
        AuditFilter { before: before.and_then(|before| before.parse().ok()), actor, action, limit: None }
    });
    let entries = Fetched::new(move || api::list("audit", AuditFilter { limit: Some(PAGE_ENTRIES), ..filter.get() }));
    let (actor, action) = (RwSignal::new(String::new()), RwSignal::new(String::new()));
    Effect::new(move || {
        actor.set(filter.get().actor.unwrap_or_default());
        action.set(filter.get().action.unwrap_or_default());
    });
    let apply = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let [actor, action] = [actor.get(), action.get().to_lowercase()]
            .map(|text| Some(text.trim().to_owned()).filter(|text| !text.is_empty()));
        navigate(
            &api::with_query("/audit", AuditFilter { actor, action, ..AuditFilter::default() }),
            Default::default(),
        );
        entries.reload();
    };
    let row = move |AuditEntry { sequence, at, actor, action, subject, purpose }| {
        const SHOWN_CHARACTERS: usize = 110;
        let subject = match subject.char_indices().nth(SHOWN_CHARACTERS) {
            Some((end, _)) => view! { <details><summary><bdi>{subject[..end].to_owned()}"…"</bdi></summary><pre class="code">{subject.clone()}</pre></details> }.into_any(),
            None => view! { <bdi>{subject}</bdi> }.into_any(),
        };
        view! {
            <tr>
                <td>{city.date_and_time(at)}<small>"Entry "{sequence}</small></td>
                <th scope="row"><bdi>{actor}</bdi></th>
                <td>{wording::capitalised(&action)}</td>
                <td class="wrap">{subject}</td>
                <td class="wrap"><bdi>{purpose}</bdi></td>
            </tr>
        }
    };
    let list = move |all: Vec<AuditEntry>| {
        let Some(last) = all.last() else {
            return view! { <div class="card"><Empty title="No entries match" hint="A user and an action must be spelt in full." /></div> }.into_any();
        };
        let earlier = api::with_query("/audit", AuditFilter { before: Some(last.sequence), ..filter.get_untracked() });
        let earlier = (all.len() == PAGE_ENTRIES as usize)
            .then(|| view! { <div class="row end"><a class="button" href=earlier>"Earlier entries"</a></div> });
        view! { <Table headings=["When", "Who", "Did", "What", "Purpose"]>{all.into_iter().map(row).collect_view()}</Table>{earlier} }.into_any()
    };
    view! {
        <form class="row bottom" on:submit=apply>
            <TextField label="User" value=actor placeholder="Anyone" />
            <TextField label="Action" value=action placeholder="Such as query" />
            <button class="button" type="submit">"Filter"</button>
        </form>
        <Loaded from=entries children=list />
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
            ("feeds", "What was collected"),
            ("queries", "Queries, by purpose"),
            ("views", "Views, by purpose"),
            ("alerts", "Alerts"),
        ];
        let figures = report.figures.members();
        let rows = |wanted: &str| {
            figures.iter().find(|(name, _)| name == wanted).and_then(|(_, rows)| serde_json::from_str(rows.text()).ok())
        };
        headings.map(|(name, heading)| view! { <h3>{heading}</h3><Figures rows=rows(name).unwrap_or_default() /> })
    };
    view! {
        <div class="heading">
            <div class="row"><TextField label="From (UTC)" value=from kind="date" /><TextField label="To" value=to kind="date" /></div>
            <button class="button primary" on:click=save>"Save to publish"</button>
        </div>
        <Loaded from=report children=parts />
    }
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
            Err(_) => view! { <td><bdi>{value.display()}</bdi></td> }.into_any(),
        },
    };
    let rows =
        rows.iter().map(|row| view! { <tr>{row.members().into_iter().map(cell).collect_view()}</tr> }).collect_view();
    view! { <Table headings>{rows}</Table> }.into_any()
}
