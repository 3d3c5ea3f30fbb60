//! All that the dashboard knows of the map library. `assets/map/city-map.js` is the other side.

use citypro_model::api::{LayerKind, Place};
use leptos::web_sys::HtmlElement;
use serde::Serialize;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "/map/city-map.js")]
extern "C" {
    type CityMap;

    #[wasm_bindgen(constructor, catch)]
    fn new(container: &HtmlElement, on_pick: JsValue) -> Result<CityMap, JsValue>;
    #[wasm_bindgen(method, js_name = setLayers)]
    fn set_layers(this: &CityMap, layers: JsValue);
    #[wasm_bindgen(method, js_name = setEvents)]
    fn set_events(this: &CityMap, dots: &[f64]);
    #[wasm_bindgen(method, js_name = setAlerts)]
    fn set_alerts(this: &CityMap, markers: JsValue);
    #[wasm_bindgen(method)]
    fn reveal(this: &CityMap, lon: f64, lat: f64);
    #[wasm_bindgen(method)]
    fn remove(this: &CityMap);
}

#[wasm_bindgen(raw_module = "/map/shape-map.js")]
extern "C" {
    pub type ShapeMap;

    #[wasm_bindgen(constructor, catch)]
    pub fn new(container: &HtmlElement, ground: JsValue, on_click: JsValue) -> Result<ShapeMap, JsValue>;
    #[wasm_bindgen(method)]
    pub fn show(this: &ShapeMap, geojson: JsValue);
    #[wasm_bindgen(method)]
    pub fn remove(this: &ShapeMap);
}

#[derive(Clone, PartialEq, Serialize)]
pub struct BaseLayer {
    pub url: String,
    pub kind: LayerKind,
    pub label: Option<String>,
}

pub struct Dot {
    pub place: Place,
    /// The feed's place in the legend.
    pub feed: usize,
    /// One of the `--feed-N` tokens.
    pub colour: usize,
    /// From 0 at the start of the period to 1 at its end.
    pub recency: f64,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Marker {
    pub href: String,
    pub title: String,
    pub place: Place,
    pub severity: &'static str,
    /// `selected`, `new`, `open` or `acknowledged`.
    pub emphasis: &'static str,
}

pub struct Map(CityMap);

impl Map {
    /// `None` where the browser has no WebGL. `on_pick` is told the feed and place of a dot that was clicked.
    pub fn new(container: &HtmlElement, on_pick: impl Fn(usize, Place) + 'static) -> Option<Self> {
        let on_pick = Closure::<dyn Fn(usize, f64, f64)>::new(move |feed, lon, lat| on_pick(feed, Place { lon, lat }));
        CityMap::new(container, on_pick.into_js_value()).ok().map(Self)
    }

    pub fn show_layers(&self, layers: &[BaseLayer]) {
        self.0.set_layers(to_js(layers));
    }

    pub fn show_dots(&self, dots: impl Iterator<Item = Dot>) {
        let numbers =
            dots.flat_map(|dot| [dot.place.lon, dot.place.lat, dot.feed as f64, dot.colour as f64, dot.recency]);
        self.0.set_events(&numbers.collect::<Vec<_>>());
    }

    pub fn show_markers(&self, markers: &[Marker]) {
        self.0.set_alerts(to_js(markers));
    }

    /// Moves the map only if the place is out of view, or under the detail card.
    pub fn reveal(&self, place: Place) {
        self.0.reveal(place.lon, place.lat);
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        self.0.remove();
    }
}

fn to_js<T: Serialize>(items: &[T]) -> JsValue {
    let json = serde_json::to_string(items).ok();
    json.and_then(|json| js_sys::JSON::parse(&json).ok()).unwrap_or_else(|| js_sys::Array::new().into())
}
