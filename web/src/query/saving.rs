//! Saving the query in the editor, rolling it back, and deleting it.

use citypro_model::api::{NewSavedQuery, SavedQuery, Tagged};
use leptos::prelude::*;
use leptos_router::hooks::{use_navigate, use_params_map};

use super::Draft;
use crate::api;
use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{
    CheckField, ConflictNotice, DeleteButton, Dialog, DraftNotice, Edit, Fetched, Form, FormDraft, Loaded, Notice,
    Task, TextField,
};

#[component]
pub fn SaveButton(
    opened: Memo<Option<Tagged<SavedQuery>>>,
    #[prop(into)] on_saved: UnsyncCallback<()>,
) -> impl IntoView {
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
fn SaveForm(opened: Option<Tagged<SavedQuery>>, done: UnsyncCallback<String>) -> impl IntoView {
    let (Draft { sql, .. }, task) = (expect_context(), Task::default());
    let own = opened.filter(|query| Some(&query.item.owner) == expect_context::<CurrentSession>().username().as_ref());
    let edit = Edit::new("query", "queries", own.as_ref());
    // A deleted query's address still names it, and so offers its history.
    let addressed = use_params_map().read_untracked().get("name");
    let (name, description, shared) = match own.clone() {
        Some(Tagged { item, .. }) => (item.name, item.description, item.shared),
        None => Default::default(),
    };
    let draft = FormDraft::new(format!("query/{}", addressed.as_deref().unwrap_or_default()));
    let (name, description, shared) =
        (draft.field("name", name), draft.field("description", description), draft.field("shared", shared));
    let save = move || {
        let query = NewSavedQuery { sql: sql.get(), description: description.get(), shared: shared.get() };
        let saving = edit.put::<SavedQuery, SavedQuery>(name.read().trim().to_lowercase(), (), query);
        task.run(draft.saving(saving), move |saved| {
            saved.into_iter().for_each(|saved| done.run(format!("/query/{}", api::segment(&saved.name))));
        });
    };
    let restore = move |earlier: SavedQuery| {
        name.set(earlier.name);
        sql.set(earlier.sql);
        description.set(earlier.description);
        shared.set(earlier.shared);
    };
    let delete = own.map(|Tagged { item: SavedQuery { name, .. }, etag }| {
        let (path, address) = (path(&name), format!("/query/{}", api::segment(&name)));
        view! { <div><DeleteButton name path etag also="Its address offers its history under “Save…”." on_deleted=move || done.run(address.clone()) /></div> }
    });
    view! {
        <Form task submit="Save" on_submit=save>
            <DraftNotice draft />
            <TextField label="Name" value=name required=true placeholder="busy_hours" hint="SQL can then read it as views.NAME." />
            <TextField label="Description" value=description />
            <CheckField label="Share it with those who are granted what it reads" value=shared />
            <ConflictNotice edit save />
        </Form>
        {addressed.map(|name| view! { <History name restore /> })}
        {delete}
    }
}

fn path(name: &str) -> String {
    format!("queries/{}", api::segment(name))
}

#[component]
fn History(name: String, #[prop(into)] restore: UnsyncCallback<(SavedQuery,)>) -> impl IntoView {
    let (city, restored) = (expect_context::<City>(), RwSignal::new(false));
    let history = Fetched::<Vec<SavedQuery>>::new(move || api::list(format!("{}/history", path(&name)), ()));
    let entry = move |earlier: SavedQuery| {
        let (time, sql) = (city.date_and_time(earlier.saved_at), earlier.sql.trim().to_owned());
        let label = format!("Roll back to {time}");
        let choose = move |_| {
            restore.run((earlier.clone(),));
            restored.set(true);
        };
        view! {
            <li class="revision">
                <details><summary>"Saved on "{time}</summary><pre class="code" tabindex="0">{sql}</pre></details>
                <button class="button small" type="button" aria-label=label on:click=choose>"Roll back"</button>
            </li>
        }
    };
    let list = move |all: Vec<SavedQuery>| {
        (!all.is_empty()).then(
            || view! { <h3>"Earlier forms"</h3><ol class="stack">{all.into_iter().map(entry).collect_view()}</ol> },
        )
    };
    view! {
        <Show when=move || restored.get()><Notice tone="accent">"It is in the editor. Save to roll back to it."</Notice></Show>
        <Loaded from=history children=list />
    }
}
