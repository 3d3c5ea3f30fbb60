//! The events of each feed in view, as counts on a grid, and the legend that lists them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use citypro_model::RawJson;
use citypro_model::api::{Bounds, CellFilter, CellPage, EventFilter, EventPage, Feed, Kind, LayerKind, Place};
use citypro_model::contract::FieldType;
use futures::future::join_all;
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::spawn_local_scoped_with_cancellation;
use serde::Serialize;

use super::Period;
use crate::api::{self, Reply};
use crate::city::City;
use crate::room::{Drawing, View};
use crate::ui::{Icon, Tabs};
use crate::wording;

/// Among the hidden layers. No feed's name can start so.
pub const ZONES: &str = "_zones";
const COLOURS: usize = 6;
const PHONE_WIDTH: f64 = 720.0;
/// A map that is still being moved asks for nothing.
const SETTLE: Duration = Duration::from_millis(120);
const SHORTEST_REST: Duration = Duration::from_secs(1);
/// A feed with no new rows is still read this often, so that old events leave a period that moves.
const REREAD_AFTER: TimeDelta = TimeDelta::seconds(30);

pub fn has_place(feed: &Feed) -> bool {
    feed.readable && !feed.withheld && feed.fields.iter().any(|field| field.kind == FieldType::Point)
}

/// One of the `--feed-N` tokens. The palette opens with grey, which is left out while there are few feeds.
pub fn feed_colour(city: City, name: &str) -> Option<usize> {
    let feeds = city.feeds.read_untracked();
    let mapped = Vec::from_iter(feeds.iter().filter(|feed| has_place(feed)));
    let index = mapped.iter().position(|feed| feed.name == name)?;
    Some((index + usize::from(mapped.len() < COLOURS - 1)) % COLOURS)
}

#[derive(Serialize)]
pub struct FeedLayer {
    colour: Option<usize>,
    /// The period, in seconds since the Unix epoch.
    span: [i64; 2],
    total: u64,
    /// Passed on unread, since the browser's own parser is far quicker.
    cells: RawJson,
}

#[derive(Clone, Copy)]
pub struct Events {
    city: City,
    period: Period,
    /// By feed.
    pub layers: RwSignal<BTreeMap<String, FeedLayer>>,
    /// Some events' places, read only in a city that has no layers to frame the map by.
    pub sample: RwSignal<Vec<Place>>,
    pub is_loading: RwSignal<bool>,
    pub problem: RwSignal<Option<String>>,
}

impl Events {
    pub fn start(bounds: Memo<Option<Bounds>>) -> Self {
        let (city, period, view) = (expect_context::<City>(), expect_context::<Period>(), expect_context::<View>());
        let (layers, sample, is_loading, problem) = Default::default();
        let events = Self { city, period, layers, sample, is_loading, problem };
        let shown = view.watch(move |settings| {
            let feeds = city.feeds.read();
            Vec::from_iter(
                feeds
                    .iter()
                    .filter(|feed| has_place(feed) && !settings.hides(&feed.name))
                    .map(|feed| feed.name.clone()),
            )
        });
        Effect::new(move || {
            let (shown, _) = (shown.get(), period.asked());
            let asked = bounds.get().zip(period.purpose());
            layers
                .update(|layers: &mut BTreeMap<_, _>| layers.retain(|name, _| asked.is_some() && shown.contains(name)));
            is_loading.set(asked.is_some());
            problem.set(None);
            if let Some((bbox, purpose)) = asked {
                spawn_local_scoped_with_cancellation(events.keep_fresh(shown, bbox, purpose));
            }
        });
        events
    }

