//! Edges, with their keys. An agency's administrators manage their own, and the city's see all.

use std::time::Duration;

use citypro_model::api::{Edge, Kind, NewEdge};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use crate::city::City;
use crate::invitation::{EdgeCommand, Invitation};
use crate::life_cycle::{LifeCycle, Removed};
use crate::session::CurrentSession;
use crate::ui::{
    Badge, ConfirmButton, Dialog, Empty, Fetched, Form, FormDraft, Loaded, Name, Notice, Problem, SelectField, Table,
    Task, TextField,
};
use crate::{api, wording};

#[component]
pub fn Edges() -> impl IntoView {
    let (city, own, task) =
        (expect_context::<City>(), StoredValue::new(expect_context::<CurrentSession>().agencies()), Task::default());
    let edges = Fetched::<Vec<Edge>>::new(|| api::list("edges", ())).every(Duration::from_secs(5));
    let (invitation, is_adding, name) = (
        FormDraft::stored("enrol").field("invitation", None::<Invitation>),
        RwSignal::new(false),
        RwSignal::new(String::new()),
    );
    let agency = RwSignal::new(own.read_value().first().cloned().unwrap_or_default());
    let invite = move |edge: NewEdge| {
        task.run(Invitation::make(edge), move |made| {
            invitation.set(Some(made));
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
            let feeds = city.feeds.read();
            let own = feeds.iter().filter(|feed| feed.edges.contains(&edge.read_value().name));
            wording::list(own.map(|feed| city.name_of(Kind::Feed, &feed.name)))
        };
        let question = "The edge can then send nothing, and answer nothing, until it enrols again.";
        let life_cycle = own
            .read_value()
            .contains(&agency)
            .then(|| view! { <LifeCycle kind=Kind::Edge name=name.clone() on_change=move || edges.reload() /> });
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
        view! { <tr><th scope="row"><Name kind=Kind::Edge id=name /></th><td><Name kind=Kind::Agency id=agency in_words=true /></td><td class="wrap">{feeds}</td><td>{status_text}</td><td><div class="row end">{actions}{life_cycle}</div></td></tr> }
    };
    let list = move |all: Vec<Edge>| {
        match all.is_empty() {
        true => view! { <div class="card"><Empty title="No edges yet" hint="An agency gets one when it connects a feed." /></div> }.into_any(),
        false => view! { <Table headings=["Edge", "Agency", "Feeds", "Key", "#Actions"]>{all.into_iter().map(row).collect_view()}</Table> }.into_any(),
    }
    };
    let options = move || {
        Vec::from_iter(own.get_value().into_iter().map(|agency| (agency.clone(), city.title_of(Kind::Agency, &agency))))
    };
    view! {
        <Problem text=task.problem />
        <Show when=move || invitation.read().is_some()>
            <Notice tone="accent"><div class="stack">
                <p>"Run this on the edge's machine."</p>
                <EdgeCommand invitation verb="enroll" />
                <p><button class="link" on:click=move |_| invitation.set(None)>"Hide the command"</button></p>
            </div></Notice>
        </Show>
        <Loaded from=edges children=list />
        <div class="row end" hidden=own.read_value().is_empty()><button class="button" on:click=move |_| is_adding.set(true)>"Add an edge"</button></div>
        <Removed kind=Kind::Edge />
        <Dialog title="Add an edge" is_open=is_adding>
            <Form task submit="Make its token" on_submit=move || invite(NewEdge { name: name.get().trim().to_owned(), agency: agency.get() })>
                <TextField label="Name" value=name required=true />
                <SelectField label="Agency" value=agency options=options() />
            </Form>
        </Dialog>
    }
}
