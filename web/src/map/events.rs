//! The events of each feed in the period shown, and the legend that lists them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use citypro_model::api::{Event, EventPage, Feed, LIVE_MAP_REACH, Place};
use citypro_model::contract::FieldType;
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::spawn_local_scoped_with_cancellation;

use super::binding::Dot;
use super::period::Period;
use crate::api::{self, Reply};
use crate::city::City;
use crate::purpose::{Purpose, PurposeForm};
use crate::ui::Problem;
use crate::wording;

const MOST_PER_FEED: usize = 3000;
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A live feed is topped up from this long before its latest event. Rows later still come with the next whole read.
const OVERLAP: TimeDelta = TimeDelta::seconds(30);
const WHOLE_READ_EVERY: TimeDelta = TimeDelta::minutes(2);
/// How far this page's clock may be behind the core's.
const CLOCK_MARGIN: TimeDelta = TimeDelta::minutes(5);
const COLOURS: usize = 6;

pub fn has_place(feed: &Feed) -> bool {
    feed.readable && !feed.withheld && feed.fields.iter().any(|field| field.kind == FieldType::Point)
}

#[derive(Clone, Copy)]
pub struct Events {
    city: City,
    period: Period,
    /// The feeds that have positions, in the legend's order.
    feeds: Memo<Vec<String>>,
    /// Whether the period reaches further back than the live map does.
    needs_purpose: Memo<bool>,
    hidden: RwSignal<BTreeSet<String>>,
    pages: RwSignal<BTreeMap<String, EventPage>>,
    problem: RwSignal<Option<String>>,
}

/// How a feed stood when it was last read.
struct LastRead {
    stored: u64,
    whole_at: DateTime<Utc>,
}

impl Events {
    pub fn start(city: City, period: Period) -> Self {
        let feeds = Memo::new(move |_| {
            city.feeds.read().iter().filter(|feed| has_place(feed)).map(|feed| feed.name.clone()).collect()
        });
        let (hidden, pages, problem) = Default::default();
        let needs_purpose = Memo::new(move |_| city.now.get() - period.range().start > LIVE_MAP_REACH - CLOCK_MARGIN);
        let events = Self { city, period, feeds, needs_purpose, hidden, pages, problem };
        let (asked, stated) = (Memo::new(move |_| (period.fixed_end(), period.length())), expect_context::<Purpose>());
        Effect::new(move || {
            // Read and not merely tracked: a memo follows nothing until it has been computed.
            let _ = asked.get();
            pages.write().clear();
            match needs_purpose.get().then(|| stated.get()) {
                Some(None) => problem.set(None),
                purpose => spawn_local_scoped_with_cancellation(events.keep_fresh(purpose.flatten())),
            }
        });
        events
    }

    /// The earliest first, so that the latest is drawn on top.
    pub fn dots(self) -> Vec<Dot> {
        let (range, pages, hidden) = (untrack(|| self.period.range()), self.pages.read(), self.hidden.read());
        let mut dots = Vec::new();
        for (feed, name) in self.feeds.read().iter().enumerate().filter(|(_, name)| !hidden.contains(*name)) {
            // A sensor reports from one place again and again, and needs only one dot.
            let (mut places, colour) = (BTreeSet::new(), self.colour(feed));
            let events = pages.get(name).into_iter().flat_map(|page| &page.items);
            dots.extend(
                events
                    .filter_map(|event| Some((event, event.place?)))
                    .filter(|(_, place)| places.insert((place.lon.to_bits(), place.lat.to_bits())))
                    .map(|(event, place)| {
                        let recency =
                            (event.time - range.start).as_seconds_f64() / (range.end - range.start).as_seconds_f64();
                        Dot { place, feed, colour, recency }
                    }),
            );
        }
        dots.sort_by(|a, b| a.recency.total_cmp(&b.recency));
        dots
    }

    /// The palette opens with grey, which is left out while there are few feeds to tell apart.
    fn colour(self, feed: usize) -> usize {
        (feed + usize::from(self.feeds.read_untracked().len() < COLOURS - 1)) % COLOURS
    }

