//! The rules that raise alerts.

use std::time::Duration;

use citypro_model::api::Rule;
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::spawn_local_scoped_with_cancellation;

use crate::ui::{Badge, Empty, Page, Problem, SeverityMark};
use crate::{api, wording};

const POLL_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Rules {
    /// `None` until the first answer.
    all: RwSignal<Option<Vec<Rule>>>,
    problem: RwSignal<Option<String>>,
}

impl Rules {
    pub fn start() -> Self {
        let rules = Self { all: RwSignal::default(), problem: RwSignal::default() };
        spawn_local_scoped_with_cancellation(async move {
            loop {
                let answer = api::rules().await;
                rules.problem.set(answer.as_ref().err().map(ToString::to_string));
                if let Ok(all) = answer {
                    rules.all.set(Some(all));
                }
                sleep(POLL_EVERY).await;
            }
        });
        rules
    }
}

#[component]
pub fn RulesPage() -> impl IntoView {
    let rules = expect_context::<Rules>();
    let cards = move || rules.all.get().into_iter().flatten().map(|rule| view! { <RuleCard rule /> }).collect_view();
    view! {
        <Page title="Rules"
            hint="Each rule is one SQL query. It runs at an agency's edge if it can, and otherwise in the cluster.">
            <Problem text=rules.problem />
            <Show when=move || rules.all.read().as_ref().is_some_and(Vec::is_empty)>
                <Empty title="No rules yet" hint="Add a [[rules]] entry to the city file." />
            </Show>
            {cards}
        </Page>
    }
}

#[component]
fn RuleCard(rule: Rule) -> impl IntoView {
    let Rule { name, version, settings, feeds, edge, health } = rule;
    let host = edge.map_or("In the cluster".to_owned(), |edge| format!("At the {edge} edge"));
    let faults = health.as_ref().filter(|health| health.faults > 0);
    let faults = faults.map(|health| format!("Its SQL has failed on {} rows.", wording::count(health.faults)));
    let feeds: Vec<String> = feeds.iter().map(|feed| wording::name(feed)).collect();
    view! {
        <article class="card rule">
            <div>
                <h3><SeverityMark severity=settings.severity />{wording::name(&name)}</h3>
                <p dir="auto">{settings.description}</p>
                <p class="badges">
                    <Badge tone="plain" text=wording::severity(settings.severity) />
                    <Badge tone="plain" text=host />
                    <Badge tone="plain" text=format!("Version {version}") />
                </p>
                <p class="hint">"Reads: "{feeds.join(", ")}</p>
                <Problem text=health.and_then(|health| health.degraded).or(faults) />
            </div>
            <pre tabindex="0">{settings.sql.trim().to_owned()}</pre>
        </article>
    }
}
