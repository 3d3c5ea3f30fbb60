//! One's own password, second factor and API tokens.

use std::collections::BTreeSet;

use citypro_model::api::{ApiToken, NewApiToken, PasswordChange, Role, Token};
use leptos::prelude::*;

use crate::city::City;
use crate::second_factor::SecondFactor;
use crate::session::CurrentSession;
use crate::ui::{
    ChoicesField, ConfirmButton, ConflictNotice, CopyBox, DataNames, Edit, Fetched, Form, Loaded, Notice, Page,
    Section, SelectField, Table, Task, TextField,
};
use crate::{api, wording};

#[component]
pub fn AccountPage() -> impl IntoView {
    let (task, is_changed) = (Task::default(), RwSignal::new(false));
    let [current, new] = [(); 2].map(|()| RwSignal::new(String::new()));
    let tokens = Fetched::<Vec<ApiToken>>::new(|| api::list("tokens", ()));
    let change = move || {
        task.run(api::put("password", PasswordChange { current: current.get(), new: new.get() }), move |()| {
            [current, new].iter().for_each(|password| password.set(String::new()));
            is_changed.set(true);
            tokens.reload();
        });
    };
    view! {
        <Page title="Your account" hint="A token lets a program, psql or a BI tool act as you, within limits that you set.">
            <div class="workbench wide">
                <Tokens tokens />
                <div class="stack"><Section title="Password">
                    <Form task submit="Change it" on_submit=change>
                        <TextField label="Current password" value=current kind="password" required=true />
                        <TextField label="New password" value=new kind="password" required=true hint="At least 12 characters. Changing it ends your API tokens." />
                        <Show when=move || is_changed.get()><Notice tone="good">"It is changed, and your API tokens and other sessions have ended."</Notice></Show>
                    </Form>
                </Section><SecondFactor /></div>
            </div>
        </Page>
    }
}

#[component]
fn Tokens(tokens: Fetched<Vec<ApiToken>>) -> impl IntoView {
    let (city, session, task) = (expect_context::<City>(), expect_context::<CurrentSession>(), Task::default());
    let made = RwSignal::new(None::<String>);
    let (name, roles, feeds, days) = (
        RwSignal::new(String::new()),
        RwSignal::new(BTreeSet::new()),
        RwSignal::new(BTreeSet::new()),
        RwSignal::new(30),
    );
    let path = |name: &str| format!("tokens/{}", api::segment(name.trim()));
    let edit = Edit::new::<ApiToken>("token", "tokens", None);
    let make = move || {
        let scope = NewApiToken { roles: roles.get(), feeds: feeds.get(), days: days.get() };
        task.run(edit.put::<ApiToken, Token>(name.read().trim().to_owned(), (), scope), move |token| {
            made.set(token.map(|Token { token }| token).or(made.get()));
            tokens.reload();
        });
    };
    let row = move |ApiToken { name, roles, feeds, expires_at }| {
        let (own_path, question) = (path(&name), format!("Whatever uses {name} will stop working at once."));
        view! {
            <tr>
                <th scope="row">{name}</th>
                <td class="wrap">{wording::list(roles.into_iter().map(wording::role))}{(!feeds.is_empty()).then(|| view! { <small><DataNames ids=feeds /></small> })}</td>
                <td>{city.date_and_time(expires_at)}</td>
                <td class="number"><ConfirmButton label="Revoke" question on_confirm=move || task.run(api::delete(own_path.clone()), move |()| tokens.reload()) /></td>
            </tr>
        }
    };
    let list = move |all: Vec<ApiToken>| {
        (!all.is_empty()).then(|| view! { <Table headings=["Token", "May", "Until", "#Actions"]>{all.into_iter().map(row).collect_view()}</Table> })
    };
    let rights = Fetched::new(api::session);
    let granted = Signal::derive(move || {
        Vec::from_iter(
            rights
                .value
                .get()
                .into_iter()
                .flat_map(|own| own.readable)
                .map(|name| (name.clone(), city.data_name(&name))),
        )
    });
    let held =
        Vec::from_iter(Role::ALL.into_iter().filter(|role| session.has(*role)).map(|role| (role, wording::role(role))));
    view! {
        <Section title="API tokens">
            <Loaded from=tokens children=list />
            {move || made.get().map(|text| view! { <Notice tone="accent"><div class="stack"><p>"It is shown only this once."</p><CopyBox text /></div></Notice> })}
            <Form task submit="Make a token" on_submit=make>
                <div class="columns">
                    <TextField label="Name" value=name required=true />
                    <SelectField label="It lasts" value=days options=Vec::from([1, 30, 90, 365].map(|days| (days, wording::amount(days.into(), "day")))) />
                </div>
                <ChoicesField label="Its roles" value=roles options=held />
                <ChoicesField label="It may read" value=feeds options=granted />
                <ConflictNotice edit save=make />
            </Form>
        </Section>
    }
}
