//! A route's messages that failed or were withheld.

use std::time::Duration;

use citypro_model::api::{Resending, UndeliveredMessage};
use leptos::prelude::*;

use crate::city::City;
use crate::ui::{Fetched, Loaded, Message, Problem, Table, Task};
use crate::{api, wording};

/// `route` is its path in the API. `count` is of them all, and only the latest are listed.
#[component]
pub fn Undelivered(route: String, count: Signal<u64>, #[prop(into)] on_resent: UnsyncCallback<()>) -> impl IntoView {
    let (city, task, route) = (expect_context::<City>(), Task::default(), StoredValue::new(route));
    let messages = Fetched::new(move || api::list(format!("{}/undelivered", route.read_value()), ()));
    let messages = messages.every(Duration::from_secs(5));
    let resend = move |message| {
        task.run(api::post(format!("{}/resend", route.read_value()), Resending { message }), move |()| {
            messages.reload();
            on_resent.run(());
        });
    };
    let row = move |UndeliveredMessage { id, alert, rule, queued_at, problem, .. }| {
        view! {
            <tr>
                <th scope="row"><a class="link" href=format!("/alerts/{}", api::segment(&alert))>{wording::rule(&rule)}</a></th>
                <td>{city.date_and_time(queued_at)}</td>
                <td class="wrap">{problem.map(|problem| view! { <Message text=wording::sentence(&problem) /> })}</td>
                <td class="number"><button class="button small" disabled=task.is_busy on:click=move |_| resend(Some(id.clone()))>"Resend"</button></td>
            </tr>
        }
    };
    let list = move |all: Vec<UndeliveredMessage>| {
        match all.is_empty() {
        true => view! { <p>"None is left. A message that fails again comes back here."</p> }.into_any(),
        false => view! {
            <Table headings=["Alert", "Queued", "Why", "#Actions"]>{all.into_iter().map(row).collect_view()}</Table>
            <div class="row end"><button class="button primary" disabled=task.is_busy on:click=move |_| resend(None)>"Resend all "{move || wording::count(count.get())}</button></div>
        }
        .into_any(),
    }
    };
    view! { <Problem text=task.problem /><Loaded from=messages children=list /> }
}
