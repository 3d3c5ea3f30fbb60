//! Each rule's place, cost and lag.

use citypro_model::api::{ForcedMove, PlacedRule, WorkerState};
use citypro_model::load::{bytes_in_words, cores_in_words};
use leptos::prelude::*;

use super::{Status, lag};
use crate::city::City;
use crate::ui::{Badge, Dialog, Empty, Form, Message, Section, SelectField, Table, Task};
use crate::{api, wording};

#[component]
pub fn RuleTable(status: Status) -> impl IntoView {
    let names = status.part(|cluster| Vec::from_iter(cluster.rules.iter().map(|rule| rule.name.clone())));
    let count = status.part(|cluster| match cluster.rule_count {
        all if all > cluster.rules.len() as u64 => {
            format!("The {} costliest of {}", cluster.rules.len(), wording::count(all))
        }
        _ => String::new(),
    });
    let (moving, is_open) = (RwSignal::new(None), RwSignal::new(false));
    let start_moving = UnsyncCallback::new(move |rule: PlacedRule| {
        moving.set(Some(rule));
        is_open.set(true);
    });
    let headings = move || {
        ["Rule", "Worker", "#CPU", "#Memory", "#Network", "#Lag"]
            .into_iter()
            .chain(status.may_steer.then_some("Action"))
    };
    let none = || view! { <Empty title="No rules to show" hint="A rule whose feeds all come from one edge runs there instead." /> };
    let title = Signal::derive(move || format!("Move {}", moving.read().as_ref().map_or("", |rule| &rule.name)));
    view! {
        <Section title="Rules" actions=move || view! { <span class="hint">{count}</span> }>
            <Show when=move || !names.read().is_empty() fallback=none>
                <Table headings=headings()>
                    <For each=move || names.get() key=String::clone let:name><RuleRow status name start_moving /></For>
                </Table>
            </Show>
        </Section>
        <Dialog title is_open>{moving.get().map(|rule| view! { <MoveForm status rule is_open /> })}</Dialog>
    }
}

#[component]
fn RuleRow(status: Status, name: String, start_moving: UnsyncCallback<PlacedRule>) -> impl IntoView {
    let (label, own) = (wording::name(&name), name.clone());
    let rule = status.part(move |cluster| cluster.rules.iter().find(|rule| rule.name == own).cloned());
    let text = move |figure: fn(&PlacedRule) -> Option<String>| move || rule.read().as_ref().and_then(figure);
    let cell = move |figure| view! { <td class="number">{move || text(figure)().unwrap_or_else(|| "–".into())}</td> };
    let worker = move || match text(|rule| rule.worker.clone())() {
        Some(worker) => worker.into_any(),
        None => view! { <Badge tone="critical" text="Not running" /> }.into_any(),
    };
    let city = expect_context::<City>();
    let feeds = move || wording::list(rule.read().iter().flat_map(|rule| &rule.feeds).map(|feed| city.data_name(feed)));
    let button = view! {
        <button class="button small" type="button" aria-label=format!("Move {name}")
            on:click=move |_| rule.get().into_iter().for_each(|rule| start_moving.run(rule))>"Move"</button>
    };
    view! {
        <tr>
            <th scope="row">{label}<small>{feeds}</small></th>
            <td class="wrap">{worker}<small dir="auto">{move || text(whereabouts)().map(|text| view! { <Message text /> })}</small></td>
            {cell(|rule| Some(cores_in_words(rule.cost?.cpu)))}
            {cell(|rule| Some(bytes_in_words(rule.cost?.memory)))}
            {cell(|rule| Some(format!("{}/s", bytes_in_words(rule.cost?.network))))}
            {cell(|rule| rule.lag_seconds.map(lag))}
            {status.may_steer.then(|| view! { <td>{button}</td> })}
        </tr>
    }
}

/// Its engine and its pin, or else what is wrong with where it is.
fn whereabouts(rule: &PlacedRule) -> Option<String> {
    let usual = || {
        let pin = if rule.pinned_to.is_some() && rule.pinned_to == rule.engine { ", pinned" } else { "" };
        Some(format!("{} engine{pin}", wording::name(rule.engine.as_ref()?)))
    };
    rule.problem.as_deref().map(wording::capitalised).or_else(usual)
}

#[component]
fn MoveForm(status: Status, rule: PlacedRule, is_open: RwSignal<bool>) -> impl IntoView {
    let workers = status.fetched.value.get_untracked().into_iter().flat_map(|cluster| cluster.workers);
    let others =
        workers.filter(|worker| worker.state == WorkerState::Running && rule.worker.as_ref() != Some(&worker.name));
    let options = Vec::from_iter(
        others.map(|worker| (worker.name.clone(), format!("{} ({} engine)", worker.name, worker.engine))),
    );
    let Some((first, _)) = options.first() else {
        return view! { <p>"No other worker is running."</p> }.into_any();
    };
    let (to, task) = (RwSignal::new(first.clone()), Task::default());
    let send = move || {
        task.run(api::post("cluster/moves", ForcedMove { rule: rule.name.clone(), to: to.get() }), move |()| {
            is_open.set(false);
            status.fetched.reload();
        });
    };
    view! {
        <Form task submit="Move it" on_submit=send>
            <SelectField label="To" value=to options />
            <p class="hint">"It takes its state along, or for another engine reads its recent rows again. Balancing then leaves it alone for an hour."</p>
        </Form>
    }
    .into_any()
}
