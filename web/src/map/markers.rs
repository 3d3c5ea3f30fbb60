//! The alerts on the map. The core gathers them into clusters once they are too many to draw.

use citypro_model::api::{Alert, AlertFilter, AlertMap, AlertStatus, Bounds, Place, Severity};
use leptos::prelude::*;
use serde::Serialize;

use super::Period;
use crate::alerts::{self, Alerts};
use crate::city::City;
use crate::room::View;
use crate::ui::Fetched;
use crate::{api, wording};

#[derive(PartialEq, Serialize)]
pub struct Marker {
    /// A marker whose key stays is not drawn afresh.
    key: String,
    /// A cluster has none.
    href: Option<String>,
    title: String,
    place: Place,
    severity: Severity,
    /// What a cluster says.
    count: Option<String>,
    /// `selected`, `new`, `open` or `in-hand`.
    emphasis: &'static str,
}

/// Gives the markers in `bounds`, and why they may be out of date.
pub fn follow(bounds: Memo<Option<Bounds>>) -> (Memo<Vec<Marker>>, RwSignal<Option<String>>) {
    let (alerts, view, city) = (expect_context::<Alerts>(), expect_context::<View>(), expect_context::<City>());
    let (filter, period) = (view.watch(|settings| settings.filter()), expect_context::<Period>());
    let fetched = Fetched::new(move || {
        let filter = AlertFilter { bbox: bounds.get(), standing_at: period.chosen_end.get(), ..filter.get() };
        async move {
            if filter.bbox.is_some() { api::get::<Option<AlertMap>>("alerts/map", filter).await } else { Ok(None) }
        }
    })
    .following(alerts.changed);

    let markers = Memo::new(move |_| {
        let (selected, now, shown) = (alerts.selected.read(), city.now.get(), fetched.value.read());
        let marker = |alert: &Alert, emphasis| {
            let (place, title, severity) = (alert.place?, alert.title.clone(), alert.severity);
            let (key, href) = (format!("{} {severity:?} {title}", alert.id), Some(alerts::href(view, alert)));
            Some(Marker { key, href, title, place, severity, count: None, emphasis })
        };
        let shown = || shown.iter().flatten();
        let others = shown()
            .flat_map(|map| &map.alerts)
            .filter(|alert| selected.as_ref().is_none_or(|open| open.id != alert.id));
        let others = others.filter_map(|alert| match alert.status {
            AlertStatus::Open => marker(alert, if alerts::is_new(alert, now) { "new" } else { "open" }),
            _ => marker(alert, "in-hand"),
        });
        let clusters = shown().flat_map(|map| &map.clusters).map(|cluster| {
            let (count, place, severity) = (wording::count(cluster.count), cluster.place, cluster.severity);
            let title = format!("{count} alerts, at worst {}", severity.name());
            Marker {
                key: format!("{place:?} {title}"),
                href: None,
                title,
                place,
                severity,
                count: Some(count),
                emphasis: "open",
            }
        });
        others.chain(clusters).chain(selected.as_ref().and_then(|alert| marker(alert, "selected"))).collect()
    });
    (markers, fetched.problem)
}
