//! What an operator can do with an alert. Each action names the version on the screen, so none undoes another unseen.

use citypro_model::api::{
    Alert, AlertAssignment, AlertFilter, AlertPage, AlertStatus, Outcome, Resolution, SeenVersion,
};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use super::incident::GatherForm;
use super::silences::SilenceForm;
use super::{Alerts, path};
use crate::api::{self, Reply};
use crate::room::on_key;
use crate::session::CurrentSession;
use crate::ui::{CheckField, Dialog, Fetched, Form, Loaded, Problem, SelectField, Task, TextField};
use crate::wording;

#[component]
pub fn Actions(alert: Memo<Alert>) -> impl IntoView {
    let (alerts, task) = (expect_context::<Alerts>(), Task::default());
    let [is_assigning, is_resolving, is_gathering, is_silencing] = std::array::from_fn(|_| RwSignal::new(false));
    let status = Memo::new(move |_| alert.read().status);
    let (is_open, is_resolved) =
        (move || status.get() == AlertStatus::Open, move || status.get() == AlertStatus::Resolved);
    let session = expect_context::<CurrentSession>();
    let is_offered = move || alert.with(|alert| alert.awaits_acceptance && alert.owner == session.username());
    let act = move |action: &str| {
        let Alert { id, version, .. } = alert.get_untracked();
        let call = api::post(format!("{}/{action}", path(&id)), SeenVersion { version: Some(version) });
        task.run(call, move |IgnoredAny| alerts.refresh());
    };
    on_key(&["a", "r"], move |key| match key {
        "a" if is_open() && !task.is_busy.get() => act("acknowledge"),
        "a" if is_offered() && !task.is_busy.get() => act("accept"),
        "r" if !is_resolved() => is_resolving.set(true),
        _ => {}
    });
    let done = move |dialog: RwSignal<bool>| {
        UnsyncCallback::new(move |()| {
            dialog.set(false);
            alerts.refresh();
        })
    };
    view! {
        <Problem text=task.problem />
        <div class="actions" hidden=is_resolved>
            <button class="button primary" hidden=move || !is_open() disabled=task.is_busy
                on:click=move |_| act("acknowledge")>"Acknowledge"</button>
            <button class="button primary" hidden=move || !is_offered() disabled=task.is_busy
                on:click=move |_| act("accept")>"Accept"</button>
            <button class="button" on:click=move |_| is_assigning.set(true)>"Assign"</button>
            <button class="button" on:click=move |_| is_resolving.set(true)>"Resolve"</button>
        </div>
        <div class="row more-actions">
            <button hidden=is_open disabled=task.is_busy on:click=move |_| act("reopen")>"Reopen"</button>
            <button on:click=move |_| is_gathering.set(true)>"Gather with others"</button>
            <button on:click=move |_| is_silencing.set(true)>"Silence"</button>
            <a download="alert.cap.xml" href=api::url(&format!("{}/cap", path(&alert.read_untracked().id)))>
                "Save as CAP"
            </a>
        </div>
        <Dialog title="Assign this alert" is_open=is_assigning>
            <AssignForm alert=alert.get_untracked() on_done=done(is_assigning) />
        </Dialog>
        <Dialog title="What came of it?" is_open=is_resolving>
            <ResolveForm alert=alert.get_untracked() on_done=done(is_resolving) />
        </Dialog>
        <Dialog title="Gather into one incident" is_open=is_gathering>
            <GatherForm alert=alert.get_untracked() on_done=done(is_gathering) />
        </Dialog>
        <Dialog title="Silence alerts like this" is_open=is_silencing>
            <SilenceForm like=alert.get_untracked() on_done=done(is_silencing) />
        </Dialog>
    }
}

#[component]
fn AssignForm(alert: Alert, on_done: UnsyncCallback<()>) -> impl IntoView {
    let (route, task, version) = (StoredValue::new(path(&alert.id)), Task::default(), alert.version);
    let operators = Fetched::<Vec<String>>::new(move || api::list(format!("{}/assignees", route.read_value()), ()));
    let form = move |names: Vec<String>| {
        let (to, note) = (RwSignal::new(names.first().cloned().unwrap_or_default()), RwSignal::new(String::new()));
        let submit = move || {
            let assignment = AlertAssignment { to: to.get(), version, comment: Some(note.get()) };
            task.run(api::post(format!("{}/assign", route.read_value()), assignment), move |IgnoredAny| {
                on_done.run(())
            });
        };
        view! {
            <Form task submit="Assign" on_submit=submit>
                <SelectField label="Operator" value=to
                    options=Vec::from_iter(names.into_iter().map(|name| (name.clone(), name))) />
                <TextField label="Note" value=note rows=2 />
            </Form>
        }
    };
    view! { <Loaded from=operators children=form /> }
}

#[component]
fn ResolveForm(alert: Alert, on_done: UnsyncCallback<()>) -> impl IntoView {
    let (task, note, is_whole_incident) = (Task::default(), RwSignal::new(String::new()), RwSignal::new(false));
    let whole = alert.incident.map(
        |number| view! { <CheckField label=format!("And the rest of incident {number}") value=is_whole_incident /> },
    );
    let alert = StoredValue::new(alert);
    let button = move |outcome| {
        let press = move |_| {
            task.run(resolve(alert.get_value(), outcome, note.get(), is_whole_incident.get()), move |()| {
                on_done.run(())
            })
        };
        view! {
            <button class="button" autofocus=outcome == Outcome::Real disabled=task.is_busy on:click=press>
                {wording::outcome(outcome)}
            </button>
        }
    };
    view! {
        <TextField label="Note" value=note rows=2 />
        {whole}
        <Problem text=task.problem />
        <div class="actions">{[Outcome::Real, Outcome::False, Outcome::Duplicate].map(button)}</div>
    }
}

async fn resolve(alert: Alert, outcome: Outcome, note: String, is_whole_incident: bool) -> Reply<()> {
    let mut alerts = vec![alert.clone()];
    if is_whole_incident {
        let filter = AlertFilter { incident: alert.incident, limit: Some(1000), ..Default::default() };
        let members = api::get::<AlertPage>("alerts", filter).await?.items.into_iter();
        alerts.extend(members.filter(|other| other.id != alert.id && other.status != AlertStatus::Resolved));
    }
    for Alert { id, version, .. } in alerts {
        let resolution = Resolution { outcome, version: Some(version), comment: Some(note.clone()) };
        api::post::<IgnoredAny>(format!("{}/resolve", path(&id)), resolution).await?;
    }
    Ok(())
}
