//! Figures over a period that the user chooses.

use std::time::Duration;

use citypro_model::api::{TrendFilter, TrendPeriod};
use leptos::prelude::*;
use serde::de::DeserializeOwned;

use crate::api;
use crate::city::City;
use crate::ui::{Fetched, Loaded, Tabs};

const REREAD_EVERY: Duration = Duration::from_secs(10);
const PERIODS: [(TrendPeriod, &str); 4] = [
    (TrendPeriod::Hour, "1 hour"),
    (TrendPeriod::Day, "1 day"),
    (TrendPeriod::Week, "1 week"),
    (TrendPeriod::Month, "30 days"),
];

/// Such as "per minute" or "per 2 hours".
pub fn step_name(seconds: u32) -> String {
    match seconds / 60 {
        ..=1 => "per minute".into(),
        minutes @ ..120 => format!("per {minutes} minutes"),
        minutes => format!("per {} hours", minutes / 60),
    }
}

/// `route` is that of a feed or a rule. `children` is given the figures and the city's zone.
#[component]
pub fn Trend<T, V>(
    route: String,
    #[prop(optional)] opens_on: TrendPeriod,
    children: fn(T, String) -> V,
) -> impl IntoView
where
    T: Clone + PartialEq + DeserializeOwned + Send + Sync + 'static,
    V: IntoView + 'static,
{
    let city = expect_context::<City>();
    let (period, route) = (RwSignal::new(opens_on), format!("{route}/trend"));
    // Each period is read by itself, so that one's figures never stand under another's name.
    let shown = move || {
        let (route, filter) = (route.clone(), TrendFilter { period: period.get() });
        let zone = city.zone_name();
        untrack(|| {
            let trend = Fetched::<T>::new(move || api::get(route.clone(), filter)).every(REREAD_EVERY);
            view! { <Loaded from=trend children=move |trend| children(trend, zone.clone()) /> }
        })
    };
    view! { <Tabs label="Period" chosen=period options=PERIODS />{shown} }
}
