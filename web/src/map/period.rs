//! The period whose events the map shows, and the control that moves it.

use std::ops::Range;

use chrono::{DateTime, TimeDelta, Utc};
use citypro_model::api::Feed;
use leptos::prelude::*;

use super::events::has_place;
use crate::city::City;
use crate::ui::Icon;

const LENGTHS: [(&str, TimeDelta); 5] = [
    ("15 min", TimeDelta::minutes(15)),
    ("1 h", TimeDelta::hours(1)),
    ("6 h", TimeDelta::hours(6)),
    ("24 h", TimeDelta::hours(24)),
    ("7 d", TimeDelta::days(7)),
];
/// Data whose latest event is older than this is history.
const HISTORY_AFTER: TimeDelta = TimeDelta::days(1);

#[derive(Clone, Copy)]
pub struct Period {
    city: City,
    /// `None` follows the data.
    chosen_end: RwSignal<Option<DateTime<Utc>>>,
    chosen_length: RwSignal<Option<TimeDelta>>,
    /// Where old data ends. `None` while the data is current.
    history_end: Memo<Option<DateTime<Utc>>>,
}

impl Period {
    pub fn new(city: City) -> Self {
        let history_end = Memo::new(move |_| history_end(&city.feeds.read(), city.now.get_untracked()));
        Self { city, chosen_end: RwSignal::default(), chosen_length: RwSignal::default(), history_end }
    }

    pub fn length(self) -> TimeDelta {
        let usual = || TimeDelta::hours(if self.history_end.get().is_some() { 24 } else { 1 });
        self.chosen_length.get().unwrap_or_else(usual)
    }

    /// `None` when the period moves with the clock.
    pub fn fixed_end(self) -> Option<DateTime<Utc>> {
        self.chosen_end.get().or_else(|| self.history_end.get())
    }

    pub fn range(self) -> Range<DateTime<Utc>> {
        let end = self.fixed_end().unwrap_or_else(|| self.city.now.get());
        end - self.length()..end
    }

    pub fn include(self, time: DateTime<Utc>) {
        let is_arriving = self.fixed_end().is_none() && time >= self.range().end;
        if !is_arriving && !self.range().contains(&time) {
            self.end_at(time + self.length() / 2);
        }
    }

    fn end_at(self, end: DateTime<Utc>) {
        self.chosen_end.set((end < self.city.now.get() - TimeDelta::minutes(1)).then_some(end));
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

#[component]
pub fn PeriodControl(period: Period) -> impl IntoView {
    let city = period.city;
    let label = move || {
        let Range { start, end } = period.range();
        let is_one_day = city.format(start, "%F") == city.format(end, "%F");
        let pattern = "%-d %b %Y, %H:%M";
        format!("{} – {}", city.format(start, pattern), city.format(end, if is_one_day { "%H:%M" } else { pattern }))
    };
    let step = move |periods: i32| period.end_at(period.range().end + period.length() * periods);
    let lengths = LENGTHS.map(|(label, length)| {
        let is_chosen = move || (period.length() == length).to_string();
        view! {
            <button aria-pressed=is_chosen on:click=move |_| period.chosen_length.set(Some(length))>{label}</button>
        }
    });
    let is_live = move || period.fixed_end().is_none();
    view! {
        <div class="card period" role="group" aria-label="Period of the events shown">
            <button class="follow" class:live=is_live on:click=move |_| period.chosen_end.set(None)
                aria-pressed=move || period.chosen_end.read().is_none().to_string()>
                {move || if period.history_end.read().is_some() { "Latest" } else { "Live" }}
            </button>
            <button class="icon-button" aria-label="Earlier" on:click=move |_| step(-1)><Icon name="earlier" /></button>
            <span class="range">{label}</span>
            <button class="icon-button" aria-label="Later" disabled=is_live on:click=move |_| step(1)>
                <Icon name="later" />
            </button>
            <div class="lengths">{lengths}</div>
        </div>
    }
}
