//! Deleting what other things may read.

use citypro_model::api::{Dependents, HISTORY_DAYS};
use leptos::prelude::*;

use super::{Dialog, Fetched, Loaded, Problem, Task};
use crate::{api, wording};

/// It asks first, and names what reads the item at `path`. `also` says what else deleting it does.
#[component]
pub fn DeleteButton(
    #[prop(into)] name: Signal<String>,
    path: String,
    etag: String,
    #[prop(optional)] also: &'static str,
    #[prop(into)] on_deleted: UnsyncCallback<()>,
) -> impl IntoView {
    let (is_open, item) = (RwSignal::new(false), StoredValue::new((path, etag)));
    let label = Signal::derive(move || format!("Delete {}", name.read()));
    view! {
        <button class="button small" type="button" aria-label=label on:click=move |_| is_open.set(true)>"Delete"</button>
        <Dialog title=label is_open><Question item also is_open on_deleted /></Dialog>
    }
}

#[component]
fn Question(
    item: StoredValue<(String, String)>,
    also: &'static str,
    is_open: RwSignal<bool>,
    on_deleted: UnsyncCallback<()>,
) -> impl IntoView {
    let dependents = Fetched::<Dependents>::new(move || api::get(format!("{}/dependents", item.read_value().0), ()));
    let task = Task::default();
    let delete = move |_| {
        let (path, etag) = item.get_value();
        task.run(api::delete_version(path, etag), move |()| {
            is_open.set(false);
            on_deleted.run(());
        });
    };
    let is_held = move || task.is_busy.get() || dependents.value.get().is_none_or(|found| !found.rules.is_empty());
    let named = |found: Dependents| {
        let is_unread = found == Dependents::default();
        let sentences = is_unread.then(|| "No rule or saved query reads it.".to_owned()).into_iter();
        sentences.chain(wording::dependents(found)).map(|sentence| view! { <p>{sentence}</p> }).collect_view()
    };
    view! {
        <Loaded from=dependents children=named />
        <p>{format!("You can bring it back for {HISTORY_DAYS} days. {also}")}</p>
        <Problem text=task.problem />
        <div class="row end">
            <button class="button" type="button" on:click=move |_| is_open.set(false)>"Cancel"</button>
            <button class="button danger" type="button" disabled=is_held on:click=delete>"Delete"</button>
        </div>
    }
}
