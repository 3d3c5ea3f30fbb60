//! Who has seen, or asked for, which data, and why.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use citypro_model::api::{AccessOutcome, Reading, ReadingFilter};
use leptos::prelude::*;

use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Badge, DataNames, Empty, Fetched, Loaded, SelectField, Table, TextField};
use crate::{api, wording};

/// For an agency's administrators.
#[component]
pub fn Readers() -> impl IntoView {
    let agencies = expect_context::<CurrentSession>().agencies();
    let paths = Vec::from_iter(agencies.iter().map(|agency| format!("agencies/{}/readings", api::segment(agency))));
    view! { <Readings paths days=90 /> }
}

/// For an auditor.
#[component]
pub fn AllReaders() -> impl IntoView {
    view! { <Readings paths=vec!["audit/readings".into()] days=7 /> }
}

#[component]
pub fn OutcomeBadge(outcome: AccessOutcome) -> impl IntoView {
    let tone = if outcome == AccessOutcome::Refused { "warning" } else { "plain" };
    (outcome != AccessOutcome::Given).then(|| view! { " "<Badge tone text=wording::capitalised(outcome.name()) /> })
}

#[component]
fn Readings(paths: Vec<String>, days: i64) -> impl IntoView {
    let (city, feed) = (expect_context::<City>(), RwSignal::new(None::<String>));
    let [from, to] = [days, 0].map(|days_ago| RwSignal::new(city.date(days_ago)));
    let readings = Fetched::new(move || {
        let filter =
            ReadingFilter { feed: None, from: city.start_of(&from.read(), 0), to: city.start_of(&to.read(), 1) };
        let each = Vec::from_iter(paths.iter().map(|path| api::list::<Reading>(path.clone(), filter.clone())));
        async move {
            let mut all = futures::future::try_join_all(each).await?.concat();
            all.sort_by_key(|reading| Reverse(reading.last));
            Ok(all)
        }
    });
    let feeds = Signal::derive(move || {
        let seen = readings.value.get().into_iter().flatten().map(|reading| reading.feed).chain(feed.get());
        let options = BTreeSet::from_iter(seen).into_iter().map(|name| (Some(name.clone()), city.data_name(&name)));
        Vec::from_iter([(None, "All that were asked for".to_owned())].into_iter().chain(options))
    });
    let row = move |Reading { user, feed, action, purpose, outcome, times, rows, last }| {
        view! {
            <tr>
                <th scope="row"><bdi>{user}</bdi></th>
                <td><code><DataNames ids=[feed] /></code></td>
                <td>{wording::capitalised(&action)}<OutcomeBadge outcome /></td>
                <td class="wrap"><bdi>{purpose}</bdi></td>
                <td class="number">{wording::count(times)}</td>
                <td class="number">{rows.map_or("–".into(), wording::count)}</td>
                <td>{city.date_and_time(last)}</td>
            </tr>
        }
    };
    let list = move |all: Vec<Reading>| {
        move || {
            let shown = all.iter().filter(|reading| feed.read().as_ref().is_none_or(|feed| *feed == reading.feed));
            match Vec::from_iter(shown.cloned()) {
                none if none.is_empty() => view! {
                    <div class="card"><Empty title="Nobody asked on these days" hint="Queries, reports, maps, alerts and notifications all show here." /></div>
                }
                .into_any(),
                shown => view! {
                    <Table headings=["Who", "For", "How", "Why", "#Times", "#Rows", "Last"]>{shown.into_iter().map(row).collect_view()}</Table>
                }
                .into_any(),
            }
        }
    };
    view! {
        <div class="row bottom">
            <SelectField label="Feed" value=feed options=feeds />
            <TextField label="From" value=from kind="date" /><TextField label="To" value=to kind="date" />
            <button class="button" on:click=|_| _ = window().print()>"Print"</button>
        </div>
        <Loaded from=readings children=list />
    }
}
