//! What is at a point of the map, and around it, across feeds.

use citypro_model::api::{Event, EventSearch, Place};
use leptos::prelude::*;

use super::{EventList, Panel, View};
use crate::city::City;
use crate::map::Period;
use crate::ui::{Empty, Fetched, Loaded, PurposeForm};
use crate::{api, wording};

const USUAL_METRES: u32 = 300;

#[component]
pub fn NearbyPanel() -> impl IntoView {
    let (view, period, city) = (expect_context::<View>(), expect_context::<Period>(), expect_context::<City>());
    let spot = view.watch(|settings| {
        Some((
            Place { lon: settings.lon?, lat: settings.lat? },
            settings.metres.unwrap_or(USUAL_METRES),
            settings.feed.clone(),
        ))
    });
    // The period is known once the feeds are.
    let is_ready = Memo::new(move |_| city.info.read().is_some());
    let content = move || {
        let (place, metres, feed) = spot.get().filter(|_| is_ready.get())?;
        let found = Fetched::new(move || {
            let (range, purpose) = (period.asked(), period.purpose());
            let search =
                EventSearch { lon: Some(place.lon), lat: Some(place.lat), metres: Some(metres), ..Default::default() };
            async move {
                let Some(purpose) = purpose else { return Ok(None) };
                api::list("events", EventSearch { from: Some(range.start), to: Some(range.end), purpose, ..search })
                    .await
                    .map(Some)
            }
        });
        let list = move |events: Option<Vec<Event>>| match events {
            None => view! { <PurposeForm purpose=period.stated shows="events over a day old" /> }.into_any(),
            Some(events) if events.is_empty() => {
                view! { <Empty title="Nothing happened here" hint="Try a longer period, below the map." /> }.into_any()
            }
            Some(events) => {
                let opened = events.iter().position(|event| Some(&event.feed) == feed.as_ref());
                view! { <EventList events opened around=Some(place) /> }.into_any()
            }
        };
        Some(view! {
            <header>
                <h2>"Within "{metres}" m"</h2>
                <p class="hint">
                    {format!("Of {}. ", wording::place(place))}
                    "The nearest 10 of each feed, in the map's period."
                </p>
            </header>
            <div class="panel-scroll" tabindex="0"><section><Loaded from=found children=list /></section></div>
        })
    };
    view! { <Panel label="Nearby">{content}</Panel> }
}
