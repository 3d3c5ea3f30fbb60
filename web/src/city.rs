//! The city, its clock and its feeds, kept fresh by polling. A poll that fails is how a lost connection shows.

use std::time::Duration;

use chrono::{DateTime, Days, NaiveDate, TimeDelta, Utc};
use chrono_tz::Tz;
use citypro_model::api::{CityInfo, Feed, Kind, Renamed};
use futures::channel::mpsc;
use futures::{StreamExt, future};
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
    /// Fires when the user can no longer read something that they could.
    pub revoked: Trigger,
    zone: Memo<Tz>,
    /// That zone, once the first poll has been answered or has failed.
    pub settled_zone: Memo<Option<Tz>>,
    names: Memo<Vec<Renamed>>,
    wake: StoredValue<mpsc::UnboundedSender<()>>,
}

impl City {
    pub fn start(session: CurrentSession) -> Self {
        let info = RwSignal::new(None::<CityInfo>);
        let zone =
            Memo::new(move |_| info.read().as_ref().and_then(|info| info.timezone.parse().ok()).unwrap_or(Tz::UTC));
        let (feeds, now, outage) =
            (RwSignal::default(), RwSignal::new(browser_time()), RwSignal::new(None::<ApiError>));
        let skew = StoredValue::new(TimeDelta::zero());
        let (revoked, mut readable) = (Trigger::new(), session.readable());
        let names = Memo::new(move |_| info.read().as_ref().map(|info| info.names.clone()).unwrap_or_default());
        let settled_zone = Memo::new(move |_| (info.read().is_some() || outage.read().is_some()).then(|| zone.get()));
        let (wake, mut woken) = mpsc::unbounded();
        spawn_local_scoped_with_cancellation(async move {
            loop {
                match api::with_timeout(future::try_join3(api::city(), api::feeds(), api::session())).await {
                    Ok((city, mut listed, rights)) => {
                        session.follow(&rights);
                        if !std::mem::replace(&mut readable, rights.readable).is_subset(&readable) {
                            revoked.notify();
                        }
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
                future::select(sleep(POLL_EVERY), woken.next()).await;
            }
        });
        spawn_local_scoped_with_cancellation(async move {
            loop {
                sleep(Duration::from_secs(1)).await;
                now.set(browser_time() + skew.get_value());
            }
        });
        Self { info, feeds, now, outage, revoked, zone, settled_zone, names, wake: StoredValue::new(wake) }
    }

    /// For after a change of the user's own, whose effect should not wait for the next poll.
    pub fn refresh(self) {
        self.wake.try_with_value(|wake| wake.unbounded_send(()));
    }

    /// The present name of what the API knows as `id`.
    pub fn name_of(self, kind: Kind, id: &str) -> String {
        let names = self.names.read();
        names.iter().find(|own| own.kind == kind && own.id == id).map_or(id, |own| &own.name).to_owned()
    }

    /// What the API knows the holder of a present name as.
    pub fn id_of(self, kind: Kind, name: &str) -> String {
        let names = self.names.read();
        names.iter().find(|own| own.kind == kind && own.name == name).map_or(name, |own| &own.id).to_owned()
    }

    /// The present name, as a heading spells it.
    pub fn title_of(self, kind: Kind, id: &str) -> String {
        wording::name(&self.name_of(kind, id))
    }

    /// The present name of a feed, a table or a dataset, as grants and the catalogue give them.
    pub fn data_name(self, id: &str) -> String {
        match id.split_once('.') {
            Some(("public", table)) => format!("public.{}", self.name_of(Kind::Table, table)),
            Some((agency, dataset)) => format!("{}.{dataset}", self.name_of(Kind::Agency, agency)),
            // No feed has the name of a table.
            None => {
                Some(self.name_of(Kind::Feed, id)).filter(|name| name != id).unwrap_or(self.name_of(Kind::Table, id))
            }
        }
    }

    /// Whether it is known to have no feeds.
    pub fn has_no_feeds(self) -> bool {
        self.info.read().is_some() && self.feeds.read().is_empty()
    }

    /// Whether there is a base map, or a layer.
    pub fn has_ground(self) -> bool {
        self.info.read().iter().any(|info| !info.layers.is_empty() || info.map_style.is_some() || info.has_tiles)
    }

    /// For an answer that is not read again, and so must be taken off the screen.
    pub fn on_revocation(self, forget: impl Fn() + 'static) {
        Effect::watch(move || self.revoked.track(), move |(), _, _| forget(), false);
    }

    /// When the city's day of this date, as a date field gives it, begins, or with `days` a later one.
    pub fn start_of(self, date: &str, days: u64) -> Option<DateTime<Utc>> {
        let day = date.parse::<NaiveDate>().ok()?.checked_add_days(Days::new(days))?;
        // Some zones skip midnight when their clocks go forward.
        let first = |hour| day.and_hms_opt(hour, 0, 0)?.and_local_timezone(self.zone.get()).earliest();
        first(0).or_else(|| first(1)).map(|start| start.to_utc())
    }

    /// The city's date, so many days ago.
    pub fn date(self, days_ago: i64) -> String {
        untrack(|| self.format(self.now.get() - TimeDelta::days(days_ago), "%F"))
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

pub fn browser_time() -> DateTime<Utc> {
    DateTime::from_timestamp_millis(js_sys::Date::now() as i64).unwrap_or_default()
}
