//! Forms and their fields.

use std::collections::BTreeSet;

use leptos::prelude::*;

use super::{Problem, StopButton, Task};
use crate::api::Reply;

/// Shows why `task` failed, and cannot be sent again while it is under way. `submit` labels its button.
#[component]
pub fn Form(
    task: Task,
    submit: &'static str,
    #[prop(into)] on_submit: UnsyncCallback<()>,
    children: Children,
) -> impl IntoView {
    let send = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        on_submit.run(());
    };
    view! {
        <form class="stack" on:submit=send>
            {children()}
            <Problem text=task.problem />
            <div class="row end">
                <StopButton task />
                <button class="button primary" type="submit" disabled=task.is_busy>{submit}</button>
            </div>
        </form>
    }
}

#[component]
pub fn TextField(
    #[prop(into)] label: String,
    value: RwSignal<String>,
    #[prop(optional)] hint: Option<&'static str>,
    #[prop(optional)] placeholder: Option<&'static str>,
    /// The input's `type`.
    #[prop(default = "text")]
    kind: &'static str,
    /// Makes it a box of this many lines.
    #[prop(optional)]
    rows: Option<u8>,
    #[prop(optional)] required: bool,
) -> impl IntoView {
    let input = match rows {
        Some(rows) => {
            view! { <textarea rows=rows dir="auto" placeholder=placeholder required=required bind:value=value /> }
                .into_any()
        }
        None => view! { <input type=kind dir="auto" placeholder=placeholder required=required bind:value=value /> }
            .into_any(),
    };
    view! {
        <div class="field">
            <label><span>{label}</span>{input}</label>{hint.map(|hint| view! { <small>{hint}</small> })}
        </div>
    }
}

/// `options` are values with their labels.
#[component]
pub fn SelectField<T: Clone + PartialEq + Send + Sync + 'static>(
    #[prop(into)] label: String,
    value: RwSignal<T>,
    #[prop(into)] options: Signal<Vec<(T, String)>>,
) -> impl IntoView {
    let choose = move |event| {
        let chosen = event_target_value(&event).parse().ok().and_then(|at: usize| options.get().into_iter().nth(at));
        chosen.into_iter().for_each(|(chosen, _)| value.set(chosen));
    };
    let option = move |(at, (own, text)): (usize, (T, String))| {
        view! { <option value=at prop:selected=move || *value.read() == own>{text}</option> }
    };
    view! {
        <div class="field">
            <label>
                <span>{label.clone()}</span>
                <select aria-label=label on:change=choose>
                    {move || options.get().into_iter().enumerate().map(option).collect_view()}
                </select>
            </label>
        </div>
    }
}

#[component]
pub fn CheckField(#[prop(into)] label: String, value: RwSignal<bool>) -> impl IntoView {
    view! { <label class="check"><input type="checkbox" bind:checked=value />{label}</label> }
}

/// A setting that is saved as soon as it is changed. If that fails, it shows what the server has again.
#[component]
pub fn Switch<F: Future<Output = Reply<()>> + 'static>(
    #[prop(into)] label: String,
    #[prop(into)] is_on: Signal<bool>,
    save: impl Fn(bool) -> F + 'static,
) -> impl IntoView {
    let (task, shown) = (Task::default(), RwSignal::new(is_on.get_untracked()));
    let is_saved_on = Memo::new(move |_| is_on.get());
    Effect::new(move || task.problem.read().iter().for_each(|_| shown.set(is_saved_on.get_untracked())));
    Effect::new(move || shown.set(is_saved_on.get()));
    let change = move |event| {
        shown.set(event_target_checked(&event));
        task.run(save(shown.get()), |()| ());
    };
    view! {
        <div>
            <label class="check"><input type="checkbox" prop:checked=shown disabled=task.is_busy on:change=change />{label}</label>
            <Problem text=task.problem />
        </div>
    }
}

/// Any number of `options`, which are values with their labels.
#[component]
pub fn ChoicesField<T: Clone + Ord + Send + Sync + 'static>(
    label: &'static str,
    value: RwSignal<BTreeSet<T>>,
    #[prop(into)] options: Signal<Vec<(T, String)>>,
) -> impl IntoView {
    let option = move |(own, text): (T, String)| {
        let toggled = own.clone();
        let toggle = move |_| {
            let mut chosen = value.write();
            if !chosen.remove(&toggled) {
                chosen.insert(toggled.clone());
            }
        };
        view! {
            <label class="check">
                <input type="checkbox" prop:checked=move || value.read().contains(&own) on:change=toggle />{text}
            </label>
        }
    };
    view! {
        <fieldset class="field">
            <legend>{label}</legend>
            <div class="row">{move || options.get().into_iter().map(option).collect_view()}</div>
        </fieldset>
    }
}
