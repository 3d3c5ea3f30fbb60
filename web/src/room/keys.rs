//! Working from the keyboard.

use leptos::prelude::*;
use leptos::web_sys::Element;
use wasm_bindgen::JsCast;

use crate::ui::{Dialog, Icon};

const HELP: [(&str, &str); 7] = [
    ("J or ↓", "The next alert"),
    ("K or ↑", "The alert before"),
    ("A", "Acknowledge it, or accept it if it is assigned to you"),
    ("R", "Resolve it"),
    ("U", "The latest urgent alert"),
    ("/", "Search"),
    ("Esc", "Close the panel"),
];

/// Calls `act` with any of `keys` that is pressed, unless a field, a dialog or the map has a better claim to it.
pub fn on_key(keys: &'static [&'static str], act: impl Fn(&str) + 'static) {
    let listener = window_event_listener(leptos::ev::keydown, move |press| {
        let Some(key) = keys.iter().find(|key| key.eq_ignore_ascii_case(&press.key())) else { return };
        let claimants = match *key {
            "ArrowDown" | "ArrowUp" => "input, textarea, select, .map, .panel",
            _ => "input:not([type=checkbox], [type=range]), textarea, select",
        };
        let target = press.target().and_then(|target| target.dyn_into::<Element>().ok());
        let is_claimed = target.is_some_and(|target| matches!(target.closest(claimants), Ok(Some(_))));
        let is_asking = matches!(document().query_selector("dialog[open]"), Ok(Some(_)));
        if !(is_claimed || is_asking || press.ctrl_key() || press.meta_key() || press.alt_key()) {
            press.prevent_default();
            untrack(|| act(key));
        }
    });
    on_cleanup(move || listener.remove());
}

#[component]
pub fn KeyHelp() -> impl IntoView {
    let is_open = RwSignal::new(false);
    on_key(&["?"], move |_| is_open.set(true));
    view! {
        <button class="icon-button" aria-label="Keys" title="Keys" on:click=move |_| is_open.set(true)>
            <Icon name="keyboard" />
        </button>
        <Dialog title="Keys" is_open>
            <dl class="fields">
                {HELP.map(|(key, what)| view! { <div><dt><kbd>{key}</kbd></dt><dd>{what}</dd></div> })}
            </dl>
        </Dialog>
    }
}
