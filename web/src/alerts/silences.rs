//! The silences in force, and the form that makes one.

use std::time::Duration;

use chrono::TimeDelta;
use citypro_model::api::{Alert, Area, NewSilence, Silence};
use leptos::prelude::*;
use serde::de::IgnoredAny;

use super::Choices;
use crate::city::City;
use crate::ui::{
    CheckField, Dialog, Empty, Fetched, Form, FormDraft, Loaded, Page, Problem, SelectField, Table, Task, TextField,
};
use crate::{api, wording};

const LENGTHS: [(i64, &str); 6] =
    [(15, "15 minutes"), (60, "1 hour"), (240, "4 hours"), (720, "12 hours"), (1440, "1 day"), (10_080, "1 week")];
const AROUND_METRES: f64 = 500.0;

#[component]
pub fn SilencesPage() -> impl IntoView {
    provide_context(Choices::load());
    let (task, is_adding) = (Task::default(), RwSignal::new(false));
    let silences = Fetched::<Vec<Silence>>::new(|| api::list("silences", ())).every(Duration::from_secs(5));
    let row = move |silence: Silence| {
        let route = format!("silences/{}", api::segment(&silence.id));
        let end = move |_| task.run(api::delete(route.clone()), move |()| silences.reload());
        view! {
            <tr>
                <SilenceCells silence />
                <td class="number"><button class="button small" on:click=end>"End now"</button></td>
            </tr>
        }
    };
    let list = move |silences: Vec<Silence>| match silences.is_empty() {
        true => view! {
            <div class="card">
                <Empty title="No silences" hint="Add one for a drill, road works or a faulty sensor." />
            </div>
        }
        .into_any(),
        false => view! {
            <Table headings=["Alerts of", "Reason", "By", "Ends", "#Action"]>
                {silences.into_iter().map(row).collect_view()}
            </Table>
        }
        .into_any(),
    };
    let added = UnsyncCallback::new(move |()| {
        is_adding.set(false);
        silences.reload();
    });
    view! {
        <Page title="Silences" hint="A silenced alert is still stored. It disturbs nobody until its silence ends."
            actions=move || view! {
                <button class="button primary" on:click=move |_| is_adding.set(true)>"Add a silence"</button>
            }>
            <Problem text=task.problem />
            <Loaded from=silences children=list />
            <Dialog title="Add a silence" is_open=is_adding><SilenceForm on_done=added /></Dialog>
        </Page>
    }
}

/// What it holds, why, who made it, and when it ends.
#[component]
pub fn SilenceCells(silence: Silence) -> impl IntoView {
    let (city, Silence { by, terms, .. }) = (expect_context::<City>(), silence);
    let narrowing = terms.key.iter().map(|key| format!("Key {key}")).chain(terms.area.as_ref().map(wording::area));
    let narrowing = Vec::from_iter(narrowing).join(" · ");
    view! {
        <th scope="row" class="wrap">
            {terms.rule.map_or("Any rule".to_owned(), |rule| wording::rule(&rule))}
            <small><bdi>{narrowing}</bdi></small>
        </th>
        <td class="wrap"><bdi>{terms.reason}</bdi></td>
        <td><bdi>{by}</bdi></td>
        <td>
            {move || city.format(terms.until, "%-d %b, %H:%M")}
            <small>"in "{move || wording::length(terms.until - city.now.get())}</small>
        </td>
    }
}

/// With `like`, it starts from that alert's rule and key, and offers the area around it.
#[component]
pub fn SilenceForm(#[prop(optional)] like: Option<Alert>, on_done: UnsyncCallback<()>) -> impl IntoView {
    let (city, choices, task) = (expect_context::<City>(), expect_context::<Choices>(), Task::default());
    let draft = FormDraft::new(format!("silence/{}", like.as_ref().map_or("", |alert| &alert.id)));
    let (own_rule, key, centre) = like.map(|alert| (Some(alert.rule), alert.key, alert.place)).unwrap_or_default();
    let (rule, area) = (draft.field("rule", own_rule.clone()), draft.field("area", None::<Area>));
    let key = Memo::new(move |_| key.clone().filter(|_| *rule.read() == own_rule));
    let (is_by_key, minutes, reason) =
        (draft.field("is_by_key", true), draft.field("minutes", 60), draft.field("reason", String::new()));
    // Whoever picks an area means all that is in it. Without one, the key again keeps the silence narrow.
    let has_area = Memo::new(move |_| area.read().is_some());
    Effect::watch(move || has_area.get(), move |has_area, _, _| is_by_key.set(!has_area), false);
    let zones = choices.zone_options();
    let areas = Signal::derive(move || {
        let around = centre.map(|centre| {
            (Some(Area::Circle { centre, metres: AROUND_METRES }), format!("Within {AROUND_METRES} m of this alert"))
        });
        Vec::from_iter(zones.get().into_iter().map(|(zone, label)| (zone.map(Area::Zone), label)).chain(around))
    });
    let submit = move || {
        let (key, until) = (key.get().filter(|_| is_by_key.get()), city.now.get() + TimeDelta::minutes(minutes.get()));
        let silence = NewSilence { rule: rule.get(), key, area: area.get(), until, reason: reason.get() };
        task.run(draft.sending(api::with_timeout(api::post("silences", silence))), move |IgnoredAny| on_done.run(()));
    };
    view! {
        <Form task submit="Silence" on_submit=submit>
            <SelectField label="Rule" value=rule options=choices.rule_options() />
            {move || key.get().map(|key| view! {
                <CheckField label=format!("Only its key, {key:.40}") value=is_by_key />
            })}
            <div class="columns">
                <SelectField label="Area" value=area options=areas />
                <SelectField label="For" value=minutes
                    options=LENGTHS.map(|(minutes, text)| (minutes, text.to_owned())).to_vec() />
            </div>
            <TextField label="Reason" value=reason required=true hint="The rest of the shift sees it." />
        </Form>
    }
}
