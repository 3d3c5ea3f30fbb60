//! Signing in and out.

use std::collections::BTreeSet;
use std::time::Duration;

use citypro_model::api::{CODE_NEEDED, Login, Role, Session};
use gloo_timers::future::sleep;
use leptos::prelude::*;
use leptos::task::{spawn_local, spawn_local_scoped_with_cancellation};

use crate::api::ApiError;
use crate::second_factor::SetUpSecondFactor;
use crate::shell::Shell;
use crate::ui::{Badge, Icon, Problem, Task, clear_stored_drafts};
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

    /// Takes in a new appointment to an agency. No page is redrawn for it, but the next that is opened knows.
    pub fn follow(self, latest: &Session) {
        self.0.update_untracked(|session| {
            let own = session.iter_mut().filter(|session| session.username == latest.username);
            own.for_each(|session| session.agencies.clone_from(&latest.agencies));
        });
    }

    /// As of the sign-in.
    pub fn readable(self) -> BTreeSet<String> {
        self.0.read_untracked().as_ref().map(|session| session.readable.clone()).unwrap_or_default()
    }

    /// Back to the sign-in, on the same address.
    pub fn forget(self) {
        self.0.update(|session| session.iter_mut().for_each(|session| session.username = None));
    }
}

#[component]
pub fn RequireSession() -> impl IntoView {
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
        Some(Session { must_set_up_second_factor: true, .. }) => view! { <FirstSetUp /> }.into_any(),
        Some(_) => view! { <Shell /> }.into_any(),
    }
}

#[component]
fn FirstSetUp() -> impl IntoView {
    let (current, task) = (expect_context::<CurrentSession>(), Task::default());
    let go_on = move || task.run(api::session(), move |session| current.0.set(Some(session)));
    view! {
        <main class="splash">
            <div class="sign-in">
                <h1>"Set up a second factor"</h1>
                <p class="hint">"It is required of your account."</p>
                <SetUpSecondFactor on_done=go_on />
                <Problem text=task.problem />
                <button class="button" on:click=move |_| task.run(api::sign_out(), move |()| current.forget())>"Sign out"</button>
            </div>
        </main>
    }
}

#[component]
fn SignIn(city: String, simulated: bool, offers_openid: bool, refusal: Option<String>) -> impl IntoView {
    let CurrentSession(session) = expect_context();
    clear_stored_drafts();
    let (username, password) = (RwSignal::new(String::new()), RwSignal::new(String::new()));
    let (is_waiting, problem) = (RwSignal::new(false), RwSignal::new(refusal.as_deref().map(wording::sentence)));
    let (code, needs_code) = (RwSignal::new(String::new()), RwSignal::new(false));
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        is_waiting.set(true);
        let code = Some(code.get()).filter(|code| !code.trim().is_empty());
        let login = Login { username: username.get().trim().to_owned(), password: password.get(), code };
        spawn_local(async move {
            let outcome = api::with_timeout(async { api::sign_in(&login).await.and(api::session().await) }).await;
            is_waiting.set(false);
            match outcome {
                Ok(answer) if answer.username.is_some() => session.set(Some(answer)),
                Ok(_) => problem.set(Some("The browser did not keep the session. Allow cookies for this site.".into())),
                Err(ApiError::Refused { reason, .. }) if reason == CODE_NEEDED => {
                    problem.set(None);
                    needs_code.set(true);
                }
                Err(error) => problem.set(Some(error.to_string())),
            }
        });
    };
    let code_field = move || {
        let input = NodeRef::<leptos::html::Input>::new();
        input.on_load(|input| _ = input.focus());
        view! {
            <label>
                "Code from your authenticator"
                <input name="code" inputmode="numeric" autocomplete="one-time-code" node_ref=input bind:value=code />
            </label>
        }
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
                {move || needs_code.get().then(code_field)}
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
