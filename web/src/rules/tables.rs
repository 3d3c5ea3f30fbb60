//! What its owner can do to a reference table in a list: roll it back, and delete it.

use citypro_model::api::{HISTORY_DAYS, Kind, ReferenceTable, RuleEdit, TableRevision, Tagged};
use gloo_net::http::Method;
use leptos::prelude::*;

use crate::city::City;
use crate::life_cycle::LifeCycle;
use crate::ui::{DeleteButton, Dialog, Fetched, Loaded, Problem, Task};
use crate::{api, wording};

pub fn path(table: &str) -> String {
    format!("tables/{}", api::segment(table))
}

#[component]
pub fn OwnerActions(table: Tagged<ReferenceTable>, #[prop(into)] on_change: UnsyncCallback<()>) -> impl IntoView {
    let (Tagged { item: ReferenceTable { name, deleted, .. }, etag }, is_open) = (table, RwSignal::new(false));
    let (city, id) = (expect_context::<City>(), StoredValue::new(name.clone()));
    let present = Signal::derive(move || city.name_of(Kind::Table, &id.read_value()));
    let title = Signal::derive(move || format!("History of {}", present.read()));
    let version = StoredValue::new((path(&name), (!deleted).then(|| etag.clone())));
    let delete = (!deleted).then(|| view! {
        <LifeCycle kind=Kind::Table name=id.get_value() on_change=move || city.refresh() />
        <DeleteButton path=path(&name) name=present etag also="Those to whom you have granted it must then be granted it anew." on_deleted=on_change />
    });
    view! {
        <button class="button small" aria-label=title on:click=move |_| is_open.set(true)>"History"</button>
        {delete}
        <Dialog title is_open><History version on_change /></Dialog>
    }
}

/// `version` is the table's path, and its `etag` unless it is deleted.
#[component]
fn History(version: StoredValue<(String, Option<String>)>, on_change: UnsyncCallback<()>) -> impl IntoView {
    let (city, task) = (expect_context::<City>(), Task::default());
    let history =
        Fetched::<Vec<TableRevision>>::new(move || api::list(format!("{}/history", version.read_value().0), ()));
    let chosen = StoredValue::new(0);
    let roll_back = move |reset_state| {
        let (path, etag) = version.get_value();
        let path =
            api::with_query(&format!("{path}/history/{}/roll-back", chosen.get_value()), RuleEdit { reset_state });
        task.run(api::act_on(etag, Method::POST, path), move |()| on_change.run(()));
    };
    let loss = Memo::new(move |_| {
        Some(task.problem.get().filter(|problem| problem.contains("reset_state"))?.rsplit_once(". ")?.0.to_owned())
    });
    let entry = move |TableRevision { number, rows, replaced_by, replaced_at }| {
        let roll_back = move |_| {
            chosen.set_value(number);
            roll_back(false);
        };
        view! {
            <li class="heading">
                <span>{format!("{}, replaced on {} by ", wording::amount(rows, "row"), city.date_and_time(replaced_at))}<bdi>{replaced_by}</bdi></span>
                <button class="button small" disabled=task.is_busy on:click=roll_back>"Roll back"</button>
            </li>
        }
    };
    let list = move |all: Vec<TableRevision>| match all.is_empty() {
        true => view! { <p>{format!("It has not been replaced in the last {HISTORY_DAYS} days.")}</p> }.into_any(),
        false => view! { <ol class="stack">{all.into_iter().map(entry).collect_view()}</ol> }.into_any(),
    };
    view! {
        <Loaded from=history children=list />
        <Problem text=Signal::derive(move || loss.get().or(task.problem.get())) />
        <Show when=move || loss.read().is_some()>
            <div class="row end"><button class="button danger" on:click=move |_| roll_back(true)>"Roll back and reset"</button></div>
        </Show>
    }
}
