//! The alerts that one shift leaves to the next, laid out for paper.

use citypro_model::api::{AlertEvent, HandedOver, Handover};
use leptos::prelude::*;

use super::history::Entries;
use super::path;
use super::rows::marks;
use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Empty, Fetched, Loaded, Page, SeverityMark, Table};
use crate::{api, wording};

#[component]
pub fn HandoverPage() -> impl IntoView {
    let (city, session) = (expect_context::<City>(), expect_context::<CurrentSession>());
    let handover = Fetched::<Handover>::new(|| api::get("handover", ()));
    let sheet = move |Handover { at, items, total }| {
        if items.is_empty() {
            return view! { <Empty title="Nothing to hand over" hint="Every alert is resolved." /> }.into_any();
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
            actions=|| view! { <button class="button primary" on:click=|_| _ = window().print()>"Print"</button> }>
            <Loaded from=handover children=sheet />
        </Page>
    }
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
