//! Choosing a file, or dropping one.

use leptos::prelude::*;
use leptos::task::spawn_local;
use leptos::web_sys::HtmlInputElement;
use serde::{Deserialize, Serialize};

use crate::browser;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChosenFile {
    pub name: String,
    /// In base 64.
    pub content: String,
    /// It was too long, and these are only its first lines.
    pub is_cut: bool,
}

impl ChosenFile {
    pub fn bytes(&self) -> Vec<u8> {
        window().atob(&self.content).unwrap_or_default().chars().map(|byte| byte as u8).collect()
    }
}

/// The input covers the whole box, which is what makes it take a drop.
#[component]
pub fn FileDrop(
    label: &'static str,
    hint: &'static str,
    most_bytes: usize,
    #[prop(into)] on_file: UnsyncCallback<(ChosenFile,)>,
) -> impl IntoView {
    let take = move |event| {
        let input: HtmlInputElement = event_target(&event);
        spawn_local(async move {
            let json = browser::take_file(&input, most_bytes).await.ok().and_then(|json| json.as_string());
            if let Some(file) = json.and_then(|json| serde_json::from_str(&json).ok()) {
                on_file.try_run((file,));
            }
        });
    };
    view! { <label class="file-drop"><input type="file" aria-label=label on:change=take /><strong>{label}</strong><span class="hint">{hint}</span></label> }
}
