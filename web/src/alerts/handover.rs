//! The alerts that one shift leaves to the next, laid out for paper.

use std::time::Duration;

use citypro_model::api::{AlertEvent, HandedOver, Handover, Silence};
use futures::future;
use leptos::prelude::*;

use super::history::Entries;
use super::path;
use super::rows::marks;
use super::silences::SilenceCells;
use crate::api::{self, Reply};
use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Empty, Fetched, Loaded, Page, Problem, SeverityMark, Table, Task};
use crate::wording;

/// The browser's own Print cannot wait for a read, so the sheet is never left to grow old.
const REREAD_EVERY: Duration = Duration::from_secs(10);

async fn read() -> Reply<(Handover, Vec<Silence>)> {
    future::try_join(api::get("handover", ()), api::list("silences", ())).await
}

#[component]
pub fn HandoverPage() -> impl IntoView {
    let (city, session) = (expect_context::<City>(), expect_context::<CurrentSession>());
    let (handover, task) = (Fetched::new(read).every(REREAD_EVERY), Task::default());
    let print = move |_| {
        task.run(api::with_timeout(read()), move |fresh| {
            handover.value.set(Some(fresh));
            handover.problem.set(None);
            // By then the sheet has been drawn anew.
            request_animation_frame(|| _ = window().print());
        });
    };
    let sheet = move |Handover { at, items, total }| {
        if items.is_empty() {
            let hint = format!("Every alert is resolved at {}.", city.date_and_time(at));
            return view! { <Empty title="No alerts to hand over" hint /> }.into_any();
        }
        let shown = if (items.len() as u64) < total { format!("The first {} of ", items.len()) } else { String::new() };
        let counted = format!("{shown}{} {}", wording::count(total), if total == 1 { "alert" } else { "alerts" });
        view! {
            <p>
                {counted}" not resolved at "{move || city.date_and_time(at)}
                ", as seen by "<bdi>{session.username()}</bdi>"."
            </p>
            <div class="handover">
                <Table headings=["Severity", "Alert", "Standing", "Notes"]>
                    {items.into_iter().map(|item| view! { <Line item /> }).collect_view()}
                </Table>
            </div>
        }
        .into_any()
    };
    view! {
        <Page title="Handover" hint="Alerts in hand come first, and then the worst."
            actions=move || view! { <button class="button primary" disabled=task.is_busy on:click=print>"Print"</button> }>
            <Problem text=task.problem />
            <Loaded from=handover children=move |(alerts, silences)| view! { {sheet(alerts)}<Silences silences /> } />
        </Page>
    }
}

#[component]
fn Silences(silences: Vec<Silence>) -> impl IntoView {
    if silences.is_empty() {
        return view! { <p>"No silence is in force."</p> }.into_any();
    }
    let rows = silences.into_iter().map(|silence| view! { <tr><SilenceCells silence /></tr> }).collect_view();
    view! { <h3>"Silences in force"</h3><Table headings=["Alerts of", "Reason", "By", "Ends"]>{rows}</Table> }
        .into_any()
}

#[component]
fn Line(item: HandedOver) -> impl IntoView {
    let (city, HandedOver { alert, mut history }) = (expect_context::<City>(), item);
    history.retain(|entry| {
        entry.comment.is_some() || matches!(entry.step, AlertEvent::Assigned { .. } | AlertEvent::Accepted)
    });
    let incident = alert.incident.map(|number| format!("Incident {number}"));
    let facts = alert.zones.iter().cloned().chain(incident).map(|fact| view! { " · "<bdi>{fact}</bdi> }).collect_view();
    let (time, status_text, marks) = (alert.time, wording::status_text(&alert), marks(&alert));
    view! {
        <tr>
            <td>
                <span class="row"><SeverityMark severity=alert.severity />{wording::severity(alert.severity)}</span>
            </td>
            <th scope="row" class="wrap">
                <a href=format!("/{}", path(&alert.id))><bdi>{alert.title}</bdi></a>
                <small>{move || city.date_and_time(time)}{facts}</small>
            </th>
            <td><span class="badges">{status_text}{marks}</span></td>
            <td class="wrap"><Entries entries=history /></td>
        </tr>
    }
}
