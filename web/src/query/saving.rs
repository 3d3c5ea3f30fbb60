//! Saving the query in the editor.

use citypro_model::api::{NewSavedQuery, SavedQuery};
use leptos::prelude::*;
use leptos_router::hooks::use_navigate;

use super::Draft;
use crate::api;
use crate::session::CurrentSession;
use crate::ui::{CheckField, Dialog, Form, Task, TextField};

#[component]
pub fn SaveButton(opened: Memo<Option<SavedQuery>>, #[prop(into)] on_saved: UnsyncCallback<()>) -> impl IntoView {
    let (is_open, navigate) = (RwSignal::new(false), use_navigate());
    let done = UnsyncCallback::new(move |address: String| {
        is_open.set(false);
        on_saved.run(());
        navigate(&address, Default::default());
    });
    view! {
        <button class="button" on:click=move |_| is_open.set(true)>"Save…"</button>
        <Dialog title="Save this query" is_open><SaveForm opened=opened.get_untracked() done /></Dialog>
    }
}

#[component]
fn SaveForm(opened: Option<SavedQuery>, done: UnsyncCallback<String>) -> impl IntoView {
    let (Draft { sql, .. }, task) = (expect_context(), Task::default());
    let own = opened.filter(|query| Some(&query.owner) == expect_context::<CurrentSession>().username().as_ref());
    let (name, description, shared) =
        own.clone().map(|query| (query.name, query.description, query.shared)).unwrap_or_default();
    let (name, description, shared) = (RwSignal::new(name), RwSignal::new(description), RwSignal::new(shared));
    let save = move || {
        let query = NewSavedQuery { sql: sql.get(), description: description.get(), shared: shared.get() };
        task.run(api::put(format!("queries/{}", api::segment(name.read().trim())), query), move |saved: SavedQuery| {
            done.run(format!("/query/{}", api::segment(&saved.name)));
        });
    };
    let delete = own.map(|query| {
        let path = format!("queries/{}", api::segment(&query.name));
        let delete = move |_| task.run(api::delete(path.clone()), move |()| done.run("/query".into()));
        view! { <p><button class="link" type="button" on:click=delete>"Delete "{query.name}</button></p> }
    });
    view! {
        <Form task submit="Save" on_submit=save>
            <TextField label="Name" value=name required=true placeholder="busy_hours" hint="SQL can then read it as views.NAME." />
            <TextField label="Description" value=description />
            <CheckField label="Share it with those who are granted what it reads" value=shared />
            {delete}
        </Form>
    }
}
