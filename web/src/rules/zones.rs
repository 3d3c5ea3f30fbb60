//! Reference tables: zones that are drawn or uploaded, and lists.

use citypro_model::api::{CatalogTable, Grounds, Place, QueryFormat, QueryRequest, ReferenceTable, Tagged};
use gloo_net::http::Method;
use leptos::prelude::*;
use serde_json::{Value, json};

use super::sharing::Sharing;
use super::tables::{OwnerActions, path};
use super::upload::{Upload, UploadForm, suggested_name};
use crate::api::{self, Reply};
use crate::query::{quoted, readable_tables};
use crate::session::CurrentSession;
use crate::ui::{
    ChosenFile, Dialog, Fetched, FileDrop, Form, Notice, Page, Problem, Section, ShapeMap, Task, TextField,
};
use crate::wording;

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

async fn etag_of(name: &str) -> Reply<Option<String>> {
    let all: Vec<Tagged<ReferenceTable>> = api::list("tables", ()).await?;
    Ok(all.into_iter().find(|table| table.item.name == name && !table.item.deleted).map(|table| table.etag))
}

#[component]
pub fn ZonesPage() -> impl IntoView {
    let ((catalog, tables), task) = (readable_tables(), Task::default());
    let (table, zones, corners) =
        (RwSignal::new(String::new()), RwSignal::new(Vec::<Value>::new()), RwSignal::new(Vec::<[f64; 2]>::new()));
    let (zone_name, saved) = (RwSignal::new(String::new()), RwSignal::new(None::<String>));
    let username = StoredValue::new(untrack(|| expect_context::<CurrentSession>().username()));
    let all = Fetched::<Vec<Tagged<ReferenceTable>>>::new(|| api::list("tables", ()));
    // The name and the `etag` of the table whose zones are on the map.
    let opened = StoredValue::new(None::<(String, String)>);
    let (is_previewing, previewed) = (RwSignal::new(false), StoredValue::new(Upload::default()));
    let reload = move || {
        catalog.reload();
        all.reload();
    };
    let on_saved = UnsyncCallback::new(move |name| {
        is_previewing.set(false);
        saved.set(Some(name));
        reload();
    });
    let preview = move |upload| {
        saved.set(None);
        previewed.set_value(upload);
        is_previewing.set(true);
    };
    let open = move |name: String| {
        let grounds = Grounds { purpose: Some("editing zones".into()), ..Grounds::default() };
        let request = QueryRequest {
            sql: format!("SELECT * FROM {}", quoted(&name)),
            grounds,
            format: QueryFormat::Geojson,
            ..QueryRequest::default()
        };
        // The version is read first, so that it is never newer than the zones.
        let reading = async move { Ok((etag_of(&name).await?, api::post::<Value>("query", request).await?, name)) };
        task.run(reading, move |(etag, found, name)| {
            opened.set_value(etag.map(|etag| (name.clone(), etag)));
            table.set(name);
            zones.set(found["features"].as_array().cloned().unwrap_or_default());
        });
    };
    let upload = move |ChosenFile { name, content, is_cut }| {
        let bytes = window().atob(&content).unwrap_or_default().chars().map(|byte| byte as u8).collect();
        match is_cut {
            true => task.problem.set(Some("The file is over the limit of 64 MiB.".into())),
            false => preview(Upload { name: suggested_name(&name), bytes }),
        }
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
    let listed = move |own: Tagged<ReferenceTable>| {
        let ReferenceTable { name, owner, deleted, .. } = own.item.clone();
        let (is_own, described) =
            (Some(owner) == username.get_value(), tables.get().into_iter().find(|table| table.name == name));
        let about = described.as_ref().map(|table| wording::amount(table.fields.len() as u64, "column"));
        let about = if deleted && is_own { "Deleted".to_owned() } else { about? };
        let opener = described.filter(has_shapes).map(|CatalogTable { name, .. }| {
            view! { <button class="button small" aria-label=format!("Open {name}") on:click=move |_| open(name.clone())>"Open"</button> }
        });
        let actions = is_own.then(|| view! { <OwnerActions table=own on_change=reload /> });
        Some(
            view! { <li class="heading"><span><code>{name}</code>" "<span class="count">{about}</span></span><div class="row">{opener}{actions}</div></li> },
        )
    };
    let save = move || {
        if zones.read().is_empty() {
            return task.problem.set(Some("Draw a zone first.".into()));
        }
        saved.set(None);
        let upload =
            Upload { name: table.get().trim().to_owned(), bytes: collection(zones.get()).to_string().into_bytes() };
        let etag = opened.get_value().filter(|(name, _)| *name == upload.name).map(|(_, etag)| etag);
        let saving = async move {
            let request = api::change_from(etag.as_deref(), Method::PUT, &path(&upload.name));
            match api::send_file(request, &upload.bytes).await {
                Ok(()) => Ok(Ok((etag_of(&upload.name).await?, upload.name))),
                Err(error) if error.is_outdated() => Ok(Err(upload)),
                Err(error) => Err(error),
            }
        };
        task.run(saving, move |outcome| match outcome {
            Ok((etag, name)) => {
                opened.set_value(etag.map(|etag| (name.clone(), etag)));
                on_saved.run(name);
            }
            // It would replace zones that are not on this map.
            Err(upload) => preview(upload),
        });
    };
    view! {
        <Page title="Zones and lists" hint="Reference tables, which rules and queries join. Saving one keeps the state of the rules that use it.">
            <Problem text=Signal::derive(move || catalog.problem.get().or(all.problem.get())) />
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
                        <ul class="stack">{move || all.value.get().into_iter().flatten().filter_map(listed).collect_view()}</ul>
                        <FileDrop label="Upload GeoJSON or CSV" hint="You see its rows, and name it, before it is saved." most_bytes=MOST_BYTES on_file=upload />
                    </Section>
                </div>
            </div>
            <Sharing tables=all />
            <Dialog title="Save as a table" is_open=is_previewing><UploadForm upload=previewed.get_value() on_saved /></Dialog>
        </Page>
    }
}