    async fn keep_fresh(self, shown: Vec<String>, bbox: Bounds, purpose: Option<String>) {
        sleep(SETTLE).await;
        // How many rows each feed had when it was last read, and when that was.
        let mut last_reads = BTreeMap::<String, (u64, DateTime<Utc>)>::new();
        loop {
            let (range, now, began) =
                (untrack(|| self.period.asked()), self.city.now.get_untracked(), js_sys::Date::now());
            let is_current = |feed: &Feed| {
                last_reads
                    .get(&feed.name)
                    .is_some_and(|(stored, at)| *stored == feed.stored && now - *at < REREAD_AFTER)
            };
            let mut due = self.city.feeds.get_untracked();
            due.retain(|feed| shown.contains(&feed.name) && !is_current(feed));
            let answers = join_all(due.iter().map(|feed| self.read(&feed.name, &range, bbox, &purpose))).await;
            let mut problem = None;
            for (feed, answer) in due.into_iter().zip(answers) {
                match answer {
                    Ok(layer) => {
                        self.layers.write().insert(feed.name.clone(), layer);
                        last_reads.insert(feed.name, (feed.stored, now));
                    }
                    Err(error) => {
                        problem = Some(format!("{}: {error}", untrack(|| self.city.title_of(Kind::Feed, &feed.name))))
                    }
                }
            }
            self.problem.set(problem);
            self.is_loading.set(false);
            // However heavy the view, one screen keeps the core busy for only a quarter of the time.
            sleep(SHORTEST_REST.max(3 * Duration::from_millis((js_sys::Date::now() - began) as u64))).await;
        }
    }

    async fn read(
        self,
        feed: &str,
        range: &Range<DateTime<Utc>>,
        bbox: Bounds,
        purpose: &Option<String>,
    ) -> Reply<FeedLayer> {
        let (route, from, to) = (format!("feeds/{}", api::segment(feed)), Some(range.start), Some(range.end));
        let has_layers = self.city.info.read_untracked().iter().any(|info| !info.layers.is_empty());
        if !has_layers && self.sample.read_untracked().is_empty() {
            let filter = EventFilter { from, to, limit: Some(200), purpose: purpose.clone() };
            let page: EventPage = api::get(format!("{route}/events"), filter).await?;
            self.sample.write().extend(page.items.into_iter().filter_map(|event| event.place));
        }
        let filter = CellFilter { from, to, bbox: Some(bbox), purpose: purpose.clone() };
        let CellPage { total, cells } = api::get(format!("{route}/cells"), filter).await?;
        Ok(FeedLayer {
            colour: feed_colour(self.city, feed),
            span: [range.start.timestamp(), range.end.timestamp()],
            total,
            cells,
        })
    }
}

#[component]
pub fn Legend(events: Events) -> impl IntoView {
    let (city, view) = (events.city, expect_context::<View>());
    let feeds = Memo::new(move |_| {
        Vec::from_iter(city.feeds.read().iter().filter(|feed| has_place(feed)).map(|feed| feed.name.clone()))
    });
    let has_zones = Memo::new(move |_| {
        city.info.read().iter().flat_map(|info| &info.layers).any(|layer| layer.kind == LayerKind::Zones)
    });
    let entry = move |name: String, colour: String| {
        let (label, name) = (city.title_of(Kind::Feed, &name), StoredValue::new(name));
        let count = move || events.layers.read().get(&*name.read_value()).map(|layer| wording::count(layer.total));
        let is_shown = view.watch(move |settings| !settings.hides(&name.read_value()));
        view! {
            <label style:color=format!("var(--{colour})")>
                <input type="checkbox" prop:checked=is_shown
                    on:change=move |_| view.change(|settings| settings.toggle(&name.read_value())) />
                <span>{label}</span><span class="count">{count}</span>
            </label>
        }
    };
    let of_feed = move |name: String| entry(name.clone(), format!("feed-{}", feed_colour(city, &name).unwrap_or(0)));
    let drawings = [(None, "Dots"), (Some(Drawing::Clusters), "Clusters"), (Some(Drawing::Heat), "Heat")];
    // It folds away while a panel takes its room, and on a phone, where it would cover the map.
    let is_wide = window().inner_width().ok().and_then(|width| width.as_f64()).is_none_or(|width| width > PHONE_WIDTH);
    let has_room = Memo::new(move |_| is_wide && *view.path.read() == "/");
    view! {
        <details class="card legend" prop:open=has_room>
            <summary><Icon name="layers" /><span>"Layers"</span></summary>
            <Tabs label="Draw events as" chosen=view.bind(|settings| &mut settings.drawing) options=drawings />
            <div role="group" aria-label="Layers on the map">
                {move || feeds.get().into_iter().map(of_feed).collect_view()}
                {move || has_zones.get().then(|| entry(ZONES.to_owned(), "map-zone".to_owned()))}
            </div>
        </details>
    }
}
