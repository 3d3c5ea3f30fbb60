//! Which saved query is in the editor.

use citypro_model::api::{SavedQuery, Tagged};
use leptos::prelude::*;

use crate::ui::{Badge, Fetched, Problem};

/// `name` is the one in the address, and `opened` is what `saved` has under it.
#[component]
pub fn OpenedQuery(
    name: Memo<Option<String>>,
    opened: Memo<Option<Tagged<SavedQuery>>>,
    saved: Fetched<Vec<Tagged<SavedQuery>>>,
    sql: RwSignal<String>,
) -> impl IntoView {
    let problem = Signal::derive(move || {
        // One that has just been saved is not listed until the list has been read again.
        let name = name.get().filter(|_| opened.read().is_none() && !saved.is_reading.get())?;
        let missing = || format!("There is no saved query named “{name}”, or it is not shared with you.");
        saved.problem.get().or_else(|| saved.value.read().is_some().then(missing))
    });
    let heading = move |SavedQuery { name, owner, description, sql: saved_sql, .. }| {
        let saved_sql = StoredValue::new(saved_sql);
        view! {
            <div class="row">
                <h3><bdi>{name}</bdi></h3>
                <span class="hint">"Saved by "<bdi>{owner}</bdi>". "<bdi>{description}</bdi></span>
                <Show when=move || *sql.read() != *saved_sql.read_value()>
                    <Badge tone="warning" text="Edited" />
                    <button class="link" on:click=move |_| sql.set(saved_sql.get_value())>"Discard the edits"</button>
                </Show>
            </div>
        }
    };
    view! { <Problem text=problem />{move || opened.get().map(|query| heading(query.item))} }
}
