//! Signing in and out.

use std::collections::BTreeSet;
use std::time::Duration;

use citypro_model::api::{Login, Role, Session};
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::{spawn_local, spawn_local_scoped_with_cancellation};

use crate::shell::Shell;
use crate::ui::{Badge, Icon, Problem};
use crate::{api, wording};

/// `None` until the server has said who is signed in.
#[derive(Clone, Copy)]
pub struct CurrentSession(RwSignal<Option<Session>>);

impl CurrentSession {
    pub fn username(self) -> Option<String> {
        self.0.read().as_ref()?.username.clone()
    }

    pub fn has(self, role: Role) -> bool {
        self.0.read_untracked().as_ref().is_some_and(|session| session.roles.contains(&role))
    }

    /// Those that the user administers.
    pub fn agencies(self) -> BTreeSet<String> {
        self.0.read_untracked().as_ref().map(|session| session.agencies.clone()).unwrap_or_default()
    }

    /// Back to the sign-in, on the same address.
    pub fn forget(self) {
        self.0.update(|session| session.iter_mut().for_each(|session| session.username = None));
    }
}

#[component]
pub fn Gate() -> impl IntoView {
    let (session, problem) = (RwSignal::new(None::<Session>), RwSignal::new(None));
    provide_context(CurrentSession(session));
    spawn_local_scoped_with_cancellation(async move {
        loop {
            match api::session().await {
                Ok(answer) => break session.set(Some(answer)),
                Err(error) => problem.set(Some(format!("{error} Trying again…"))),
            }
            sleep(Duration::from_secs(2)).await;
        }
    });
    move || match session.get() {
        None => view! { <main class="splash"><Problem text=problem /></main> }.into_any(),
        Some(Session { username: None, city, simulated, offers_openid, refusal, .. }) => {
            view! { <SignIn city simulated offers_openid refusal /> }.into_any()
        }
        Some(_) => view! { <Shell /> }.into_any(),
    }
}

#[component]
fn SignIn(city: String, simulated: bool, offers_openid: bool, refusal: Option<String>) -> impl IntoView {
    let CurrentSession(session) = expect_context();
    let (username, password) = (RwSignal::new(String::new()), RwSignal::new(String::new()));
    let (is_waiting, problem) = (RwSignal::new(false), RwSignal::new(refusal.as_deref().map(wording::sentence)));
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        is_waiting.set(true);
        let login = Login { username: username.get().trim().to_owned(), password: password.get() };
        spawn_local(async move {
            let outcome = async { api::sign_in(&login).await.and(api::session().await) }.await;
            is_waiting.set(false);
            match outcome {
                Ok(answer) if answer.username.is_some() => session.set(Some(answer)),
                Ok(_) => problem.set(Some("The browser did not keep the session. Allow cookies for this site.".into())),
                Err(error) => problem.set(Some(error.to_string())),
            }
        });
    };
    view! {
        <main class="splash">
            <form class="sign-in" on:submit=submit>
                <p class="brand"><Icon name="logo" />"CityPro"</p>
                <h1><bdi>{city}</bdi>{simulated.then(|| view! { <Badge tone="accent" text="Simulated" /> })}</h1>
                <label>
                    "Username"
                    <input name="username" autocomplete="username" autocapitalize="none"
                        required autofocus bind:value=username />
                </label>
                <label>
                    "Password"
                    <input name="password" type="password" autocomplete="current-password"
                        required bind:value=password />
                </label>
                <Problem text=problem />
                <button class="button primary" type="submit" disabled=is_waiting>"Sign in"</button>
                {offers_openid.then(|| view! {
                    <a class="button" href=api::openid_url()>"Use your organisation's account"</a>
                })}
                {simulated.then(|| view! { <p class="hint">"The demo printed its sign-in when it first started."</p> })}
            </form>
        </main>
    }
}
