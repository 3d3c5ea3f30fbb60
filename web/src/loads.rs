//! The files that a feed has been loaded from, for its agency's administrators.

use std::time::Duration;

use citypro_model::api::{EdgeLoads, FeedLoads, FileLoad, Kind, LoadAction, LoadOrder, LoadState, NewLoadOrder};
use leptos::prelude::*;

use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Badge, Dialog, Fetched, Message, Problem, Section, StopButton, Table, Task};
use crate::{api, wording};

const ORDERS_SHOWN: usize = 5;

#[component]
pub fn Loads(feed: String) -> impl IntoView {
    let (city, session, feed) = (expect_context::<City>(), expect_context::<CurrentSession>(), StoredValue::new(feed));
    let is_own = Memo::new(move |_| {
        let agencies = session.agencies();
        city.feeds.read().iter().any(|own| own.name == *feed.read_value() && agencies.contains(&own.agency))
    });
    view! { <Show when=move || is_own.get()><OwnLoads path=format!("feeds/{}", api::segment(&feed.read_value())) /></Show> }
}

/// What the parts of the card share. It outlasts their redrawing, so a question stays open while the list changes.
#[derive(Clone, Copy)]
struct Ordering {
    path: StoredValue<String>,
    loads: Fetched<FeedLoads>,
    task: Task,
    /// The withdrawal that is being asked about, with its file's name.
    asked: RwSignal<Option<(NewLoadOrder, String)>>,
    is_asking: RwSignal<bool>,
}

impl Ordering {
    fn give(self, order: NewLoadOrder) {
        let posting = api::post::<LoadOrder>(format!("{}/load-orders", self.path.read_value()), order);
        let call = async move {
            let answer = posting.await;
            // A refusal means that the list was behind.
            self.loads.reload();
            answer
        };
        self.task.run(call, move |_| self.is_asking.set(false));
    }

    fn ask(self, order: NewLoadOrder, file: String) {
        self.task.problem.set(None);
        self.asked.set(Some((order, file)));
        self.is_asking.set(true);
    }
}

#[component]
fn OwnLoads(path: String) -> impl IntoView {
    let path = StoredValue::new(path);
    let loads = Fetched::<FeedLoads>::new(move || api::get(format!("{}/loads", path.read_value()), ()));
    let loads = loads.every(Duration::from_secs(2));
    let (task, asked, is_asking) = (Task::default(), RwSignal::default(), RwSignal::default());
    let ordering = Ordering { path, loads, task, asked, is_asking };
    let has_something = |edge: &EdgeLoads| !edge.loads.is_empty() || edge.refused_rows > 0;
    let is_shown = Memo::new(move |_| match loads.value.read().as_ref() {
        Some(all) => all.edges.iter().any(has_something) || !all.orders.is_empty(),
        None => loads.problem.read().is_some(),
    });
    let lists = move || {
        let FeedLoads { edges, orders } = loads.value.get()?;
        let is_named = edges.len() > 1;
        let edges = edges.into_iter().filter(has_something).map(|edge| {
            let waiting = orders.iter().filter(|order| order.edge == edge.edge && order.outcome.is_none());
            let waiting = Vec::from_iter(waiting.map(|order| order.load));
            view! { <AtEdge edge is_named waiting ordering /> }
        });
        let edges = edges.collect_view();
        Some(view! { {edges} <Orders orders /> })
    };
    let own_problem = Signal::derive(move || task.problem.get().filter(|_| !is_asking.get()));
    let title = Signal::derive(move || asked.get().map(|(_, file)| format!("Withdraw {file}")).unwrap_or_default());
    let withdraw = move |_| asked.get().into_iter().for_each(|(order, _)| ordering.give(order));
    view! {
        <Show when=move || is_shown.get()>
            <Section title="Loads" actions=move || view! { <Show when=move || !is_asking.get()><StopButton task /></Show> }>
                <Problem text=loads.problem />
                <Problem text=own_problem />
                {lists}
            </Section>
        </Show>
        <Dialog title is_open=is_asking>
            <p>"The feed will be as if this file had never come. Rows that other files hold stay, and so do alerts that have been raised."</p>
            <p>"To undo it, bring the file back from this list. Leave it where it is, since the edge may need to read it again."</p>
            <Problem text=task.problem />
            <div class="row end">
                <StopButton task />
                <button class="button" type="button" on:click=move |_| is_asking.set(false)>"Cancel"</button>
                <button class="button danger" type="button" disabled=move || task.is_busy.get() on:click=withdraw>"Withdraw"</button>
            </div>
        </Dialog>
    }
}

