//! What the dashboard asks of the browser itself. `assets/browser.js` is the other side.

use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "/browser.js")]
extern "C" {
    /// Fails on a page that is not served securely.
    #[wasm_bindgen(catch)]
    pub async fn copy(text: &str) -> Result<(), JsValue>;

    #[wasm_bindgen(js_name = switchTheme)]
    pub fn switch_theme();

    #[wasm_bindgen(js_name = revealCurrentPage)]
    pub fn reveal_current_page();

    /// A preference of this browser's.
    pub fn recall(name: &str) -> Option<String>;
    pub fn remember(name: &str, value: &str);

    /// Offers the bytes as a file to keep.
    pub fn save(name: &str, bytes: &[u8]);

    /// A [`ChosenFile`](crate::ui::ChosenFile) as JSON, if the input has one.
    #[wasm_bindgen(catch, js_name = takeFile)]
    pub async fn take_file(input: &leptos::web_sys::HtmlInputElement, most_bytes: usize) -> Result<JsValue, JsValue>;

    /// Gives whether it could be heard. A browser keeps a page silent until someone has touched it.
    pub fn chime() -> bool;
}
