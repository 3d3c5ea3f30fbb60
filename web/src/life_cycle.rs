//! Renaming, removing and restoring agencies, edges, feeds and tables.

use std::time::Duration;

use citypro_model::api::{Dependents, HISTORY_DAYS, Kind, Removal, Renaming, Role};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Dialog, Fetched, Form, Loaded, Problem, Section, Table, Task, TextField};
use crate::{api, wording};

fn path(kind: Kind, id: &str) -> String {
    format!("{}/{}", kind.collection(), api::segment(id))
}

/// `name` is its id. An edge's or a table's row shows this only to those whose it is.
#[component]
pub fn LifeCycle(kind: Kind, name: String, #[prop(into)] on_change: UnsyncCallback<()>) -> impl IntoView {
    let (city, session, id) = (expect_context::<City>(), expect_context::<CurrentSession>(), StoredValue::new(name));
    let may = Memo::new(move |_| match kind {
        Kind::Agency => session.has(Role::Administrator),
        Kind::Edge => session.has(Role::AgencyAdministrator),
        Kind::Feed => city
            .feeds
            .read()
            .iter()
            .any(|feed| feed.name == *id.read_value() && session.agencies().contains(&feed.agency)),
        Kind::Table => session.has(Role::Analyst),
    });
    let (is_renaming, is_removing) = (RwSignal::new(false), RwSignal::new(false));
    let title =
        move |verb: &'static str| Signal::derive(move || format!("{verb} {}", city.name_of(kind, &id.read_value())));
    let (renaming, removing) = (title("Rename"), title("Remove"));
    view! {
        <Show when=move || may.get()>
            <button class="button small" type="button" aria-label=renaming on:click=move |_| is_renaming.set(true)>"Rename"</button>
            <Show when=move || kind != Kind::Table>
                <button class="button small" type="button" aria-label=removing on:click=move |_| is_removing.set(true)>"Remove"</button>
            </Show>
        </Show>
        <Dialog title=renaming is_open=is_renaming><RenameForm kind id is_open=is_renaming on_change /></Dialog>
        <Dialog title=removing is_open=is_removing><RemoveQuestion kind id is_open=is_removing on_change /></Dialog>
    }
}

#[component]
fn RenameForm(
    kind: Kind,
    id: StoredValue<String>,
    is_open: RwSignal<bool>,
    on_change: UnsyncCallback<()>,
) -> impl IntoView {
    let (city, task) = (expect_context::<City>(), Task::default());
    let present = move || city.name_of(kind, &id.read_value());
    let (seen, wanted) = (StoredValue::new(Some(present())), RwSignal::new(present()));
    let rename = move || {
        let renaming = Renaming { name: wanted.get().trim().to_owned(), from: seen.get_value() };
        let route = format!("{}/name", path(kind, &id.read_value()));
        let renaming = async move {
            let outcome = api::put::<IgnoredAny>(route, renaming).await;
            // The refusal says what a colleague has named it, so the next try may go ahead.
            if outcome.as_ref().is_err_and(api::ApiError::is_outdated) {
                seen.try_set_value(None);
            }
            city.refresh();
            outcome
        };
        task.run(renaming, move |IgnoredAny| {
            is_open.set(false);
            on_change.run(());
        });
    };
    let hint = match kind {
        Kind::Edge => "The edge goes on as it is, and its own file keeps its first name.",
        _ => "Rules and queries can use the new name, and the earlier ones go on working.",
    };
    view! {
        <Form task submit="Rename" on_submit=rename><TextField label="Name" value=wanted required=true hint /></Form>
    }
}

#[component]
fn RemoveQuestion(
    kind: Kind,
    id: StoredValue<String>,
    is_open: RwSignal<bool>,
    on_change: UnsyncCallback<()>,
) -> impl IntoView {
    let (city, task) = (expect_context::<City>(), Task::default());
    let dependents = Fetched::<Dependents>::new(move || async move {
        match kind {
            Kind::Feed => api::get(format!("{}/dependents", path(kind, &id.get_value())), ()).await,
            _ => Ok(Dependents::default()),
        }
    });
    let remove = move |_| {
        task.run(api::delete(path(kind, &id.get_value())), move |()| {
            city.refresh();
            is_open.set(false);
            on_change.run(());
        });
    };
    let is_held = move || task.is_busy.get() || dependents.value.get().is_none_or(|found| !found.rules.is_empty());
    let effect = match kind {
        Kind::Feed => {
            "Its edges stop sending it, and nobody can read its rows or its alerts. They are deleted for good when that time is up."
        }
        Kind::Edge => {
            "Its key is revoked, and rules stop waiting for it. The rows that it has sent stay. Once it is restored, it must enrol again."
        }
        Kind::Agency | Kind::Table => "Its feeds and edges must be removed first. Its administrators lose it.",
    };
    let named = |found: Dependents| Vec::from_iter(wording::dependents(found).map(|text| view! { <p>{text}</p> }));
    view! {
        <Loaded from=dependents children=named />
        <p>{format!("You can restore it for {HISTORY_DAYS} days. {effect}")}</p>
        <Problem text=task.problem />
        <div class="row end">
            <button class="button" type="button" on:click=move |_| is_open.set(false)>"Cancel"</button>
            <button class="button danger" type="button" disabled=is_held on:click=remove>"Remove"</button>
        </div>
    }
}

/// What the user can still restore. It shows nothing if there is none.
#[component]
pub fn Removed(kind: Kind) -> impl IntoView {
    let (city, session, task) = (expect_context::<City>(), expect_context::<CurrentSession>(), Task::default());
    if !untrack(|| session.has(if kind == Kind::Agency { Role::Administrator } else { Role::AgencyAdministrator })) {
        return None;
    }
    let removed = Fetched::<Vec<Removal>>::new(move || async move {
        let mut all = api::list::<Removal>("removed", ()).await?;
        all.retain(|own| own.kind == kind);
        // Only the day is shown, and a time that crept on would redraw the list.
        all.iter_mut().for_each(|own| {
            own.deletes_at -= chrono::TimeDelta::microseconds(own.deletes_at.timestamp_micros() % 3_600_000_000)
        });
        Ok(all)
    })
    .every(Duration::from_secs(3));
    let row = move |Removal { id, removed_by, removed_at, deletes_at, .. }| {
        let (name, route) = (city.name_of(kind, &id), format!("{}/restore", path(kind, &id)));
        let restore = move |_| {
            task.run(api::post(route.clone(), ()), move |IgnoredAny| {
                city.refresh();
                removed.reload();
            })
        };
        view! {
            <tr>
                <th scope="row">{name.clone()}</th>
                <td>{city.date_and_time(removed_at)}<small>"By "<bdi>{removed_by}</bdi></small></td>
                <td>{city.format(deletes_at, "%-d %b %Y")}</td>
                <td><div class="row end">
                    <button class="button small" aria-label=format!("Restore {name}") disabled=task.is_busy on:click=restore>"Restore"</button>
                </div></td>
            </tr>
        }
    };
    let list = move |all: Vec<Removal>| {
        view! {
            <Section title="Removed">
                <Table headings=["Name", "Removed", "Goes for good", "#Actions"]>{all.into_iter().map(row).collect_view()}</Table>
            </Section>
        }
    };
    Some(view! {
        <Problem text=task.problem />
        {move || removed.value.get().filter(|all| !all.is_empty()).map(|all| untrack(|| list(all)))}
    })
}
