//! Reference tables: zones that are drawn or uploaded, and lists.

use citypro_model::api::{CatalogTable, Grounds, Place, QueryFormat, QueryRequest, TableKind};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::sharing::Sharing;
use crate::query::{quoted, readable_tables};
use crate::ui::{ChosenFile, FileDrop, Form, Notice, Page, Problem, Section, ShapeMap, Task, TextField};
use crate::{api, wording};

const MOST_BYTES: usize = 64 << 20;

fn collection(features: Vec<Value>) -> Value {
    json!({ "type": "FeatureCollection", "features": features })
}

fn feature(kind: &str, coordinates: Value, properties: Value) -> Value {
    json!({ "type": "Feature", "properties": properties, "geometry": { "type": kind, "coordinates": coordinates } })
}

fn has_shapes(table: &CatalogTable) -> bool {
    table.fields.iter().any(|field| field.kind == "shape")
}

#[component]
pub fn ZonesPage() -> impl IntoView {
    let ((catalog, tables), task) = (readable_tables(), Task::default());
    let (table, zones, corners) =
        (RwSignal::new(String::new()), RwSignal::new(Vec::<Value>::new()), RwSignal::new(Vec::<[f64; 2]>::new()));
    let (zone_name, saved) = (RwSignal::new(String::new()), RwSignal::new(None::<String>));
    let existing =
        Memo::new(move |_| Vec::from_iter(tables.get().into_iter().filter(|table| table.kind == TableKind::Table)));
    let store = move |name: String, bytes: Vec<u8>| {
        saved.set(None);
        task.run(api::put_file(format!("tables/{}", api::segment(&name)), bytes), move |()| {
            saved.set(Some(name));
            catalog.reload();
        });
    };
    let open = move |name: String| {
        let grounds = Grounds { purpose: Some("editing zones".into()), ..Grounds::default() };
        let request = QueryRequest {
            sql: format!("SELECT * FROM {}", quoted(&name)),
            grounds,
            format: QueryFormat::Geojson,
            ..QueryRequest::default()
        };
        task.run(api::post("query", request), move |found: Value| {
            table.set(name);
            zones.set(found["features"].as_array().cloned().unwrap_or_default());
        });
    };
    let upload = move |ChosenFile { name, content, is_cut }| {
        let bytes = window().atob(&content).unwrap_or_default().chars().map(|byte| byte as u8).collect();
        let stem = name
            .split('.')
            .next()
            .unwrap_or_default()
            .to_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if is_cut { task.problem.set(Some("The file is over the limit of 64 MiB.".into())) } else { store(stem, bytes) }
    };
    let finish = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let mut ring = std::mem::take(&mut *corners.write());
        ring.extend(ring.first().copied());
        zones.write().push(feature(
            "Polygon",
            json!([ring]),
            json!({ "name": std::mem::take(&mut *zone_name.write()) }),
        ));
    };
    let geojson = Signal::derive(move || {
        let corners = corners.get();
        let outline = (corners.len() > 1).then(|| feature("LineString", json!(corners), json!({ "colour": 1 })));
        let dots = corners.iter().map(|corner| feature("Point", json!(corner), json!({ "colour": 1 })));
        collection(zones.get().into_iter().chain(outline).chain(dots).collect())
    });
    let zone = move |(place, zone): (usize, Value)| {
        let name = zone["properties"]["name"].as_str().map_or(format!("Zone {}", place + 1), str::to_owned);
        let label = format!("Remove {name}");
        view! { <li class="heading"><bdi>{name}</bdi><button class="button small" type="button" aria-label=label on:click=move |_| drop(zones.write().remove(place))>"Remove"</button></li> }
    };
    let listed = move |own: CatalogTable| {
        let (name, fields) = (own.name.clone(), wording::amount(own.fields.len() as u64, "column"));
        let opener = has_shapes(&own).then(|| view! { <button class="button small" aria-label=format!("Open {name}") on:click=move |_| open(name.clone())>"Open"</button> });
        view! { <li class="heading"><span><code>{own.name}</code>" "<span class="count">{fields}</span></span>{opener}</li> }
    };
    let save = move || match zones.read().is_empty() {
        true => task.problem.set(Some("Draw a zone first.".into())),
        false => store(table.get().trim().to_owned(), collection(zones.get()).to_string().into_bytes()),
    };
    view! {
        <Page title="Zones and lists" hint="Reference tables, which rules and queries join. Saving one keeps the state of the rules that use it.">
            <Problem text=catalog.problem />
            {move || saved.get().map(|name| view! { <Notice tone="good">"The table "<code>{name}</code>" is saved."</Notice> })}
            <div class="workbench wide zones">
                <div class="stack">
                    <ShapeMap label="Click to add a corner" geojson on_click=move |Place { lon, lat }| corners.write().push([lon, lat]) />
                    <form class="row bottom" on:submit=finish>
                        <div class="grows"><TextField label="Click the zone's corners on the map, then name it" value=zone_name required=true /></div>
                        <button class="button" type="button" disabled=move || corners.read().is_empty() on:click=move |_| _ = corners.write().pop()>"Undo"</button>
                        <button class="button" type="submit" disabled=move || corners.read().len() < 3>"Add the zone"</button>
                    </form>
                </div>
                <div class="stack">
                    <Section title="The zones on this map">
                        <ul class="stack">{move || zones.get().into_iter().enumerate().map(zone).collect_view()}</ul>
                        <Form task submit="Save the table" on_submit=save><TextField label="Table" value=table required=true placeholder="school_zones" /></Form>
                    </Section>
                    <Section title="Tables">
                        <ul class="stack">{move || existing.get().into_iter().map(listed).collect_view()}</ul>
                        <FileDrop label="Upload GeoJSON or CSV" hint="It adds a table of the file's name, or replaces yours." most_bytes=MOST_BYTES on_file=upload />
                    </Section>
                </div>
            </div>
            <Sharing saved />
        </Page>
    }
}
