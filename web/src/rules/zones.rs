//! Reference tables: zones that are drawn or uploaded, and lists.

use citypro_model::api::{CatalogTable, Grounds, Kind, Place, QueryFormat, QueryRequest, ReferenceTable, Tagged};
use gloo_net::http::Method;
use leptos::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sharing::Sharing;
use super::tables::{OwnerActions, path};
use super::upload::{Upload, UploadForm, suggested_name};
use crate::api::{self, Reply};
use crate::city::City;
use crate::query::{quoted, readable_tables};
use crate::session::CurrentSession;
use crate::ui::{
    ChosenFile, Dialog, DraftNotice, Fetched, FileDrop, Form, FormDraft, Name, Notice, Page, Problem, Section,
    ShapeMap, Task, TextField,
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

/// What is on the map.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Sketch {
    table: String,
    /// The id and the `etag` of the table that it began from.
    opened: Option<(String, String)>,
    zones: Vec<Value>,
    /// Those zones differ from that table's.
    is_edited: bool,
    corners: Vec<[f64; 2]>,
    zone_name: String,
}

/// A [`Sketch`], as the form holds it.
#[derive(Clone, Copy, Default)]
struct Fields {
    table: RwSignal<String>,
    opened: RwSignal<Option<(String, String)>>,
    zones: RwSignal<Vec<Value>>,
    is_edited: RwSignal<bool>,
    corners: RwSignal<Vec<[f64; 2]>>,
    zone_name: RwSignal<String>,
}

impl Fields {
    fn load(self, sketch: Sketch) {
        self.table.set(sketch.table);
        self.opened.set(sketch.opened);
        self.zones.set(sketch.zones);
        self.is_edited.set(sketch.is_edited);
        self.corners.set(sketch.corners);
        self.zone_name.set(sketch.zone_name);
    }

    fn is_unsaved(self) -> bool {
        self.is_edited.get() || !self.corners.read().is_empty()
    }

    /// A table that has only been opened is no draft.
    fn keep_in(self, draft: FormDraft) {
        let kept = draft.field("sketch", None::<Sketch>);
        kept.get_untracked().into_iter().for_each(|sketch| self.load(sketch));
        Effect::new(move || {
            kept.set(self.is_unsaved().then(|| Sketch {
                table: self.table.get(),
                opened: self.opened.get(),
                zones: self.zones.get(),
                is_edited: self.is_edited.get(),
                corners: self.corners.get(),
                zone_name: self.zone_name.get(),
            }));
        });
        draft.on_discard(move || self.load(Sketch::default()));
    }
}

