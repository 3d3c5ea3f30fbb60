//! The SQL editor. `assets/editor.js` is the other side.

use std::collections::BTreeMap;

use citypro_model::api::{CatalogTable, Mistake};
use leptos::html::Div;
use leptos::prelude::*;
use leptos::web_sys::HtmlElement;
use wasm_bindgen::prelude::*;

use crate::wording;

#[wasm_bindgen(raw_module = "/editor.js")]
extern "C" {
    type Editor;

    #[wasm_bindgen(constructor)]
    fn new(container: &HtmlElement, label: &str, hint: &str, on_change: JsValue, on_run: JsValue) -> Editor;
    #[wasm_bindgen(method, js_name = setText)]
    fn set_text(this: &Editor, text: &str);
    #[wasm_bindgen(method, js_name = setTables)]
    fn set_tables(this: &Editor, json: &str);
    #[wasm_bindgen(method, js_name = setMistake)]
    fn set_mistake(this: &Editor, line: u32, column: u32, message: &str);
    #[wasm_bindgen(method)]
    fn insert(this: &Editor, text: &str);
    #[wasm_bindgen(method)]
    fn remove(this: &Editor);
}

#[component]
pub fn SqlEditor(
    label: &'static str,
    /// Shown while it is empty.
    hint: &'static str,
    text: RwSignal<String>,
    /// What it completes.
    #[prop(into)]
    tables: Signal<Vec<CatalogTable>>,
    #[prop(optional, into)] mistake: Signal<Option<Mistake>>,
    /// Each text that is put here is typed at the cursor.
    #[prop(optional)]
    typing: RwSignal<Option<String>>,
    /// For Ctrl+Enter.
    #[prop(into)]
    on_run: UnsyncCallback<()>,
) -> impl IntoView {
    let container = NodeRef::<Div>::new();
    Effect::new(move || {
        let Some(container) = container.get() else { return };
        // Setting the editor to what was typed a moment ago would undo what has been typed since.
        let typed = StoredValue::new(None::<String>);
        let on_change = Closure::<dyn Fn(String)>::new(move |new: String| {
            typed.try_set_value(Some(new.clone()));
            text.try_set(new);
        });
        let on_run = Closure::<dyn Fn()>::new(move || on_run.run(()));
        let editor = StoredValue::new_local(Editor::new(
            &container,
            label,
            hint,
            on_change.into_js_value(),
            on_run.into_js_value(),
        ));
        on_cleanup(move || editor.with_value(Editor::remove));
        Effect::new(move || {
            let text = text.read();
            if typed.write_value().take().as_ref() != Some(&text) {
                editor.read_value().set_text(&text);
            }
        });
        Effect::new(move || {
            let columns =
                |table: CatalogTable| (table.name, Vec::from_iter(table.fields.into_iter().map(|field| field.name)));
            let tables: BTreeMap<_, _> = tables.get().into_iter().map(columns).collect();
            editor.read_value().set_tables(&serde_json::json!(tables).to_string());
        });
        Effect::new(move || match mistake.get() {
            Some(Mistake { line, column, message, .. }) => {
                editor.read_value().set_mistake(line as u32, column as u32, &wording::plain(&message))
            }
            None => editor.read_value().set_mistake(0, 0, ""),
        });
        Effect::watch(
            move || typing.get(),
            move |text, _, _| text.iter().for_each(|text| editor.read_value().insert(text)),
            false,
        );
    });
    view! { <div class="editor" node_ref=container></div> }
}
