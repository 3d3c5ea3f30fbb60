//! Where notifications go, for an administrator.

mod form;
mod undelivered;

use std::time::Duration;

use citypro_model::api::{Destination, NotificationRoute, RouteSettings, Tagged};
use leptos::prelude::*;

use self::form::RouteForm;
use self::undelivered::Undelivered;
use crate::alerts::Choices;
use crate::ui::{ConfirmButton, CopyBox, Dialog, Empty, Fetched, Loaded, Message, Notice, Page, Problem, Table, Task};
use crate::{api, wording};

fn route_path(name: &str) -> String {
    format!("notification-routes/{}", api::segment(name))
}

#[component]
pub fn NotificationsPage() -> impl IntoView {
    provide_context(Choices::load());
    let routes = Fetched::<Vec<Tagged<NotificationRoute>>>::new(|| api::list("notification-routes", ()))
        .every(Duration::from_secs(5));
    let (task, is_editing, edited) = (Task::default(), RwSignal::new(false), RwSignal::new(None));
    let (is_resending, resent) = (RwSignal::new(false), RwSignal::new(String::new()));
    let (tested, saved) = (RwSignal::new(None::<String>), RwSignal::new(None::<NotificationRoute>));
    let edit = move |route| {
        edited.set(route);
        is_editing.set(true);
    };
    let row = move |route: Tagged<NotificationRoute>| {
        let NotificationRoute { name, settings, waiting, delivered, failed, withheld, problem, .. } =
            route.item.clone();
        let (path, own_name) = (StoredValue::new(route_path(&name)), StoredValue::new(name.clone()));
        let test = move |_| {
            tested.set(None);
            task.run(api::post(format!("{}/test", path.read_value()), ()), move |()| {
                tested.set(own_name.try_get_value())
            });
        };
        let etag = route.etag.clone();
        let delete = move || task.run(api::delete_version(path.get_value(), etag.clone()), move |()| routes.reload());
        let open_undelivered = move |_| {
            resent.set(own_name.get_value());
            is_resending.set(true);
        };
        let undelivered = (failed + withheld > 0)
            .then(|| view! { <button class="button small" on:click=open_undelivered>"Undelivered"</button> });
        let counts = [delivered, waiting, failed, withheld]
            .map(|count| view! { <td class="number" class:zero=count == 0>{wording::count(count)}</td> });
        let question = format!("Nothing more will be sent on {name}, not even what is waiting.");
        view! {
            <tr>
                <th scope="row" class="wrap">{name}<small><bdi>{destination(&settings.to)}</bdi></small></th>
                <td class="wrap">
                    <bdi>{choice_of(&settings)}</bdi><small>"That are granted to "<bdi>{settings.reader}</bdi></small>
                </td>
                {counts}
                <td>
                    <div class="row end">
                        {undelivered}
                        <button class="button small" disabled=task.is_busy on:click=test>"Test"</button>
                        <button class="button small" on:click=move |_| edit(Some(route.clone()))>"Edit"</button>
                        <ConfirmButton label="Delete" question on_confirm=delete />
                    </div>
                </td>
            </tr>
            {problem.map(|problem| view! {
                <tr><td colspan="7"><p class="problem"><Message text=wording::sentence(&problem) /></p></td></tr>
            })}
        }
    };
    let list = move |routes: Vec<Tagged<NotificationRoute>>| match routes.is_empty() {
        true => view! {
            <div class="card">
                <Empty title="No routes" hint="Alerts reach only the dashboard until you add one." />
            </div>
        }
        .into_any(),
        false => view! {
            <Table headings=["Route", "Alerts", "#Delivered", "#Waiting", "#Failed", "#Withheld", "#Actions"]>
                {routes.into_iter().map(row).collect_view()}
            </Table>
        }
        .into_any(),
    };
    let on_saved = UnsyncCallback::new(move |route| {
        is_editing.set(false);
        saved.set(Some(route));
        routes.reload();
    });
    let undelivered_count = Signal::derive(move || {
        let all = routes.value.get().into_iter().flatten().map(|route| route.item);
        all.filter(|route| route.name == *resent.read()).map(|route| route.failed + route.withheld).sum()
    });
    let secret = move || {
        let NotificationRoute { name, secret, .. } = saved.get()?;
        let text = secret?;
        Some(view! {
            <Notice tone="accent">
                <div class="stack">
                    <p>"The receiver of "{name}" checks each call's signature with this secret."</p><CopyBox text />
                </div>
            </Notice>
        })
    };
    view! {
        <Page title="Notifications" hint="Alerts sent by signed webhook or by e-mail. The counts are of the last week."
            actions=move || view! {
                <button class="button primary" on:click=move |_| edit(None)>"Add a route"</button>
            }>
            {secret}
            <Problem text=task.problem />
            {move || tested.get().map(|name| view! {
                <Notice tone="good">"The test on "{name}" was delivered."</Notice>
            })}
            <Loaded from=routes children=list />
            <Dialog title="Notification route" is_open=is_editing>
                <RouteForm route=edited.get_untracked() on_saved />
            </Dialog>
            <Dialog title=Signal::derive(move || format!("Undelivered on {}", resent.read())) is_open=is_resending>
                <Undelivered route=route_path(&resent.read_untracked()) count=undelivered_count on_resent=move || routes.reload() />
            </Dialog>
        </Page>
    }
}

/// A webhook's path often is its password, so it is shown only in the form.
fn destination(to: &Destination) -> String {
    match to {
        Destination::Webhook(url) => Vec::from_iter(url.split('/').take(3)).join("/"),
        Destination::Email(addresses) => addresses.join(", "),
    }
}

fn choice_of(settings: &RouteSettings) -> String {
    let rules = settings.rules.iter().map(|rule| wording::rule(rule));
    let severity = settings.severity.map(|least| format!("At least {}", least.name()));
    let escalations = settings.escalations_only.then(|| "Only when escalated".to_owned());
    let terms =
        Vec::from_iter(rules.chain(severity).chain(settings.area.as_ref().map(wording::area)).chain(escalations));
    if terms.is_empty() { "All".to_owned() } else { terms.join(" · ") }
}
