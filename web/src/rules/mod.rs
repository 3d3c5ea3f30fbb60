//! The rules that raise alerts, and what came of them.

mod alerts;
mod editor;
mod history;
mod requests;
mod sharing;
mod tables;
mod templates;
mod trial;
mod upload;
mod zones;

use std::time::Duration;

use citypro_model::api::{Kind, Role, Rule, RuleOutcomes};
use citypro_model::link::{Incomplete, Waiting};
use leptos::prelude::*;

pub use self::alerts::RuleAlertsPage;
pub use self::editor::RulePage;
use self::requests::OwnRequests;
pub use self::upload::suggested_name;
pub use self::zones::ZonesPage;
use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Badge, Empty, Fetched, Loaded, Page, Problem, SeverityMark, TextField};
use crate::{api, wording};

/// A city may have thousands.
const MOST_SHOWN: usize = 50;

fn path(rule: &str) -> String {
    format!("rules/{}", api::segment(rule))
}

fn may_see_alerts() -> bool {
    let session = expect_context::<CurrentSession>();
    session.has(Role::Operator) || session.has(Role::Analyst)
}

/// Nothing for someone who may not see alerts.
fn outcomes() -> Signal<Vec<RuleOutcomes>> {
    if !may_see_alerts() {
        return Signal::default();
    }
    let outcomes = Fetched::new(|| api::list("outcomes", ())).every(Duration::from_secs(30));
    Signal::derive(move || outcomes.value.get().unwrap_or_default())
}

#[component]
fn Outcomes(rule: String, among: Signal<Vec<RuleOutcomes>>) -> impl IntoView {
    move || {
        let RuleOutcomes { raised, unresolved, real, false_alarms, duplicate, .. } =
            among.read().iter().find(|own| own.rule == rule)?.clone();
        let parts = [(real, "real"), (false_alarms, "false"), (duplicate, "duplicate"), (unresolved, "not resolved")];
        let parts = Vec::from_iter(
            parts
                .into_iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{} {what}", wording::count(count))),
        );
        Some(view! { <p class="hint">{format!("{}: {}", wording::amount(raised, "alert"), parts.join(", "))}</p> })
    }
}

#[component]
pub fn RulesPage() -> impl IntoView {
    let rules = Fetched::new(api::rules).every(Duration::from_secs(10));
    let (may_edit, outcomes, wanted) =
        (expect_context::<CurrentSession>().has(Role::Analyst), outcomes(), RwSignal::new(String::new()));
    let city = expect_context::<City>();
    let found = Memo::new(move |_| {
        let wanted = wanted.read().trim().to_lowercase().replace(' ', "_");
        let is_found = |rule: &&Rule| {
            rule.name.to_lowercase().contains(&wanted)
                || rule.feeds.iter().any(|feed| city.name_of(Kind::Feed, feed).to_lowercase().contains(&wanted))
        };
        let all = rules.value.read();
        let found = Vec::from_iter(all.iter().flatten().filter(is_found));
        (Vec::from_iter(found.iter().take(MOST_SHOWN).copied().cloned()), found.len())
    });
    let none = move |all: Vec<Rule>| {
        all.is_empty().then(|| view! {
        <div class="card"><Empty title="No rules yet" hint="An analyst can write one here, or it can go in the city file." /></div>
    })
    };
    let actions = move || {
        view! {
            <div class="unlabelled"><TextField label="Find a rule" value=wanted kind="search" placeholder="Find by name or feed" /></div>
            {may_edit.then(|| view! { <a class="button" href="/zones">"Zones and lists"</a><a class="button primary" href="/new-rule">"New rule"</a> })}
        }
    };
    view! {
        <Page title="Rules" hint="Each rule is one SQL query. It runs at an agency's edge if it can, and otherwise in the cluster." actions>
            {may_edit.then(|| view! { <OwnRequests /> })}
            <Loaded from=rules children=none />
            <For each=move || found.get().0 key=move |rule| serde_json::json!((&rule.name, rule.version, &rule.settings, untrack(|| troubles(rule, city)))).to_string() let:rule>
                <RuleCard rule may_edit outcomes />
            </For>
            {move || found.read().1.checked_sub(MOST_SHOWN + 1).map(|more| view! {
                <p class="hint">{format!("And {} more. Find one by its name or its feed.", wording::count(more as u64 + 1))}</p>
            })}
        </Page>
    }
}

/// What keeps its results from being whole, in sentences.
fn troubles(rule: &Rule, city: City) -> Vec<String> {
    let Some(health) = &rule.health else { return Vec::new() };
    let waiting =
        |Waiting { awaited, since }: &Waiting| format!("It has waited since {} for {awaited}.", city.moment(*since));
    let incomplete = |Incomplete { from, to, reason, .. }: &Incomplete| {
        let span = from.zip(*to).map(|(from, to)| format!(" from {} to {}", city.moment(from), city.moment(to)));
        format!("It could not use some rows{}: {reason}.", span.unwrap_or_default())
    };
    let troubles = [
        health.degraded.clone(),
        health.waiting.as_ref().map(waiting),
        health.incomplete.as_ref().map(incomplete),
        (health.lost_results > 0).then(|| {
            let lost = wording::amount(health.lost_results, "result");
            format!("The broker has lost {lost} in the last hour, so it is run again on the stored rows.")
        }),
        (health.faults > 0).then(|| format!("Its SQL has failed on {}.", wording::amount(health.faults, "row"))),
    ];
    troubles.into_iter().flatten().collect()
}

#[component]
fn RuleCard(rule: Rule, may_edit: bool, outcomes: Signal<Vec<RuleOutcomes>>) -> impl IntoView {
    let city = expect_context::<City>();
    let troubles = untrack(|| troubles(&rule, city));
    let Rule { name, version, settings, feeds, edge, .. } = rule;
    let host = move || {
        let at_edge = edge.as_ref().map(|edge| format!("At the {} edge", city.name_of(Kind::Edge, edge)));
        view! { <Badge tone="plain" text=at_edge.unwrap_or("In the cluster".into()) /> }
    };
    let feeds = move || wording::list(feeds.iter().map(|feed| city.title_of(Kind::Feed, feed)));
    let trend = may_see_alerts()
        .then(|| view! { <p><a class="link" href=format!("/{}/alerts", path(&name))>"Its alerts over time"</a></p> });
    let edit = may_edit.then(|| view! { <a class="button small" href=format!("/{}", path(&name)) aria-label=format!("Edit {name}")>"Edit"</a> });
    view! {
        <article class="card rule">
            <div>
                <header class="heading"><h3><SeverityMark severity=settings.severity />{wording::name(&name)}</h3>{edit}</header>
                <p dir="auto">{settings.description}</p>
                <p class="badges">
                    <Badge tone="plain" text=wording::severity(settings.severity) />
                    {host}
                    <Badge tone="plain" text=format!("Version {version}") />
                </p>
                <p class="hint">"Reads: "{feeds}</p>
                <Outcomes rule=name among=outcomes />
                {trend}
                {troubles.into_iter().map(|text| view! { <Problem text=Some(text) /> }).collect_view()}
            </div>
            <pre tabindex="0">{settings.sql.trim().to_owned()}</pre>
        </article>
    }
}
