//! The analyst's SQL: an editor beside the catalogue, and the answer below.

mod answer;
mod catalog;
mod charting;
mod draft;
mod opened;
mod saving;
mod tables;

use citypro_model::api::{
    CatalogTable, Explanation, Grounds, QueryFormat, QueryReply, QueryRequest, SavedQuery, Tagged,
};
use leptos::prelude::*;
use leptos_router::hooks::use_params_map;

use self::answer::{AnswerView, ExplanationView};
pub use self::catalog::{CatalogPage, TablePage};
pub use self::draft::Draft;
use self::draft::SetAside;
use self::opened::OpenedQuery;
use self::saving::SaveButton;
use self::tables::TableList;
pub use self::tables::quoted;
use crate::api;
use crate::city::City;
use crate::ui::{CheckField, Empty, Fetched, LinkTabs, Notice, Page, Problem, SqlEditor, Task, TextField};

#[derive(Clone)]
enum Outcome {
    Rows { request: QueryRequest, reply: QueryReply, seconds: f64 },
    Plan(Explanation),
    Cancelled,
}

pub fn readable_tables() -> (Fetched<Vec<CatalogTable>>, Signal<Vec<CatalogTable>>) {
    let catalog = Fetched::<Vec<CatalogTable>>::new(|| api::list("catalog", ()));
    (
        catalog,
        Signal::derive(move || catalog.value.get().into_iter().flatten().filter(|table| table.readable).collect()),
    )
}

/// For typing into SQL.
pub fn with_present_names(tables: Signal<Vec<CatalogTable>>) -> Signal<Vec<CatalogTable>> {
    let city = expect_context::<City>();
    let renamed = move |table: CatalogTable| CatalogTable { name: city.data_name(&table.name), ..table };
    Signal::derive(move || tables.get().into_iter().map(renamed).collect())
}

#[component]
pub fn QueryTabs() -> impl IntoView {
    view! { <LinkTabs label="Ways to ask" links=[("/query", "SQL"), ("/catalog", "Catalogue"), ("/reports", "Reports")] /> }
}

#[component]
pub fn QueryPage() -> impl IntoView {
    let (draft @ Draft { sql, purpose, .. }, parameters) = (expect_context(), use_params_map());
    let ((catalog, tables), saved) =
        (readable_tables(), Fetched::<Vec<Tagged<SavedQuery>>>::new(|| api::list("queries", ())));
    let opened = Memo::new(move |_| {
        let name = parameters.read().get("name")?;
        saved.value.read().iter().flatten().find(|query| query.item.name == name).cloned()
    });
    Effect::new(move |_| opened.get().map(|query| draft.open(query.item)));

    let (task, outcome, typing, is_emergency) =
        (Task::default(), RwSignal::new(None), RwSignal::new(None), RwSignal::new(false));
    expect_context::<City>().on_revocation(move || outcome.set(None));
    let name = Memo::new(move |_| parameters.read().get("name"));
    let asked = RwSignal::new(String::new());
    // An answer never stands under the name of another query. Saving the one that gave it keeps it.
    Effect::new(move || {
        let is_other = match &*opened.read() {
            Some(query) => query.item.sql != *asked.read_untracked(),
            None => !saved.is_reading.get_untracked(),
        };
        if name.read().is_none() {
            draft.close();
        } else if is_other {
            task.cancel();
            outcome.set(None);
            task.problem.set(None);
        }
    });
    let is_outdated = move || {
        matches!(*outcome.read(), Some(Outcome::Rows { .. } | Outcome::Plan(_))) && *asked.read() != *sql.read()
    };
    let request = move || {
        asked.set(sql.get_untracked());
        let grounds =
            Grounds { purpose: Some(purpose.get_untracked()), alert: None, emergency: is_emergency.get_untracked() };
        QueryRequest {
            sql: sql.get_untracked(),
            grounds,
            format: QueryFormat::Json,
            allow_incomplete: false,
            push_down: None,
        }
    };
    let run = move || {
        if task.is_busy.get_untracked() {
            return;
        } else if purpose.read_untracked().trim().is_empty() {
            return task.problem.set(Some("Say why you need the data. It goes in the audit log.".into()));
        }
        let (request, started) = (request(), js_sys::Date::now());
        outcome.set(None);
        is_emergency.set(false);
        task.ask(api::post("query", request.clone()), move |reply| {
            let seconds = (js_sys::Date::now() - started) / 1000.0;
            outcome.set(Some(Outcome::Rows { request, reply, seconds }));
        });
    };
    let explain = move |_| {
        outcome.set(None);
        task.ask(api::post("query/explain", request()), move |plan| outcome.set(Some(Outcome::Plan(plan))));
    };
    let cancel = move |_| {
        task.cancel();
        outcome.set(Some(Outcome::Cancelled));
    };
    let waits_for_approval =
        move || task.problem.read().as_ref().is_some_and(|problem| problem.contains("the agency's approval"));
    let shown = move || {
        match outcome.get() {
        Some(Outcome::Rows { request, reply, seconds }) => view! { <AnswerView request reply seconds /> }.into_any(),
        Some(Outcome::Plan(explanation)) => view! { <ExplanationView explanation /> }.into_any(),
        _ if task.is_busy.get() => view! { <p class="loading" role="status">"Running…"</p> }.into_any(),
        Some(Outcome::Cancelled) => view! { <div class="card"><Empty title="Cancelled" hint="It has been stopped at the agencies too." /></div> }.into_any(),
        None if task.problem.read().is_some() => ().into_any(),
        None => view! { <div class="card"><Empty title="No answer yet" hint="Write a query, say why you need it, and press Ctrl+Enter." /></div> }.into_any(),
    }
    };
    view! {
        <Page title="Query" hint="One SQL over the stored feeds and the agencies' own databases.">
            <QueryTabs />
            <div class="workbench">
                <div class="stack">
                    <SetAside />
                    <OpenedQuery name opened saved sql />
                    <SqlEditor label="SQL" hint="SELECT … FROM …" text=sql tables=with_present_names(tables) typing on_run=run />
                    <div class="row bottom">
                        <div class="grows"><TextField label="Purpose" value=purpose placeholder="Why you need this, for the audit log" /></div>
                        <button class="button" disabled=task.is_busy on:click=explain>"Explain"</button>
                        <SaveButton opened on_saved=move || { saved.reload(); catalog.reload() } />
                        <Show when=move || task.is_busy.get() fallback=move || view! { <button class="button primary" on:click=move |_| run()>"Run"</button> }>
                            <button class="button danger" on:click=cancel>"Cancel"</button>
                        </Show>
                    </div>
                    <Problem text=task.problem />
                    <Show when=waits_for_approval>
                        <CheckField label="This is an emergency, and cannot wait for approval" value=is_emergency />
                    </Show>
                    <Show when=is_outdated><Notice tone="warning">"The SQL has changed since this was run."</Notice></Show>
                    {shown}
                </div>
                <TableList catalog typing />
            </div>
        </Page>
    }
}
