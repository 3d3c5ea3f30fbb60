//! The period whose events the map shows, and the control that moves it and replays the past.

use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use citypro_model::api::{Feed, LIVE_MAP_REACH};
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::spawn_local_scoped_with_cancellation;

use super::events::has_place;
use crate::city::City;
use crate::room::View;
use crate::ui::{Icon, Purpose, SelectField};

const LENGTHS: [(u32, &str); 5] = [(15, "15 min"), (60, "1 h"), (360, "6 h"), (1440, "24 h"), (10_080, "7 d")];
/// Data whose latest event is older than this is history.
const HISTORY_AFTER: TimeDelta = TimeDelta::days(1);
/// How far this page's clock may be behind the core's.
const CLOCK_MARGIN: TimeDelta = TimeDelta::minutes(5);
/// The slider reaches back at most this many periods.
const PERIODS_IN_REACH: i32 = 23;
const FRAMES_PER_PERIOD: i32 = 12;
const FRAME: Duration = Duration::from_millis(600);

#[derive(Clone, Copy)]
pub struct Period {
    city: City,
    view: View,
    /// `None` follows the data. Anything else is a replay.
    pub chosen_end: Memo<Option<DateTime<Utc>>>,
    minutes: Memo<u32>,
    /// Where old data ends. `None` while the data is current.
    history_end: Memo<Option<DateTime<Utc>>>,
    /// Whether it reaches further back than the live map does.
    pub needs_purpose: Memo<bool>,
    /// It ends when the map is back within that reach.
    pub stated: Purpose,
}

impl Period {
    pub fn new(city: City, view: View) -> Self {
        let history_end = Memo::new(move |_| history_end(&city.feeds.read(), city.now.get_untracked()));
        let chosen_end = view.watch(|settings| settings.until.filter(|until| until.timestamp().abs() < 1 << 40));
        let minutes = view.watch(move |settings| {
            let chosen = settings.minutes.filter(|chosen| LENGTHS.iter().any(|(minutes, _)| minutes == chosen));
            chosen.unwrap_or(if history_end.get().is_some() { 1440 } else { 60 })
        });
        let needs_purpose = Memo::new(move |_| {
            let age = chosen_end.get().or(history_end.get()).map(|end| city.now.get() - end).unwrap_or_default();
            age + TimeDelta::minutes(minutes.get().into()) > LIVE_MAP_REACH - CLOCK_MARGIN
        });
        let stated = Purpose::default();
        Effect::watch(move || needs_purpose.get(), move |_, _, _| stated.end(), false);
        Self { city, view, chosen_end, minutes, history_end, needs_purpose, stated }
    }

    /// The times to ask the core for. A caller is told when someone moves the period, and not as the clock does.
    pub fn asked(self) -> Range<DateTime<Utc>> {
        let (end, now) = (self.fixed_end(), self.city.now.get_untracked());
        end.unwrap_or(now) - self.length()..end.unwrap_or(now + TimeDelta::seconds(30))
    }

    /// What to send as `purpose`, or `None` while one is needed and none is stated.
    pub fn purpose(self) -> Option<Option<String>> {
        if self.needs_purpose.get() { self.stated.get().map(Some) } else { Some(None) }
    }

    /// An end for the period that takes `time` in, if it does not already.
    pub fn end_to_reach(self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        (!self.asked().contains(&time)).then(|| time.trunc_subsecs(0) + self.length() / 2)
    }

    fn length(self) -> TimeDelta {
        TimeDelta::minutes(self.minutes.get().into())
    }

    fn fixed_end(self) -> Option<DateTime<Utc>> {
        self.chosen_end.get().or_else(|| self.history_end.get())
    }

    fn end(self) -> DateTime<Utc> {
        self.fixed_end().unwrap_or_else(|| self.city.now.get())
    }

    /// The ends that the slider can choose.
    fn reach(self) -> Range<DateTime<Utc>> {
        let feeds = self.city.feeds.read();
        let mapped = || feeds.iter().filter(|feed| has_place(feed));
        let last_event = self.history_end.get().and(mapped().filter_map(|feed| feed.latest_event).max());
        let last = last_event.map_or(self.city.now.get(), |time| time + TimeDelta::seconds(1));
        let first = mapped().filter_map(|feed| feed.earliest_event).min().unwrap_or(last);
        first.max(last - self.length() * PERIODS_IN_REACH).min(last - self.length()).min(self.end())..last
    }

    fn end_at(self, end: DateTime<Utc>) {
        let end = (end < untrack(|| self.reach().end) - TimeDelta::seconds(30)).then_some(end.trunc_subsecs(0));
        self.view.change(|settings| settings.until = end);
    }
}

