//! One alert: what it is about, why it was raised, and what has been done.

use citypro_model::api::{Alert, AlertStatus, StoredResult};
use leptos::prelude::*;
use leptos::task::{spawn_local, spawn_local_scoped_with_cancellation};
use leptos_router::hooks::{use_navigate, use_params_map};

use super::Alerts;
use crate::api::{self, Reply};
use crate::city::City;
use crate::purpose::{Purpose, PurposeForm};
use crate::rules::Rules;
use crate::ui::{Badge, Fields, Icon, Problem, SeverityMark};
use crate::wording;

const MATCHES_SHOWN: usize = 10;

#[component]
pub fn AlertDetail() -> impl IntoView {
    let (alerts, parameters) = (expect_context::<Alerts>(), use_params_map());
    let id = Memo::new(move |_| parameters.read().get("id").unwrap_or_default());
    let (problem, matches) = (RwSignal::new(None), RwSignal::new(Vec::new()));
    Effect::new(move || {
        let _ = id.get();
        problem.set(None);
    });
    let purpose = expect_context::<Purpose>();
    Effect::new(move || {
        let (id, purpose) = (id.get(), purpose.get());
        alerts.revision.track();
        spawn_local_scoped_with_cancellation(async move {
            match read(&id, purpose.as_deref()).await {
                Ok((alert, results)) => {
                    alerts.selected.set(Some(alert));
                    matches.set(results);
                }
                Err(error) => problem.set(Some(error.to_string())),
            }
        });
    });
    let navigate = use_navigate();
    let keys = window_event_listener(leptos::ev::keydown, move |key| {
        if key.key() == "Escape" {
            navigate("/", Default::default());
        }
    });
    on_cleanup(move || {
        keys.remove();
        alerts.selected.try_set(None);
    });

    // Another alert's buttons must never stand under this one's address.
    let alert = Memo::new(move |_| alerts.selected.get().filter(|alert| alert.id == *id.read()));
    let matches = Memo::new(move |_| matches.get());
    view! {
        <aside class="card detail" aria-label="Alert">
            <a class="icon-button close" href="/" aria-label="Close"><Icon name="close" /></a>
            {move || match alert.get() {
                Some(alert) => view! { <Summary alert=alert.clone() problem /><Reasons alert matches /> }.into_any(),
                None => view! { <header><p class="hint">"Alert"</p><Problem text=problem /></header> }.into_any(),
            }}
        </aside>
    }
}

/// An alert and its latest matches. Once it is resolved, they are given only for a purpose.
async fn read(id: &str, purpose: Option<&str>) -> Reply<(Alert, Vec<StoredResult>)> {
    let alert = api::alert(id).await?;
    let is_resolved = alert.status == AlertStatus::Resolved;
    if alert.count < 2 || (is_resolved && purpose.is_none()) {
        return Ok((alert, Vec::new()));
    }
    Ok((alert, api::results(id, MATCHES_SHOWN, purpose.filter(|_| is_resolved)).await?.items))
}

#[component]
fn Summary(alert: Alert, problem: RwSignal<Option<String>>) -> impl IntoView {
    let (alerts, city) = (expect_context::<Alerts>(), expect_context::<City>());
    let (id, is_waiting) = (StoredValue::new(alert.id), RwSignal::new(false));
    let act = move |action: &'static str| {
        let id = id.get_value();
        is_waiting.set(true);
        spawn_local(async move {
            let outcome = api::act_on_alert(&id, action).await;
            // The operator may have moved on meanwhile.
            is_waiting.try_set(false);
            problem.try_set(outcome.err().map(|error| error.to_string()));
            alerts.is_stale.try_set_value(true);
        });
    };
    let button = move |class: &'static str, action: &'static str| {
        view! {
            <button class=class disabled=is_waiting on:click=move |_| act(action)>
                {wording::capitalised(action)}
            </button>
        }
    };
    let (tone, buttons) = match alert.status {
        AlertStatus::Open => ("warning", vec![button("button primary", "acknowledge"), button("button", "resolve")]),
        AlertStatus::Acknowledged | AlertStatus::Assigned => ("accent", vec![button("button", "resolve")]),
        AlertStatus::Resolved => ("good", Vec::new()),
    };
    view! {
        <header>
            <p class="badges">
                <SeverityMark severity=alert.severity /><strong>{wording::severity(alert.severity)}</strong>
                <Badge tone text=wording::status(alert.status) />
                {alert.historic.then(|| view! { <Badge tone="plain" text="From history" /> })}
            </p>
            <h2 dir="auto">{alert.title}</h2>
            <p class="hint">{move || city.date_and_time(alert.time)}</p>
            <Problem text=problem />
            <div class="actions">{buttons}</div>
        </header>
    }
}

#[component]
fn Reasons(alert: Alert, matches: Memo<Vec<StoredResult>>) -> impl IntoView {
    let (city, rules) = (expect_context::<City>(), expect_context::<Rules>());
    let rule_name = wording::name(&alert.rule);
    let rule = Memo::new(move |_| rules.find(&alert.rule).map(|rule| (rule.settings.description, rule.feeds)));
    let about_rule = move || {
        let (description, feeds) = rule.get()?;
        let feeds = feeds.iter().map(|feed| view! { <Badge tone="plain" text=wording::name(feed) /> }).collect_view();
        Some(view! { <p dir="auto">{description}</p><p class="badges">{feeds}</p> })
    };
    let each_match = move || {
        let row = |result: StoredResult| {
            view! { <details><summary>{city.date_and_time(result.time)}</summary><Fields row=result.data /></details> }
        };
        matches.get().into_iter().map(row).collect_view()
    };
    let matches_heading = match alert.count {
        0 | 1 => None,
        count if count > MATCHES_SHOWN as u64 => {
            Some(format!("Latest {MATCHES_SHOWN} of {} matches", wording::count(count)))
        }
        count => Some(format!("{count} matches")),
    };
    let purpose_form = (alert.status == AlertStatus::Resolved).then(|| view! { <PurposeForm shows="these" /> });
    let history = std::iter::once(("Raised".to_owned(), alert.raised_at));
    let history =
        history.map(|(what, at)| view! { <li><bdi>{what}</bdi><time>{move || city.date_and_time(at)}</time></li> });
    view! {
        <div class="detail-scroll" tabindex="0">
            <section><h3>"Rule: "{rule_name}</h3>{about_rule}</section>
            <section><h3>"What it found"</h3><Fields row=alert.data /></section>
            {matches_heading.map(|heading| view! { <section><h3>{heading}</h3>{purpose_form}{each_match}</section> })}
            <section><h3>"History"</h3><ol class="history">{history.collect_view()}</ol></section>
        </div>
    }
}
