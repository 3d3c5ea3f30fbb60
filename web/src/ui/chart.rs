//! A chart. `assets/chart.js` is the other side.

use chrono::{DateTime, Utc};
use leptos::html::Div;
use leptos::prelude::*;
use leptos::web_sys::HtmlElement;
use serde::Serialize;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "/chart.js")]
extern "C" {
    #[wasm_bindgen(js_name = Chart)]
    type Plot;

    #[wasm_bindgen(constructor, js_class = Chart)]
    fn new(container: &HtmlElement, json: &str) -> Plot;
    #[wasm_bindgen(method, js_class = Chart)]
    fn remove(this: &Plot);
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Drawing {
    /// Of the horizontal axis.
    pub label: String,
    /// Rising, and not empty. With `zone` they are seconds, and with `names` places in that.
    pub x: Vec<f64>,
    pub zone: Option<String>,
    pub names: Option<Vec<String>>,
    pub series: Vec<(String, Vec<Option<f64>>)>,
    pub bars: bool,
}

impl Drawing {
    /// Lines, which are broken where they have no value.
    pub fn by_time(
        zone: &str,
        times: impl Iterator<Item = DateTime<Utc>>,
        series: Vec<(String, Vec<Option<f64>>)>,
    ) -> Self {
        let x = times.map(|time| time.timestamp() as f64).collect();
        Self { label: "From".into(), x, zone: Some(zone.into()), names: None, series, bars: false }
    }

    /// One series of bars, by seconds since 1970.
    pub fn counts_by_time(label: &str, counted: &str, zone: &str, counts: impl Iterator<Item = (i64, u64)>) -> Self {
        let (x, counts) = counts.map(|(second, count)| (second as f64, Some(count as f64))).unzip();
        Self {
            label: label.into(),
            x,
            zone: Some(zone.into()),
            names: None,
            series: vec![(counted.into(), counts)],
            bars: true,
        }
    }
}

#[component]
pub fn Chart(#[prop(into)] label: String, drawing: Drawing) -> impl IntoView {
    let container = NodeRef::<Div>::new();
    Effect::new(move || {
        let Some(container) = container.get() else { return };
        let plot = StoredValue::new_local(Plot::new(&container, &serde_json::json!(drawing).to_string()));
        on_cleanup(move || plot.with_value(Plot::remove));
    });
    view! { <div class="chart" role="img" tabindex="0" aria-label=label node_ref=container></div> }
}
