//! The map: the city's layers, the events of a period, and every alert that is not resolved, however old.

mod binding;
mod events;
mod period;
mod shapes;

use citypro_model::api::{Alert, AlertStatus, Event};
use leptos::html::Div;
use leptos::prelude::*;
use leptos_router::hooks::use_navigate;

use self::binding::{BaseLayer, Map, Marker};
use self::events::{Events, Legend};
use self::period::{Period, PeriodControl};
pub use self::shapes::ShapeMap;
use crate::alerts::{self, Alerts};
use crate::city::City;
use crate::ui::{Empty, Fields, Icon};
use crate::{api, wording};

/// `children` float over the map.
#[component]
pub fn MapPane(children: Children) -> impl IntoView {
    let (city, alerts) = (expect_context::<City>(), expect_context::<Alerts>());
    let period = Period::new(city);
    let events = Events::start(city, period);
    let (container, map) = (NodeRef::<Div>::new(), RwSignal::new_local(None::<Map>));
    let (picked, lacks_webgl) = (RwSignal::new(None::<(String, Event)>), RwSignal::new(false));

    let navigate = use_navigate();
    container.on_load(move |container| {
        let opened = Map::new(&container, move |feed, place| {
            navigate("/", Default::default());
            picked.set(events.behind(feed, place));
        });
        lacks_webgl.set(opened.is_none());
        map.set(opened);
    });

    let layers = Memo::new(move |_| base_layers(city));
    let markers = Memo::new(move |_| markers(alerts, city));
    let focus = Memo::new(move |_| alerts.selected.read().as_ref().map(|alert| (alert.place, alert.time)));
    draw(map, move |map| layers.read().iter().for_each(|layers| map.show_layers(layers)));
    draw(map, move |map| map.show_dots(events.dots().into_iter()));
    draw(map, move |map| map.show_markers(&markers.read()));
    draw(map, move |map| focus.get().and_then(|(place, _)| place).into_iter().for_each(|place| map.reveal(place)));
    Effect::new(move || {
        if let Some((_, time)) = focus.get() {
            picked.set(None);
            untrack(|| period.include(time));
        }
    });

    view! {
        <section class="map-pane" aria-label="Map">
            <div class="map" node_ref=container></div>
            <Show when=move || lacks_webgl.get()>
                <Empty title="The map cannot be drawn" hint="It needs WebGL, which this browser has turned off." />
            </Show>
            <Legend events />
            <PeriodControl period />
            <p class="attribution" dir="auto">
                {move || city.info.read().as_ref().and_then(|info| info.attribution.clone())}
            </p>
            {move || picked.get().map(|(feed, event)| view! {
                <EventCard feed event on_close=move || picked.set(None) />
            })}
            {children()}
        </section>
    }
}

#[component]
fn EventCard(feed: String, event: Event, on_close: impl Fn() + 'static) -> impl IntoView {
    let rows = (event.rows > 1).then(|| format!(" · one of {} rows of this incident", event.rows));
    view! {
        <aside class="card detail" aria-label="Event">
            <button class="icon-button close" aria-label="Close" on:click=move |_| on_close()>
                <Icon name="close" />
            </button>
            <header>
                <h2>{wording::name(&feed)}</h2>
                <p class="hint">{expect_context::<City>().date_and_time(event.time)}{rows}</p>
            </header>
            <div class="detail-scroll" tabindex="0"><section><Fields row=event.data /></section></div>
        </aside>
    }
}

/// Draws once the map is open, and again whenever what `drawing` reads has changed.
fn draw(map: RwSignal<Option<Map>, LocalStorage>, drawing: impl Fn(&Map) + 'static) {
    Effect::new(move || map.read().iter().for_each(&drawing));
}

fn base_layers(city: City) -> Option<Vec<BaseLayer>> {
    let layers = city.info.read().as_ref()?.layers.clone().into_iter();
    Some(
        layers
            .map(|layer| BaseLayer { url: api::layer_url(&layer.name), kind: layer.kind, label: layer.label })
            .collect(),
    )
}

fn markers(alerts: Alerts, city: City) -> Vec<Marker> {
    let (selected, now) = (alerts.selected.get(), city.now.get());
    let marker = |alert: &Alert, emphasis| {
        let (href, title, severity) = (alerts::href(alert), alert.title.clone(), alert.severity.name());
        Some(Marker { href, title, place: alert.place?, severity, emphasis })
    };
    let unresolved =
        [AlertStatus::Open, AlertStatus::Acknowledged].into_iter().flat_map(|status| alerts.with_status(status));
    let others = unresolved.filter(|alert| selected.as_ref().is_none_or(|selected| selected.id != alert.id));
    let others = others.filter_map(|alert| match alert.status {
        AlertStatus::Open => marker(&alert, if alerts::is_new(&alert, now) { "new" } else { "open" }),
        _ => marker(&alert, "acknowledged"),
    });
    others.chain(selected.as_ref().and_then(|alert| marker(alert, "selected"))).collect()
}
