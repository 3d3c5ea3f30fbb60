//! The rows behind an alert, and those around it, each on a small map.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use citypro_model::api::{Alert, AlertStatus, Event, EvidencePage, List, PLATFORM_RULES, Place, StatedPurpose};
use gloo_timers::future::sleep;
use leptos::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::path;
use crate::city::City;
use crate::map::feed_colour;
use crate::room::{EventList, View};
use crate::ui::{Empty, Fetched, Loaded, Purpose, PurposeForm, ShapeMap};
use crate::{api, wording};

/// Someone who is stepping through the queue has not yet looked at this alert's rows.
const SETTLE: Duration = Duration::from_millis(200);
/// Each read is audited, so a flood of matches causes no more of them than this.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// An alert outruns its rows, which are looked for again for this long.
const MISSING_GRACE: TimeDelta = TimeDelta::minutes(2);

/// `None` while the alert is resolved, and no purpose is stated. It is read again when the alert gains a match, and
/// while the answer `is_incomplete`.
fn behind<T: DeserializeOwned + PartialEq + Send + Sync>(
    alert: Memo<Alert>,
    part: &'static str,
    is_incomplete: impl Fn(&T) -> bool + 'static,
) -> Fetched<Option<T>> {
    let (stated, route) = (expect_context::<Purpose>(), format!("{}/{part}", path(&alert.read_untracked().id)));
    let is_resolved = Memo::new(move |_| alert.read().status == AlertStatus::Resolved);
    let (matches_read, outdated) = (StoredValue::new(0), Trigger::new());
    let fetched = Fetched::new(move || {
        let (route, purpose) = (route.clone(), is_resolved.get().then(|| stated.get()));
        matches_read.set_value(alert.read_untracked().count);
        async move {
            if purpose == Some(None) {
                return Ok(None);
            }
            sleep(SETTLE).await;
            api::get(route, StatedPurpose { purpose: purpose.flatten() }).await
        }
    })
    .following(outdated);
    let check = move || {
        let has_grown = alert.read_untracked().count != matches_read.get_value();
        if has_grown || fetched.value.read_untracked().iter().flatten().any(&is_incomplete) {
            outdated.notify();
        }
    };
    let timer = set_interval_with_handle(check, CHECK_EVERY);
    on_cleanup(move || timer.iter().for_each(IntervalHandle::clear));
    fetched
}

/// The events in their feeds' colours. With `alert`, that has a pin and they have none.
fn on_map(city: City, events: &[Event], alert: Option<Place>) -> Option<Value> {
    let point = |Place { lon, lat }, properties| {
        let geometry = json!({ "type": "Point", "coordinates": [lon, lat] });
        json!({ "type": "Feature", "geometry": geometry, "properties": properties })
    };
    let mut places = Vec::<(Place, Value)>::new();
    for (number, event) in (1..).zip(events) {
        let Some(place) = event.place else { continue };
        match places.iter_mut().find(|(known, _)| *known == place) {
            // One pin stands for all the rows at its place.
            Some((_, properties)) if alert.is_none() => {
                properties["pin"] =
                    format!("{}+", properties["pin"].as_str().unwrap_or_default().trim_end_matches('+')).into();
            }
            _ if alert.is_none() => {
                places.push((place, json!({ "colour": feed_colour(city, &event.feed), "pin": number.to_string() })))
            }
            _ => places.push((place, json!({ "colour": feed_colour(city, &event.feed) }))),
        }
    }
    places.extend(alert.map(|place| (place, json!({ "pin": "!" }))));
    let features = Vec::from_iter(places.into_iter().map(|(place, properties)| point(place, properties)));
    (!features.is_empty()).then(|| json!({ "type": "FeatureCollection", "features": features }))
}

#[component]
pub fn Evidence(alert: Memo<Alert>) -> impl IntoView {
    let purpose = expect_context::<Purpose>();
    if PLATFORM_RULES.contains(&alert.read_untracked().rule.as_str()) {
        return None;
    }
    let city = expect_context::<City>();
    let evidence = behind(alert, "evidence", move |page: &EvidencePage| {
        let Alert { raised_at, last_time, .. } = alert.get_untracked();
        page.missing > 0 && city.now.get_untracked() - raised_at.max(last_time) < MISSING_GRACE
    });

    let show = move |page: Option<EvidencePage>| {
        let Some(EvidencePage { items, missing, truncated }) = page else {
            return view! { <PurposeForm purpose shows="the rows behind a resolved alert" /> }.into_any();
        };
        let notes = [
            truncated.then(|| "These are the rows of its latest matches.".to_owned()),
            (missing > 0).then(|| {
                format!("Rows that are not here: {missing}. They are on their way, kept at their agency, or removed.")
            }),
            (items.is_empty() && missing == 0).then(|| "It cites no rows.".to_owned()),
        ];
        view! {
            {on_map(city, &items, None).map(|geojson| view! { <ShapeMap label="Where the rows are" geojson /> })}
            {time_axis(city, &items)}
            <EventList events=items as_timeline=true />
            {notes.into_iter().flatten().map(|note| view! { <p class="hint">{note}</p> }).collect_view()}
        }
        .into_any()
    };
    Some(view! { <section class="evidence"><h3>"Why it fired"</h3><Loaded from=evidence children=show /></section> })
}

/// The events to scale, between the first and the last.
fn time_axis(city: City, events: &[Event]) -> Option<impl IntoView + use<>> {
    let (first, last) = (events.first()?.time, events.last()?.time);
    let ticks = events.iter().map(|event| {
        let colour = feed_colour(city, &event.feed).map(|colour| format!("var(--feed-{colour})"));
        let along = (event.time - first).as_seconds_f64() / (last - first).as_seconds_f64();
        view! { <i style:left=format!("{:.1}%", along * 100.0) style:background=colour></i> }
    });
    let ticks = ticks.collect_view();
    (last > first).then(|| {
        view! {
            <div class="time-axis" aria-hidden="true">
                <div>{ticks}</div>
                <span>{city.moment(first)}</span>
                <span>{wording::length(last - first)}</span><span>{city.moment(last)}</span>
            </div>
        }
    })
}

#[component]
pub fn Surroundings(alert: Memo<Alert>) -> impl IntoView {
    let purpose = expect_context::<Purpose>();
    let (city, view, Alert { place, time, .. }) =
        (expect_context::<City>(), expect_context::<View>(), alert.get_untracked());
    if place.is_none() {
        return view! {
            <Empty title="This alert has no place" hint="Its rule's results have no point among their columns." />
        }
        .into_any();
    }
    let show = move |events: Option<List<Event>>| match events {
        None => view! { <PurposeForm purpose shows="what happened near a resolved alert" /> }.into_any(),
        Some(List { items }) => view! {
            {on_map(city, &items, place).map(|geojson| view! { <ShapeMap label="What is nearby" geojson /> })}
            {items.is_empty().then(|| view! { <p class="hint">"Nothing in your feeds."</p> })}
            <EventList events=items around=place />
        }
        .into_any(),
    };
    let rewind = move |_| view.change(|settings| settings.until = Some(time.trunc_subsecs(0) + TimeDelta::seconds(1)));
    view! {
        <section class="evidence">
            <h3>"Within 300 m and half an hour"</h3>
            <Loaded from=behind(alert, "nearby", |_| false) children=show />
            <p class="row more-actions"><button on:click=rewind>"Show the city as it was then"</button></p>
        </section>
    }
    .into_any()
}
