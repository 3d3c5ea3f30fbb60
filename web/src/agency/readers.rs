//! Who has asked for the agency's data, and why.

use std::cmp::Reverse;

use citypro_model::api::Reading;
use leptos::prelude::*;

use crate::city::City;
use crate::session::CurrentSession;
use crate::ui::{Empty, Fetched, Loaded, Table};
use crate::{api, wording};

#[component]
pub fn Readers() -> impl IntoView {
    let (city, session) = (expect_context::<City>(), expect_context::<CurrentSession>());
    let readings = Fetched::new(move || {
        let each = session
            .agencies()
            .into_iter()
            .map(|agency| api::list::<Reading>(format!("agencies/{}/readings", api::segment(&agency)), ()));
        async move {
            let mut all = futures::future::try_join_all(each).await?.concat();
            all.sort_by_key(|reading| Reverse(reading.last));
            Ok(all)
        }
    });
    let row = move |Reading { user, feed, action, purpose, times, last }| {
        view! {
            <tr>
                <th scope="row"><bdi>{user}</bdi></th>
                <td><code>{feed}</code></td>
                <td>{wording::capitalised(&action)}</td>
                <td class="wrap"><bdi>{purpose}</bdi></td>
                <td class="number">{wording::count(times)}</td>
                <td>{city.moment(last)}</td>
            </tr>
        }
    };
    let list = move |all: Vec<Reading>| {
        match all.is_empty() {
        true => view! { <div class="card"><Empty title="Nobody has asked" hint="Queries, reports, maps and opened alerts of the last 90 days show here." /></div> }.into_any(),
        false => view! { <Table headings=["Who", "For", "How", "Why", "#Times", "Last"]>{all.into_iter().map(row).collect_view()}</Table> }.into_any(),
    }
    };
    view! { <Loaded from=readings children=list /> }
}
