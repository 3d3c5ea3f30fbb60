//! What has been typed into a form and not yet sent. `assets/drafts.js` is the other side.
//!
//! Drafts belong to one user in one browser tab, and signing out drops them all.

use leptos::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;

use super::Notice;
use crate::api::Reply;

#[wasm_bindgen(raw_module = "/drafts.js")]
extern "C" {
    /// Drops whatever another user left.
    #[wasm_bindgen(js_name = claimDrafts)]
    pub fn claim_drafts(username: &str);
    #[wasm_bindgen(js_name = clearDrafts)]
    pub fn clear_drafts();
    /// For a session that has lapsed. What is in memory waits for the same user to sign in again.
    #[wasm_bindgen(js_name = clearStoredDrafts)]
    pub fn clear_stored_drafts();

    #[wasm_bindgen(js_name = readDraft)]
    fn read_draft(form: &str, field: &str) -> Option<String>;
    #[wasm_bindgen(js_name = writeDraft)]
    fn write_draft(form: &str, field: &str, json: Option<String>, is_stored: bool);
    #[wasm_bindgen(js_name = forgetDraft)]
    fn forget_draft(form: &str);
}

/// The fields of one form, which outlast the component that shows them.
#[derive(Clone, Copy)]
pub struct FormDraft {
    form: StoredValue<String>,
    is_stored: bool,
    is_restored: RwSignal<bool>,
    /// A restored field was an edit of a value that has changed since.
    is_outdated: RwSignal<bool>,
    discarded: Trigger,
}

impl FormDraft {
    /// It is held in memory only, so it suits text that may be about a person. `form` tells it from all others.
    pub fn new(form: impl Into<String>) -> Self {
        Self {
            form: StoredValue::new(form.into()),
            is_stored: false,
            is_restored: RwSignal::new(false),
            is_outdated: RwSignal::new(false),
            discarded: Trigger::new(),
        }
    }

    /// It also outlasts a reload, in the tab's session storage.
    pub fn stored(form: impl Into<String>) -> Self {
        Self { is_stored: true, ..Self::new(form) }
    }

    pub fn field<T>(self, name: &str, initial: T) -> RwSignal<T>
    where
        T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let value = RwSignal::new(initial);
        self.keep(name, value);
        value
    }

    /// Restores what was typed into `value`, and keeps it from now on whenever it differs from what it holds now.
    pub fn keep<T>(self, name: &str, value: RwSignal<T>)
    where
        T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let (form, name, initial) = (self.form.get_value(), name.to_owned(), value.get_untracked());
        let kept = read_draft(&form, &name).and_then(|json| serde_json::from_str::<(T, T)>(&json).ok());
        let base = StoredValue::new(initial.clone());
        if let Some((edited, typed)) = kept.filter(|(_, typed)| *typed != initial) {
            self.is_restored.set(true);
            *self.is_outdated.write() |= edited != initial;
            base.set_value(edited);
            value.set(typed);
        }
        let blank = initial.clone();
        let reset = move |_: &(), _: Option<&()>, _: Option<()>| {
            base.set_value(blank.clone());
            value.set(blank.clone());
        };
        Effect::watch(move || self.discarded.track(), reset, false);
        Effect::new(move || {
            let typed = Some(value.get()).filter(|typed| *typed != initial);
            let json = typed.and_then(|typed| serde_json::to_string(&(base.get_value(), typed)).ok());
            write_draft(&form, &name, json, self.is_stored);
        });
    }

    /// Forgets the draft once `call` succeeds, even if the form has been left by then.
    pub fn sending<T, F: Future<Output = Reply<T>>>(self, call: F) -> impl Future<Output = Reply<T>> + use<T, F> {
        let form = self.form.get_value();
        async move { call.await.inspect(|_| forget_draft(&form)) }
    }

    /// As [`Self::sending`], for a save that gives nothing when it meets a conflict.
    pub fn saving<T, F>(self, call: F) -> impl Future<Output = Reply<Option<T>>> + use<T, F>
    where
        F: Future<Output = Reply<Option<T>>>,
    {
        let form = self.form.get_value();
        async move { Ok(call.await?.inspect(|_| forget_draft(&form))) }
    }

    /// The fields stay as they are on the screen.
    pub fn forget(self) {
        forget_draft(&self.form.read_value());
        self.is_restored.set(false);
    }

    /// For what follows from the fields, and is not one itself.
    pub fn on_discard(self, reset: impl Fn() + 'static) {
        Effect::watch(move || self.discarded.track(), move |(), _, _| reset(), false);
    }

    /// Also puts every field back as it began.
    pub fn discard(self) {
        self.forget();
        self.discarded.notify();
    }
}

/// For a form whose draft could be taken for what is saved.
#[component]
pub fn DraftNotice(draft: FormDraft) -> impl IntoView {
    move || {
        let (tone, text) = match draft.is_outdated.get() {
            true => (
                "warning",
                "Your unsaved changes are back, but it has been edited since you made them. Saving them replaces that edit. ",
            ),
            false => ("accent", "Your unsaved changes are back. "),
        };
        draft.is_restored.get().then(|| view! {
            <Notice tone>{text}<button class="link" type="button" on:click=move |_| draft.discard()>"Discard them"</button></Notice>
        })
    }
}
