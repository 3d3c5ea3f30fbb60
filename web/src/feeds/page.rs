//! One feed: its health, its figures over time, and its loads.

use citypro_model::api::{FeedFigures, FeedTrend, Kind};
use leptos::prelude::*;
use leptos_router::hooks::use_params_map;

use super::{FeedTable, path};
use crate::city::City;
use crate::life_cycle::{LifeCycle, Removed};
use crate::loads::Loads;
use crate::trends::{Trend, step_name};
use crate::ui::{Chart, Drawing, Empty, Loading, Notice, Page, Section};
use crate::wording;

#[component]
pub fn FeedPage() -> impl IntoView {
    let (city, parameters) = (expect_context::<City>(), use_params_map());
    // The address may have its id or its present name.
    let id = Memo::new(move |_| {
        let (wanted, feeds) = (parameters.read().get("name")?, city.feeds.read());
        feeds.iter().map(|feed| feed.name.clone()).find(|id| *id == wanted || city.name_of(Kind::Feed, id) == wanted)
    });
    let is_known = Memo::new(move |_| city.info.read().is_some());
    move || {
        match (id.get(), is_known.get()) {
        (Some(id), _) => untrack(|| view! { <About id /> }.into_any()),
        (None, false) => view! { <main class="page"><Loading /></main> }.into_any(),
        (None, true) => view! {
            <main class="page">
                <div class="card"><Empty title="There is no such feed" hint="It has been removed, or it is not granted to you." /></div>
                <Removed kind=Kind::Feed />
            </main>
        }
        .into_any(),
    }
    }
}

#[component]
fn About(id: String) -> impl IntoView {
    let (city, id) = (expect_context::<City>(), StoredValue::new(id));
    let title = Signal::derive(move || city.title_of(Kind::Feed, &id.read_value()));
    let feeds = Signal::derive(move || {
        Vec::from_iter(city.feeds.read().iter().filter(|feed| feed.name == *id.read_value()).cloned())
    });
    view! {
        <Page title hint="How the feed is doing now, and how it has done."
            actions=move || view! { <LifeCycle kind=Kind::Feed name=id.get_value() on_change=move || city.refresh() /> }>
            <FeedTable feeds />
            <Trend route=path(&id.read_value()) children=|trend, zone| view! { <Plots trend zone /> } />
            <Loads feed=id.get_value() />
        </Page>
    }
}

/// The largest unit of time that `seconds` has a few of, with its length.
fn unit_for(seconds: f64) -> (&'static str, f64) {
    let units = [("days", 86_400.0), ("hours", 3_600.0), ("minutes", 60.0)];
    units.into_iter().find(|(_, length)| seconds >= 3.0 * length).unwrap_or(("seconds", 1.0))
}

#[component]
fn Plots(trend: FeedTrend, zone: String) -> impl IntoView {
    let FeedTrend { step_seconds, points, unreported } = trend;
    let reported = || points.iter().filter_map(|point| point.figures);
    if reported().next().is_none() {
        let hint = "Its figures come from its edges, and none has called in.";
        return view! { <div class="card"><Empty title="No reports in this period" hint /></div> }.into_any();
    }
    let step = step_name(step_seconds);
    let series = |name: &str, figure: &dyn Fn(FeedFigures) -> Option<f64>| {
        (name.to_owned(), Vec::from_iter(points.iter().map(|point| figure(point.figures?))))
    };
    let plot = |title: &'static str, summary: String, series| {
        let drawing = Drawing::by_time(&zone, points.iter().map(|point| point.start), series);
        view! { <Section title><p class="hint">{summary}</p><Chart label=format!("{title} over time") drawing /></Section> }
    };
    let total = |count: fn(FeedFigures) -> u64| reported().map(count).fold(0, u64::saturating_add);

    let (received, late) = (wording::amount(total(|own| own.received), "row"), wording::count(total(|own| own.late)));
    let rate = plot(
        "Rate",
        format!("Rows {step}. In all {received}, {late} of them late."),
        vec![series("Received", &|own| Some(own.received as f64)), series("Late", &|own| Some(own.late as f64))],
    );
    let delays = reported().flat_map(|own| [own.delay_seconds, own.watermark_lag_seconds]).flatten();
    let (unit, length) = unit_for(delays.fold(0.0, f64::max));
    let delay = plot(
        "Delay",
        format!("The longest wait from an event, in {unit}."),
        vec![
            series("To its edge", &|own| Some(own.delay_seconds? / length)),
            series("To the watermark", &|own| Some(own.watermark_lag_seconds? / length)),
        ],
    );
    let refusals = plot(
        "Refusals",
        format!("Rows {step}. In all {} refused.", wording::amount(total(|own| own.refused), "row")),
        vec![series("Refused", &|own| Some(own.refused as f64))],
    );
    let unreported = (unreported > 0).then(|| {
        let rows = wording::amount(unreported, "more row");
        view! { <Notice tone="warning">{format!("An edge received {rows} while it was out of touch, which no plot shows.")}</Notice> }
    });
    view! {
        {unreported}
        <div class="columns halves plots">{rate}{delay}{refusals}</div>
        <p class="hint">"A line is broken where no edge reported. Its last point is still being counted."</p>
    }
    .into_any()
}
