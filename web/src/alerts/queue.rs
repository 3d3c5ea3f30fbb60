//! The list of alerts that an operator works through, a page at a time.
//!
//! While the pointer is over it, or keys have just moved through it, it holds its order: alerts that leave are struck
//! out where they stand, and those that arrive are only counted.

use chrono::{DateTime, TimeDelta, Utc};
use citypro_model::api::{Alert, AlertFilter, AlertPage, AlertQueue};
use leptos::prelude::*;
use leptos::web_sys::HtmlElement;
use wasm_bindgen::JsCast;

use super::filters::{Filters, QueueTabs};
use super::rows::AlertLine;
use super::urgent::SoundSwitch;
use super::{Alerts, href, is_new, path};
use crate::city::{City, browser_time};
use crate::room::{KeyHelp, View, on_key};

use crate::api;
use crate::ui::{Empty, Fetched, Icon, Loading, Problem};

const PAGE: usize = 50;
const HOLD_AFTER_KEY: TimeDelta = TimeDelta::seconds(8);
/// Even a quiet queue is read more often than this.
const STALE_AFTER: TimeDelta = TimeDelta::seconds(15);

#[derive(Clone, PartialEq)]
struct Row {
    alert: Alert,
    has_left: bool,
}

/// The same rows in the same order, as they stand on `page`.
fn held(rows: &[Row], page: &[Alert]) -> Vec<Row> {
    let updated = |row: &Row| match page.iter().find(|alert| alert.id == row.alert.id) {
        Some(alert) => Row { alert: alert.clone(), has_left: false },
        // A row may have been pushed on to the next page, and still be in the queue.
        None if page.len() == PAGE && page.last().is_some_and(|last| row.alert.called_at <= last.called_at) => {
            row.clone()
        }
        None => Row { has_left: true, ..row.clone() },
    };
    rows.iter().map(updated).collect()
}

/// How many alerts on `page` have come since `rows` were shown.
fn count_arrivals(rows: &[Row], page: &[Alert]) -> usize {
    // Below a full page, an alert has only moved up from the next one.
    let floor = rows.iter().map(|row| row.alert.called_at).min().filter(|_| rows.len() == PAGE);
    let is_shown = |alert: &Alert| rows.iter().any(|row| row.alert.id == alert.id);
    page.iter().filter(|alert| !is_shown(alert) && floor.is_none_or(|floor| alert.called_at > floor)).count()
}

