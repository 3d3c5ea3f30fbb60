//! A rule's earlier forms.

use citypro_model::api::RuleRevision;
use leptos::prelude::*;

use super::editor::Fields;
use super::path;
use crate::api;
use crate::city::City;
use crate::ui::{Fetched, Loaded, Notice, Section};

#[component]
pub fn History(rule: String, fields: Fields) -> impl IntoView {
    let (city, restored) = (expect_context::<City>(), RwSignal::new(None));
    let revisions = Fetched::new(move || api::list(format!("{}/history", path(&rule)), ()));
    let entry = move |(age, RuleRevision { number, by, approved_by, at, settings }): (usize, RuleRevision)| {
        let sql = settings.sql.trim().to_owned();
        let approvers = (!approved_by.is_empty()).then(|| format!(", approved by {}", approved_by.join(" and ")));
        let restore = move |_| {
            fields.load(settings.clone());
            restored.set(Some(number));
        };
        view! {
            <li class="revision">
                <details><summary>{format!("Edit {number}, on {} by ", city.date_and_time(at))}<bdi>{by}</bdi>{approvers}</summary><pre class="code" tabindex="0">{sql}</pre></details>
                <button class="button small" hidden=age == 0 aria-label=format!("Roll back to edit {number}") on:click=restore>"Roll back"</button>
            </li>
        }
    };
    view! {
        <Section title="History">
            {move || restored.get().map(|number: u32| view! { <Notice tone="accent">{format!("Edit {number} is in the editor. Save to roll back to it.")}</Notice> })}
            <Loaded from=revisions children={move |all: Vec<RuleRevision>| view! { <ol class="stack">{all.into_iter().enumerate().map(entry).collect_view()}</ol> }} />
        </Section>
    }
}
