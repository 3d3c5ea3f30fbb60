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
    move || text.get().map(|text| view! { <p class="problem" role="alert" dir="auto"><Message text /></p> })
}

/// The core's words, with each name that is in backticks set as code.
#[component]
pub fn Message(text: String) -> impl IntoView {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    let part = |(place, part): (usize, &str)| match place % 2 {
        0 => part.to_owned().into_any(),
        _ => view! { <code>{part.to_owned()}</code> }.into_any(),
    };
    text.split(|sign| sign == '`' && is_paired).enumerate().map(part).collect_view()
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
