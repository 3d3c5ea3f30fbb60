//! All that the dashboard knows of the map library. `assets/map/` is the other side.

use citypro_model::api::{CityInfo, LayerKind};
use leptos::web_sys::HtmlElement;
use serde::Serialize;
use wasm_bindgen::prelude::*;

use crate::api;

#[wasm_bindgen(raw_module = "/map/city-map.js")]
extern "C" {
    pub type CityMap;

    /// Fails where the browser has no WebGL.
    #[wasm_bindgen(constructor, catch)]
    pub fn new(
        container: &HtmlElement,
        ground: JsValue,
        on_move: JsValue,
        on_pick: JsValue,
    ) -> Result<CityMap, JsValue>;
    #[wasm_bindgen(method, js_name = setEvents)]
    pub fn set_events(this: &CityMap, layers: JsValue);
    #[wasm_bindgen(method, js_name = setDrawing)]
    pub fn set_drawing(this: &CityMap, drawing: JsValue, shows_zones: bool);
    #[wasm_bindgen(method, js_name = setMarkers)]
    pub fn set_markers(this: &CityMap, markers: JsValue);
    #[wasm_bindgen(method, js_name = setRing)]
    pub fn set_ring(this: &CityMap, ring: JsValue);
    /// For a city with no layers to say where it is.
    #[wasm_bindgen(method, js_name = frameEvents)]
    pub fn frame_events(this: &CityMap, places: JsValue);
    #[wasm_bindgen(method)]
    pub fn frame(this: &CityMap, bounds: JsValue);
    /// Moves the map only if the place is out of view.
    #[wasm_bindgen(method)]
    pub fn reveal(this: &CityMap, place: JsValue);
    #[wasm_bindgen(method)]
    pub fn remove(this: &CityMap);
}

#[wasm_bindgen(raw_module = "/map/shape-map.js")]
extern "C" {
    pub type ShapeMap;

    #[wasm_bindgen(constructor, catch)]
    pub fn new(container: &HtmlElement, ground: JsValue, on_click: JsValue) -> Result<ShapeMap, JsValue>;
    #[wasm_bindgen(method)]
    pub fn show(this: &ShapeMap, geojson: JsValue);
    #[wasm_bindgen(method)]
    pub fn fit(this: &ShapeMap, geojson: JsValue);
    #[wasm_bindgen(method)]
    pub fn remove(this: &ShapeMap);
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Ground {
    pub layers: Vec<GroundLayer>,
    style: Option<String>,
    tiles: Option<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct GroundLayer {
    url: String,
    kind: LayerKind,
    label: Option<String>,
}

impl From<&CityInfo> for Ground {
    fn from(city: &CityInfo) -> Self {
        let layers = city.layers.iter().map(|layer| GroundLayer {
            // A layer that is replaced gets another address, so no copy of the last stands in for it.
            url: api::url(&api::with_query(&format!("layers/{}", api::segment(&layer.name)), [("v", &layer.version)])),
            kind: layer.kind,
            label: layer.label.clone(),
        });
        Self {
            layers: layers.collect(),
            style: city.map_style.clone(),
            tiles: city.has_tiles.then(|| api::url("tiles")),
        }
    }
}

pub fn to_js(value: &impl Serialize) -> JsValue {
    serde_json::to_string(value).ok().and_then(|json| js_sys::JSON::parse(&json).ok()).unwrap_or(JsValue::NULL)
}
