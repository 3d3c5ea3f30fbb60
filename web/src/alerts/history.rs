//! What has happened to an alert, and what people have said of it.

use citypro_model::api::{Alert, AlertEvent, HistoryEntry, NewComment};
use leptos::prelude::*;

use super::{Alerts, act, path};
use crate::city::City;
use crate::ui::{Fetched, Form, FormDraft, Loaded, Task, TextField};
use crate::{api, wording};

#[component]
pub fn History(alert: Memo<Alert>) -> impl IntoView {
    let (id, task) = (StoredValue::new(alert.read_untracked().id.clone()), Task::default());
    let draft = FormDraft::new(format!("note/{}", id.read_value()));
    let note = draft.field("note", String::new());
    let entries = Fetched::new(move || api::list(format!("{}/history", path(&id.read_value())), ()));
    let entries = entries.following(expect_context::<Alerts>().changed);
    let submit = move || {
        let sent = note.get();
        let call = act(&id.read_value(), "comments", NewComment { comment: sent.clone() });
        task.run(draft.sending(call), move |()| {
            // What was typed while it was on its way stays.
            note.update(|note| *note = note.strip_prefix(&sent).unwrap_or(note).to_owned());
            entries.reload();
        });
    };
    view! {
        <section><Loaded from=entries let:entries><Entries entries /></Loaded></section>
        <section>
            <Form task submit="Add note" on_submit=submit>
                <TextField label="Note" value=note rows=3 required=true />
            </Form>
        </section>
    }
}

#[component]
pub fn Entries(entries: Vec<HistoryEntry>) -> impl IntoView {
    let city = expect_context::<City>();
    let item = move |HistoryEntry { at, by, step, comment }| {
        let by = by.map(|by| view! { " by "<bdi>{by}</bdi> });
        view! {
            <li>
                <span>{describe(step)}{by}</span><time>{move || city.moment(at)}</time>
                {comment.map(|comment| view! { <p dir="auto">{comment}</p> })}
            </li>
        }
    };
    view! { <ol class="history">{entries.into_iter().map(item).collect_view()}</ol> }
}

fn describe(step: AlertEvent) -> String {
    match step {
        AlertEvent::Raised => "Raised".into(),
        AlertEvent::Worsened { severity } => format!("Rose to {}", severity.name()),
        AlertEvent::Recurred => "Happened again".into(),
        AlertEvent::Escalated => "Escalated, since nobody had taken it on".into(),
        AlertEvent::Silenced { .. } => "Silenced".into(),
        AlertEvent::Unsilenced => "Its silence was ended".into(),
        AlertEvent::Acknowledged => "Acknowledged".into(),
        AlertEvent::Assigned { to } => format!("Assigned to {to}"),
        AlertEvent::Accepted => "Accepted".into(),
        AlertEvent::Resolved { outcome } => format!("Resolved as {}", wording::outcome(outcome).to_lowercase()),
        AlertEvent::Reopened => "Reopened".into(),
        AlertEvent::Commented => "Note".into(),
        AlertEvent::Gathered { incident } => format!("Gathered into incident {incident}"),
        AlertEvent::Confirmed => "Confirmed, now that every feed has caught up".into(),
        AlertEvent::Withdrawn => "Withdrawn: the rows that came later show that it did not happen".into(),
        AlertEvent::Corrected => "Corrected: rows that came later changed its values".into(),
        AlertEvent::Separated => "Taken out of its incident".into(),
    }
}
