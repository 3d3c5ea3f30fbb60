//! A card for each worker.

use citypro_model::api::{Worker, WorkerState};
use citypro_model::load::{Resource, bytes_in_words, cores_in_words};
use leptos::prelude::*;

use super::{Status, lag, percent};
use crate::ui::{Badge, Empty, Message, Notice, Problem, Task};
use crate::{api, wording};

#[component]
pub fn Workers(status: Status) -> impl IntoView {
    let names = status.part(|cluster| Vec::from_iter(cluster.workers.iter().map(|worker| worker.name.clone())));
    view! {
        <Show when=move || names.read().is_empty()>
            <Empty title="No worker has joined" hint="Rules that span agencies wait until one does." />
        </Show>
        <div class="columns workers">
            <For each=move || names.get() key=String::clone let:name><WorkerCard status name /></For>
        </div>
    }
}

#[component]
fn WorkerCard(status: Status, name: String) -> impl IntoView {
    let (own, path) = (name.clone(), StoredValue::new(format!("cluster/workers/{}/drain", api::segment(&name))));
    let worker = status.part(move |cluster| cluster.workers.iter().find(|worker| worker.name == own).cloned());
    let (state, task) = (Memo::new(move |_| worker.read().as_ref().map(|worker| worker.state)), Task::default());
    let is_running = move || matches!(state.get(), Some(WorkerState::Running | WorkerState::EngineDown));
    let toggle = move |_| match is_running() {
        true => task.run(api::put(path.get_value(), ()), move |()| status.fetched.reload()),
        false => task.run(api::delete(path.get_value()), move |()| status.fetched.reload()),
    };
    view! {
        <article class="card section stack" aria-label=name.clone()>
            <header class="heading">
                <h3>{name.clone()}</h3>
                <Show when=move || status.may_steer && state.get() != Some(WorkerState::Gone)>
                    <button class="button small" type="button" disabled=task.is_busy on:click=toggle>
                        {move || if is_running() { "Drain" } else { "Resume" }}
                    </button>
                </Show>
            </header>
            {move || worker.get().map(|worker| view! { <Figures worker /> })}
            <Problem text=task.problem />
        </article>
    }
}

#[component]
fn Figures(worker: Worker) -> impl IntoView {
    let Worker { engine, state, outage, is_coordinator, capacity, demand, rules, feeds, lag_seconds, .. } = worker;
    let tone = match state {
        WorkerState::Running => "good",
        WorkerState::Draining => "warning",
        WorkerState::Drained => "plain",
        WorkerState::EngineDown | WorkerState::Gone => "critical",
    };
    let shares = Resource::ALL.map(|resource| demand.shares_of(capacity).of(resource));
    let sizes = [
        cores_in_words(capacity.cpu),
        bytes_in_words(capacity.memory),
        format!("{}/s", bytes_in_words(capacity.network)),
    ];
    let meters =
        Resource::ALL.map(Resource::name).into_iter().zip(shares).zip(sizes).map(|((resource, share), size)| {
            let tone = if share > 1.0 {
                "critical"
            } else if share > 0.85 {
                "warning"
            } else {
                "accent"
            };
            view! {
                <div class="use" data-tone=tone>
                    <dt>{wording::capitalised(resource)}</dt>
                    <dd>
                        <span><strong>{percent(share)}</strong>" of "{size}</span>
                        <span class="bar" aria-hidden="true"><span style:width=percent(share.min(1.0)) /></span>
                    </dd>
                </div>
            }
        });
    view! {
        <p class="badges">
            <Badge tone text=wording::name(&state.to_string()) />
            {shares.iter().any(|share| *share > 1.0).then(|| view! { <Badge tone="critical" text="Overloaded" /> })}
            {is_coordinator.then(|| view! { <Badge tone="accent" text="Coordinator" /> })}
            <Badge tone="plain" text=format!("{} engine", wording::name(&engine)) />
        </p>
        {outage.map(|cause| view! {
            <Notice tone="critical"><Message text=format!("Its engine is down: {cause}. Rules that can run elsewhere go there.") /></Notice>
        })}
        <dl class="uses">{meters.collect_view()}</dl>
        <p class="hint">{format!("Rules: {}. Feeds: {feeds}. Lag: {}.", wording::count(rules), lag(lag_seconds).to_lowercase())}</p>
    }
}
