//! Requests for data, and changes to rules and contracts, that wait for the agency.

use std::time::Duration;

use citypro_model::api::{Approval, DataRequest, RequestedChange};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Badge, Empty, Fetched, Loaded, Problem, Section, Task};
use crate::{api, wording};

#[component]
pub fn Approvals() -> impl IntoView {
    let (city, session, task) = (expect_context::<City>(), expect_context::<CurrentSession>(), Task::default());
    let waiting = Fetched::new(move || {
        let own = session.agencies();
        async move {
            let (mut requests, changes): (Vec<DataRequest>, Vec<Approval>) =
                futures::try_join!(api::list("requests", ()), api::list("approvals", ()))?;
            requests.retain(|request| own.contains(&request.agency));
            requests.sort_by_key(|request| request.verdict.is_some());
            Ok((requests, changes))
        }
    });
    let waiting = waiting.every(Duration::from_secs(3));
    let buttons = move |path: String| {
        let button = |verb: &'static str, class: &'static str| {
            let path = format!("{path}/{}", verb.to_lowercase());
            let decide = move |_| task.run(api::post(path.clone(), ()), move |IgnoredAny| waiting.reload());
            view! { <button class=class disabled=task.is_busy on:click=decide>{verb}</button> }
        };
        view! { {button("Decline", "button")}{button("Approve", "button primary")} }.into_any()
    };
    let request = move |DataRequest { id, user, purpose, question, asked_at, decided_at_edge, verdict, .. }| {
        let title = format!("{user} asks for data");
        let actions = move || match verdict {
            Some(verdict) if verdict.approved => {
                view! { <Badge tone="good" text=format!("Approved by {}", verdict.by) /> }.into_any()
            }
            Some(verdict) => view! { <Badge tone="plain" text=format!("Declined by {}", verdict.by) /> }.into_any(),
            None if decided_at_edge => {
                view! { <span class="hint">"Decide at the edge, with "<code>"citypro edge requests"</code></span> }
                    .into_any()
            }
            None => buttons(format!("requests/{}", api::segment(&id))),
        };
        view! {
            <Section title actions>
                <p class="hint">{move || wording::capitalised(&city.when(asked_at))}", for: "<bdi>{purpose}</bdi></p>
                <pre class="code" tabindex="0">{question}</pre>
            </Section>
        }
    };
    let change = move |Approval { id, reason, request, requested_by, requested_at, .. }| {
        let (what, text) = match request {
            RequestedChange::Rule { settings, .. } => ("a rule", settings.sql),
            RequestedChange::Contract(feed) => ("a contract", feed.contract),
        };
        view! {
            <Section title=format!("{requested_by} asks to change {what}") actions=move || buttons(format!("approvals/{}", api::segment(&id)))>
                <p class="hint">{move || wording::capitalised(&city.when(requested_at))}". "{wording::sentence(&reason)}</p>
                <pre class="code" tabindex="0">{text}</pre>
            </Section>
        }
    };
    let all = move |(requests, changes): (Vec<DataRequest>, Vec<Approval>)| {
        let hint =
            "Requests for datasets that need approval come here, and so do others' rules that would run on your edges.";
        let none = (requests.is_empty() && changes.is_empty())
            .then(|| view! { <div class="card"><Empty title="Nothing is waiting" hint /></div> });
        (none, changes.into_iter().map(change).collect_view(), requests.into_iter().map(request).collect_view())
    };
    view! { <Problem text=task.problem /><Loaded from=waiting children=all /> }
}
