//! What one of the platform's own alerts is about. Its values are the core's words, and not a provider's.

use citypro_model::RawJson;
use citypro_model::api::{Kind, Overridden, Role};
use leptos::prelude::*;

use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Message, Name, Problem, Task, readable};
use crate::{api, browser, wording};

#[component]
pub fn Facts(facts: RawJson) -> impl IntoView {
    let city = expect_context::<City>();
    let fact = move |(name, value): (String, RawJson)| {
        let text = value.display();
        let shown = match name.as_str() {
            "feed" => view! { <a class="link" href=format!("/feeds/{}", api::segment(&text))><Name kind=Kind::Feed id=text.clone() /></a> }.into_any(),
            "edge" => view! { <Name kind=Kind::Edge id=text /> }.into_any(),
            "overridden" => view! { <OverriddenEdit route=text.trim_start_matches(&api::url("")).to_owned() /> }.into_any(),
            _ => view! { <bdi><Message text=readable(&value, city) /></bdi> }.into_any(),
        };
        view! { <div><dt>{wording::name(&name)}</dt><dd>{shown}</dd></div> }
    };
    let stated = facts.members().into_iter().filter(|(_, value)| !value.display().is_empty());
    view! { <dl class="fields">{stated.map(fact).collect_view()}</dl> }
}

#[component]
fn OverriddenEdit(route: String) -> impl IntoView {
    if !expect_context::<CurrentSession>().has(Role::Analyst) {
        return "An analyst can save the edit that was replaced.".into_any();
    }
    let task = Task::default();
    let save = move |_| {
        task.ask(api::get(route.clone(), ()), |Overridden { kind, name, content }| {
            let extension = match kind.as_str() {
                "table" => "csv",
                "contract" => "toml",
                _ => "json",
            };
            browser::save(&format!("{name}.{extension}"), content.as_bytes());
        });
    };
    view! { <button class="link" on:click=save>"Save the edit that was replaced"</button><Problem text=task.problem /> }
        .into_any()
}
