//! What is being written. It outlasts a visit to another page, and is never stored, since it may be about a person.

use citypro_model::api::SavedQuery;
use leptos::prelude::*;

use crate::api;
use crate::ui::Notice;

/// SQL that was in the editor when another query took its place.
#[derive(Clone, PartialEq)]
struct Unsaved {
    /// The saved query that it is an edit of.
    of: Option<String>,
    sql: String,
}

#[derive(Clone, Copy, Default)]
pub struct Draft {
    pub sql: RwSignal<String>,
    pub purpose: RwSignal<String>,
    /// The saved query that is open.
    source: StoredValue<Option<String>>,
    /// The SQL before any of it was typed.
    original: StoredValue<String>,
    set_aside: RwSignal<Vec<Unsaved>>,
}

impl Draft {
    /// Another question, which must not be logged under the last one's purpose.
    pub fn begin(self, sql: String) {
        let typed = self.sql.get_untracked();
        if typed != sql {
            self.purpose.set(String::new());
            if !typed.trim().is_empty() && typed != *self.original.read_value() {
                self.set_aside.write().push(Unsaved { of: self.source.get_value(), sql: typed });
            }
        }
        self.original.set_value(sql.clone());
        self.sql.set(sql);
        self.close();
    }

    /// Coming back to a query that was being edited brings the edits back.
    pub(super) fn open(self, SavedQuery { name, sql, .. }: SavedQuery) {
        let source = Some(name);
        if *self.source.read_value() == source && *self.original.read_value() == sql {
            return;
        }
        self.begin(sql);
        let edits = self.set_aside.write().extract_if(.., |unsaved| unsaved.of == source).last();
        edits.into_iter().for_each(|edits| self.sql.set(edits.sql));
        self.source.set_value(source);
    }

    /// The SQL stays, and is no longer of a saved query.
    pub(super) fn close(self) {
        self.source.set_value(None);
    }

    fn discard(self, unsaved: &Unsaved) {
        self.set_aside.write().retain(|own| own != unsaved);
    }

    fn bring_back(self, unsaved: &Unsaved) {
        self.discard(unsaved);
        self.begin(unsaved.sql.clone());
        self.original.set_value(String::new());
    }
}

#[component]
pub fn SetAside() -> impl IntoView {
    const SHOWN_CHARACTERS: usize = 60;
    let draft = expect_context::<Draft>();
    let notice = move |unsaved: Unsaved| {
        let more = if unsaved.sql.chars().count() > SHOWN_CHARACTERS { "…" } else { "" };
        let beginning = format!("{:.SHOWN_CHARACTERS$}{more}", unsaved.sql);
        let (of, own, discarded) = (unsaved.of.clone(), unsaved.clone(), unsaved);
        let what = of.as_ref().map_or("SQL".to_owned(), |name| format!("edit of {name}"));
        // If its query has gone meanwhile, an edit is still worth having.
        let href =
            of.map(|name| view! { <a class="link" href=format!("/query/{}", api::segment(&name))>"Go back to it"</a> });
        view! {
            <Notice tone="plain">
                <div class="row">
                    <span class="grows">"Your unsaved "{what}" is kept: "<code>{beginning}</code></span>
                    {href}
                    <a class="link" href="/query" on:click=move |_| draft.bring_back(&own)>"Open it as a new query"</a>
                    <button class="link" on:click=move |_| draft.discard(&discarded)>"Discard it"</button>
                </div>
            </Notice>
        }
    };
    move || draft.set_aside.get().into_iter().map(notice).collect_view()
}
