//! Who may read one feed, dataset or table, for whoever decides that.

use chrono::{DateTime, TimeDelta, Utc};
use citypro_model::api::{Grant, GrantTerms, Group, GroupGrant};
use leptos::prelude::*;

use crate::city::City;
use crate::ui::{Fetched, Icon, Problem, Task};
use crate::{api, wording};

const OF_USERS: &str = "grants";
const OF_GROUPS: &str = "group-grants";

pub fn group_names() -> Signal<Vec<String>> {
    let groups = Fetched::<Vec<Group>>::new(|| api::list("groups", ()));
    Signal::derive(move || groups.value.get().into_iter().flatten().map(|group| group.name).collect())
}

/// A row of a table with three columns: `children`, the holders, and the form that adds one.
#[component]
pub fn GrantRow(name: String, groups: Signal<Vec<String>>, children: Children) -> impl IntoView {
    let (city, task, name) = (expect_context::<City>(), Task::default(), StoredValue::new(name));
    let path = move |kind: &str| format!("feeds/{}/{kind}", api::segment(&name.read_value()));
    let path_of = move |kind: &str, holder: &str| format!("{}/{}", path(kind), api::segment(holder.trim()));
    let grants = Fetched::<(Vec<Grant>, Vec<GroupGrant>)>::new(move || {
        futures::future::try_join(api::list(path(OF_USERS), ()), api::list(path(OF_GROUPS), ()))
    });
    let [user, group, last_day] = [(); 3].map(|()| RwSignal::new(String::new()));
    let grant = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let path =
            if group.read().is_empty() { path_of(OF_USERS, &user.read()) } else { path_of(OF_GROUPS, &group.read()) };
        task.run(api::put(path, GrantTerms { until: city.start_of(&last_day.read(), 1) }), move |()| {
            [user, group, last_day].iter().for_each(|field| field.set(String::new()));
            grants.reload();
        });
    };
    let chip = move |kind, holder: String, by: String, until: Option<DateTime<Utc>>, note: Option<String>| {
        let (label, path) =
            (format!("Take {} from {holder}", city.data_name(&name.read_value())), path_of(kind, &holder));
        let end = |until| city.format(until - TimeDelta::seconds(1), "%-d %b %Y");
        let notes = match until {
            Some(until) if until <= city.now.get_untracked() => vec![format!("ended {}", end(until))],
            _ => note.into_iter().chain(until.map(|until| format!("until {}", end(until)))).collect(),
        };
        view! {
            <li class="chip" title=format!("Granted by {by}")>
                <span><bdi>{holder}</bdi>{(!notes.is_empty()).then(|| view! { <small>{notes.join("; ")}</small> })}</span>
                <button class="icon-button" aria-label=label on:click=move |_| task.run(api::delete(path.clone()), move |()| grants.reload())><Icon name="close" /></button>
            </li>
        }
    };
    let holders = move || {
        let (of_users, of_groups) = grants.value.get()?;
        let cannot = || "cannot read: disabled, or neither operator nor analyst".to_owned();
        let of_users = of_users
            .into_iter()
            .map(|own| chip(OF_USERS, own.username, own.granted_by, own.until, (!own.can_read).then(cannot)));
        let of_groups = of_groups.into_iter().map(|own| {
            let readers = if own.readers.is_empty() { "nobody".into() } else { wording::list(own.readers) };
            chip(OF_GROUPS, own.group, own.granted_by, own.until, Some(format!("a group: {readers}")))
        });
        Some(match Vec::from_iter(of_users.chain(of_groups)) {
            none if none.is_empty() => view! { <span class="hint">"Nobody"</span> }.into_any(),
            chips => view! { <ul class="badges">{chips}</ul> }.into_any(),
        })
    };
    let label =
        move |words: &'static str| Signal::derive(move || words.replace("{}", &city.data_name(&name.read_value())));
    let (user_label, group_label, day_label) =
        (label("Grant {} to"), label("The group to read {}"), label("The last day to read {}"));
    let option = |name: String| view! { <option value=name.clone()>{format!("The group {name}")}</option> };
    view! {
        <tr>
            <th scope="row">{children()}</th>
            <td class="wrap">{holders}<Problem text=grants.problem /><Problem text=task.problem /></td>
            <td>
                <form class="row end" on:submit=grant>
                    <Show when=move || !groups.read().is_empty()>
                        <select class="short" aria-label=group_label bind:value=group>
                            <option value="">"One user"</option>{move || groups.get().into_iter().map(option).collect_view()}
                        </select>
                    </Show>
                    <input class="short" aria-label=user_label placeholder="Username" required disabled=move || !group.read().is_empty() bind:value=user />
                    <input class="short" type="date" aria-label=day_label title="Its last day, if it is to end" bind:value=last_day />
                    <button class="button small" type="submit" disabled=task.is_busy>"Grant"</button>
                </form>
            </td>
        </tr>
    }
}