/// `waiting` has the load of each order that the edge has yet to carry out, or none for a resend.
#[component]
fn AtEdge(edge: EdgeLoads, is_named: bool, waiting: Vec<Option<u64>>, ordering: Ordering) -> impl IntoView {
    let (city, EdgeLoads { edge, loads, earlier_loads, refused_rows }) = (expect_context::<City>(), edge);
    let heading = is_named.then(|| view! { <h4>"At the "{city.name_of(Kind::Edge, &edge)}" edge"</h4> });
    let resend = NewLoadOrder { action: LoadAction::Resend, edge: Some(edge.clone()), load: None, version: None };
    let is_resending = waiting.contains(&None);
    let refused = (refused_rows > 0).then(|| {
        view! {
            <div class="row">
                <p>"The edge keeps "{wording::amount(refused_rows, "refused row")}", to be offered to the feed again once the contract is mended."</p>
                <button class="button small" type="button" disabled=move || is_resending || ordering.task.is_busy.get()
                    on:click=move |_| ordering.give(resend.clone())>"Resend refused rows"</button>
            </div>
        }
    });
    let table = (!loads.is_empty()).then(|| {
        let row = move |load: FileLoad| {
            let is_waiting = waiting.contains(&Some(load.number));
            view! { <LoadRow edge=edge.clone() load is_waiting ordering /> }
        };
        view! { <Table headings=["File", "Read", "#Rows", "#Refused", "State", "#Actions"]>{loads.into_iter().map(row).collect_view()}</Table> }
    });
    let earlier = (earlier_loads > 0).then(|| {
        let loads = wording::amount(earlier_loads, "earlier load");
        view! { <p class="hint">"Not shown: "{loads}", which "<code>"citypro edge loads"</code>" lists at the edge."</p> }
    });
    view! { {heading} {refused} {table} {earlier} }
}

#[component]
fn LoadRow(edge: String, load: FileLoad, is_waiting: bool, ordering: Ordering) -> impl IntoView {
    let (city, FileLoad { number, version, file, read_at, rows, refused, state }) = (expect_context::<City>(), load);
    let (tone, text) = match state {
        LoadState::Withdrawing => ("accent", "Being withdrawn"),
        LoadState::Reloading => ("accent", "Being reloaded"),
        _ if is_waiting => ("accent", "Waiting for the edge"),
        LoadState::Unfinished => ("warning", "Read in part"),
        LoadState::Loaded => ("good", "Loaded"),
        LoadState::Withdrawn => ("plain", "Withdrawn"),
    };
    let is_changing = is_waiting || matches!(state, LoadState::Withdrawing | LoadState::Reloading);
    let is_held = move || is_changing || ordering.task.is_busy.get();
    let order = |action| NewLoadOrder { action, edge: Some(edge.clone()), load: Some(number), version: Some(version) };
    let (reload, withdrawal, asked_file) = (order(LoadAction::Reload), order(LoadAction::Withdraw), file.clone());
    let is_withdrawn = matches!(state, LoadState::Withdrawing | LoadState::Withdrawn);
    let verb = if is_withdrawn { "Bring back" } else { "Reload" };
    let (reload_label, withdraw_label) = (format!("{verb} {file}"), format!("Withdraw {file}"));
    let withdraw = (!is_withdrawn).then(|| {
        view! {
            <button class="button small" type="button" aria-label=withdraw_label disabled=is_held
                on:click=move |_| ordering.ask(withdrawal.clone(), asked_file.clone())>"Withdraw"</button>
        }
    });
    view! {
        <tr>
            <th scope="row" class="wrap"><bdi>{file}</bdi><small>"Load "{number}</small></th>
            <td>{city.date_and_time(read_at)}</td>
            <td class="number">{wording::count(rows)}</td>
            <td class="number" class:zero=refused == 0>{wording::count(refused)}</td>
            <td><Badge tone text /></td>
            <td>
                <div class="row end">
                    <button class="button small" type="button" aria-label=reload_label disabled=is_held
                        on:click=move |_| ordering.give(reload.clone())>{verb}</button>
                    {withdraw}
                </div>
            </td>
        </tr>
    }
}

#[component]
fn Orders(orders: Vec<LoadOrder>) -> impl IntoView {
    let city = expect_context::<City>();
    let row = move |LoadOrder { action, file, by, at, outcome, .. }| {
        let what = match action {
            LoadAction::Withdraw => "Withdraw ",
            LoadAction::Reload => "Reload ",
            LoadAction::Resend => "Resend refused rows",
        };
        let (tone, text, message) = match outcome {
            None => ("accent", "Waiting", "The edge does this after its next heartbeat.".to_owned()),
            Some(outcome) if outcome.succeeded => ("good", "Done", outcome.message),
            Some(outcome) => ("critical", "Not done", outcome.message),
        };
        view! {
            <tr>
                <th scope="row" class="wrap">{what}<bdi>{file}</bdi><small><bdi>{by}</bdi>" · "{city.date_and_time(at)}</small></th>
                <td><Badge tone text /></td>
                <td class="wrap"><Message text=format!("{}.", message.trim_end_matches('.')) /></td>
            </tr>
        }
    };
    let shown =
        orders.into_iter().enumerate().filter(|(place, order)| *place < ORDERS_SHOWN || order.outcome.is_none());
    let shown = Vec::from_iter(shown.map(|(_, order)| order));
    (!shown.is_empty()).then(
        || view! { <Table headings=["Order", "State", "Outcome"]>{shown.into_iter().map(row).collect_view()}</Table> },
    )
}
