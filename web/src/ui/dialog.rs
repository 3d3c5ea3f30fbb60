//! Questions that must be answered or dismissed first.

use leptos::html;
use leptos::prelude::*;

use super::Icon;

/// The browser's own modal dialog, which keeps the focus inside and closes on Esc. `children` are made afresh
/// each time.
#[component]
pub fn Dialog(#[prop(into)] title: Signal<String>, is_open: RwSignal<bool>, children: ChildrenFn) -> impl IntoView {
    let is_shown = Memo::new(move |_| is_open.get());
    let close = move || _ = is_open.try_set(false);
    move || {
        is_shown.get().then(|| {
            let element = NodeRef::<html::Dialog>::new();
            element.on_load(|dialog| _ = dialog.show_modal());
            view! {
                <dialog class="card dialog" node_ref=element aria-label=title on:close=move |_| close()>
                    <h2 dir="auto">{title}</h2>
                    {untrack(|| children())}
                    <button class="icon-button close" type="button" aria-label="Close" on:click=move |_| close()>
                        <Icon name="close" />
                    </button>
                </dialog>
            }
        })
    }
}

/// A button for what cannot be undone. `question` says what will happen.
#[component]
pub fn ConfirmButton(
    label: &'static str,
    #[prop(into)] question: String,
    #[prop(into)] on_confirm: UnsyncCallback<()>,
) -> impl IntoView {
    let is_open = RwSignal::new(false);
    let confirm = move |_| {
        is_open.set(false);
        on_confirm.run(());
    };
    view! {
        <button class="button small" type="button" on:click=move |_| is_open.set(true)>{label}</button>
        <Dialog title=label is_open>
            <p dir="auto">{question.clone()}</p>
            <div class="row end">
                <button class="button" type="button" on:click=move |_| is_open.set(false)>"Cancel"</button>
                <button class="button danger" type="button" on:click=confirm>{label}</button>
            </div>
        </Dialog>
    }
}
