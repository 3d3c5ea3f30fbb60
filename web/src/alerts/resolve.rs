//! Closing an alert, and those of its incident that are ticked.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use citypro_model::api::{Alert, AlertFilter, AlertPage, AlertStatus, NewComment, Outcome, Resolution};
use leptos::ev::MouseEvent;
use leptos::prelude::*;

use super::conflict::{Changes, ShownVersion};
use super::{Alerts, act};
use crate::api::{self, ApiError, Reply};
use crate::session::CurrentSession;
use crate::ui::{CheckField, ChoicesField, Fetched, FormDraft, Loading, Problem, Task, TextField};
use crate::wording;

#[component]
pub fn ResolveForm(alert: Memo<Alert>, on_done: UnsyncCallback<()>) -> impl IntoView {
    let (id, task) = (StoredValue::new(alert.read_untracked().id.clone()), Task::default());
    let draft = FormDraft::new(format!("resolve/{}", id.read_value()));
    let note = draft.field("note", String::new());
    let version = ShownVersion::of(alert);
    let incident = Memo::new(move |_| alert.read().incident);
    let (is_whole_incident, others) = (RwSignal::new(false), RwSignal::new(None::<Vec<Alert>>));
    // This form has closed the alert itself, so another try is for the rest of its incident alone.
    let is_closed_here = RwSignal::new(false);
    let is_too_late = Memo::new(move |_| {
        alert.read().status == AlertStatus::Resolved && !is_closed_here.get() && !task.is_busy.get()
    });
    let lists_others = move || is_whole_incident.get() && incident.get().is_some();

    let resolve = move |outcome| {
        let resolution = Resolution { outcome, version: Some(version.get()), comment: Some(note.get()) };
        let first = (!is_closed_here.get()).then(|| act(&id.read_value(), "resolve", resolution.clone()));
        let others = others.get().filter(|_| lists_others()).unwrap_or_default();
        let call = async move {
            if let Some(first) = first {
                version.send(first).await?;
                is_closed_here.try_set(true);
            }
            resolve_each(others, resolution).await
        };
        task.run(draft.sending(call), move |()| on_done.run(()));
    };
    let button = move |outcome| {
        let is_disabled = move || task.is_busy.get() || (lists_others() && others.read().is_none());
        // The second half of a double click is no answer to a refusal of the first.
        let press = move |click: MouseEvent| _ = (click.detail() < 2).then(|| resolve(outcome));
        view! { <button class="button" disabled=is_disabled on:click=press>{wording::outcome(outcome)}</button> }
    };
    let add_note = move |_| {
        let call = act(&id.read_value(), "comments", NewComment { comment: note.get() });
        task.run(draft.sending(call), move |()| on_done.run(()));
    };
    let rest = move |number: i64| {
        view! {
            <CheckField label=format!("And the rest of incident {number}") value=is_whole_incident />
            <Show when=move || is_whole_incident.get()><Members number except=id chosen=others /></Show>
        }
    };
    // The note comes first of all that can take the focus, so typing goes there.
    view! {
        <TextField label="Note" value=note rows=2 />
        <Show when=move || !is_closed_here.get()><Changes alert /></Show>
        {move || incident.get().filter(|_| !is_too_late.get()).map(rest)}
        <Problem text=task.problem />
        <div class="actions" hidden=is_too_late>{[Outcome::Real, Outcome::False, Outcome::Duplicate].map(button)}</div>
        <Show when=move || is_too_late.get()>
            <div class="heading">
                <p>"It is resolved already."</p>
                <button class="button" disabled=move || note.read().trim().is_empty() on:click=add_note>"Add the note"</button>
            </div>
        </Show>
    }
}

/// The other alerts of an incident that are not resolved. `chosen` is `None` until they are on the screen.
#[component]
fn Members(number: i64, except: StoredValue<String>, chosen: RwSignal<Option<Vec<Alert>>>) -> impl IntoView {
    let username = untrack(|| expect_context::<CurrentSession>().username());
    let members = Fetched::new(move || {
        let except = except.get_value();
        async move {
            let filter = AlertFilter { incident: Some(number), limit: Some(1000), ..Default::default() };
            let mut members = api::get::<AlertPage>("alerts", filter).await?.items;
            members.retain(|member| member.id != except && member.status != AlertStatus::Resolved);
            members.sort_by_key(|member| Reverse(member.severity));
            Ok(members)
        }
    })
    .following(expect_context::<Alerts>().changed);
    // A tick is for one version, so an alert that is taken or grows worse loses it. One that joins later has none.
    let tick = |member: &Alert| (member.id.clone(), member.version);
    let ticked = RwSignal::new(BTreeSet::new());
    Effect::new(move |was_listed: Option<bool>| {
        let Some(members) = members.value.get() else { return false };
        if was_listed != Some(true) {
            let is_free = |member: &&Alert| member.status == AlertStatus::Open || member.owner == username;
            ticked.set(members.iter().filter(is_free).map(tick).collect());
        }
        true
    });
    Effect::new(move || {
        let ticked = ticked.read();
        let only_ticked = |all: Vec<Alert>| all.into_iter().filter(|member| ticked.contains(&tick(member))).collect();
        chosen.set(members.value.get().map(only_ticked));
    });
    let options = Signal::derive(move || {
        let option = |member: &Alert| {
            let (severity, status) = (wording::severity(member.severity), wording::status_text(member));
            (tick(member), format!("{severity} · {status} · {}", member.title))
        };
        Vec::from_iter(members.value.read().iter().flatten().map(option))
    });
    let is_empty = Memo::new(move |_| members.value.read().as_ref().map(Vec::is_empty));
    view! {
        <Problem text=members.problem />
        {move || match is_empty.get() {
            None => view! { <Loading /> }.into_any(),
            Some(true) => view! { <p class="hint">"Every other one is resolved."</p> }.into_any(),
            Some(false) => view! {
                <div class="one-per-line"><ChoicesField label="Those that are ticked close too" value=ticked options /></div>
            }
            .into_any(),
        }}
    }
}

/// One that has changed does not stop the others.
async fn resolve_each(alerts: Vec<Alert>, resolution: Resolution) -> Reply<()> {
    let mut refusals = Vec::new();
    for Alert { id, version, title, .. } in alerts {
        match act(&id, "resolve", Resolution { version: Some(version), ..resolution.clone() }).await {
            Err(ApiError::Refused { status: 409, reason }) => {
                refusals.push(format!("“{title}” was left alone: {reason}"))
            }
            other => other?,
        }
    }
    match refusals.is_empty() {
        true => Ok(()),
        false => {
            Err(ApiError::Refused { status: 409, reason: format!("this alert is resolved. {}", refusals.join(". ")) })
        }
    }
}
