//! Events of any feeds, each of which opens to its fields.

use citypro_model::api::{Event, Kind, Place};
use citypro_model::contract::pseudonym_key;
use leptos::prelude::*;

use super::View;
use crate::city::City;
use crate::map::{Period, feed_colour};
use crate::ui::{Fields, Name};
use crate::wording;

#[component]
pub fn EventList(
    events: Vec<Event>,
    /// Each is then told by its distance from here.
    #[prop(optional_no_strip)]
    around: Option<Place>,
    /// Which to show open.
    #[prop(optional_no_strip)]
    opened: Option<usize>,
    /// They are then numbered, and told by the time since the first.
    #[prop(optional)]
    as_timeline: bool,
) -> impl IntoView {
    let (city, view, period) = (expect_context::<City>(), expect_context::<View>(), expect_context::<Period>());
    let start = events.first().map(|first| first.time).filter(|_| as_timeline);
    let item = move |(index, event): (usize, Event)| {
        let offset = start.filter(|_| index > 0).map(|start| format!("+{}", wording::length(event.time - start)));
        let distance = around.zip(event.place).map(|(here, there)| format!("{:.0} m", here.metres_to(there)));
        let rows = (event.rows > 1).then(|| format!(" · {} rows", event.rows));
        let (time, colour) = (event.time, feed_colour(city, &event.feed).map(|colour| format!("var(--feed-{colour})")));
        let nearby = event.place.filter(|_| around.is_none()).map(|place| {
            let href = move || {
                view.href("/nearby", |settings| {
                    (settings.lon, settings.lat) = (Some(place.lon), Some(place.lat));
                    settings.until = period.end_to_reach(time).or(settings.until);
                })
            };
            view! { <a class="link" href=href>"What is nearby"</a> }
        });
        let is_one = event.alerts.len() == 1;
        let alert = move |(place, id): (usize, &String)| {
            let (path, text) =
                (format!("/alerts/{id}"), if is_one { "Its alert".into() } else { format!("Alert {}", place + 1) });
            view! { <a class="link" href=move || view.href(&path, |_| ())>{text}</a> }
        };
        let alerts = event.alerts.iter().enumerate().map(alert).collect_view();
        view! {
            <li>
                <details open=opened == Some(index)>
                    <summary>
                        <span class="pin" style:background=colour>
                            {as_timeline.then(|| view! { <b>{index + 1}</b> })}
                        </span>
                        <strong><Name kind=Kind::Feed id=event.feed.clone() in_words=true /></strong>
                        <span class="hint">{offset.or(distance)}</span>
                        <span class="gist">{move || city.moment(time)}{rows}{gist(&event)}</span>
                    </summary>
                    <Fields row=event.data />
                    <p class="row">{nearby}{alerts}</p>
                </details>
            </li>
        }
    };
    view! {
        <ol class="events" class:timeline=as_timeline>{events.into_iter().enumerate().map(item).collect_view()}</ol>
    }
}

/// A row's first few texts, which mostly say what it is.
fn gist(event: &Event) -> impl IntoView + use<> {
    let texts =
        event.data.members().into_iter().filter_map(|(_, value)| serde_json::from_str::<String>(value.text()).ok());
    let telling =
        texts.filter(|text| pseudonym_key(text).is_none() && chrono::DateTime::parse_from_rfc3339(text).is_err());
    telling.take(3).map(|text| view! { " · "<bdi>{text}</bdi> }).collect_view()
}
