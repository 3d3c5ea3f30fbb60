//! The changes that the user has asked agencies for, and what came of them.

use std::time::Duration;

use chrono::TimeDelta;
use citypro_model::api::{Approval, ApprovalStatus, Kind};
use leptos::prelude::*;

use crate::city::City;
use crate::ui::{Badge, Fetched, Message, Problem, Table, Task};
use crate::{api, wording};

const SHOWN_FOR: TimeDelta = TimeDelta::days(14);

#[component]
pub fn OwnRequests() -> impl IntoView {
    let (city, task) = (expect_context::<City>(), Task::default());
    let requests = Fetched::<Vec<Approval>>::new(|| api::list("approvals/mine", ())).every(Duration::from_secs(3));
    let row = move |Approval { id, awaited, approved_by, reason, request, requested_at, status, ending, .. }| {
        let (by, cause) = ending.map(|ending| (ending.by, ending.cause)).unwrap_or_default();
        let (tone, text) = match status {
            ApprovalStatus::Waiting => (
                "accent",
                format!("Waits for {}", wording::list(awaited.iter().map(|agency| city.name_of(Kind::Agency, agency)))),
            ),
            ApprovalStatus::Approved => ("good", format!("Approved by {}", wording::list(approved_by))),
            ApprovalStatus::Declined => ("warning", format!("Declined by {by}")),
            ApprovalStatus::Withdrawn => ("plain", "Withdrawn".into()),
            ApprovalStatus::Outdated => ("warning", "Outdated".into()),
        };
        let withdraw =
            move |_| task.run(api::delete(format!("approvals/{}", api::segment(&id))), move |()| requests.reload());
        let button = view! { <button class="button small" disabled=task.is_busy on:click=withdraw>"Withdraw"</button> };
        view! {
            <tr>
                <td class="wrap">
                    <details>
                        <summary><Message text=wording::sentence(&reason) /></summary>
                        <pre class="code" tabindex="0">{wording::requested_text(request)}</pre>
                    </details>
                </td>
                <td>{city.moment(requested_at)}</td>
                <td class="wrap"><Badge tone text />{cause.map(|cause| view! { <small><Message text=wording::sentence(&cause) /></small> })}</td>
                <td class="number">{(status == ApprovalStatus::Waiting).then_some(button)}</td>
            </tr>
        }
    };
    let table = move || {
        let mut shown = requests.value.get()?;
        shown.retain(|own| own.ending.as_ref().is_none_or(|ending| city.now.get_untracked() - ending.at < SHOWN_FOR));
        let headings = ["Your request", "Asked", "State", "#Actions"];
        (!shown.is_empty()).then(|| view! { <Table headings>{shown.into_iter().map(row).collect_view()}</Table> })
    };
    view! { <Problem text=task.problem />{table} }
}
