//! The CEP cluster: what each worker uses, where each rule runs, and why rules have moved.

mod rules;
mod workers;

use std::time::Duration;

use citypro_model::api::{Cluster, ClusterFilter, Policy, PolicyChoice, Role, RuleMove};
use leptos::prelude::*;

use self::rules::RuleTable;
use self::workers::Workers;
use crate::api;
use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{
    Dialog, Empty, Fetched, Form, Loading, Message, Page, Problem, Section, SelectField, Table, Task, TextField,
};

const POLL_EVERY: Duration = Duration::from_secs(2);
const ROWS: u32 = 50;

/// The figures change at every poll, so each part of the page takes only what it shows, and the rest is not redrawn.
#[derive(Clone, Copy)]
struct Status {
    fetched: Fetched<Cluster>,
    may_steer: bool,
}

impl Status {
    fn part<T: Default + PartialEq + Send + Sync + 'static>(
        self,
        take: impl Fn(&Cluster) -> T + Send + Sync + 'static,
    ) -> Memo<T> {
        Memo::new(move |_| self.fetched.value.read().as_ref().map(&take).unwrap_or_default())
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn lag(seconds: f64) -> String {
    match seconds {
        ..1.0 => "None".into(),
        ..120.0 => format!("{seconds:.0} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}

fn policy_name(policy: Policy) -> &'static str {
    match policy {
        Policy::Adaptive => "Adaptive",
        Policy::RoundRobin => "Round robin",
        Policy::Sctxpf => "SCTXPF",
        Policy::Visiri => "VISIRI",
    }
}

#[component]
pub fn ClusterPage() -> impl IntoView {
    let (search, worker) = (RwSignal::new(String::new()), RwSignal::new(None));
    let fetched = Fetched::new(move || {
        let rule = Some(search.read().trim().replace(' ', "_")).filter(|text| !text.is_empty());
        api::get("cluster", ClusterFilter { rule, worker: worker.get(), limit: Some(ROWS) })
    });
    let may_steer = expect_context::<CurrentSession>().has(Role::Administrator);
    let status = Status { fetched: fetched.every(POLL_EVERY), may_steer };
    let (is_loaded, moves) = (status.part(|_| true), status.part(|cluster| cluster.moves.clone()));
    let choices = status.part(|cluster| {
        let named = cluster.workers.iter().map(|worker| (Some(worker.name.clone()), worker.name.clone()));
        Vec::from_iter([(None, "Any".to_owned())].into_iter().chain(named))
    });
    view! {
        <Page title="Cluster" hint="The workers that run the rules which span agencies. To add capacity, start another worker."
            actions=move || view! { <Show when=move || is_loaded.get()><PolicyChooser status /></Show> }>
            <Problem text=fetched.problem />
            <Show when=move || is_loaded.get() fallback=move || fetched.problem.read().is_none().then(Loading)>
                <Workers status />
                <div class="row">
                    <TextField label="Find a rule" kind="search" value=search />
                    <SelectField label="On worker" value=worker options=choices />
                </div>
                <RuleTable status />
                <Section title="Moves">{move || view! { <Moves moves=moves.get() /> }}</Section>
            </Show>
        </Page>
    }
}

#[component]
fn PolicyChooser(status: Status) -> impl IntoView {
    let (policy, imbalance) =
        (status.part(|cluster| cluster.policy), status.part(|cluster| percent(cluster.imbalance)));
    let (is_open, chosen, task) = (RwSignal::new(false), RwSignal::default(), Task::default());
    let open = move |_| {
        chosen.set(policy.get());
        is_open.set(true);
    };
    let choose = move || {
        task.run(api::put("cluster/policy", PolicyChoice { policy: chosen.get() }), move |()| {
            is_open.set(false);
            status.fetched.reload();
        });
    };
    let options = || Vec::from_iter(Policy::ALL.map(|policy| (policy, policy_name(policy).to_owned())));
    view! {
        <p>"Imbalance: "<strong>{imbalance}</strong>". Policy: "<strong>{move || policy_name(policy.get())}</strong></p>
        {status.may_steer.then(|| view! { <button class="button small" type="button" on:click=open>"Change policy"</button> })}
        <Dialog title="How rules are placed" is_open>
            <Form task submit="Use it" on_submit=choose>
                <SelectField label="Policy" value=chosen options=options() />
                <p class="hint">"Adaptive follows each rule's measured cost. The others are baselines to compare it with."</p>
            </Form>
        </Dialog>
    }
}

#[component]
fn Moves(moves: Vec<RuleMove>) -> impl IntoView {
    if moves.is_empty() {
        let hint = "A rule moves when load is uneven, when its worker is drained or goes, when its engine fails, or when an administrator moves it.";
        return view! { <Empty title="No moves" hint /> }.into_any();
    }
    let city = expect_context::<City>();
    let row = move |RuleMove { at, rule, from, to, reason }| {
        view! {
            <tr>
                <td>{move || city.date_and_time(at)}</td>
                <th scope="row">{crate::wording::name(&rule)}</th>
                <td>{from}</td>
                <td>{to}</td>
                <td class="wrap" dir="auto"><Message text=reason /></td>
            </tr>
        }
    };
    view! { <Table headings=["When", "Rule", "From", "To", "Because"]>{moves.into_iter().map(row).collect_view()}</Table> }.into_any()
}
