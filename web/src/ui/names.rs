//! The present names of what can be renamed. They follow a renaming without redrawing what is around them.

use citypro_model::api::Kind;
use leptos::prelude::*;

use crate::city::City;
use crate::wording;

/// As SQL spells it, or with `in_words` as a heading does.
#[component]
pub fn Name(kind: Kind, #[prop(into)] id: String, #[prop(optional)] in_words: bool) -> impl IntoView {
    let city = expect_context::<City>();
    move || if in_words { city.title_of(kind, &id) } else { city.name_of(kind, &id) }
}

#[component]
pub fn Names(kind: Kind, ids: impl IntoIterator<Item = String>) -> impl IntoView {
    let (city, ids) = (expect_context::<City>(), Vec::from_iter(ids));
    move || wording::list(ids.iter().map(|id| city.name_of(kind, id)))
}

/// Feeds, datasets and tables, as grants and the catalogue give them.
#[component]
pub fn DataNames(ids: impl IntoIterator<Item = String>) -> impl IntoView {
    let (city, ids) = (expect_context::<City>(), Vec::from_iter(ids));
    move || wording::list(ids.iter().map(|id| city.data_name(id)))
}
