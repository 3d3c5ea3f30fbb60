//! Who may read each of the agency's feeds and datasets.

use citypro_model::api::{CatalogTable, FeedPolicy, TableKind};
use leptos::prelude::*;

use crate::api::{self, Reply};
use crate::city::City;
use crate::grants::{GrantRow, group_names};
use crate::session::CurrentSession;
use crate::ui::{DataNames, Empty, Fetched, Loaded, Switch, Table};

/// Each name, and what it is.
async fn owned(session: CurrentSession) -> Reply<Vec<(String, &'static str)>> {
    let (own, (feeds, tables)) =
        (session.agencies(), futures::try_join!(api::feeds(), api::list::<CatalogTable>("catalog", ()))?);
    let feeds = feeds.into_iter().filter(|feed| own.contains(&feed.agency)).map(|feed| (feed.name, "Feed"));
    let is_own = |table: &CatalogTable| {
        table.kind == TableKind::Dataset && table.agency.as_ref().is_some_and(|agency| own.contains(agency))
    };
    Ok(feeds.chain(tables.into_iter().filter(is_own).map(|table| (table.name, "Dataset"))).collect())
}

#[component]
pub fn Grants() -> impl IntoView {
    let session = expect_context();
    let list = |all: Vec<(String, &'static str)>| match all.is_empty() {
        true => view! { <div class="card"><Empty title="Nothing to grant yet" hint="Connect a feed first." /></div> }
            .into_any(),
        false => {
            let groups = group_names();
            let row = |(name, kind): (String, &'static str)| {
                let policy = (kind == "Feed").then(|| view! { <Policy feed=name.clone() /> });
                view! { <GrantRow name=name.clone() groups><DataNames ids=[name] /><small>{kind}</small>{policy}</GrantRow> }
            };
            let rows = all.into_iter().map(row).collect_view();
            view! { <Table headings=["Data", "Who may read it", "#Grant it to"]>{rows}</Table> }.into_any()
        }
    };
    view! { <Loaded from=Fetched::new(move || owned(session)) children=list /> }
}

#[component]
fn Policy(feed: String) -> impl IntoView {
    let (city, path) = (expect_context::<City>(), format!("feeds/{}/policy", api::segment(&feed)));
    let is_on = Signal::derive(move || city.feeds.read().iter().all(|own| own.name != feed || own.rules_need_approval));
    let save = move |rules_need_approval| api::put(path.clone(), FeedPolicy { rules_need_approval });
    view! { <small><Switch label="Rules on it need approval" is_on save /></small> }
}
