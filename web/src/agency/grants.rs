//! Who may read each of the agency's feeds and datasets.

use citypro_model::api::{CatalogTable, Grant, TableKind};
use leptos::prelude::*;

use crate::api::{self, Reply};
use crate::session::CurrentSession;
use crate::ui::{Empty, Fetched, Icon, Loaded, Problem, Table, Task};

/// Each name, and what it is.
async fn owned(session: CurrentSession) -> Reply<Vec<(String, &'static str)>> {
    let (own, (feeds, tables)) =
        (session.agencies(), futures::try_join!(api::feeds(), api::list::<CatalogTable>("catalog", ()))?);
    let feeds = feeds.into_iter().filter(|feed| own.contains(&feed.agency)).map(|feed| (feed.name, "Feed"));
    let is_own = |table: &CatalogTable| {
        table.kind == TableKind::Dataset && table.agency.as_ref().is_some_and(|agency| own.contains(agency))
    };
    Ok(feeds.chain(tables.into_iter().filter(is_own).map(|table| (table.name, "Dataset"))).collect())
}

#[component]
pub fn Grants() -> impl IntoView {
    let session = expect_context();
    let list = |all: Vec<(String, &'static str)>| {
        match all.is_empty() {
        true => view! { <div class="card"><Empty title="Nothing to grant yet" hint="Connect a feed first." /></div> }.into_any(),
        false => view! {
            <Table headings=["Data", "Who may read it", "#Grant it to"]>{all.into_iter().map(|(name, kind)| view! { <GrantRow name kind /> }).collect_view()}</Table>
        }
        .into_any(),
    }
    };
    view! { <Loaded from=Fetched::new(move || owned(session)) children=list /> }
}

#[component]
fn GrantRow(name: String, kind: &'static str) -> impl IntoView {
    let (path, task, user) = (
        StoredValue::new(format!("feeds/{}/grants", api::segment(&name))),
        Task::default(),
        RwSignal::new(String::new()),
    );
    let (grants, own_name) =
        (Fetched::<Vec<Grant>>::new(move || api::list(path.get_value(), ())), StoredValue::new(name.clone()));
    let path_of = move |user: &str| format!("{}/{}", path.read_value(), api::segment(user.trim()));
    let grant = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        task.run(api::put(path_of(&user.read()), ()), move |()| {
            user.set(String::new());
            grants.reload();
        });
    };
    let holder = move |Grant { username, granted_by, .. }| {
        let (label, path) = (format!("Take {} from {username}", own_name.read_value()), path_of(&username));
        view! {
            <li class="chip" title=format!("Granted by {granted_by}")>
                <bdi>{username}</bdi>
                <button class="icon-button" aria-label=label on:click=move |_| task.run(api::delete(path.clone()), move |()| grants.reload())><Icon name="close" /></button>
            </li>
        }
    };
    let holders = move || match grants.value.get()? {
        all if all.is_empty() => Some(view! { <span class="hint">"Nobody"</span> }.into_any()),
        all => Some(view! { <ul class="badges">{all.into_iter().map(holder).collect_view()}</ul> }.into_any()),
    };
    let label = format!("Grant {name} to");
    view! {
        <tr>
            <th scope="row">{name}<small>{kind}</small></th>
            <td class="wrap">{holders}<Problem text=grants.problem /><Problem text=task.problem /></td>
            <td>
                <form class="row end" on:submit=grant>
                    <input class="short" aria-label=label placeholder="Username" required bind:value=user />
                    <button class="button small" type="submit" disabled=task.is_busy>"Grant"</button>
                </form>
            </td>
        </tr>
    }
}
