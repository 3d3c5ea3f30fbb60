//! Providers' values. Times are put in the city's zone, and all else keeps its exact characters.

use chrono::DateTime;
use citypro_model::RawJson;
use citypro_model::api::Place;
use citypro_model::contract::pseudonym_key;
use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::Deserialize;

use super::Icon;
use crate::city::City;
use crate::{browser, wording};

/// A row's fields.
#[component]
pub fn Fields(row: RawJson) -> impl IntoView {
    let fields = row.members().into_iter().map(|(name, value)| {
        view! { <div><dt>{wording::name(&name)}</dt><dd><Value value /></dd></div> }
    });
    view! { <dl class="fields">{fields.collect_view()}</dl> }
}

/// A pseudonym is cut short by its style alone, so selecting it still gives the whole.
#[component]
pub fn Value(value: RawJson) -> impl IntoView {
    let text = readable(&value, expect_context());
    let whole = pseudonym_key(&text).map(|_| text.clone());
    view! { <bdi class:pseudonym=whole.is_some() title=whole.clone()>{text}</bdi> }
}

pub fn readable(value: &RawJson, city: City) -> String {
    #[derive(Deserialize)]
    struct Point {
        coordinates: (f64, f64),
    }
    let text = value.display();
    if let Ok(Point { coordinates: (lon, lat) }) = serde_json::from_str(value.text()) {
        wording::place(Place { lon, lat })
    } else if let Some(time) = DateTime::parse_from_rfc3339(&text).ok().filter(|_| text.ends_with('Z')) {
        city.date_and_time(time.to_utc())
    } else if text.is_empty() {
        "–".to_owned()
    } else {
        text
    }
}

/// A command or a secret, with a button that copies it.
#[component]
pub fn CopyBox(#[prop(into)] text: Signal<String>) -> impl IntoView {
    let outcome = RwSignal::new("Copy");
    let copy = move |_| {
        let text = text.get();
        spawn_local(async move {
            outcome.try_set(if browser::copy(&text).await.is_ok() { "Copied" } else { "Select it to copy it" });
        });
    };
    view! {
        <div class="copy-box">
            <pre tabindex="0">{text}</pre>
            <button class="button small" type="button" on:click=copy><Icon name="copy" />{outcome}</button>
        </div>
    }
}
