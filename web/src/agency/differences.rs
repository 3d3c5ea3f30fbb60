//! What a change does, and approved contracts that an edge does not run.

use citypro_model::api::{ContractMismatch, Difference, Effect, Kind};
use leptos::prelude::*;

use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Badge, CopyBox, Message, Notice, Section};

#[component]
pub fn Differences(all: Vec<Difference>) -> impl IntoView {
    let item = |Difference { effect, text }| {
        let (tone, label) = match effect {
            Effect::Destroys => ("critical", "Destroys"),
            Effect::LetsOut => ("warning", "Lets out"),
            Effect::Narrows => ("good", "Holds back"),
            Effect::Changes => ("plain", "Changes"),
        };
        view! { <li><Badge tone text=label /><span><Message text /></span></li> }
    };
    (!all.is_empty()).then(|| view! { <ul class="stack differences">{all.into_iter().map(item).collect_view()}</ul> })
}

#[component]
pub fn Mismatches() -> impl IntoView {
    let (city, own) = (expect_context::<City>(), expect_context::<CurrentSession>().agencies());
    let all = Memo::new(move |_| {
        let feeds = city.feeds.get().into_iter().filter(|feed| own.contains(&feed.agency));
        Vec::from_iter(
            feeds.flat_map(|feed| feed.mismatches.into_iter().map(move |mismatch| (feed.name.clone(), mismatch))),
        )
    });
    let card = move |(feed, ContractMismatch { edge, differences, command }): (String, _)| {
        let (feed, edge) = (city.name_of(Kind::Feed, &feed), city.name_of(Kind::Edge, &edge));
        let remedy = match command {
            Some(text) => view! { <p>"To make it so, run this where the edge runs:"</p><CopyBox text /> }.into_any(),
            None => view! { <p>"The edge will take it by itself as soon as it is in touch."</p> }.into_any(),
        };
        view! {
            <Section title=format!("The edge {edge} does not run the approved contract of {feed}")>
                <Notice tone="warning">"Rows leave the agency as they did before. None of this is in force there yet:"</Notice>
                <Differences all=differences />
                {remedy}
            </Section>
        }
    };
    move || all.get().into_iter().map(card).collect_view()
}
