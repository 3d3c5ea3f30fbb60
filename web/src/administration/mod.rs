//! For the city's administrators: users, groups and agencies.

mod groups;
mod users;

use std::time::Duration;

use citypro_model::api::{Agency, Kind, NewAgency};
use leptos::prelude::*;
use leptos_router::components::Outlet;
use serde::de::IgnoredAny;

pub use self::groups::Groups;
pub use self::users::Users;
use crate::api;
use crate::life_cycle::{LifeCycle, Removed};
use crate::ui::{Empty, Fetched, LinkTabs, Loaded, Name, Names, Page, Problem, Table, Task, TextField};

#[component]
pub fn AdministrationPage() -> impl IntoView {
    view! {
        <Page title="Administration" hint="Roles say what someone may do. Only an agency can say who reads its data."
            actions=|| view! { <a class="button" href="/setup">"Set up the city"</a> }>
            <LinkTabs label="What to administer" links=[("/admin", "Users"), ("/admin/groups", "Groups"), ("/admin/agencies", "Agencies"), ("/admin/edges", "Edges")] />
            <Outlet />
        </Page>
    }
}

#[component]
pub fn Agencies() -> impl IntoView {
    let (agencies, task, name) =
        (Fetched::<Vec<Agency>>::new(|| api::list("agencies", ())), Task::default(), RwSignal::new(String::new()));
    // One that is restored comes back from a list of its own.
    let agencies = agencies.every(Duration::from_secs(3));
    let add = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        task.run(api::post("agencies", NewAgency { name: name.get().trim().to_owned() }), move |IgnoredAny| {
            name.set(String::new());
            agencies.reload();
        });
    };
    let row = move |Agency { name, edges, feeds }| {
        view! {
            <tr>
                <th scope="row"><Name kind=Kind::Agency id=name.clone() in_words=true /><small><code><Name kind=Kind::Agency id=name.clone() /></code></small></th>
                <td class="wrap"><Names kind=Kind::Edge ids=edges /></td>
                <td class="wrap"><Names kind=Kind::Feed ids=feeds /></td>
                <td><div class="row end"><LifeCycle kind=Kind::Agency name on_change=move || agencies.reload() /></div></td>
            </tr>
        }
    };
    let list = move |all: Vec<Agency>| {
        match all.is_empty() {
        true => view! { <div class="card"><Empty title="No agencies yet" hint="Add one, and appoint a user to administer it." /></div> }.into_any(),
        false => view! { <Table headings=["Agency", "Edges", "Feeds", "#Actions"]>{all.into_iter().map(row).collect_view()}</Table> }.into_any(),
    }
    };
    view! {
        <form class="row end unlabelled" on:submit=add>
            <TextField label="A new agency's name" value=name required=true placeholder="Such as coast_guard" />
            <button class="button primary" type="submit" disabled=task.is_busy>"Add an agency"</button>
        </form>
        <Problem text=task.problem />
        <Loaded from=agencies children=list />
        <Removed kind=Kind::Agency />
    }
}