    /// The feed's name and the latest event behind a dot.
    pub fn behind(self, feed: usize, place: Place) -> Option<(String, Event)> {
        let name = self.feeds.read_untracked().get(feed)?.clone();
        let event =
            self.pages.read_untracked().get(&name)?.items.iter().find(|event| event.place == Some(place))?.clone();
        Some((name, event))
    }

    async fn keep_fresh(self, purpose: Option<String>) {
        let mut last_reads = BTreeMap::<String, LastRead>::new();
        loop {
            let mut problem = None;
            for feed in self.city.feeds.get_untracked().into_iter().filter(has_place) {
                match self.refresh(&feed, last_reads.get(&feed.name), purpose.as_deref()).await {
                    Ok(Some(read)) => drop(last_reads.insert(feed.name, read)),
                    Ok(None) => {}
                    Err(error) => problem = Some(format!("{}: {error}", wording::name(&feed.name))),
                }
            }
            self.problem.set(problem.filter(|_| self.city.outage.read_untracked().is_none()));
            sleep(CHECK_EVERY).await;
        }
    }

    /// Reads a feed if it may have changed.
    async fn refresh(self, feed: &Feed, last: Option<&LastRead>, purpose: Option<&str>) -> Reply<Option<LastRead>> {
        let (range, is_live, now) =
            untrack(|| (self.period.range(), self.period.fixed_end().is_none(), self.city.now.get()));
        let recent = last.filter(|last| now - last.whole_at < WHOLE_READ_EVERY);
        if recent.is_some_and(|last| last.stored == feed.stored) {
            return Ok(None);
        }
        let latest =
            self.pages.read_untracked().get(&feed.name).and_then(|page| page.items.first().map(|event| event.time));
        let top_up = recent.zip(latest).filter(|_| is_live);
        let from = top_up.map_or(range.start, |(_, latest)| range.start.max(latest.min(now) - OVERLAP));
        let to = if is_live { range.end + OVERLAP } else { range.end };
        let mut page = api::events(&feed.name, from..to, MOST_PER_FEED, purpose).await?;
        self.pages.update(|pages| {
            if let Some(earlier) = pages.remove(&feed.name).filter(|_| top_up.is_some()) {
                page.items.extend(earlier.items.into_iter().filter(|event| (range.start..from).contains(&event.time)));
                page.truncated |= earlier.truncated || page.items.len() > MOST_PER_FEED;
                page.items.truncate(MOST_PER_FEED);
            }
            pages.insert(feed.name.clone(), page);
        });
        Ok(Some(LastRead { stored: feed.stored, whole_at: top_up.map_or(now, |(last, _)| last.whole_at) }))
    }
}

#[component]
pub fn Legend(events: Events) -> impl IntoView {
    let entry = move |(index, name): (usize, String)| {
        let (label, name) = (wording::name(&name), StoredValue::new(name));
        let count = move || match events.pages.read().get(&*name.read_value()) {
            Some(page) if page.truncated => format!("latest {}", wording::count(page.items.len() as u64)),
            Some(page) => wording::count(page.items.len() as u64),
            None => "…".to_owned(),
        };
        let toggle = move |_| {
            let mut hidden = events.hidden.write();
            if !hidden.remove(&*name.read_value()) {
                hidden.insert(name.get_value());
            }
        };
        let is_shown = move || !events.hidden.read().contains(&*name.read_value());
        view! {
            <label style:color=format!("var(--feed-{})", events.colour(index))>
                <input type="checkbox" prop:checked=is_shown on:change=toggle />
                <span>{label}</span><span class="count">{count}</span>
            </label>
        }
    };
    view! {
        <div class="card legend" role="group" aria-label="Feeds on the map"
            hidden=move || events.feeds.read().is_empty()>
            {move || events.feeds.get().into_iter().enumerate().map(entry).collect_view()}
            <Show when=move || events.needs_purpose.get()><PurposeForm shows="events over a day old" /></Show>
            <Problem text=events.problem />
        </div>
    }
}
