//! The small set of components that every page shares. Whatever they show is set as text, never as markup.

use chrono::DateTime;
use citypro_model::RawJson;
use citypro_model::api::Severity;
use leptos::prelude::*;
use serde::Deserialize;

use crate::city::City;
use crate::wording;

/// One of the drawings in `icons.svg`.
#[component]
pub fn Icon(name: &'static str) -> impl IntoView {
    view! { <svg class="icon" aria-hidden="true"><use href=format!("/icons.svg#{name}") /></svg> }
}

/// Each severity has a shape of its own, so that colour is never all that tells them apart.
#[component]
pub fn SeverityMark(severity: Severity) -> impl IntoView {
    let name = severity_name(severity);
    view! { <span class="severity" data-severity=name><Icon name /></span> }
}

/// As styles and icons name it.
pub fn severity_name(severity: Severity) -> &'static str {
    match severity {
        Severity::Info => "info",
        Severity::Warning => "warning",
        Severity::Critical => "critical",
    }
}

/// `tone` is `good`, `warning`, `critical`, `accent` or `plain`.
#[component]
pub fn Badge(tone: &'static str, #[prop(into)] text: String) -> impl IntoView {
    view! { <span class="badge" data-tone=tone>{text}</span> }
}

#[component]
pub fn Problem(#[prop(into)] text: Signal<Option<String>>) -> impl IntoView {
    move || text.get().map(|text| view! { <p class="problem" role="alert" dir="auto">{text}</p> })
}

#[component]
pub fn Empty(#[prop(into)] title: String, hint: &'static str) -> impl IntoView {
    view! { <div class="empty"><strong>{title}</strong><p>{hint}</p></div> }
}

/// A row's fields. Times are put in the city's zone, and every other value keeps its exact characters.
#[component]
pub fn Fields(row: RawJson) -> impl IntoView {
    let city = expect_context::<City>();
    let fields = row.members().into_iter().map(|(name, value)| {
        view! { <div><dt>{wording::name(&name)}</dt><dd><bdi>{readable(&value, city)}</bdi></dd></div> }
    });
    view! { <dl class="fields">{fields.collect_view()}</dl> }
}

fn readable(value: &RawJson, city: City) -> String {
    #[derive(Deserialize)]
    struct Point {
        coordinates: (f64, f64),
    }
    let text = value.display();
    if let Ok(Point { coordinates: (lon, lat) }) = serde_json::from_str(value.text()) {
        format!("{lat:.5}, {lon:.5}")
    } else if let Some(time) = DateTime::parse_from_rfc3339(&text).ok().filter(|_| text.ends_with('Z')) {
        city.date_and_time(time.to_utc())
    } else if text.is_empty() {
        "–".to_owned()
    } else {
        text
    }
}