#[component]
pub fn Queue() -> impl IntoView {
    let (alerts, city, view) = (expect_context::<Alerts>(), expect_context::<City>(), expect_context::<View>());
    let asked = view.watch(|settings| AlertFilter {
        queue: Some(settings.queue.unwrap_or(AlertQueue::Waiting)),
        limit: Some(PAGE as u32),
        ..settings.filter()
    });
    // The cursor of each page after the first, up to the one on show.
    let cursors = RwSignal::new(Vec::<String>::new());
    let cursor = Memo::new(move |_| cursors.read().last().cloned());
    Effect::new(move || asked.with(|_| cursors.write().clear()));
    // By the browser's clock, since the city's jumps when it is first set.
    let read_at = RwSignal::new(browser_time());
    let fetched = Fetched::new(move || {
        let filter = AlertFilter { cursor: cursor.get(), ..asked.get() };
        async move {
            let page = api::get::<AlertPage>("alerts", &filter).await?;
            read_at.set(browser_time());
            Ok((page, filter))
        }
    })
    .following(alerts.changed);

    let (is_hovered, last_key) = (RwSignal::new(false), RwSignal::new(DateTime::<Utc>::UNIX_EPOCH));
    let is_held = Memo::new(move |_| is_hovered.get() || city.now.get() - last_key.get() < HOLD_AFTER_KEY);
    // An alert that may no longer be seen must not stay, even struck out.
    Effect::new(move || {
        city.revoked.track();
        is_hovered.set(false);
        last_key.set(DateTime::UNIX_EPOCH);
    });
    let (rows, arrivals) = (RwSignal::new(Vec::<Row>::new()), RwSignal::new(0));
    let catch_up = move |page: &AlertPage| {
        rows.set(page.items.iter().map(|alert| Row { alert: alert.clone(), has_left: false }).collect());
        arrivals.set(0);
    };
    Effect::new(move |shown: Option<Option<AlertFilter>>| {
        let (answer, is_held) = (fetched.value.read(), is_held.get());
        let (page, filter) = answer.as_ref()?;
        if is_held && shown.flatten().as_ref() == Some(filter) && !rows.read_untracked().is_empty() {
            rows.update(|rows| *rows = held(rows, &page.items));
            arrivals.set(count_arrivals(&rows.read_untracked(), &page.items));
        } else {
            catch_up(page);
        }
        Some(filter.clone())
    });
    on_key(&["j", "k", "ArrowDown", "ArrowUp"], move |key| {
        last_key.set(city.now.get());
        step(view, &rows.get(), matches!(key, "j" | "ArrowDown"));
    });

    let problem = Memo::new(move |_| {
        let (now, age) = (city.now.get(), browser_time() - read_at.get());
        let failure = fetched.problem.get().or(alerts.problem.get());
        if city.outage.read().is_some() || (failure.is_none() && age < STALE_AFTER) {
            return None;
        }
        let as_of = city.format(now - age, "%H:%M");
        Some(format!("This queue may be out of date. It was last read at {as_of}. {}", failure.unwrap_or_default()))
    });
    let total = Memo::new(move |_| fetched.value.read().as_ref().map(|(page, _)| page.total));
    let next = Memo::new(move |_| fetched.value.read().as_ref().and_then(|(page, _)| page.next.clone()));
    let show_arrivals = move |_| fetched.value.read().iter().for_each(|(page, _)| catch_up(page));
    let arrived = move || format!("{}{} new", arrivals.get(), if arrivals.get() == PAGE { " or more" } else { "" });
    view! {
        <section class="queue" aria-label="Alerts">
            <QueueTabs />
            <Filters />
            <div class="arrivals" role="status">
                <Show when=move || arrivals.get() != 0><button on:click=show_arrivals>{arrived}</button></Show>
            </div>
            <div class="queue-scroll" on:pointerleave=move |_| is_hovered.set(false)
                on:pointerenter=move |_| is_hovered.set(true)>
                <ol><For each=move || rows.get() key=|row| row.alert.id.clone() let:first><Item first rows /></For></ol>
                {move || match total.get() {
                    None => view! { <Loading /> }.into_any(),
                    Some(_) if rows.read().is_empty() => nothing_in(&asked.read()).into_any(),
                    Some(_) => ().into_any(),
                }}
            </div>
            <Problem text=problem />
            <footer>
                <a href="/silences">"Silences"</a><a href="/handover">"Handover"</a>
                <span class="pages" hidden=move || next.read().is_none() && cursor.read().is_none()>
                    <button class="icon-button" aria-label="Later alerts" disabled=move || cursor.read().is_none()
                        on:click=move |_| drop(cursors.write().pop())><Icon name="earlier" /></button>
                    <span class="count">"Page "{move || cursors.read().len() + 1}</span>
                    <button class="icon-button" aria-label="Earlier alerts"
                        disabled=move || next.read().is_none() || next.get() == cursor.get()
                        on:click=move |_| cursors.write().extend(next.get())><Icon name="later" /></button>
                </span>
                <SoundSwitch /><KeyHelp />
            </footer>
        </section>
    }
}

/// Opens the alert after, or before, the one that is open.
fn step(view: View, rows: &[Row], is_down: bool) {
    let page_of = |row: &Row| format!("/{}", path(&row.alert.id));
    let target = match rows.iter().position(|row| page_of(row) == *view.path.read()) {
        Some(open) if is_down => rows.get(open + 1),
        Some(open) => rows.get(open.saturating_sub(1)),
        None => rows.first(),
    };
    if let Some(row) = target {
        view.open(&page_of(row), |_| ());
        let link = document().get_element_by_id(&format!("alert-{}", row.alert.id));
        link.and_then(|link| link.dyn_into::<HtmlElement>().ok()).iter().for_each(|link| _ = link.focus());
    }
}

fn nothing_in(filter: &AlertFilter) -> impl IntoView + use<> {
    let is_narrowed = *filter != AlertFilter { queue: filter.queue, limit: filter.limit, ..Default::default() };
    let (title, hint) = match filter.queue {
        _ if is_narrowed => ("No alerts match", "Clear a filter to see more."),
        Some(AlertQueue::InHand) => ("No alerts in hand", "Acknowledge an alert to show others that you have it."),
        Some(AlertQueue::Silenced) => ("No silenced alerts", "Those that a silence holds wait here until it ends."),
        Some(AlertQueue::Resolved) => ("No resolved alerts", "Resolve an alert once it needs nothing more."),
        _ => ("No open alerts", "New ones appear here as rules raise them."),
    };
    view! { <Empty title hint /> }
}

/// The link outlives changes to its alert, so that a click is not lost when a count rises under it.
#[component]
fn Item(first: Row, rows: RwSignal<Vec<Row>>) -> impl IntoView {
    let (view, city) = (expect_context::<View>(), expect_context::<City>());
    let (id, page) = (format!("alert-{}", first.alert.id), format!("/{}", path(&first.alert.id)));
    let row =
        Memo::new(move |_| rows.read().iter().find(|row| row.alert.id == first.alert.id).unwrap_or(&first).clone());
    view! {
        <li>
            <a id=id class="alert-line" href=move || href(view, &row.read().alert)
                class:left=move || row.read().has_left
                class:new=move || is_new(&row.read().alert, city.now.get())
                aria-current=move || (*view.path.read() == page).then_some("true")>
                {move || view! { <AlertLine alert=row.get().alert /> }}
            </a>
        </li>
    }
}
