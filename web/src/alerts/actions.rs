//! What an operator can do with an alert. Each action names the version on the screen, so none undoes another unseen.

use citypro_model::api::{Alert, AlertAssignment, AlertStatus, SeenVersion};
use leptos::prelude::*;

use super::conflict::{Changes, ShownVersion};
use super::incident::GatherForm;
use super::resolve::ResolveForm;
use super::silences::SilenceForm;
use super::{Alerts, act, path};
use crate::api;
use crate::room::on_key;
use crate::session::CurrentSession;
use crate::ui::{Dialog, Fetched, Form, FormDraft, Problem, SelectField, Task, TextField};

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
        task.run(act(&id, action, SeenVersion { version: Some(version) }), move |()| alerts.refresh());
    };
    on_key(&["a", "r"], move |key| match key {
        "a" if is_open() && !task.is_busy.get() => act("acknowledge"),
        "a" if is_offered() && !task.is_busy.get() => act("accept"),
        // Even if a colleague has just resolved it, or the note that follows would be taken for shortcuts.
        "r" => is_resolving.set(true),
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
            <AssignForm alert on_done=done(is_assigning) />
        </Dialog>
        <Dialog title="What came of it?" is_open=is_resolving>
            <ResolveForm alert on_done=done(is_resolving) />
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
fn AssignForm(alert: Memo<Alert>, on_done: UnsyncCallback<()>) -> impl IntoView {
    let (id, task) = (StoredValue::new(alert.read_untracked().id.clone()), Task::default());
    let draft = FormDraft::new(format!("assign/{}", id.read_value()));
    let (to, note) = (draft.field("to", None::<String>), draft.field("note", String::new()));
    let version = ShownVersion::of(alert);
    let operators = Fetched::<Vec<String>>::new(move || api::list(format!("{}/assignees", path(&id.read_value())), ()));
    let options = Signal::derive(move || {
        Vec::from_iter(operators.value.get().into_iter().flatten().map(|name| (Some(name.clone()), name)))
    });
    let submit = move || {
        let names = operators.value.get().unwrap_or_default();
        // With no choice made, the field shows the first.
        let Some(to) = to.get().filter(|to| names.contains(to)).or(names.first().cloned()) else { return };
        let assignment = AlertAssignment { to, version: version.get(), comment: Some(note.get()) };
        let call = version.send(act(&id.read_value(), "assign", assignment));
        task.run(draft.sending(call), move |()| on_done.run(()));
    };
    view! {
        <Form task submit="Assign" on_submit=submit>
            <SelectField label="Operator" value=to options />
            <Problem text=operators.problem />
            <TextField label="Note" value=note rows=2 />
            <Changes alert />
        </Form>
    }
}
