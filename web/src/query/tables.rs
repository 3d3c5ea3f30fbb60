//! The tables beside an editor. Choosing a name types it.

use citypro_model::api::{CatalogField, CatalogTable, TableKind};
use leptos::prelude::*;

use crate::api;
use crate::city::City;
use crate::ui::{DataNames, Empty, Fetched, Loaded};

pub const KINDS: [(TableKind, &str); 5] = [
    (TableKind::Feed, "Stored feeds"),
    (TableKind::Dataset, "At the agencies"),
    (TableKind::Table, "Reference tables"),
    (TableKind::Alerts, "Alerts"),
    (TableKind::View, "Saved queries"),
];

/// As SQL must spell it.
pub fn quoted(name: &str) -> String {
    let is_plain = |part: &str| {
        !part.starts_with(|first: char| first.is_ascii_digit())
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
    };
    if is_plain(name) { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub fn quoted_table(name: &str) -> String {
    Vec::from_iter(name.split('.').map(quoted)).join(".")
}

#[component]
pub fn TableList(catalog: Fetched<Vec<CatalogTable>>, typing: RwSignal<Option<String>>) -> impl IntoView {
    let city = expect_context::<City>();
    let field = move |CatalogField { name, kind, pseudonym }| {
        let typed = quoted(&name);
        view! {
            <li>
                <button on:click=move |_| typing.set(Some(typed.clone()))>{name}</button>
                <span class="count">{if pseudonym.is_some() { "pseudonym".into() } else { kind }}</span>
            </li>
        }
    };
    let table = move |table: &CatalogTable| {
        let (href, text) = match table.name.strip_prefix("views.") {
            Some(name) => (format!("/query/{}", api::segment(name)), "Open"),
            None => (format!("/catalog/{}", api::segment(&table.name)), "About"),
        };
        let id = table.name.clone();
        view! {
            <details>
                <summary><DataNames ids=[table.name.clone()] /></summary>
                <ul>{table.fields.iter().cloned().map(field).collect_view()}</ul>
                <p class="row">
                    <button class="link" on:click=move |_| typing.set(Some(quoted_table(&city.data_name(&id))))>"Insert its name"</button>
                    <a class="link" href=href>{text}</a>
                </p>
            </details>
        }
    };
    let groups = move |tables: Vec<CatalogTable>| {
        let group = |(kind, heading): (TableKind, &'static str)| {
            let own = Vec::from_iter(tables.iter().filter(|table| table.kind == kind && table.readable).map(table));
            (!own.is_empty()).then(|| view! { <h3>{heading}</h3>{own} })
        };
        let has_data = tables.iter().any(|table| table.readable && table.agency.is_some());
        let none = (!has_data).then(
            || view! { <Empty title="Nothing is granted to you" hint="Ask an agency for a feed or a dataset." /> },
        );
        (none, KINDS.map(group))
    };
    view! { <aside class="card table-list" aria-label="Tables" tabindex="0"><Loaded from=catalog children=groups /></aside> }
}
