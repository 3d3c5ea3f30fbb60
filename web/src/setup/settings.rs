//! The city's name, zone and base map.

use citypro_model::api::{CitySettings, Tagged};
use js_sys::{Array, Intl, Object, Reflect};
use leptos::prelude::*;

use crate::api::Reply;
use crate::city::City;
use crate::ui::{ConflictNotice, Edit, Form, FormDraft, SelectField, Task, TextField};
use crate::wording;

fn begin_edit(settings: &Tagged<CitySettings>) -> Edit {
    Edit::new("city's", "city", Some(settings)).unlisted()
}

async fn put(edit: Edit, settings: CitySettings) -> Reply<Option<()>> {
    edit.put::<CitySettings, ()>("settings".into(), (), settings).await
}

fn stated(text: RwSignal<String>) -> Option<String> {
    Some(text.get().trim().to_owned()).filter(|text| !text.is_empty())
}

fn browser_zone() -> Option<String> {
    let options = Intl::DateTimeFormat::new(&Array::new(), &Object::new()).resolved_options();
    Reflect::get(&options, &"timeZone".into()).ok()?.as_string().filter(|zone| zone.parse::<chrono_tz::Tz>().is_ok())
}

#[component]
pub fn NameForm(settings: Tagged<CitySettings>, on_saved: UnsyncCallback<()>) -> impl IntoView {
    let (edit, task, draft) = (begin_edit(&settings), Task::default(), FormDraft::stored("city/name"));
    let CitySettings { name, timezone, .. } = settings.item.clone();
    // A city that has been named keeps the zone that it shows its times in.
    let suggested = name.is_none().then(browser_zone).flatten();
    let zone =
        draft.field("zone", timezone.or(suggested).unwrap_or_else(|| untrack(|| expect_context::<City>().zone_name())));
    let (name, opened) = (draft.field("name", name.unwrap_or_default()), StoredValue::new(settings.item));
    let save = move || {
        let settings = CitySettings { name: stated(name), timezone: Some(zone.get()), ..opened.get_value() };
        task.run(draft.saving(put(edit, settings)), move |saved| saved.into_iter().for_each(|()| on_saved.run(())));
    };
    view! {
        <Form task submit="Save the name" on_submit=save>
            <div class="columns">
                <TextField label="The city's name" value=name required=true />
                <SelectField label="Time zone" value=zone options=wording::time_zones() />
            </div>
            <ConflictNotice edit save />
        </Form>
    }
}

#[component]
pub fn StyleForm(settings: Tagged<CitySettings>, on_saved: UnsyncCallback<()>) -> impl IntoView {
    let (edit, task, draft) = (begin_edit(&settings), Task::default(), FormDraft::new("city/style"));
    let CitySettings { map_style, map_hosts, attribution, .. } = settings.item.clone();
    let (style, hosts) =
        (draft.field("style", map_style.unwrap_or_default()), draft.field("hosts", map_hosts.join(", ")));
    let (credit, opened) = (draft.field("credit", attribution.unwrap_or_default()), StoredValue::new(settings.item));
    let save = move || {
        let (opened, map_style, map_hosts) =
            (opened.get_value(), stated(style), wording::items(&hosts.read()).collect());
        let has_new_hosts = map_style.is_some() && (&map_style, &map_hosts) != (&opened.map_style, &opened.map_hosts);
        let settings = CitySettings { map_style, map_hosts, attribution: stated(credit), ..opened };
        task.run(draft.saving(put(edit, settings)), move |saved| match saved {
            // A page may reach only the hosts that the city had when it was loaded.
            Some(()) if has_new_hosts => _ = window().location().reload(),
            Some(()) => on_saved.run(()),
            None => {}
        });
    };
    view! {
        <Form task submit="Save the base map" on_submit=save>
            <TextField label="A MapLibre style" kind="url" value=style placeholder="https://maps.example.org/style.json"
                hint="Its server learns where operators look. A PMTiles file in the city file keeps that private." />
            <TextField label="Other hosts that it uses" value=hosts placeholder="https://tiles.example.org" hint="With commas between." />
            <TextField label="Credit" value=credit hint="What the map's licence asks to be shown." />
            <ConflictNotice edit save />
        </Form>
    }
}
