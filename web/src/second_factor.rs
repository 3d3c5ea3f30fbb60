//! One's own second factor: codes from an authenticator.

use citypro_model::api::{SecondFactorChange, SecondFactorCode, SecondFactorSecret};
use leptos::prelude::*;
use qrcodegen::{QrCode, QrCodeEcc};

use crate::api;
use crate::ui::{CopyBox, Fetched, Form, Loaded, Notice, Section, Task, TextField};

/// The blank border that a scanner needs, in modules.
const QUIET_ZONE: i32 = 4;

#[component]
pub fn SecondFactor() -> impl IntoView {
    let is_on = Fetched::new(|| async { api::session().await.map(|session| session.has_second_factor) });
    let content = move |has_one: bool| match has_one {
        true => view! { <Remove on_done=move || is_on.reload() /> }.into_any(),
        false => view! { <SetUpSecondFactor on_done=move || is_on.reload() /> }.into_any(),
    };
    view! { <Section title="Second factor"><Loaded from=is_on children=content /></Section> }
}

#[component]
pub fn SetUpSecondFactor(#[prop(into)] on_done: UnsyncCallback<()>) -> impl IntoView {
    let (task, shown) = (Task::default(), RwSignal::new(None::<(String, String)>));
    let [password, code] = [(); 2].map(|()| RwSignal::new(String::new()));
    let begin = move || {
        let call = api::post("second-factor", SecondFactorChange { password: password.get(), code: None });
        task.run(call, move |SecondFactorSecret { secret, uri }| shown.set(Some((secret, uri))));
    };
    let confirm =
        move || task.run(api::put("second-factor", SecondFactorCode { code: code.get() }), move |()| on_done.run(()));
    move || {
        match shown.get() {
        None => view! {
            <Form task submit="Set it up" on_submit=begin>
                <TextField label="Your password" value=password kind="password" required=true hint="You will need an authenticator app." />
            </Form>
        }
        .into_any(),
        Some((secret, uri)) => view! {
            <Form task submit="Turn it on" on_submit=confirm>
                <p class="hint">"Scan this with your authenticator, or type the key below into it."</p>
                <Qr text=uri />
                <CopyBox text=secret />
                <TextField label="The code that it shows" value=code required=true />
            </Form>
        }
        .into_any(),
    }
    }
}

#[component]
fn Remove(#[prop(into)] on_done: UnsyncCallback<()>) -> impl IntoView {
    let (task, [password, code]) = (Task::default(), [(); 2].map(|()| RwSignal::new(String::new())));
    let remove = move || {
        let change = SecondFactorChange { password: password.get(), code: Some(code.get()) };
        task.run(api::post("second-factor/remove", change), move |()| on_done.run(()));
    };
    view! {
        <Notice tone="good">"It is on. Programs and psql sign in with an API token."</Notice>
        <Form task submit="Remove it" on_submit=remove>
            <TextField label="Your password" value=password kind="password" required=true />
            <TextField label="A code" value=code required=true />
        </Form>
    }
}

#[component]
fn Qr(text: String) -> impl IntoView {
    QrCode::encode_text(&text, QrCodeEcc::Medium).ok().map(|code| {
        let modules = (0..code.size()).flat_map(|y| (0..code.size()).map(move |x| (x, y)));
        let dark = modules.filter(|(x, y)| code.get_module(*x, *y));
        let path = String::from_iter(dark.map(|(x, y)| format!("M{},{}h1v1h-1z", x + QUIET_ZONE, y + QUIET_ZONE)));
        let view_box = format!("0 0 {0} {0}", code.size() + 2 * QUIET_ZONE);
        view! { <svg class="qr" viewBox=view_box role="img" aria-label="A QR code of the key"><path d=path /></svg> }
    })
}
