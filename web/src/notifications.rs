//! Where notifications go, for an administrator.

use std::time::Duration;

use citypro_model::api::{Account, Area, Destination, NotificationRoute, RouteSettings};
use leptos::prelude::*;

use crate::alerts::Choices;
use crate::session::CurrentSession;
use crate::ui::{
    CheckField, ConfirmButton, CopyBox, Dialog, Empty, Fetched, Form, Loaded, Notice, Page, Problem, SelectField,
    Table, Task, TextField,
};
use crate::{api, wording};

fn route_path(name: &str) -> String {
    format!("notification-routes/{}", api::segment(name))
}

#[component]
pub fn NotificationsPage() -> impl IntoView {
    provide_context(Choices::load());
    let routes =
        Fetched::<Vec<NotificationRoute>>::new(|| api::list("notification-routes", ())).every(Duration::from_secs(5));
    let (task, is_editing, edited) = (Task::default(), RwSignal::new(false), RwSignal::new(None::<NotificationRoute>));
    let (tested, saved) = (RwSignal::new(None::<String>), RwSignal::new(None::<NotificationRoute>));
    let edit = move |route| {
        edited.set(route);
        is_editing.set(true);
    };
    let row = move |route: NotificationRoute| {
        let NotificationRoute { name, settings, waiting, delivered, failed, withheld, problem, .. } = route.clone();
        let (path, own_name) = (StoredValue::new(route_path(&name)), StoredValue::new(name.clone()));
        let test = move |_| {
            tested.set(None);
            task.run(api::post(format!("{}/test", path.read_value()), ()), move |()| {
                tested.set(own_name.try_get_value())
            });
        };
        let delete = move || task.run(api::delete(path.get_value()), move |()| routes.reload());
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
                        <button class="button small" disabled=task.is_busy on:click=test>"Test"</button>
                        <button class="button small" on:click=move |_| edit(Some(route.clone()))>"Edit"</button>
                        <ConfirmButton label="Delete" question on_confirm=delete />
                    </div>
                </td>
            </tr>
            {problem.map(|problem| view! {
                <tr><td colspan="7"><p class="problem">{wording::sentence(&problem)}</p></td></tr>
            })}
        }
    };
    let list = move |routes: Vec<NotificationRoute>| match routes.is_empty() {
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

fn listed(text: &str) -> impl Iterator<Item = String> {
    text.split(',').map(|item| item.trim().to_owned()).filter(|item| !item.is_empty())
}

#[component]
fn RouteForm(route: Option<NotificationRoute>, on_saved: UnsyncCallback<NotificationRoute>) -> impl IntoView {
    let (task, zones) = (Task::default(), expect_context::<Choices>().zone_options());
    let (name, settings) = route.map(|route| (route.name, route.settings)).unzip();
    let (is_new, name) = (name.is_none(), RwSignal::new(name.unwrap_or_default()));
    let RouteSettings { to, reader, rules, severity, area, escalations_only } =
        settings.unwrap_or_else(|| RouteSettings {
            to: Destination::Webhook(String::new()),
            reader: untrack(|| expect_context::<CurrentSession>().username()).unwrap_or_default(),
            rules: Default::default(),
            severity: None,
            area: None,
            escalations_only: false,
        });
    let (is_mail, address) = match to {
        Destination::Webhook(url) => (RwSignal::new(false), RwSignal::new(url)),
        Destination::Email(addresses) => (RwSignal::new(true), RwSignal::new(addresses.join(", "))),
    };
    let circle = area
        .clone()
        .filter(|area| matches!(area, Area::Circle { .. }))
        .map(|area| (Some(area.clone()), wording::area(&area)));
    let areas = Signal::derive(move || {
        Vec::from_iter(zones.get().into_iter().map(|(zone, label)| (zone.map(Area::Zone), label)).chain(circle.clone()))
    });
    let (reader, rules) = (RwSignal::new(reader), RwSignal::new(Vec::from_iter(rules).join(", ")));
    let (severity, area, escalations_only) =
        (RwSignal::new(severity), RwSignal::new(area), RwSignal::new(escalations_only));
    let users = Fetched::<Vec<Account>>::new(|| api::list("users", ()));
    let readers = Signal::derive(move || {
        Vec::from_iter(users.value.read().iter().flatten().map(|user| (user.username.clone(), user.username.clone())))
    });
    let submit = move || {
        let settings = RouteSettings {
            to: if is_mail.get() {
                Destination::Email(listed(&address.read()).collect())
            } else {
                Destination::Webhook(address.get())
            },
            reader: reader.get(),
            rules: listed(&rules.read()).collect(),
            severity: severity.get(),
            area: area.get(),
            escalations_only: escalations_only.get(),
        };
        task.run(api::put(route_path(name.read().trim()), settings), move |route| on_saved.run(route));
    };
    view! {
        <Form task submit="Save" on_submit=submit>
            <div class="columns">
                {is_new.then(|| view! { <TextField label="Name" value=name required=true /> })}
                <SelectField label="Send by" value=is_mail
                    options=vec![(false, "Webhook".to_owned()), (true, "E-mail".to_owned())] />
            </div>
            {move || match is_mail.get() {
                true => view! {
                    <TextField label="Addresses" value=address required=true hint="With commas between." />
                },
                false => view! {
                    <TextField label="URL" kind="url" value=address required=true placeholder="https://" />
                },
            }}
            <TextField label="Rules" value=rules placeholder="Every rule" hint="Their names, with commas between." />
            <div class="columns">
                <SelectField label="Severity" value=severity options=Choices::severity_options() />
                <SelectField label="Area" value=area options=areas />
            </div>
            <SelectField label="Only alerts that are granted to" value=reader options=readers />
            <CheckField label="Only when nobody has acknowledged in time" value=escalations_only />
        </Form>
    }
}
