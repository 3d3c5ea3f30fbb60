//! Groups of users, to which agencies can grant.

use citypro_model::api::{Account, Group, GroupSettings, Tagged};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use crate::ui::{
    ChoicesField, ConfirmButton, ConflictNotice, Dialog, DraftNotice, Edit, Empty, Fetched, Form, FormDraft, Loaded,
    Problem, Table, Task, TextField,
};
use crate::{api, wording};

fn path(group: &str) -> String {
    format!("groups/{}", api::segment(group.trim()))
}

#[component]
pub fn Groups() -> impl IntoView {
    let (groups, task) = (Fetched::<Vec<Tagged<Group>>>::new(|| api::list("groups", ())), Task::default());
    let (is_editing, edited) = (RwSignal::new(false), RwSignal::new(None));
    let edit = move |group| {
        edited.set(group);
        is_editing.set(true);
    };
    let row = move |group: Tagged<Group>| {
        let Group { name, members, openid_group, openid_members } = group.item.clone();
        let (label, own_path) = (format!("Edit {name}"), path(&name));
        let question = format!("The members of {name} will lose all that is granted to it.");
        let etag = group.etag.clone();
        let delete = move || task.run(api::delete_version(own_path.clone(), etag.clone()), move |()| groups.reload());
        view! {
            <tr>
                <th scope="row">{name}</th>
                <td class="wrap">{wording::list(members)}</td>
                <td class="wrap">{wording::list(openid_members)}{openid_group.map(|claim| view! { <small><bdi>{claim}</bdi></small> })}</td>
                <td><div class="row end">
                    <button class="button small" aria-label=label on:click=move |_| edit(Some(group.clone()))>"Edit"</button>
                    <ConfirmButton label="Delete" question on_confirm=delete />
                </div></td>
            </tr>
        }
    };
    let list = move |all: Vec<Tagged<Group>>| {
        match all.is_empty() {
        true => view! { <div class="card"><Empty title="No groups yet" hint="An agency can grant a feed to a whole group at once." /></div> }.into_any(),
        false => view! { <Table headings=["Group", "Members", "Through OpenID", "#Actions"]>{all.into_iter().map(row).collect_view()}</Table> }.into_any(),
    }
    };
    view! {
        <div class="row end"><button class="button primary" on:click=move |_| edit(None)>"Add a group"</button></div>
        <Problem text=task.problem />
        <Loaded from=groups children=list />
        <Dialog title="Group" is_open=is_editing><GroupForm group=edited.get_untracked() groups is_editing /></Dialog>
    }
}

#[component]
fn GroupForm(
    group: Option<Tagged<Group>>,
    groups: Fetched<Vec<Tagged<Group>>>,
    is_editing: RwSignal<bool>,
) -> impl IntoView {
    let (edit, group) = (Edit::new("group", "groups", group.as_ref()), group.map(|tagged| tagged.item));
    let (is_new, task, users) =
        (group.is_none(), Task::default(), Fetched::<Vec<Account>>::new(|| api::list("users", ())));
    let (name, members, claim) =
        group.map(|own| (own.name, own.members, own.openid_group.unwrap_or_default())).unwrap_or_default();
    let draft = FormDraft::new(format!("group/{name}"));
    let (name, members, claim) =
        (draft.field("name", name), draft.field("members", members), draft.field("claim", claim));
    let options = Signal::derive(move || {
        Vec::from_iter(users.value.get().into_iter().flatten().map(|user| (user.username.clone(), user.username)))
    });
    let save = move || {
        if is_new && groups.value.read().iter().flatten().any(|group| group.item.name == name.read().trim()) {
            return task.problem.set(Some("There is a group of that name already.".into()));
        }
        let settings =
            GroupSettings { members: members.get(), openid_group: Some(claim.get()).filter(|claim| !claim.is_empty()) };
        task.run(
            draft.saving(edit.put::<Group, IgnoredAny>(name.read().trim().to_owned(), (), settings)),
            move |saved| {
                is_editing.set(saved.is_none());
                groups.reload();
            },
        );
    };
    view! {
        <Form task submit="Save" on_submit=save>
            <DraftNotice draft />
            {if is_new { view! { <TextField label="Name" value=name required=true placeholder="night_shift" /> }.into_any() } else { view! { <p><strong>{name}</strong></p> }.into_any() }}
            <ChoicesField label="Members" value=members options />
            <TextField label="OpenID group" value=claim hint="Whoever signs in with this among their provider's groups is a member too." />
            <ConflictNotice edit save />
        </Form>
    }
}
