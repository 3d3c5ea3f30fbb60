//! The guide for a new city's administrator. Whether a step is done is read from the city, and kept nowhere else.

mod layers;
mod settings;

use std::time::Duration;

use citypro_model::api::{CitySettings, FeedState, GrantTerms, Kind, NewAgency, Role, Tagged};
use leptos::prelude::*;
use leptos_router::hooks::use_navigate;
use serde::de::IgnoredAny;
use serde_json::json;

use self::layers::Layers;
use self::settings::{NameForm, StyleForm};
use crate::api::{self, Reply};
use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Badge, Empty, Fetched, Form, FormDraft, Loaded, Notice, Page, Problem, ShapeMap, Task, TextField};
use crate::wording;

const REREAD_EVERY: Duration = Duration::from_secs(5);

async fn read_settings() -> Reply<Tagged<CitySettings>> {
    api::get("city/settings", ()).await
}

#[component]
pub fn SetupPage() -> impl IntoView {
    let city = expect_context::<City>();
    if !expect_context::<CurrentSession>().has(Role::Administrator) {
        let hint = "It is for the city's administrators.";
        return view! { <main class="page"><Empty title="This page is not for you" hint /></main> }.into_any();
    }
    // The forms keep the version that they were opened on, while the marks follow others' changes.
    let (opened, latest) = (Fetched::new(read_settings), Fetched::new(read_settings).every(REREAD_EVERY));
    let on_saved = UnsyncCallback::new(move |()| {
        opened.reload();
        latest.reload();
        city.refresh();
    });
    let rules = Fetched::new(api::rules).every(REREAD_EVERY);
    let is_named = Memo::new(move |_| latest.value.read().iter().any(|own| own.item.name.is_some()));
    let has_ground = Memo::new(move |_| city.has_ground());
    let has_feed = Memo::new(move |_| city.feeds.read().iter().any(|feed| feed.state != FeedState::Waiting));
    let has_rule = Memo::new(move |_| rules.value.read().iter().any(|rules| !rules.is_empty()));
    let done = Memo::new(move |_| [is_named, has_ground, has_feed, has_rule].iter().filter(|step| step.get()).count());
    let hint = Signal::derive(move || format!("{} of 4 steps done. You can come back here from Admin.", done.get()));
    view! {
        <Page title="Set up the city" hint>
            <Show when=move || done.get() == 4>
                <Notice tone="good">"The city is set up. Next, "<a class="link" href="/admin">"add the people who will work in it"</a>"."</Notice>
            </Show>
            <ol class="stack guide">
                <Step title="Name the city" is_done=is_named>
                    <Loaded from=opened let:settings><NameForm settings on_saved /></Loaded>
                </Step>
                <Step title="Give it a map" is_done=has_ground>
                    <p>"Upload its districts, choose a base map, or both. Alerts can then be filtered, silenced and routed by district."</p>
                    <Show when=move || has_ground.get()>
                        <ShapeMap label="The city's map" geojson=json!({ "type": "FeatureCollection", "features": [] }) />
                    </Show>
                    <div class="columns halves">
                        <Layers />
                        <div class="stack"><Loaded from=opened let:settings><StyleForm settings on_saved /></Loaded></div>
                    </div>
                </Step>
                <Step title="Connect a feed" is_done=has_feed><FirstFeed /></Step>
                <Step title="Write a rule" is_done=has_rule><Problem text=rules.problem /><FirstRule /></Step>
            </ol>
        </Page>
    }
    .into_any()
}

#[component]
fn Step(title: &'static str, is_done: Memo<bool>, children: Children) -> impl IntoView {
    let mark = move || match is_done.get() {
        true => view! { <Badge tone="good" text="Done" /> },
        false => view! { <Badge tone="plain" text="To do" /> },
    };
    view! {
        <li class="card section stack" aria-label=title>
            <header class="heading"><h3>{title}</h3>{mark}</header>
            {children()}
        </li>
    }
}

