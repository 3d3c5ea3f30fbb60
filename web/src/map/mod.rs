//! The map: the city's ground, the events of a period, and every alert that is not resolved, however old.

mod binding;
mod events;
mod markers;
mod period;
mod shapes;

use citypro_model::api::{Bounds, Place};
use leptos::html::Div;
use leptos::prelude::*;
use wasm_bindgen::prelude::*;

use self::binding::{CityMap, Ground, to_js};
pub use self::events::feed_colour;
use self::events::{Events, Legend, ZONES};
pub use self::period::Period;
use self::period::PeriodControl;
pub use self::shapes::ShapeMap;
use crate::alerts::{Alerts, Choices, UrgentBanner};
use crate::city::City;
use crate::room::{SearchBox, View};
use crate::setup::NoFeedsYet;
use crate::ui::{Empty, Problem, PurposeForm};

#[component]
pub fn MapPane() -> impl IntoView {
    let (city, view, period) = (expect_context::<City>(), expect_context::<View>(), expect_context::<Period>());
    let (container, bounds) = (NodeRef::<Div>::new(), RwSignal::new(None::<Bounds>));
    let (ground, lacks_webgl) = (ground(city), RwSignal::new(false));
    let in_view = Memo::new(move |_| bounds.get());
    let (events, (markers, alert_problem)) = (Events::start(in_view), markers::follow(in_view));

    Effect::new(move || {
        let (Some(container), Some(ground)) = (container.get(), ground.get()) else { return };
        let on_move = Closure::<dyn Fn(String)>::new(move |text| _ = bounds.try_set(Bounds::try_from(text).ok()));
        let on_pick = Closure::<dyn Fn(f64, f64, u32, Option<String>)>::new(move |lon, lat, metres, feed| {
            view.open("/nearby", |settings| {
                (settings.lon, settings.lat, settings.metres, settings.feed) =
                    (Some(lon), Some(lat), Some(metres), feed);
            });
        });
        let Ok(map) = CityMap::new(&container, to_js(&ground), on_move.into_js_value(), on_pick.into_js_value()) else {
            return lacks_webgl.set(true);
        };
        let map = StoredValue::new_local(map);
        on_cleanup(move || map.with_value(CityMap::remove));
        Effect::new(move || map.read_value().set_events(to_js(&*events.layers.read())));
        Effect::new(move || map.read_value().set_markers(to_js(&*markers.read())));
        Effect::new(move || map.read_value().frame_events(to_js(&*events.sample.read())));
        follow_view(map);
    });

    let problem =
        Signal::derive(move || events.problem.get().or(alert_problem.get()).filter(|_| city.outage.read().is_none()));
    let is_stale = Signal::derive(move || city.outage.read().is_some() || problem.read().is_some());
    view! {
        <section class="map-pane" class:replay=move || period.chosen_end.read().is_some() aria-label="Map"
            aria-busy=move || events.is_loading.get().to_string()>
            <div class="map" node_ref=container></div>
            <Show when=move || lacks_webgl.get()>
                <Empty title="The map cannot be drawn" hint="It needs WebGL, which this browser has turned off." />
            </Show>
            <div class="over-map top"><div class="stack"><SearchBox /><UrgentBanner /></div><Legend events /></div>
            <div class="over-map bottom">
                <Problem text=problem />
                <NoFeedsYet />
                <Show when=move || period.needs_purpose.get()>
                    <div class="card"><PurposeForm purpose=period.stated shows="events over a day old" /></div>
                </Show>
                <PeriodControl is_loading=events.is_loading.into() is_stale />
            </div>
            <p class="attribution" dir="auto">
                {move || city.info.read().as_ref().and_then(|info| info.attribution.clone())}
            </p>
        </section>
    }
}

/// `None` until the city is known.
fn ground(city: City) -> Memo<Option<Ground>> {
    Memo::new(move |_| city.info.read().as_ref().map(Ground::from))
}

/// Keeps the map in step with the address, and with the alert that is open.
fn follow_view(map: StoredValue<CityMap, LocalStorage>) {
    let (view, alerts, choices) = (expect_context::<View>(), expect_context::<Alerts>(), expect_context::<Choices>());
    let drawing = view.watch(|settings| (settings.drawing, !settings.hides(ZONES)));
    Effect::new(move || {
        drawing.with(|(drawing, shows_zones)| map.read_value().set_drawing(to_js(drawing), *shows_zones))
    });

    let ring = view.watch(|settings| Some((Place { lon: settings.lon?, lat: settings.lat? }, settings.metres)));
    Effect::new(move || map.read_value().set_ring(to_js(&ring.get())));

    let focus =
        Memo::new(move |_| alerts.selected.read().as_ref().and_then(|alert| alert.place).or(ring.get().unzip().0));
    Effect::new(move || focus.get().iter().for_each(|place| map.read_value().reveal(to_js(place))));

    let zone = view.watch(|settings| settings.zone.clone());
    Effect::new(move || {
        let (name, zones) = (zone.get(), choices.zones.value.read());
        if let Some(zone) = zones.iter().flatten().find(|zone| Some(&zone.name) == name.as_ref()) {
            let Bounds { west, south, east, north } = zone.bbox;
            map.read_value().frame(to_js(&[west, south, east, north]));
        }
    });
}
