//! The health of each agency's feeds.

mod page;

use std::time::Duration;

use citypro_model::api::{Feed, FeedState, Kind};
use citypro_model::tally::Tally;
use citypro_model::time::Span;
use leptos::prelude::*;

pub use self::page::FeedPage;
use crate::city::City;
use crate::life_cycle::Removed;
use crate::ui::{Badge, Empty, Message, Name, Notice, Page};
use crate::{api, wording};

const COUNTS: [(&str, &str); 9] = [
    ("Per minute", "Rows received in the last minute"),
    ("Accepted", "Rows that passed the contract"),
    ("Refused", "Rows that broke the contract, and were set aside at the edge"),
    ("Filtered", "Rows that the contract's filter left out on purpose"),
    ("Repeated", "Rows that had been received before"),
    ("Late", "Rows that came after the feed's lateness had passed, and still count in rules"),
    ("Back-fill", "Rows too late for any rule, which are stored for queries and trials"),
    ("Backlog", "Rows that the edge has yet to send"),
    ("Stored", "Rows in the repository"),
];

/// Both its page and its route in the API.
fn path(feed: &str) -> String {
    format!("feeds/{}", api::segment(feed))
}

#[component]
pub fn FeedSummary() -> impl IntoView {
    let city = expect_context::<City>();
    let summary = Memo::new(move |_| {
        let feeds = city.feeds.read();
        let count = |wanted: fn(&Feed) -> bool| feeds.iter().filter(|feed| wanted(feed)).count();
        let unreachable = count(|feed| feed.state == FeedState::Unreachable);
        let troubled = count(|feed| feed.state == FeedState::Waiting || !feed.problems.is_empty());
        let of_all = |some: usize, what: &str| format!("{some} of {} feeds {what}", feeds.len());
        match (unreachable, troubled) {
            _ if city.outage.read().is_some() => ("critical", "Not connected".to_owned()),
            _ if feeds.is_empty() => ("plain", "No feeds".to_owned()),
            (1.., _) => ("critical", of_all(unreachable, "unreachable")),
            (_, 1..) => ("warning", of_all(troubled, "to check")),
            _ => ("good", of_all(feeds.len(), "healthy")),
        }
    });
    view! { <a class="feed-summary" href="/feeds" title=move || summary.get().1 data-tone=move || summary.read().0>{move || summary.get().1}</a> }
}

#[component]
pub fn FeedsPage() -> impl IntoView {
    let city = expect_context::<City>();
    let none = || view! { <div class="card"><Empty title="No feeds yet" hint="An agency connects one on its own page, or it goes in the city file." /></div> };
    view! {
        <Page title="Feeds" hint="Every row that an agency sends is accepted, refused, filtered out or a repeat.">
            <Show when=move || !city.has_no_feeds() fallback=none><FeedTable feeds=city.feeds /></Show>
            <Removed kind=Kind::Feed />
        </Page>
    }
}

#[component]
fn FeedTable(#[prop(into)] feeds: Signal<Vec<Feed>>) -> impl IntoView {
    let headings =
        COUNTS.map(|(heading, meaning)| view! { <th scope="col" class="number" title=meaning>{heading}</th> });
    view! {
        <div class="card table dense" tabindex="0">
            <table>
                <thead>
                    <tr>
                        <th scope="col">"Feed"</th><th scope="col">"State"</th><th scope="col">"Latest event"</th>
                        <th scope="col">"Heartbeat"</th>{headings}
                    </tr>
                </thead>
                {move || feeds.get().into_iter().map(|feed| view! { <FeedRows feed /> }).collect_view()}
            </table>
        </div>
    }
}

#[component]
fn FeedRows(feed: Feed) -> impl IntoView {
    let city = expect_context::<City>();
    let (tone, text) = match feed.state {
        FeedState::Waiting => ("warning", "Waiting for its edge"),
        FeedState::Live => ("good", "Live"),
        FeedState::Quiet => ("plain", "Quiet"),
        FeedState::Complete => ("plain", "Complete"),
        FeedState::Unreachable => ("critical", "Unreachable"),
        FeedState::Failing => ("critical", "Failing"),
    };
    let lateness = Span(Duration::try_from_secs_f64(feed.lateness_seconds).unwrap_or_default());
    let lateness = format!("Lateness {lateness}{}", if feed.lateness_is_learned { ", learned" } else { "" });
    let withheld = feed.withheld.then(|| view! { <small>"Its rows stay at the agency"</small> });
    let missing = (feed.missing > 0).then(|| view! { <small>{wording::amount(feed.missing, "row")}" missing"</small> });
    let retained = feed.retained_bytes.map(|bytes| format!("{} KiB held at its source", wording::count(bytes >> 10)));
    let retained = retained.map(|text| view! { <small>{text}</small> });
    let when = move |time: Option<_>| move || time.map_or("–".to_owned(), |time| city.when(time));
    let Tally { accepted, refused, filtered, repeated, within_horizon, .. } = feed.tally;
    let counts = [
        feed.rows_last_minute,
        accepted,
        refused.saturating_sub(filtered),
        filtered,
        repeated,
        within_horizon,
        feed.back_fill,
        feed.backlog,
        feed.stored,
    ];
    let counts = counts.map(|count| view! { <td class="number" class:zero=count == 0>{wording::count(count)}</td> });
    let problems = feed
        .problems
        .into_iter()
        .map(|problem| view! { <tr><td colspan="13"><p class="problem"><Message text=problem /></p></td></tr> });
    let reasons = feed.refusals.iter().map(|(reason, rows)| format!("{reason} ({})", wording::count(*rows)));
    let refusals = (!feed.refusals.is_empty())
        .then(|| format!("Refused since its edge started: {}.", Vec::from_iter(reasons).join("; ")));
    let refusals = refusals.map(|text| {
        view! {
            <tr><td colspan="13" class="wrap"><Notice tone="warning"><Message text /></Notice></td></tr>
        }
    });
    view! {
        <tbody>
            <tr>
                <th scope="row">
                    <a class="link" href=format!("/{}", path(&feed.name))><Name kind=Kind::Feed id=feed.name.clone() in_words=true /></a>
                    <small><Name kind=Kind::Agency id=feed.agency in_words=true />" · "<code><Name kind=Kind::Feed id=feed.name.clone() /></code></small>
                </th>
                <td><Badge tone text /><small>{lateness}</small>{missing}{withheld}{retained}</td>
                <td>{when(feed.latest_event)}</td>
                <td>{when(feed.last_heartbeat)}</td>
                {counts}
            </tr>
            {refusals}
            {problems.collect_view()}
        </tbody>
    }
}
