//! A small map for any page.

use citypro_model::api::Place;
use leptos::html::Div;
use leptos::prelude::*;
use serde_json::Value;
use wasm_bindgen::prelude::*;

use super::binding::{self, to_js};
use crate::city::City;

/// Shows GeoJSON on the city's ground, and fits the view to it. `--map-height` sets its height.
///
/// A feature's `colour` may name one of the `--feed-N` tokens by its number, and a point's `pin` is a short text to
/// mark it with.
#[component]
pub fn ShapeMap(
    label: &'static str,
    #[prop(into)] geojson: Signal<Value>,
    /// For drawing on it. The view is then fitted only at first.
    #[prop(optional, into)]
    on_click: Option<UnsyncCallback<(Place,)>>,
    /// Fits the view again.
    #[prop(optional)]
    refit: Trigger,
) -> impl IntoView {
    let (city, container) = (expect_context::<City>(), NodeRef::<Div>::new());
    let ground = super::ground(city);
    Effect::new(move || {
        let (Some(container), Some(ground)) = (container.get(), ground.get()) else { return };
        let on_click = on_click.map_or(JsValue::NULL, |on_click| {
            Closure::<dyn Fn(f64, f64)>::new(move |lon, lat| on_click.run((Place { lon, lat },))).into_js_value()
        });
        let Ok(map) = binding::ShapeMap::new(&container, to_js(&ground), on_click) else { return };
        let map = StoredValue::new_local(map);
        on_cleanup(move || map.with_value(binding::ShapeMap::remove));
        Effect::new(move || map.read_value().show(to_js(&*geojson.read())));
        Effect::watch(
            move || refit.track(),
            move |(), _, _| map.read_value().fit(to_js(&*geojson.read_untracked())),
            false,
        );
    });
    view! { <div class="map small" role="group" aria-label=label node_ref=container></div> }
}