#[component]
fn FirstFeed() -> impl IntoView {
    let (city, session) = (expect_context::<City>(), expect_context::<CurrentSession>());
    let states = Memo::new(move |_| {
        Vec::from_iter(city.feeds.read().iter().map(|feed| (feed.name.clone(), feed.state == FeedState::Waiting)))
    });
    let feeds = move || {
        let names = |is_waiting| {
            let states = states.read();
            let ids = states.iter().filter(|(_, own)| *own == is_waiting);
            Some(Vec::from_iter(ids.map(|(id, _)| city.name_of(Kind::Feed, id)))).filter(|names| !names.is_empty())
        };
        let parts = [("Connected", names(false)), ("Waiting for an edge to call in", names(true))];
        parts.map(|(state, names)| names.map(|names| view! { <p>{state}": "{wording::list(names)}"."</p> }))
    };
    let action = match (session.has(Role::AgencyAdministrator), session.agencies().is_empty()) {
        (true, true) => view! { <AgencyForm /> }.into_any(),
        (true, false) => view! { <div class="row end"><a class="button primary" href="/connect">"Connect a feed"</a></div> }.into_any(),
        (false, _) => view! {
            <p>
                "Only an agency's administrator can connect one. "<a class="link" href="/admin/agencies">"Add an agency"</a>
                ", and then "<a class="link" href="/admin">"appoint someone to it"</a>"."
            </p>
        }
        .into_any(),
    };
    view! { <p>"A feed is one agency's rows of one kind, such as its calls. You need a sample file of them."</p>{feeds}{action} }
}

#[component]
fn AgencyForm() -> impl IntoView {
    let (session, navigate) = (expect_context::<CurrentSession>(), StoredValue::new_local(use_navigate()));
    let (task, draft) = (Task::default(), FormDraft::new("first agency"));
    let name = draft.field("name", String::new());
    let add = move || {
        let adding = api::post("agencies", NewAgency { name: name.get().trim().to_owned() });
        let adding = async move {
            let IgnoredAny = adding.await?;
            api::session().await
        };
        task.run(draft.sending(adding), move |rights| {
            session.follow(&rights);
            match rights.agencies.is_empty() {
                true => {
                    task.problem.set(Some("That agency is there already. Appoint yourself to it under Admin.".into()))
                }
                false => navigate.read_value()("/connect", Default::default()),
            }
        });
    };
    view! {
        <Form task submit="Add it, and connect its feed" on_submit=add>
            <TextField label="The agency that sends it" value=name required=true placeholder="Such as fire" hint="You will administer it, and can hand that on." />
        </Form>
    }
}

/// A rule's author must be granted its feeds, even those of their own agency.
#[component]
fn FirstRule() -> impl IntoView {
    let (city, session, task) = (expect_context::<City>(), expect_context::<CurrentSession>(), Task::default());
    let may_read = Memo::new(move |_| city.feeds.read().iter().any(|feed| feed.readable));
    let own_feed = Memo::new(move |_| {
        city.feeds.read().iter().find(|feed| session.agencies().contains(&feed.agency)).map(|feed| feed.name.clone())
    });
    let action = move || match own_feed.get() {
        _ if !session.has(Role::Analyst) => view! { <p class="hint">"Only an analyst can write one."</p> }.into_any(),
        _ if may_read.get() => {
            view! { <div class="row end"><a class="button primary" href="/new-rule">"Write a rule"</a></div> }
                .into_any()
        }
        None => view! { <p class="hint">"You can once a feed is connected, and granted to you."</p> }.into_any(),
        Some(feed) => {
            let label = format!("Grant {} to me", city.name_of(Kind::Feed, &feed));
            let path = format!(
                "feeds/{}/grants/{}",
                api::segment(&feed),
                api::segment(&session.username().unwrap_or_default())
            );
            let grant = move |_| task.run(api::put(path.clone(), GrantTerms { until: None }), move |()| city.refresh());
            view! {
                <p>"Nobody reads a feed until its agency grants it, not even the agency's administrator."</p>
                <div class="row end"><button class="button primary" disabled=task.is_busy on:click=grant>{label}</button></div>
            }
            .into_any()
        }
    };
    view! { <p>"A rule is a SQL query over feeds, and each row of its result raises an alert."</p>{action}<Problem text=task.problem /> }
}

/// What an administrator sees over a map that has nothing to show.
#[component]
pub fn NoFeedsYet() -> impl IntoView {
    let (city, session) = (expect_context::<City>(), expect_context::<CurrentSession>());
    view! {
        <Show when=move || session.has(Role::Administrator) && city.has_no_feeds()>
            <p class="card section">"This city has no feeds yet. "<a class="link" href="/setup">"Set up the city"</a></p>
        </Show>
    }
}

/// For an administrator who has just connected the city's first feed.
#[component]
pub fn BackToGuide() -> impl IntoView {
    let is_first = expect_context::<City>().feeds.read_untracked().len() == 1;
    (is_first && expect_context::<CurrentSession>().has(Role::Administrator))
        .then(|| view! { <a class="button" href="/setup">"Go on setting up the city"</a> })
}
