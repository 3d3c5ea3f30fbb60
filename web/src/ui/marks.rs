//! Icons, badges and messages. A `tone` is `good`, `warning`, `critical`, `accent` or `plain`.

use citypro_model::api::Severity;
use leptos::prelude::*;

/// One of the drawings in `icons.svg`.
#[component]
pub fn Icon(name: &'static str) -> impl IntoView {
    view! { <svg class="icon" aria-hidden="true"><use href=format!("#icon-{name}") /></svg> }
}

/// Each severity has a shape of its own, so that colour is never all that tells them apart.
#[component]
pub fn SeverityMark(severity: Severity) -> impl IntoView {
    let name = severity.name();
    view! { <span class="severity" data-severity=name><Icon name /></span> }
}

#[component]
pub fn Badge(tone: &'static str, #[prop(into)] text: String) -> impl IntoView {
    view! { <span class="badge" data-tone=tone>{text}</span> }
}

#[component]
pub fn Notice(tone: &'static str, children: Children) -> impl IntoView {
    view! { <div class="notice" data-tone=tone role="status">{children()}</div> }
}

#[component]
pub fn Problem(#[prop(into)] text: Signal<Option<String>>) -> impl IntoView {
    move || text.get().map(|text| view! { <p class="problem" role="alert" dir="auto">{text}</p> })
}

/// `hint` says how something comes to be here.
#[component]
pub fn Empty(#[prop(into)] title: String, #[prop(into)] hint: String) -> impl IntoView {
    view! { <div class="empty"><strong>{title}</strong><p>{hint}</p></div> }
}

#[component]
pub fn Loading() -> impl IntoView {
    view! { <p class="loading" role="status">"Loading…"</p> }
}
