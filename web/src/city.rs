//! The city, its clock and its feeds, kept fresh by polling. A poll that fails is how a lost connection shows.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use citypro_model::api::{CityInfo, Feed};
use futures::future;
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::spawn_local_scoped_with_cancellation;

use crate::api::{self, ApiError};
use crate::session::CurrentSession;
use crate::wording;

const POLL_EVERY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct City {
    /// `None` until the first poll is answered.
    pub info: RwSignal<Option<CityInfo>>,
    pub feeds: RwSignal<Vec<Feed>>,
    /// The core's clock, ticking each second. The browser's own may be wrong.
    pub now: RwSignal<DateTime<Utc>>,
    /// Why what is on the screen may be out of date.
    pub outage: RwSignal<Option<ApiError>>,
    zone: Memo<Tz>,
}

impl City {
    pub fn start(session: CurrentSession) -> Self {
        let info = RwSignal::new(None::<CityInfo>);
        let zone =
            Memo::new(move |_| info.read().as_ref().and_then(|info| info.timezone.parse().ok()).unwrap_or(Tz::UTC));
        let (feeds, now, outage) = (RwSignal::default(), RwSignal::new(browser_time()), RwSignal::default());
        let skew = StoredValue::new(TimeDelta::zero());
        spawn_local_scoped_with_cancellation(async move {
            loop {
                match api::patiently(future::try_join(api::city(), api::feeds())).await {
                    Ok((city, mut listed)) => {
                        listed.sort_by(|a, b| (&a.agency, &a.name).cmp(&(&b.agency, &b.name)));
                        skew.set_value(city.now - browser_time());
                        now.set(city.now);
                        feeds.set(listed);
                        info.set(Some(city));
                        outage.set(None);
                    }
                    Err(error) if error.is_signed_out() => break session.forget(),
                    Err(error) => outage.set(Some(error)),
                }
                sleep(POLL_EVERY).await;
            }
        });
        spawn_local_scoped_with_cancellation(async move {
            loop {
                sleep(Duration::from_secs(1)).await;
                now.set(browser_time() + skew.get_value());
            }
        });
        Self { info, feeds, now, outage, zone }
    }

    /// `pattern` is strftime's. The time is shown in the city's zone.
    pub fn format(self, time: DateTime<Utc>, pattern: &str) -> String {
        time.with_timezone(&self.zone.get()).format(pattern).to_string()
    }

    pub fn zone_name(self) -> String {
        self.zone.get().name().to_owned()
    }

    pub fn date_and_time(self, time: DateTime<Utc>) -> String {
        self.format(time, "%-d %b %Y, %H:%M:%S")
    }

    /// With its date, unless that is today's.
    pub fn moment(self, time: DateTime<Utc>) -> String {
        let is_today = self.format(time, "%F") == self.format(self.now.get_untracked(), "%F");
        if is_today { self.format(time, "%H:%M:%S") } else { self.date_and_time(time) }
    }

    /// How long ago, or the date once that says more.
    pub fn when(self, time: DateTime<Utc>) -> String {
        let age = self.now.get() - time;
        if age.abs() < TimeDelta::hours(12) { wording::ago(age) } else { self.format(time, "%-d %b %Y, %H:%M") }
    }
}

fn browser_time() -> DateTime<Utc> {
    DateTime::from_timestamp_millis(js_sys::Date::now() as i64).unwrap_or_default()
}
