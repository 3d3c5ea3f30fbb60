//! Edges, with their keys. An agency's administrators manage their own, and the city's see all.

use std::time::Duration;

use citypro_model::api::{Edge, EnrolmentToken, NewEdge};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{
    Badge, ConfirmButton, CopyBox, Dialog, Empty, Fetched, Form, FormDraft, Loaded, Notice, Problem, SelectField,
    Table, Task, TextField,
};
use crate::{api, wording};

#[component]
pub fn Edges() -> impl IntoView {
    let (city, own, task) =
        (expect_context::<City>(), StoredValue::new(expect_context::<CurrentSession>().agencies()), Task::default());
    let edges = Fetched::<Vec<Edge>>::new(|| api::list("edges", ())).every(Duration::from_secs(5));
    let (command, is_adding, name) = (
        FormDraft::stored("enrol").field("command", None::<String>),
        RwSignal::new(false),
        RwSignal::new(String::new()),
    );
    let agency = RwSignal::new(own.read_value().first().cloned().unwrap_or_default());
    let invite = move |edge: NewEdge| {
        task.run(api::post("edges", edge), move |EnrolmentToken { token, .. }| {
            command
                .set(Some(format!("citypro edge enroll {} {token}", window().location().origin().unwrap_or_default())));
            is_adding.set(false);
            edges.reload();
        });
    };
    let row = move |Edge { name, agency, key, key_since }| {
        let edge = StoredValue::new(NewEdge { name: name.clone(), agency: agency.clone() });
        let order = move |verb: &str| {
            task.run(
                api::post(format!("edges/{}/{verb}", api::segment(&edge.read_value().name)), ()),
                move |IgnoredAny| edges.reload(),
            )
        };
        let feeds = move || {
            Vec::from_iter(
                city.feeds
                    .read()
                    .iter()
                    .filter(|feed| feed.edges.contains(&edge.read_value().name))
                    .map(|feed| feed.name.clone()),
            )
            .join(", ")
        };
        let question = format!("{name} can then send nothing, and answer nothing, until it enrols again.");
        let actions = own.read_value().contains(&agency).then(|| match key.is_some() {
            true => view! {
                <button class="button small" on:click=move |_| order("rotate")>"Replace its key"</button>
                <ConfirmButton label="Revoke" question on_confirm=move || order("revoke") />
            }
            .into_any(),
            false => {
                view! { <button class="button small" on:click=move |_| invite(edge.get_value())>"New token"</button> }
                    .into_any()
            }
        });
        let status_text = match key.zip(key_since) {
            Some((key, since)) => view! { <code title=key.clone()>{format!("{key:.16}")}</code><small>"Since "{city.date_and_time(since)}</small> }.into_any(),
            None => view! { <Badge tone="warning" text="Not enrolled" /> }.into_any(),
        };
        view! { <tr><th scope="row">{name}</th><td>{wording::name(&agency)}</td><td class="wrap">{feeds}</td><td>{status_text}</td><td><div class="row end">{actions}</div></td></tr> }
    };
    let list = move |all: Vec<Edge>| {
        match all.is_empty() {
        true => view! { <div class="card"><Empty title="No edges yet" hint="An agency gets one when it connects a feed." /></div> }.into_any(),
        false => view! { <Table headings=["Edge", "Agency", "Feeds", "Key", "#Actions"]>{all.into_iter().map(row).collect_view()}</Table> }.into_any(),
    }
    };
    let options =
        move || Vec::from_iter(own.get_value().into_iter().map(|agency| (agency.clone(), wording::name(&agency))));
    view! {
        <Problem text=task.problem />
        {move || command.get().map(|text| view! { <Notice tone="accent"><div class="stack"><p>"Run this on the edge's machine. The token works once."</p><CopyBox text /><p><button class="link" on:click=move |_| command.set(None)>"Hide the command"</button></p></div></Notice> })}
        <Loaded from=edges children=list />
        <div class="row end" hidden=own.read_value().is_empty()><button class="button" on:click=move |_| is_adding.set(true)>"Add an edge"</button></div>
        <Dialog title="Add an edge" is_open=is_adding>
            <Form task submit="Make its token" on_submit=move || invite(NewEdge { name: name.get().trim().to_owned(), agency: agency.get() })>
                <TextField label="Name" value=name required=true />
                <SelectField label="Agency" value=agency options=options() />
            </Form>
        </Dialog>
    }
}