#[component]
pub fn ZonesPage() -> impl IntoView {
    let ((catalog, tables), task, city) = (readable_tables(), Task::default(), expect_context::<City>());
    let (fields @ Fields { table, opened, zones, is_edited, corners, zone_name }, draft) =
        (Fields::default(), FormDraft::new("zones"));
    fields.keep_in(draft);
    let (saved, refit) = (RwSignal::new(None::<String>), Trigger::new());
    let username = StoredValue::new(untrack(|| expect_context::<CurrentSession>().username()));
    let all = Fetched::<Vec<Tagged<ReferenceTable>>>::new(|| api::list("tables", ()));
    // With whether it is of the zones on the map.
    let (is_previewing, previewed) = (RwSignal::new(false), StoredValue::new((Upload::default(), false)));
    let reload = move || {
        catalog.reload();
        all.reload();
    };
    // `sent` is what was on the map, if that is what has been saved.
    let note_saved = move |name: String, etag: Option<String>, sent: Option<&[u8]>| {
        if let Some(sent) = sent {
            opened.set(etag.map(|etag| (city.id_of(Kind::Table, &name), etag)));
            table.set(name.clone());
            draft.forget();
            is_edited.set(collection(zones.get()).to_string().as_bytes() != sent);
        }
        is_previewing.set(false);
        saved.set(Some(name));
        reload();
    };
    let on_saved = UnsyncCallback::new(move |(name, etag)| {
        let (upload, is_of_map) = previewed.get_value();
        note_saved(name, etag, is_of_map.then_some(&upload.bytes));
    });
    let preview = move |upload, is_of_map| {
        saved.set(None);
        previewed.set_value((upload, is_of_map));
        is_previewing.set(true);
    };
    let (is_asking, wanted) = (RwSignal::new(false), StoredValue::new(String::new()));
    let open_wanted = move || {
        let id = wanted.get_value();
        let grounds = Grounds { purpose: Some("editing zones".into()), ..Grounds::default() };
        let request = QueryRequest {
            sql: format!("SELECT * FROM {}", quoted(&id)),
            grounds,
            format: QueryFormat::Geojson,
            ..QueryRequest::default()
        };
        is_asking.set(false);
        // The version is read first, so that it is never newer than the zones.
        let reading = async move { Ok((etag_of(&id).await?, api::post::<Value>("query", request).await?, id)) };
        task.ask(reading, move |(etag, found, id)| {
            let (table, zones) =
                (city.name_of(Kind::Table, &id), found["features"].as_array().cloned().unwrap_or_default());
            draft.forget();
            fields.load(Sketch { table, opened: etag.map(|etag| (id, etag)), zones, ..Sketch::default() });
            refit.notify();
        });
    };
    let open = move |id: String| {
        wanted.set_value(id);
        if fields.is_unsaved() { is_asking.set(true) } else { open_wanted() }
    };
    let upload = move |file: ChosenFile| match file.is_cut {
        true => task.problem.set(Some("The file is over the limit of 64 MiB.".into())),
        false => preview(Upload { name: suggested_name(&file.name), bytes: file.bytes() }, false),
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
        is_edited.set(true);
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
        let remove = move |_| {
            zones.write().remove(place);
            is_edited.set(true);
        };
        view! { <li class="heading"><bdi>{name}</bdi><button class="button small" type="button" aria-label=label on:click=remove>"Remove"</button></li> }
    };
    let listed = move |own: Tagged<ReferenceTable>| {
        let ReferenceTable { name, owner, deleted, .. } = own.item.clone();
        let (is_own, described) =
            (Some(owner) == username.get_value(), tables.get().into_iter().find(|table| table.name == name));
        let about = described.as_ref().map(|table| wording::amount(table.fields.len() as u64, "column"));
        let about = if deleted && is_own { "Deleted".to_owned() } else { about? };
        let opener = described.filter(has_shapes).map(|CatalogTable { name, .. }| {
            let id = name.clone();
            view! { <button class="button small" aria-label=move || format!("Open {}", city.name_of(Kind::Table, &id)) on:click=move |_| open(name.clone())>"Open"</button> }
        });
        let actions = is_own.then(|| view! { <OwnerActions table=own on_change=reload /> });
        Some(
            view! { <li class="heading"><span><code><Name kind=Kind::Table id=name /></code>" "<span class="count">{about}</span></span><div class="row">{opener}{actions}</div></li> },
        )
    };
    let save = move || {
        if zones.read().is_empty() {
            return task.problem.set(Some("Draw a zone first.".into()));
        }
        saved.set(None);
        let upload =
            Upload { name: table.get().trim().to_owned(), bytes: collection(zones.get()).to_string().into_bytes() };
        let id = city.id_of(Kind::Table, &upload.name);
        let etag = opened.get().filter(|(own, _)| *own == id).map(|(_, etag)| etag);
        let saving = async move {
            let request = api::change_from(etag.as_deref(), Method::PUT, &path(&id));
            match api::send_file(request, &upload.bytes).await {
                Ok(((), etag)) => Ok((Some(etag), upload)),
                Err(error) if error.is_outdated() => Ok((None, upload)),
                Err(error) => Err(error),
            }
        };
        task.upload(saving, move |(saved, upload)| match saved {
            Some(etag) => note_saved(upload.name, etag, Some(&upload.bytes)),
            // It would replace zones that are not on this map.
            None => preview(upload, true),
        });
    };
    view! {
        <Page title="Zones and lists" hint="Reference tables, which rules and queries join. Saving one keeps the state of the rules that use it.">
            <Problem text=Signal::derive(move || catalog.problem.get().or(all.problem.get())) />
            {move || saved.get().map(|name| view! { <Notice tone="good">"The table "<code>{name}</code>" is saved."</Notice> })}
            <DraftNotice draft />
            <div class="workbench wide zones">
                <div class="stack">
                    <ShapeMap label="Click to add a corner" geojson refit on_click=move |Place { lon, lat }| corners.write().push([lon, lat]) />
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
            <Dialog title="Save as a table" is_open=is_previewing><UploadForm upload=previewed.get_value().0 on_saved /></Dialog>
            <Dialog title="The zones on the map are not saved" is_open=is_asking>
                <p>"Opening another table takes them off the map."</p>
                <div class="row end">
                    <button class="button" on:click=move |_| is_asking.set(false)>"Keep them"</button>
                    <button class="button danger" on:click=move |_| open_wanted()>"Discard them and open it"</button>
                </div>
            </Dialog>
        </Page>
    }
}
