//! Requests for data, and changes to rules and contracts, that wait for the agency.
//!
//! A card stays where it is until the page is left, even once it is decided, so that no other slides under the pointer.

use std::time::Duration;

use citypro_model::api::{Approval, Confirmed, DataRequest, Effect as Consequence, RequestedChange};
use leptos::ev::MouseEvent;
use leptos::prelude::*;
use serde::de::IgnoredAny;

use super::differences::{Differences, Mismatches};
use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Badge, Dialog, Empty, Fetched, Loading, Message, Problem, Section, Task};
use crate::{api, wording};

#[derive(Clone, PartialEq)]
enum Asked {
    Data(DataRequest),
    Change(Box<Approval>),
}

impl Asked {
    fn path(&self) -> String {
        match self {
            Self::Data(request) => format!("requests/{}", api::segment(&request.id)),
            Self::Change(approval) => format!("approvals/{}", api::segment(&approval.id)),
        }
    }
}

#[component]
pub fn Approvals() -> impl IntoView {
    let session = expect_context::<CurrentSession>();
    let waiting = Fetched::new(move || {
        let own = session.agencies();
        async move {
            let (mut requests, changes): (Vec<DataRequest>, Vec<Approval>) =
                futures::try_join!(api::list("requests", ()), api::list("approvals", ()))?;
            requests.retain(|request| own.contains(&request.agency));
            requests.sort_by_key(|request| request.verdict.is_some());
            let changes = changes.into_iter().map(|change| Asked::Change(change.into()));
            Ok(Vec::from_iter(changes.chain(requests.into_iter().map(Asked::Data))))
        }
    });
    let waiting = waiting.every(Duration::from_secs(3));
    let cards = Memo::new(move |shown: Option<&Vec<Asked>>| {
        let (mut cards, latest) = (shown.cloned().unwrap_or_default(), waiting.value.get().unwrap_or_default());
        let new =
            Vec::from_iter(latest.into_iter().filter(|asked| cards.iter().all(|card| card.path() != asked.path())));
        cards.extend(new);
        cards
    });
    let hint = "Requests for datasets that need approval come here, and so do others' rules on your feeds.";
    view! {
        <Problem text=waiting.problem />
        <For each=move || cards.get() key=Asked::path let:first><Card first waiting /></For>
        {move || match (cards.read().is_empty(), waiting.value.read().is_some()) {
            (true, true) => Some(view! { <div class="card"><Empty title="Nothing is waiting" hint /></div> }.into_any()),
            (true, false) if waiting.problem.read().is_none() => Some(view! { <Loading /> }.into_any()),
            _ => None,
        }}
        <Mismatches />
    }
}

#[component]
fn Card(first: Asked, waiting: Fetched<Vec<Asked>>) -> impl IntoView {
    let (city, task, path) = (expect_context::<City>(), Task::default(), StoredValue::new(first.path()));
    let listed =
        Memo::new(move |_| waiting.value.read().iter().flatten().find(|own| own.path() == *path.read_value()).cloned());
    let title = match &first {
        Asked::Data(request) => format!("{} asks for data", request.user),
        Asked::Change(change) => {
            let what = if matches!(change.request, RequestedChange::Rule { .. }) { "a rule" } else { "a contract" };
            format!("{} asks to change {what}", change.requested_by)
        }
    };
    let opening = first.clone();
    let differences = Memo::new(move |last: Option<&Vec<_>>| match listed.get().as_ref().unwrap_or(&opening) {
        Asked::Change(change) if listed.read().is_some() || last.is_none() => change.differences.clone(),
        _ => last.cloned().unwrap_or_default(),
    });
    let losses = Signal::derive(move || {
        Vec::from_iter(differences.get().into_iter().filter(|own| own.effect == Consequence::Destroys))
    });
    let (decided, is_confirming) = (RwSignal::new(None), RwSignal::new(false));
    let decide = move |is_approved: bool, destroy: bool| {
        let route = format!("{}/{}", path.read_value(), if is_approved { "approve" } else { "decline" });
        is_confirming.set(false);
        task.run(
            api::post(if destroy { api::with_query(&route, Confirmed { destroy }) } else { route }, ()),
            move |IgnoredAny| {
                decided.set(Some(is_approved));
                waiting.reload();
            },
        );
    };
    let approve = move || if losses.read().is_empty() { decide(true, false) } else { is_confirming.set(true) };
    let verdict = |is_approved, by: &str| match is_approved {
        true => view! { <Badge tone="good" text=format!("Approved by {by}") /> }.into_any(),
        false => view! { <Badge tone="plain" text=format!("Declined by {by}") /> }.into_any(),
    };
    let state = move || {
        match (listed.get(), decided.get()) {
        (Some(Asked::Data(DataRequest { verdict: Some(given), .. })), _) => verdict(given.approved, &given.by),
        (_, Some(is_approved)) => verdict(is_approved, "you"),
        (None, _) => view! { <Badge tone="plain" text="It no longer waits" /> }.into_any(),
        (Some(Asked::Data(DataRequest { decided_at_edge: true, .. })), _) => {
            view! { <span class="hint">"Decide at the edge, with "<code>"citypro edge requests"</code></span> }.into_any()
        }
        _ => view! {
            <button class="button" disabled=task.is_busy on:click=first_click(move || decide(false, false))>"Decline"</button>
            <button class="button primary" disabled=task.is_busy on:click=first_click(approve)>"Approve"</button>
        }
        .into_any(),
    }
    };
    let (at, why, text) = match first {
        Asked::Data(DataRequest { asked_at, purpose, question, .. }) => {
            (asked_at, view! { ", for: "<bdi>{purpose}</bdi> }.into_any(), wording::with_places(&question))
        }
        Asked::Change(change) => {
            let Approval { requested_at, reason, request, .. } = *change;
            (
                requested_at,
                view! { ". "<Message text=wording::sentence(&reason) /> }.into_any(),
                wording::requested_text(request),
            )
        }
    };
    view! {
        <Section title actions=move || state>
            <p class="hint">{move || wording::capitalised(&city.when(at))}{why}</p>
            {move || view! { <Differences all=differences.get() /> }}
            <pre class="code" tabindex="0">{text}</pre>
            <Problem text=task.problem />
            <Dialog title="This destroys stored data" is_open=is_confirming>
                <Differences all=losses.get() />
                <div class="row end">
                    <button class="button" on:click=move |_| is_confirming.set(false)>"Cancel"</button>
                    <button class="button danger" on:click=first_click(move || decide(true, true))>"Approve and destroy"</button>
                </div>
            </Dialog>
        </Section>
    }
}

/// The second click of a double click decides nothing, whatever has come under the pointer.
fn first_click(act: impl Fn()) -> impl Fn(MouseEvent) {
    move |event| {
        if event.detail() <= 1 {
            act();
        }
    }
}
