//! Why the user is looking at the past. The live map and open alerts never ask.

use leptos::prelude::*;

/// `None` until one is stated. Each task has its own, which ends with it: one search, one alert, or the map's replay.
#[derive(Clone, Copy, Default)]
pub struct Purpose(RwSignal<Option<String>>);

impl Purpose {
    pub fn get(self) -> Option<String> {
        self.0.get()
    }

    pub fn end(self) {
        self.0.set(None);
    }
}

/// Asks for a purpose, or shows the one that stands. `shows` is what the user will then see.
#[component]
pub fn PurposeForm(purpose: Purpose, shows: &'static str) -> impl IntoView {
    let (Purpose(stated), draft) = (purpose, RwSignal::new(String::new()));
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        stated.set(Some(draft.get().trim().to_owned()).filter(|purpose| !purpose.is_empty()));
        draft.set(String::new());
    };
    move || match stated.get() {
        Some(purpose) => view! {
            <p class="purpose hint">
                <span>"Purpose: "<bdi>{purpose}</bdi></span>
                <button class="button" on:click=move |_| stated.set(None)>"Change"</button>
            </p>
        }
        .into_any(),
        None => view! {
            <form class="purpose" on:submit=submit>
                <p class="hint">"To see "{shows}", say why. It goes in the audit log."</p>
                <input aria-label="Purpose" placeholder="Purpose" maxlength="500" required bind:value=draft />
                <button class="button primary" type="submit">"Show"</button>
            </form>
        }
        .into_any(),
    }
}
