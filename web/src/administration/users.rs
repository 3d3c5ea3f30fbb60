//! Users, and their roles.

use std::collections::BTreeSet;

use citypro_model::api::{Account, AccountChange, Agency, Kind, Role, SignInPolicy, Tagged};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use crate::city::City;
use crate::ui::{
    Badge, CheckField, ChoicesField, ConflictNotice, DataNames, Dialog, DraftNotice, Edit, Fetched, Form, FormDraft,
    Loaded, Names, Switch, Table, Task, TextField,
};
use crate::{api, wording};

#[component]
pub fn Users() -> impl IntoView {
    let (users, is_editing, edited) =
        (Fetched::<Vec<Tagged<Account>>>::new(|| api::list("users", ())), RwSignal::new(false), RwSignal::new(None));
    let edit = move |account| {
        edited.set(account);
        is_editing.set(true);
    };
    let row = move |tagged: Tagged<Account>| {
        let account = tagged.item.clone();
        let Account { username, roles, agencies, feeds, disabled, has_second_factor, .. } = account.clone();
        let feeds = Vec::from_iter(feeds.into_iter().filter(|feed| account.can_read(feed)));
        let roles =
            roles.into_iter().map(|role| view! { <Badge tone="plain" text=wording::role(role) /> }).collect_view();
        let label = format!("Edit {username}");
        view! {
            <tr>
                <th scope="row"><bdi>{username}</bdi>" "{disabled.then(|| view! { <Badge tone="warning" text="Disabled" /> })}{has_second_factor.then(|| view! { <small>"With a second factor"</small> })}</th>
                <td><div class="badges">{roles}</div></td>
                <td class="wrap"><Names kind=Kind::Agency ids=agencies /></td>
                <td class="wrap"><DataNames ids=feeds /></td>
                <td class="number"><button class="button small" aria-label=label on:click=move |_| edit(Some(tagged.clone()))>"Edit"</button></td>
            </tr>
        }
    };
    view! {
        <div class="heading"><Policy /><button class="button primary" on:click=move |_| edit(None)>"Add a user"</button></div>
        <Loaded from=users let:all><Table headings=["User", "Roles", "Administers", "May read", "#Actions"]>{all.into_iter().map(row).collect_view()}</Table></Loaded>
        <Dialog title="User" is_open=is_editing><UserForm account=edited.get_untracked() users is_editing /></Dialog>
    }
}

#[component]
fn Policy() -> impl IntoView {
    let policy = Fetched::<SignInPolicy>::new(|| api::get("sign-in-policy", ()));
    let is_on = Signal::derive(move || policy.value.get().is_some_and(|policy| policy.require_second_factor));
    let save = move |require_second_factor| async move {
        api::put("sign-in-policy", SignInPolicy { require_second_factor }).await.map(|()| policy.reload())
    };
    view! { <Switch label="Require a second factor of everyone, from their next sign-in" is_on save /> }
}

#[component]
fn UserForm(
    account: Option<Tagged<Account>>,
    users: Fetched<Vec<Tagged<Account>>>,
    is_editing: RwSignal<bool>,
) -> impl IntoView {
    let (edit, account) = (Edit::new("user", "users", account.as_ref()), account.map(|tagged| tagged.item));
    let (is_new, task, password) = (account.is_none(), Task::default(), RwSignal::new(String::new()));
    let (has_factor, needs_factor) =
        account.as_ref().map(|own| (own.has_second_factor, own.require_second_factor)).unwrap_or_default();
    let (name, roles, agencies, openid, disabled): (String, BTreeSet<Role>, _, _, _) = account
        .map(|own| (own.username, own.roles, own.agencies, own.openid.unwrap_or_default(), own.disabled))
        .unwrap_or_default();
    // A password, and the removal of a second factor, are never sent by a form that was left and opened again.
    let (city, draft, removes_factor) =
        (expect_context::<City>(), FormDraft::new(format!("user/{name}")), RwSignal::new(false));
    let (name, roles, agencies) =
        (draft.field("name", name), draft.field("roles", roles), draft.field("agencies", agencies));
    let (openid, disabled) = (draft.field("openid", openid), draft.field("disabled", disabled));
    let needs_factor = draft.field("needs_factor", needs_factor);
    let known = Fetched::<Vec<Agency>>::new(|| api::list("agencies", ()));
    let known = Signal::derive(move || {
        Vec::from_iter(
            known
                .value
                .get()
                .into_iter()
                .flatten()
                .map(|agency| (agency.name.clone(), city.title_of(Kind::Agency, &agency.name))),
        )
    });
    let save = move || {
        let name = name.get().trim().to_owned();
        if is_new && users.value.read().iter().flatten().any(|user| user.item.username == name) {
            return task.problem.set(Some("There is a user of that name already.".into()));
        }
        let change = AccountChange {
            roles: Some(roles.get()),
            agencies: Some(agencies.get()),
            password: Some(password.get()).filter(|password| !password.is_empty()),
            openid: Some(openid.get().trim().to_owned()),
            disabled: Some(disabled.get()),
            require_second_factor: Some(needs_factor.get()),
            remove_second_factor: Some(removes_factor.get()),
        };
        task.run(draft.saving(edit.put::<Account, IgnoredAny>(name, (), change)), move |saved| {
            is_editing.set(saved.is_none());
            users.reload();
        });
    };
    view! {
        <Form task submit="Save" on_submit=save>
            <DraftNotice draft />
            {if is_new { view! { <TextField label="Username" value=name required=true /> }.into_any() } else { view! { <p><strong><bdi>{name}</bdi></strong></p> }.into_any() }}
            <ChoicesField label="Roles" value=roles options=Vec::from(Role::ALL.map(|role| (role, wording::role(role)))) />
            <Show when=move || roles.read().contains(&Role::AgencyAdministrator)><ChoicesField label="Administers" value=agencies options=known /></Show>
            <TextField label="New password" value=password kind="password" hint="At least 12 characters. Setting it signs them out everywhere, ends their API tokens, and lifts a lock-out." />
            <TextField label="OpenID identity" value=openid placeholder="ISSUER#SUBJECT" />
            <CheckField label="Require a second factor" value=needs_factor />
            {has_factor.then(|| view! { <CheckField label="Remove their second factor, which they have lost" value=removes_factor /> })}
            <CheckField label="Disabled" value=disabled />
            <ConflictNotice edit save />
        </Form>
    }
}