/// Old data opens on the last moment that every feed covers, or else on its latest event.
fn history_end(feeds: &[Feed], now: DateTime<Utc>) -> Option<DateTime<Utc>> {
    let mapped = || feeds.iter().filter(|feed| has_place(feed));
    let last_end = mapped().filter_map(|feed| feed.latest_event).max().filter(|&end| now - end > HISTORY_AFTER)?;
    let first_end = mapped().filter_map(|feed| feed.latest_event).min()?;
    let last_start = mapped().filter_map(|feed| feed.earliest_event).max()?;
    Some(if last_start <= first_end { first_end } else { last_end } + TimeDelta::seconds(1))
}

/// A replay waits for each frame to be loaded, and goes back to following the data when it catches up.
fn replay(period: Period, is_loading: Signal<bool>) -> RwSignal<bool> {
    let is_playing = RwSignal::new(false);
    spawn_local_scoped_with_cancellation(async move {
        loop {
            sleep(FRAME).await;
            untrack(|| match period.chosen_end.get() {
                _ if !is_playing.get() || is_loading.get() => {}
                Some(end) => period.end_at(end + period.length() / FRAMES_PER_PERIOD),
                None => is_playing.set(false),
            });
        }
    });
    is_playing
}

#[component]
pub fn PeriodControl(is_loading: Signal<bool>, is_stale: Signal<bool>) -> impl IntoView {
    let period = expect_context::<Period>();
    let (city, is_playing) = (period.city, replay(period, is_loading));
    // Where the slider is while it is being dragged.
    let dragged = RwSignal::new(None);
    let end = move || dragged.get().unwrap_or_else(|| period.end());
    let label = Memo::new(move |_| {
        let (start, end, pattern) = (end() - period.length(), end(), "%-d %b %Y, %H:%M");
        let is_one_day = city.format(start, "%F") == city.format(end, "%F");
        format!("{} – {}", city.format(start, pattern), city.format(end, if is_one_day { "%H:%M" } else { pattern }))
    });
    const STEPS: i32 = 240;
    let position = move || {
        let reach = period.reach();
        ((end() - reach.start).as_seconds_f64() / (reach.end - reach.start).as_seconds_f64() * f64::from(STEPS)).round()
    };
    let slid_to = move |event| {
        let reach = period.reach();
        reach.start + (reach.end - reach.start) * event_target_value(&event).parse().unwrap_or(STEPS) / STEPS
    };
    let play = move |_| {
        if period.chosen_end.read().is_none() {
            period.end_at(period.reach().start.max(period.end() - period.length()));
        }
        is_playing.update(|is_playing| *is_playing = !*is_playing);
    };
    let minutes = RwSignal::new(period.minutes.get_untracked());
    Effect::new(move || minutes.set(period.minutes.get()));
    let choose_length = move |_| period.view.change(|settings| settings.minutes = Some(minutes.get()));
    let step = move |periods: i32| period.end_at(period.end() + period.length() * periods);
    let is_following = move || period.chosen_end.read().is_none();
    view! {
        <div class="card period" role="group" aria-label="Period of the events shown">
            <button class="icon-button" aria-label=move || if is_playing.get() { "Pause" } else { "Replay" }
                on:click=play>
                {move || view! { <Icon name=if is_playing.get() { "pause" } else { "play" } /> }}
            </button>
            <input type="range" aria-label="End of the period" aria-valuetext=label max=STEPS prop:value=position
                on:input=move |event| dragged.set(Some(slid_to(event)))
                on:change=move |event| {
                    period.end_at(slid_to(event));
                    dragged.set(None);
                } />
            <button class="follow" class:live=move || period.fixed_end().is_none() && !is_stale.get()
                aria-pressed=move || is_following().to_string()
                on:click=move |_| period.view.change(|settings| settings.until = None)>
                {move || match (period.history_end.read().is_some(), is_following()) {
                    (true, _) => "Latest",
                    (false, true) if is_stale.get() => "Out of date",
                    (false, true) => "Live",
                    (false, false) => "Back to live",
                }}
            </button>
            <div class="range">
                <button class="icon-button" aria-label="Earlier" on:click=move |_| step(-1)>
                    <Icon name="earlier" />
                </button>
                <span>{label}</span>
                <button class="icon-button" aria-label="Later" disabled=move || period.fixed_end().is_none()
                    on:click=move |_| step(1)>
                    <Icon name="later" />
                </button>
                <div class="compact" on:change=choose_length>
                    <SelectField label="Length" value=minutes
                        options=LENGTHS.map(|(minutes, text)| (minutes, text.to_owned())).to_vec() />
                </div>
            </div>
        </div>
    }
}
