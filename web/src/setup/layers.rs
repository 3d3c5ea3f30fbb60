//! The shapes that the map is drawn from, such as districts.

use citypro_model::api::{Layer, LayerEdit, LayerKind};
use gloo_net::http::Method;
use leptos::prelude::*;
use serde_json::Value;

use crate::api;
use crate::city::City;
use crate::rules::suggested_name;
use crate::ui::{ChosenFile, ConfirmButton, Dialog, FileDrop, Form, Notice, Problem, SelectField, Task, TextField};

const MOST_BYTES: usize = 64 << 20;
const KINDS: [(LayerKind, &str); 6] = [
    (LayerKind::Districts, "Districts"),
    (LayerKind::Zones, "Zones"),
    (LayerKind::Water, "Water"),
    (LayerKind::Parks, "Parks"),
    (LayerKind::Streets, "Streets"),
    (LayerKind::Highways, "Highways"),
];

fn path(layer: &str) -> String {
    format!("layers/{}", api::segment(layer))
}

/// Of GeoJSON's properties that hold text, the one that most likely names each feature.
fn likeliest_label(bytes: &[u8]) -> Option<String> {
    let geojson: Value = serde_json::from_slice(bytes).ok()?;
    let properties = geojson["features"][0]["properties"].as_object()?;
    let texts = properties.iter().filter(|(_, value)| value.is_string()).map(|(name, _)| name);
    let name = texts.map(|name| name.to_lowercase()).min_by_key(|name| (name != "name", !name.contains("name")))?;
    // The core reads `Dist Name` as the column `dist_name`.
    Some(Vec::from_iter(name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())).join("_"))
}

#[component]
pub fn Layers() -> impl IntoView {
    let (city, task) = (expect_context::<City>(), Task::default());
    let layers = Memo::new(move |_| city.info.read().as_ref().map(|info| info.layers.clone()).unwrap_or_default());
    let (is_open, chosen) = (RwSignal::new(false), StoredValue::new(None::<ChosenFile>));
    let choose = move |file: ChosenFile| {
        task.problem.set(file.is_cut.then(|| "The file is over the limit of 64 MiB.".into()));
        is_open.set(!file.is_cut);
        chosen.set_value(Some(file));
    };
    let listed = move |Layer { name, kind, .. }| {
        let kind = KINDS.into_iter().find(|(own, _)| *own == kind).map(|(_, text)| text);
        let (route, question) =
            (path(&name), format!("{name} will leave the map, and its areas can no longer be chosen."));
        let remove = move || task.run(api::delete(route.clone()), move |()| city.refresh());
        view! { <li class="heading"><span><code>{name}</code>" "<span class="count">{kind}</span></span><ConfirmButton label="Remove" question on_confirm=remove /></li> }
    };
    view! {
        <div class="stack">
            <FileDrop label="Upload districts" hint="GeoJSON, or a CSV with a column of shapes. Water, parks and streets go here too." most_bytes=MOST_BYTES on_file=choose />
            <Problem text=task.problem />
            <ul class="stack">{move || layers.get().into_iter().map(listed).collect_view()}</ul>
            <Dialog title="Add to the map" is_open>{chosen.get_value().map(|file| view! { <LayerForm file is_open /> })}</Dialog>
        </div>
    }
}

#[component]
fn LayerForm(file: ChosenFile, is_open: RwSignal<bool>) -> impl IntoView {
    let (city, task, bytes) = (expect_context::<City>(), Task::default(), StoredValue::new(file.bytes()));
    let (name, kind) = (RwSignal::new(suggested_name(&file.name)), RwSignal::new(LayerKind::Districts));
    let label = RwSignal::new(likeliest_label(&bytes.read_value()).unwrap_or_default());
    // A name that has turned out to be in use.
    let taken = RwSignal::new(None::<String>);
    let save = move |replaces: bool| {
        let label = Some(label.get().trim().to_owned()).filter(|label| !label.is_empty());
        let (name, bytes) = (name.get().trim().to_owned(), bytes.get_value());
        let route = api::with_query(&path(&name), LayerEdit { kind: kind.get(), label });
        let request =
            if replaces { api::change(Method::PUT, &route) } else { api::change_from(None, Method::PUT, &route) };
        let saving = async move {
            match api::send_file(request, &bytes).await {
                Err(error) if error.is_outdated() => Ok(Some(name)),
                other => other.map(|((), _)| None),
            }
        };
        task.upload(saving, move |in_use| {
            city.refresh();
            is_open.set(in_use.is_some());
            taken.set(in_use);
        });
    };
    let conflict = move || {
        taken.get().filter(|taken| taken == name.read().trim()).map(|name| view! {
            <Notice tone="warning">
                <strong>"Not saved. "</strong>{format!("There is a layer {name} already. Choose another name, or ")}
                <button class="link" type="button" disabled=task.is_busy on:click=move |_| save(true)>"replace it"</button>"."
            </Notice>
        })
    };
    view! {
        <Form task submit="Add the layer" on_submit=move || save(false)>
            <div class="columns">
                <TextField label="Layer" value=name required=true />
                <SelectField label="It holds" value=kind options=Vec::from(KINDS.map(|(kind, text)| (kind, text.to_owned()))) />
            </div>
            <TextField label="Label" value=label hint="The property or column that names each shape. A district needs one to be chosen in a filter." />
            {conflict}
        </Form>
    }
}
