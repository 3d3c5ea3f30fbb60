//! What there is to query, and how complete each feed is.

use citypro_model::api::{CatalogField, CatalogTable, Coverage, Gap, Kind, TableKind};
use leptos::prelude::*;
use leptos_router::hooks::use_params_map;

use super::tables::{KINDS, quoted_table};
use super::{Draft, QueryTabs, readable_tables};
use crate::city::City;
use crate::ui::{Chart, DataNames, Drawing, Empty, Fetched, Loaded, Message, Name, Notice, Page, Section, Table};
use crate::{api, wording};

#[component]
pub fn CatalogPage() -> impl IntoView {
    let (catalog, _) = readable_tables();
    let row = |table: CatalogTable| {
        let kind = KINDS.into_iter().find(|(kind, _)| *kind == table.kind).map(|(_, name)| name);
        view! {
            <tr>
                <th scope="row"><a class="link" href=format!("/catalog/{}", api::segment(&table.name))><DataNames ids=[table.name.clone()] /></a></th>
                <td>{kind}</td>
                <td>{table.agency.map(|id| view! { <Name kind=Kind::Agency id in_words=true /> })}</td>
                <td class="wrap"><bdi>{table.description}</bdi></td>
                <td class="number">{table.fields.len()}</td>
            </tr>
        }
    };
    view! {
        <Page title="Query" hint="What is granted to you. Open a feed to see its gaps before you trust a quiet month.">
            <QueryTabs />
            <Loaded from=catalog let:tables>
                <Table headings=["Table", "Among", "Agency", "About", "#Fields"]>{tables.into_iter().filter(|table| table.readable).map(row).collect_view()}</Table>
            </Loaded>
        </Page>
    }
}

#[component]
pub fn TablePage() -> impl IntoView {
    let ((catalog, _), parameters) = (readable_tables(), use_params_map());
    let found = move |tables: Vec<CatalogTable>| {
        move || {
            match tables.iter().find(|table| table.readable && Some(&table.name) == parameters.read().get("name").as_ref()) {
            Some(table) => view! { <About table=table.clone() /> }.into_any(),
            None => view! { <div class="card"><Empty title="There is no such table" hint="Or it is not granted to you." /></div> }.into_any(),
        }
        }
    };
    view! { <Page title="Query" hint="What one table holds."><QueryTabs /><Loaded from=catalog children=found /></Page> }
}

#[component]
fn About(table: CatalogTable) -> impl IntoView {
    let (CatalogTable { name, kind, description, fields, terms, .. }, draft) = (table, expect_context::<Draft>());
    let field = |CatalogField { name, kind, pseudonym }| {
        view! { <tr><th scope="row"><code>{name}</code></th><td>{kind}{pseudonym.map(|key| format!(", as a pseudonym under the key {key}"))}</td></tr> }
    };
    let coverage = (kind == TableKind::Feed).then(|| {
        let path = format!("feeds/{}/coverage", api::segment(&name));
        let coverage = Fetched::new(move || api::get(path.clone(), ()));
        view! { <Section title="Rows each day"><Loaded from=coverage let:coverage><Completeness coverage /></Loaded></Section> }
    });
    let terms = (!terms.is_empty()).then(|| view! {
        <Section title="Its agency's terms">{terms.into_iter().map(|term| view! { <p dir="auto"><Message text=term /></p> }).collect_view()}</Section>
    });
    let (city, id) = (expect_context::<City>(), name.clone());
    let begin = move |_| draft.begin(format!("SELECT * FROM {} LIMIT 100", quoted_table(&city.data_name(&id))));
    view! {
        <header class="heading">
            <div><h3 class="title"><DataNames ids=[name] /></h3><p class="hint" dir="auto">{description}</p></div>
            <a class="button" href="/query" on:click=begin>"Query it"</a>
        </header>
        <div class="workbench">
            <div class="stack">{coverage}{terms}<Table headings=["Field", "Type"]>{fields.into_iter().map(field).collect_view()}</Table></div>
        </div>
    }
}

#[component]
fn Completeness(coverage: Coverage) -> impl IntoView {
    let (Coverage { days, gaps, missing, backlog, retention }, city) = (coverage, expect_context::<City>());
    let counts = days.iter().map(|day| (i64::from(day.day.to_epoch_days()) * 86_400, day.rows));
    let drawing = Drawing::counts_by_time("Day", "Rows", "UTC", counts);
    let chart = match days.is_empty() {
        true => view! { <Empty title="No rows are stored" hint="The Feeds page says whether its edge is sending." /> }
            .into_any(),
        false => view! { <Chart label="Rows for each of the city's days" drawing /> }.into_any(),
    };
    let gap = move |Gap { from, to, expected_rows }| {
        let [from, to] = [from, to].map(|time| city.format(time, "%-d %b %Y, %H:%M"));
        format!("No rows from {from} to {to}, where about {} would be usual.", wording::count(expected_rows))
    };
    let lost =
        (missing > 0).then(|| format!("The core lacks {} that its edge accepted.", wording::amount(missing, "row")));
    let warnings = Vec::from_iter(gaps.into_iter().map(gap).chain(lost));
    let facts =
        [
            warnings.is_empty().then(|| "It has no gaps.".to_owned()),
            (backlog > 0).then(|| format!("Its edges have yet to send {}.", wording::amount(backlog, "row"))),
            Some(retention.map_or("Rows are kept for good.".into(), |span| {
                format!("Rows are kept for {span} after they arrive.")
            })),
        ];
    view! {
        {chart}
        {warnings.into_iter().map(|warning| view! { <Notice tone="warning"><Message text=warning /></Notice> }).collect_view()}
        <p class="hint">{Vec::from_iter(facts.into_iter().flatten()).join(" ")}</p>
    }
}
