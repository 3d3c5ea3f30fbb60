//! For the city's administrators: users, groups and agencies.

mod groups;
mod users;

use citypro_model::api::{Agency, NewAgency};
use leptos::prelude::*;
use leptos_router::components::Outlet;
use serde::de::IgnoredAny;

pub use self::groups::Groups;
pub use self::users::Users;
use crate::ui::{Empty, Fetched, LinkTabs, Loaded, Page, Problem, Table, Task, TextField};
use crate::{api, wording};

#[component]
pub fn AdministrationPage() -> impl IntoView {
    view! {
        <Page title="Administration" hint="Roles say what someone may do. Only an agency can say who reads its data.">
            <LinkTabs label="What to administer" links=[("/admin", "Users"), ("/admin/groups", "Groups"), ("/admin/agencies", "Agencies"), ("/admin/edges", "Edges")] />
            <Outlet />
        </Page>
    }
}

#[component]
pub fn Agencies() -> impl IntoView {
    let (agencies, task, name) =
        (Fetched::<Vec<Agency>>::new(|| api::list("agencies", ())), Task::default(), RwSignal::new(String::new()));
    let add = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        task.run(api::post("agencies", NewAgency { name: name.get().trim().to_owned() }), move |IgnoredAny| {
            name.set(String::new());
            agencies.reload();
        });
    };
    let row = |Agency { name, edges, feeds }| {
        view! {
            <tr><th scope="row">{wording::name(&name)}<small><code>{name.clone()}</code></small></th><td class="wrap">{wording::list(edges)}</td><td class="wrap">{wording::list(feeds)}</td></tr>
        }
    };
    let list = move |all: Vec<Agency>| {
        match all.is_empty() {
        true => view! { <div class="card"><Empty title="No agencies yet" hint="Add one, and appoint a user to administer it." /></div> }.into_any(),
        false => view! { <Table headings=["Agency", "Edges", "Feeds"]>{all.into_iter().map(row).collect_view()}</Table> }.into_any(),
    }
    };
    view! {
        <form class="row end unlabelled" on:submit=add>
            <TextField label="A new agency's name" value=name required=true placeholder="Such as coast_guard" />
            <button class="button primary" type="submit" disabled=task.is_busy>"Add an agency"</button>
        </form>
        <Problem text=task.problem />
        <Loaded from=agencies children=list />
    }
}
