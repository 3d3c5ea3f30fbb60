//! The rows of an answer.

use citypro_model::RawJson;
use citypro_model::api::QueryReply;
use leptos::prelude::*;

use super::{Icon, Message, Notice, Table, Value};
use crate::wording;

const PAGE_ROWS: usize = 100;

pub fn cells(row: &RawJson) -> Vec<RawJson> {
    serde_json::from_str(row.text()).unwrap_or_default()
}

pub fn is_number(kind: &str) -> bool {
    matches!(kind, "int" | "float" | "decimal")
}

/// Why an answer is not whole. Whatever shows its rows, in any form, shows this too.
#[component]
pub fn Shortfalls(notices: Vec<String>) -> impl IntoView {
    notices
        .into_iter()
        .map(|notice| view! { <Notice tone="warning"><strong>"Incomplete. "</strong><Message text=notice /></Notice> })
        .collect_view()
}

/// A page of them at a time. `heading` spells a column's name.
#[component]
pub fn RowTable(reply: QueryReply, #[prop(default = str::to_owned)] heading: fn(&str) -> String) -> impl IntoView {
    let QueryReply { columns, rows, .. } = reply;
    let numeric = Vec::from_iter(columns.iter().map(|column| is_number(&column.kind)));
    // The space keeps a name that starts with `#` from being taken for the mark of a number.
    let headings = columns
        .iter()
        .zip(&numeric)
        .map(|(column, numeric)| format!("{} {}", if *numeric { "#" } else { "" }, heading(&column.name)));
    let (headings, first, count) = (Vec::from_iter(headings), RwSignal::new(0), rows.len());
    let page = move || {
        let row = |row: &RawJson| {
            let cell =
                |(value, &is_number): (RawJson, &bool)| view! { <td class:number=is_number><Value value /></td> };
            view! { <tr>{cells(row).into_iter().zip(&numeric).map(cell).collect_view()}</tr> }
        };
        rows.iter().skip(first.get()).take(PAGE_ROWS).map(row).collect_view()
    };
    let pager = (count > PAGE_ROWS).then(|| view! {
        <div class="row end">
            <span class="hint">{move || {
                let [from, to, all] = [first.get() + 1, count.min(first.get() + PAGE_ROWS), count].map(|number| wording::count(number as u64));
                format!("{from}–{to} of {all}")
            }}</span>
            <button class="icon-button" type="button" aria-label="Earlier rows" disabled=move || first.get() == 0 on:click=move |_| *first.write() -= PAGE_ROWS>
                <Icon name="earlier" />
            </button>
            <button class="icon-button" type="button" aria-label="Later rows" disabled={move || first.get() + PAGE_ROWS >= count} on:click=move |_| *first.write() += PAGE_ROWS>
                <Icon name="later" />
            </button>
        </div>
    });
    view! { <div class="rows stack"><Table headings>{page}</Table>{pager}{(count == 0).then(|| view! { <p class="hint">"No rows."</p> })}</div> }
}
